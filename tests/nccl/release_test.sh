#!/usr/bin/env bash
# Usage: tests/nccl/release_test.sh BUILD-FOLDER NCCL-PREFIX [PART-OF-A-NAME]
# Runs an unmodified release of NCCL over the stand-in CUDA runtime, through Weft, in every case
# that the release has the features for.
set -euo pipefail

tests=$(realpath "$(dirname "$0")/..")
build=$(realpath "$1")
nccl=$(realpath "$2")/lib/libnccl.so.2
only=${3:-}
checker=$build/tests/nccl/nccl_check
cudart=$build/tests/nccl/lib/libcudart.so.11.0
version=$(LD_LIBRARY_PATH=${cudart%/*} "$checker" probe --nccl "$nccl" --cudart "$cudart")
version=${version#* }
minor=$(cut -d. -f2 <<<"$version")
logs=$build/tests/nccl/logs/$version
# shellcheck source=tests/nccl/cases.sh
source "$tests/nccl/cases.sh"
export NCCL_DEBUG_SUBSYS=INIT,NET,GRAPH,TUNING,REG,ENV WEFT_EVENTS_DIR=none
((minor >= 22)) || export NCCL_ALGO=Ring # The stand-in runs no tree algorithm before NCCL 2.22.
readonly small=(--max-bytes 3000000) standing='sent [0-9]* of them under standing grants'

# machine PROFILE GPUS chooses the machine on which the checker's ranks run.
machine() { launcher=("$tests/nccl/run" "$build" "$nccl" "$@"); }

# on PROFILE GPUS COMMAND... runs the command's ranks on that machine, in place of TCP with one GPU.
on() {
  local launcher
  machine "$1" "$2"
  "${@:3}" && { [[ $1 == tcp ]] || logged 'NET/Weft .*rdmap'; }
}

# saying PATTERN COMMAND... runs the command, after which NCCL's logs must match the pattern.
saying() { "${@:2}" && logged "$1"; }

# chose ALGORITHM PROTOCOL checks what NCCL chose.
# NCCL 2.22 logs its choice by number, and later releases by name.
chose() {
  local -A numbers=([Tree]=0 [Ring]=1 [LL]=0 [LL128]=1 [Simple]=2)
  logged "Algo \(${numbers[$1]} proto ${numbers[$2]}\|${1^^} proto ${2^^}\) "
}

# by_protocol PROTOCOL COMMAND... runs the command with that protocol alone. LL and LL128 must use
# standing grants from NCCL 2.24, and nothing else may.
by_protocol() {
  NCCL_PROTO=$1 "${@:2}" || return
  if [[ $1 != Simple ]] && ((minor >= 24)); then
    logged "$standing"
    return
  fi
  ! grep -h "$standing" "$here"/nccl.*.log
}

# with_algorithm ALGORITHM PROTOCOL runs three ranks, so that one rank forwards what it receives.
with_algorithm() {
  # Only an all-reduce can use a tree. For other collectives, NCCL 2.22 takes a ring unasked.
  local -x NCCL_ALGO="Ring;allreduce:$1"
  ((minor >= 24)) || NCCL_ALGO=$1
  by_protocol "$2" audited collectives --ranks 3 "${small[@]}" && { ((minor < 22)) || chose "$1" "$2"; }
}

# takes_the_all_to_all_option SCENARIO [OPTION...] runs the checker with WEFT_ALL_TO_ALL_LL. NCCL
# must have read its variables after Weft set them.
takes_the_all_to_all_option() {
  local -x WEFT_ALL_TO_ALL_LL=yes
  audited "$@" --max-bytes 1000000 && logged 'may use standing grants' &&
    logged 'NCCL_NET_SHARED_BUFFERS set by environment to 0' &&
    logged 'NCCL_LOCAL_REGISTER set by environment to 0'
}

algorithm_cases() {
  local algorithm protocol algorithms=(Ring)
  ((minor < 22)) || algorithms+=(Tree)
  for algorithm in "${algorithms[@]}"; do
    for protocol in Simple LL LL128; do
      run_case "p5-$algorithm-$protocol" on p5 1 with_algorithm "$algorithm" "$protocol"
    done
  done
  WEFT_FABRIC=efa run_case p5-efa-fabric on p5 1 audited collectives "${small[@]}"
  run_case p4d-4-ranks on p4d 1 audited collectives --ranks 4 "${small[@]}"
  run_case p6-b200 on p6-b200 1 audited collectives
  # Sends and receives use LL only if NCCL has allocated LL buffers for them.
  NCCL_ALLOC_P2P_NET_LL_BUFFERS=1 run_case p5-sends-by-LL on p5 1 audited collectives --max-bytes 100000
  if ((minor >= 24)); then
    run_case p5-all-to-all-by-LL-with-uneven-sizes \
      on p5 2 takes_the_all_to_all_option uneven-all-to-all --ranks 4 --per-host 2
    run_case p5-all-to-all-by-LL-with-registered-buffers \
      on p5 1 takes_the_all_to_all_option all-to-all --registering 2
  fi
  NCCL_PROTO='' run_case p4d-empty-NCCL_PROTO on p4d 1 saying 'set NCCL_PROTO=simple' audited all-to-all --max-bytes 4096
  NCCL_NET_SHARED_BUFFERS=0 run_case p4d-unshared-buffers-avoid-LL \
    on p4d 1 saying 'NCCL_P2P_LL_THRESHOLD set by environment to 0' audited collectives --max-bytes 100000
}

# loses_rail NUMBER COMMAND [OPTION...] runs the shell command, which must break that rail, during an
# all-reduce. Weft must log the loss, and the audit shows that the rail had carried data.
loses_rail() {
  audited interrupted --interruption "$2" "${@:3}" && logged "WARN NET/Weft .*lost rail $1 "
}

# Both ranks are in one namespace, so a rail is an address, and falls silent when the address is deleted.
loses_a_tcp_rail() {
  # shellcheck disable=SC2016
  local launcher=("${launcher[@]}" bash -ec '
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

failure_cases() {
  run_case tcp-lost-rail loses_a_tcp_rail
  run_case p5-failed-nic on p5 1 loses_rail 0 "$(printf %q "$tests/efa/control") fail 0"
  run_case p5-killed-rank on p5 1 notices_a_killed_rank
  ((minor < 18 || minor > 27)) || WEFT_PEER_TIMEOUT=3 run_case killed-rank-that-nobody-watches-for \
    is_ended_by_weft killed-rank-unwatched
  abort_case p5-abort on p5 1 audited abort "${small[@]}"
  abort_case p4d-abort on p4d 1 audited abort "${small[@]}"
  run_case p4d-communicators on p4d 1 audited communicators "${small[@]}"
}

# These cases need NCCL 2.24, which is the first to get standing grants. Other cases cover Simple.
standing_grant_cases() {
  local protocol tiny=(--max-bytes 500000)
  for protocol in LL LL128; do
    run_case "p5-late-rank-$protocol" on p5 1 by_protocol $protocol audited late-rank --ranks 3 "${tiny[@]}"
    run_case "p5-failed-nic-$protocol" on p5 1 by_protocol $protocol \
      loses_rail 0 "$(printf %q "$tests/efa/control") fail 0" "${small[@]}"
    abort_case "p5-abort-$protocol" on p5 1 by_protocol $protocol aborts_in_flight "${tiny[@]}"
  done
  # Early LL messages are followed here by Simple ones into registered buffers.
  NCCL_PROTO=LL,Simple run_case p5-late-rank-with-registered-buffers on p5 1 saying "$standing" \
    saying "$registered" audited late-rank --registering 2 "${small[@]}"
  run_case p5-communicators on p5 1 saying "$standing" audited communicators "${tiny[@]}"
}

# Each GPU must receive through one device, and that device must have only the NICs beside the GPU.
gives_each_gpu_its_own_nics() {
  NCCL_BUFFSIZE=524288 NCCL_P2P_NET_CHUNKSIZE=65536 NCCL_MAX_P2P_NCHANNELS=8 NCCL_MAX_NCHANNELS=8 \
    audited all-to-all --ranks 16 --per-host 8 --max-bytes 2000000 --timeout 300 || return
  logged 'Loading topology Weft' && logged '\[send\] via NET/Weft/[0-9]*([0-9]*)/GDRDMA' || return
  # NCCL 2.26 replaces each device with a fused device that has it as the only member.
  local first=$((minor == 26 ? 8 : 0))
  diff <(for gpu in {0..7}; do echo "GPU $gpu device $((first + gpu))"; done) \
    <(sed -nE 's|.*-> [0-9]+\[([0-7])\] \[receive\] via NET/Weft/([0-9]+)/GDRDMA.*|GPU \1 device \2|p' \
      "$here"/nccl.*.log | sort -u)
}

# with_rule RULE COMMAND... runs the command with a tuning table that has one rule for all-reduces.
with_rule() {
  echo "allreduce,0,-1,$1,-1,-1,-1" >"$here/table.csv"
  WEFT_TUNER_FILE=$here/table.csv "${@:2}"
}

follows_its_table() { with_rule tree,ll128 audited collectives --max-bytes 4096 && chose Tree LL128; }

tunes_three_nodes() { audited collectives --ranks 3 --max-bytes 4096; }
# p5's table has rings in LL128 for small all-reduces on three nodes, where NCCL itself takes LL.
uses_the_default_table() {
  tunes_three_nodes && logged 'TUNER/Weft default table for p5.48xlarge .*: [1-9][0-9]* of' &&
    chose Ring LL128
}
has_no_tuner() { tunes_three_nodes && ! grep -hE 'TUNER/Weft|TUNER/Plugin: Using (tuner|Weft)' "$here"/nccl.*.log; }

# The ranks' rules differ in the algorithm, for which NCCL would wait for ever in its own set-up.
refuses_ranks_that_differ() {
  echo 'allreduce,0,-1,tree,simple,-1,-1,-1' >"$here/other.csv"
  with_rule ring,simple fails_saying '^NET/Weft connect failed: .*:[0-9]* and .*:[0-9]* are tuned differently' \
    check collectives --timeout 30 --last-rank-has "${1:-WEFT_TUNER_FILE=$here/other.csv}"
}

# The job's script names aws-ofi-nccl in every way that it can. The library of that name is no net
# plugin, so the job fails if NCCL loads it.
runs_a_script_for_another_plugin() {
  cp "$build/tests/nccl/lib/libnccl-profiler-counting.so" "$here/libnccl-net-ofi.so"
  # shellcheck disable=SC2016
  local launcher=("${launcher[@]}" "$build/weft" run -- bash -ec '
    export LD_LIBRARY_PATH=$0:$LD_LIBRARY_PATH NCCL_NET_PLUGIN=ofi NCCL_TUNER_PLUGIN=$0/libnccl-ofi-tuner.so
    exec "$@"' "$here")
  audited communicators --max-bytes 100000
}

tuner_cases() {
  NCCL_TUNER_PLUGIN=weft run_case p5-tuner-by-name on p5 1 follows_its_table
  run_case p5-default-table on p5 1 uses_the_default_table
  NCCL_TUNER_PLUGIN=/gone/libnccl-ofi-tuner.so run_case p5-default-table-in-place-of-a-missing-tuner \
    on p5 1 uses_the_default_table
  NCCL_TUNER_PLUGIN=none run_case p5-tuner-turned-off on p5 1 has_no_tuner
  run_case p4d-has-no-tuner on p4d 1 has_no_tuner
  run_case ranks-with-different-tables refuses_ranks_that_differ
  run_case one-rank-with-no-tuner refuses_ranks_that_differ NCCL_TUNER_PLUGIN=none
  # NCCL has 8-bit floats from 2.24, for compute capability 9.0, and avoids rings of 9 ranks or more.
  ((minor < 24)) || NCCL_BUFFSIZE=524288 NCCL_MAX_NCHANNELS=2 run_case p5-tuner-with-8-bit-floats \
    on p5 1 with_rule ring,simple check 8-bit-floats --ranks 9 --max-bytes 4096
}

current_release_cases() {
  run_case p5-gpu-direct on p5 1 saying 'via NET/Weft/0/GDRDMA' audited collectives
  run_case p5en-registered-buffers on p5en 1 saying "$registered" \
    audited collectives --ranks 3 --registering 3 "${small[@]}"
  # From NCCL 2.24, either all ranks must register their buffers or none.
  ((minor >= 24)) || run_case p5en-one-rank-registers on p5en 1 saying "$registered" \
    audited all-to-all --registering 1 "${small[@]}"
  run_case p5en-2-hosts-of-2 on p5en 2 audited collectives --ranks 4 --per-host 2 --max-bytes 1000000
  run_case p5-2-hosts-of-8 on p5 8 gives_each_gpu_its_own_nics
  run_case split audited split --ranks 4 "${small[@]}"
  NCCL_COMM_SPLIT_SHARE_RESOURCES=1 run_case split-sharing-resources audited split --ranks 4 "${small[@]}"
  tuner_cases
  # No libnccl-net.so is on the library path, and some releases look for it when they load again.
  NCCL_NET_PLUGIN=$build/libnccl-net-weft.so run_case plugin-named-by-its-path \
    audited communicators "${small[@]}"
}

# The profiler must hear of every byte that the audit counts, and of the end of every transfer.
tells_the_profiler() {
  NCCL_PROFILER_PLUGIN=counting audited all-to-all "${small[@]}" | tee "$here/said" || return
  awk '/^profiler:/ { started += $2; stopped += $4; sent += $6; received += $8 }
    /channels; Weft sent/ { audited = $5 }
    END { exit !(started > 0 && started == stopped && sent == audited && received == audited) }' "$here/said"
}

# fuses SCENARIO [OPTION...] runs a scenario in which NCCL must fuse devices.
fuses() {
  audited "$@" "${small[@]}" && logged 'NET/Weft fused device' || return
  # No later communicator may fuse a fused device, which would use a NIC twice.
  ! grep -E 'fused device [0-9]+: (lo\+lo\+|.*(rdmap[0-9a-z]+)\+.*\2)' "$here"/nccl.*.log
}

fusion_cases() {
  NCCL_NET_MERGE_LEVEL=PIX run_case p5en-fusion-by-distance on p5en 2 fuses collectives
  local -x WEFT_RAILS='lo;lo' NCCL_NET_MERGE_LEVEL=SYS WEFT_STRIPE_MIN=16K
  run_case fusion-without-pci-addresses fuses communicators
  unset WEFT_RAILS
  NCCL_NET_MERGE_LEVEL=PIX NCCL_NET_PLUGIN_REF_COUNT=1 run_case p5en-fusion-in-a-resident-plugin \
    on p5en 2 fuses communicators
}

# In each rank's log, the communicators of Weft's closed connections must be those of NCCL's own lines.
names_each_communicator() {
  local log
  SLURM_JOB_ID=77120 audited communicators "${small[@]}" &&
    logged 'NET/Weft runs in .* of job 77120, in communicator 0x' || return
  while read -r log; do
    diff <(sed -nE 's/.* commId (0x[0-9a-f]+) - Init COMPLETE.*/\1/p' "$log" | sort -u) \
      <(sed -nE 's/.*NET\/Weft closed .*; communicator (.*)/\1/p' "$log" | sort -u) || return
  done < <(grep -l 'NET/Weft closed' "$here"/nccl.*.log)
}

newest_release_cases() {
  run_case shrink audited shrink --ranks 3 "${small[@]}"
  run_case profiler tells_the_profiler
  ((minor < 28)) || run_case communicators-by-name names_each_communicator
  ((minor >= 29)) || return 0
  run_case p5-soak "$tests/../scripts/soak" --seconds 10 --nccl "${nccl%/lib/*}" "$build/weft"
  # The checker knows the GIN proxy's queues of NCCL 2.29.7 only, so that release runs the GIN
  # scenario. NCCL 2.30.7 is the first to use a plugin for the host's puts, and runs the RMA
  # scenario.
  local scenario=rma
  ((minor >= 30)) || scenario=gin
  run_case "p5-$scenario" on p5 1 saying 'NET/Weft offers RMA and GIN' audited $scenario --ranks 3 "${small[@]}"
}

machine tcp 1
# `registered` is what NCCL logs of a registered buffer. Weft keeps NCCL before 2.24 from giving it
# the user's buffers, whereas later releases do register them with Weft.
registered='Register ptr .* on 0 net devices'
((minor < 24)) || registered='NET register userbuff'
tcp_protocol_cases "${small[@]}"
lifetime_cases "${small[@]}"
NCCL_NET=Socket run_case another-network-fails-the-audit \
  fails_saying 'another route' audited collectives --max-bytes 4096
NCCL_NET_PLUGIN=flipping NCCL_PROTO=Simple run_case a-flipped-bit-fails-the-check \
  fails_saying 'wrong value' check collectives
run_case weft-run runs_a_script_for_another_plugin
algorithm_cases
failure_cases
((minor < 22)) || current_release_cases
((minor < 24)) || standing_grant_cases
((minor < 26)) || fusion_cases
((minor < 27)) || newest_release_cases
summarise
