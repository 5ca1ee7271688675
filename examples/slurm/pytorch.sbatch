#!/usr/bin/env bash
#SBATCH --nodes=2 --exclusive --gpus-per-node=8
# Checks two nodes with weft doctor, and then runs a PyTorch script on them through Weft.
# Usage: sbatch pytorch.sbatch train.py ARGUMENT...
set -euo pipefail

export PATH=/opt/weft/bin:$PATH LD_LIBRARY_PATH=/opt/weft/lib:/opt/amazon/efa/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export NCCL_NET_PLUGIN=weft NCCL_NET=Weft NCCL_DEBUG=WARN

srun --ntasks-per-node=1 weft doctor
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
srun --ntasks-per-node=1 torchrun --nnodes="$SLURM_NNODES" --nproc-per-node=8 \
  --rdzv-backend=c10d --rdzv-endpoint="$first:29500" --rdzv-id="$SLURM_JOB_ID" "$@"
