# One machine, with the trained weights, gradients and optimizer state split over its GPUs:
#   accelerate launch --config_file recipes/accelerate/fsdp2.yaml --num_processes 8 -m mmcontent train RECIPE
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 2
mixed_precision: bf16 # fp16 on GPUs older than Ampere; "no" is fp32. A recipe's train.precision overrides it
fsdp_config:
  fsdp_version: 2
  fsdp_reshard_after_forward: true # false is faster, and takes more memory
  fsdp_cpu_ram_efficient_loading: false # every process needs the whole base model; true may leave all but one with zeros
