# Several machines that share the output folder. Run on each, with its own --machine_rank:
#   accelerate launch --config_file recipes/accelerate/multi_node.yaml \
#     --machine_rank 0 --main_process_ip FIRST_HOST -m mmcontent train RECIPE
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16 # over all machines
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: bf16 # fp16 on GPUs older than Ampere; "no" is fp32. A recipe's train.precision overrides it
