#!/usr/bin/env bash
# From the checkout: sbatch recipes/accelerate/slurm.sh recipes/cc3m.yaml [KEY=VALUE ...]
# Two minutes before the time limit, SIGTERM makes the run save and stop. Submit it again to resume.
#SBATCH --job-name=mmcontent
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=12:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail

FIRST_HOST=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export FIRST_HOST

# After SIGTERM, torch's agent kills the workers in 30 s by default, which may be before they have saved.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-110}

# Gloo uses the address that a node's own name resolves to, and on some clusters that is the loopback one.
# If the nodes cannot connect, name the interface that joins them: GLOO_SOCKET_IFNAME=ib0 sbatch ...

# Single quotes, because each node must expand its own SLURM_NODEID.
srun --kill-on-bad-exit bash -c 'exec .venv/bin/accelerate launch \
  --config_file recipes/accelerate/multi_node.yaml \
  --num_machines "$SLURM_NNODES" --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
  --machine_rank "$SLURM_NODEID" --main_process_ip "$FIRST_HOST" \
  -m mmcontent train "$@"' launch "$@"
