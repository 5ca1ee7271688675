#!/usr/bin/env bash
#SBATCH --nodes=2 --exclusive --gpus-per-node=8
# Checks two nodes with weft doctor, and then runs all_reduce_perf on them through Weft.
# Usage: sbatch all_reduce_perf.sbatch, with nccl-tests on the PATH.
set -euo pipefail

export PATH=/opt/weft/bin:$PATH LD_LIBRARY_PATH=/opt/weft/lib:/opt/amazon/efa/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export NCCL_NET_PLUGIN=weft NCCL_NET=Weft NCCL_DEBUG=WARN

srun --ntasks-per-node=1 weft doctor
srun --ntasks-per-node=8 --mpi=pmix all_reduce_perf -b 8 -e 2G -f 2 -g 1
