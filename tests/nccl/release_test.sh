#!/usr/bin/env bash
# Usage: tests/nccl/stand_in_test.sh BUILD-FOLDER NCCL-PREFIX
# Runs the unmodified NCCL 2.14.3 over the stand-in CUDA runtime, through Weft.
set -euo pipefail

build=$(cd "$1" && pwd)
logs=$build/tests/nccl/logs
checker=$build/tests/nccl/nccl_check
cudart=$build/tests/nccl/libcudart.so.11.0
nccl=$2/lib/libnccl.so.2
export LD_LIBRARY_PATH=$build:$build/tests/nccl${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export NCCL_ALGO=Ring
# shellcheck source=tests/nccl/cases.sh
source "$(dirname "$0")/cases.sh"

fails_saying() {
  local said
  said=$("${@:2}" 2>&1) && return 1
  echo "$said"
  grep -q "$1" <<<"$said"
}

# on_efa PROFILE NICS COMMAND... leaves the choice of provider and devices to the plugin.
on_efa() {
  local launcher=(env -u FI_PROVIDER "$(dirname "$0")/../efa/run" --build "$build"
    --profile "$1" --nics "$2" --)
  "${@:3}" && logged 'NET/Weft .*rdmap'
}

# loses_rail NUMBER COMMAND: the audit shows that the rail carried data before the command killed it.
loses_rail() {
  audited interrupted --interruption "$2" && logged "WARN NET/Weft .*lost rail $1 "
}

# Both ranks are in one namespace, so a rail is an address, and falls silent when that goes.
loses_a_tcp_rail() {
  # shellcheck disable=SC2016
  local launcher=(unshare --user --map-root-user --net bash -ec '
    ip link set lo up
    for rail in 0 1 2; do
      ip link add rail$rail type veth peer name far$rail
      ip address add 10.77.$rail.1/24 dev rail$rail
      ip link set rail$rail up
      ip link set far$rail up
    done
    for _ in {1..500}; do
      ip -o link show type veth | grep -qv "state UP" || break
      sleep 0.01
    done
    exec "$@"' -)
  PATH=$PATH:/usr/sbin:/sbin WEFT_RAILS=rail0,rail1,rail2 loses_rail 0 'ip address flush dev rail0'
}

efa_cases() {
  local protocol
  for protocol in Simple LL LL128; do
    NCCL_PROTO=$protocol run_case "efa-p5-$protocol-4-rails" on_efa p5 4 audited collectives
  done
  WEFT_FABRIC=efa run_case efa-p5-efa-fabric on_efa p5 4 audited collectives
  run_case efa-p5-abort on_efa p5 4 audited abort
  WEFT_PEER_TIMEOUT=5 run_case efa-p5-killed-rank on_efa p5 4 survives_a_killed_rank
  run_case efa-p5-failed-nic on_efa p5 4 loses_rail 0 "$(printf %q "$(dirname "$0")/../efa/control") fail 0"
  run_case efa-p4d-4-ranks on_efa p4d 1 audited collectives --ranks 4
  run_case efa-p4d-communicators on_efa p4d 1 audited communicators
  run_case efa-p4d-abort on_efa p4d 1 audited abort
}

protocol_cases 2
protocol_cases 4
lifetime_cases
if unshare --user --map-root-user --net true; then
  run_case lost-rail loses_a_tcp_rail
else
  skip_case lost-rail "it needs unprivileged user namespaces, or root"
fi
# Sends and receives use LL only when they have buffers for it.
NCCL_ALLOC_P2P_NET_LL_BUFFERS=1 run_case sends-by-LL audited collectives --max-bytes 100000

NCCL_NET_PLUGIN=flipping NCCL_PROTO=Simple run_case a-flipped-bit-fails-the-check \
  fails_saying 'wrong value' check collectives
NCCL_NET=Socket run_case another-network-fails-the-audit \
  fails_saying 'another route' audited collectives --max-bytes 4096

if [[ -x $build/tests/efa/machine ]]; then
  efa_cases
else
  skip_case efa "the emulated device is not built: configure --with-rdma-core, and make emulator"
fi
summarise
