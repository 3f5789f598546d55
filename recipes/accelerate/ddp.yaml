# One machine, a whole copy of the model on each GPU:
#   accelerate launch --config_file recipes/accelerate/ddp.yaml --num_processes 8 -m mmcontent train RECIPE
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: bf16 # fp16 on GPUs older than Ampere; "no" is fp32. A recipe's train.precision overrides it
