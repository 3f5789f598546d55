# One machine, a whole copy of the model on each GPU:
#   accelerate launch --config_file recipes/accelerate/ddp.yaml --num_processes 8 -m mmcontent train RECIPE
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: "no" # precision belongs to the recipe: train.precision
