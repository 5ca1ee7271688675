#!/usr/bin/env bash
# Usage: tests/nccl/archive_test.sh BUILD-FOLDER NCCL-PREFIX ARCHIVE OPEN-MPI-PREFIX...
# Runs job scripts that were written for aws-ofi-nccl through the archive of scripts/portable. Only
# the stand-ins come from the build.
set -euo pipefail

tests=$(realpath "$(dirname "$0")/..")
build=$(realpath "$1")
nccl=$(realpath "$2")/lib/libnccl.so.2
checker=$build/tests/nccl/nccl_check
cudart=$build/tests/nccl/lib/libcudart.so.11.0
logs=$build/tests/nccl/logs/archive
# shellcheck source=tests/nccl/cases.sh
source "$tests/nccl/cases.sh"
unset NCCL_NET_PLUGIN NCCL_NET
export WEFT_EVENTS_DIR=none

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tar -xzf "$3" -C "$scratch"
# These libraries are no net plugins, so a job fails if NCCL loads one.
mkdir "$scratch/aws"
for name in net net-ofi; do
  cp "$build/tests/nccl/lib/libnccl-profiler-counting.so" "$scratch/aws/libnccl-$name.so"
done

# runs_a_job_script SETTING... runs three ranks on emulated p5 nodes, from a script that puts
# aws-ofi-nccl's folder first, names its tuner, and exports the settings.
runs_a_job_script() {
  cat >"$here/job.sh" <<END
export LD_LIBRARY_PATH=$scratch/aws:\$LD_LIBRARY_PATH FI_PROVIDER=efa FI_EFA_USE_DEVICE_RDMA=1 $*
export FI_EFA_FORK_SAFE=1 NCCL_TUNER_PLUGIN=$scratch/aws/libnccl-ofi-tuner.so
LD_DEBUG=libs LD_DEBUG_OUTPUT=$here/loader "\$@"
END
  local launcher=("$tests/nccl/run" "$build" "$nccl" p5 1 "$scratch/weft/bin/weft" run -- sh "$here/job.sh")
  audited collectives --ranks 3 --max-bytes 1000000 && logged 'TUNER/Weft default table for p5' &&
    logged 'via NET/Weft/0/GDRDMA' &&
    diff <(sed -n 's/.*calling init: \(.*libnccl-net.*\)/\1/p' "$here"/loader.* | sort -u) \
      <(echo "$scratch/weft/lib/libnccl-net-weft.so")
}

# reaches_other_hosts PREFIX has that Open MPI start a rank by a stand-in for ssh, which like the real
# one passes on none of the job's variables. The rank must get Weft all the same.
reaches_other_hosts() {
  # shellcheck disable=SC2016
  printf '%s\n' '#!/bin/sh' 'shift' 'exec env -i HOME="$HOME" PATH=/usr/bin:/bin sh -c "$*"' >"$here/remote-shell"
  chmod +x "$here/remote-shell"
  # Open MPI also looks for a program in the working folder.
  cp "$(type -P printenv)" "$here/in-this-folder"
  # Open MPI 5's daemons do not connect over loopback.
  # shellcheck disable=SC2016
  local network='ip link add name a type veth peer name b; ip address add 10.9.0.1/24 dev a
    for link in lo a b; do ip link set dev $link up; done'
  HOME=$here PATH=$PATH:/usr/sbin:/sbin timeout 60 unshare --map-root-user --net sh -ec "$network"'; exec "$@"' - \
    "$scratch/weft/bin/weft" run -- "$1/bin/mpirun" --allow-run-as-root -H other -n 1 \
    --mca plm_rsh_agent "$here/remote-shell" -x NCCL_NET_PLUGIN=ofi --wdir "$here" in-this-folder NCCL_NET_PLUGIN |
    grep -x "$scratch/weft/lib/libnccl-net-weft.so"
}

run_case a-script-that-puts-its-folder-first runs_a_job_script
run_case a-script-that-names-its-plugin runs_a_job_script NCCL_NET_PLUGIN=ofi
for prefix in "${@:4}"; do run_case "ranks-of-${prefix##*/}" reaches_other_hosts "$prefix"; done
summarise
