#!/usr/bin/env bash
# Usage: tests/nccl/command_test.sh BUILD-FOLDER NCCL-PREFIX [PART-OF-A-NAME]
# Tests scripts/nccl-run. The project does not build nccl-tests, so a small program takes the place of
# all_reduce_perf. ALL_REDUCE_PERF may name the real one, to run that as well, and NSYS may name nsys.
set -euo pipefail

source=$(realpath "$(dirname "$0")/../..")
build=$(realpath "$1")
nccl=$(realpath "$2")
only=${3:-}
logs=$build/tests/nccl/logs/command
# shellcheck source=tests/nccl/running.sh
source "$source/tests/nccl/running.sh"
export WEFT_EVENTS_DIR=none

program=$build/tests/nccl/mpi_all_reduce
mpicxx.mpich -std=c++20 -iquote "$source/tests" -o "$program" "$source/tests/nccl/mpi_all_reduce.cpp" \
  "$nccl/lib/libnccl.so.2" "$build/tests/nccl/lib/libcudart.so.11.0"

# gives STATUS PATTERN ARGUMENT... runs the command, whose output must match the pattern.
gives() {
  local said status=0
  said=$(env -u NCCL_DEBUG_FILE "$source/scripts/nccl-run" --build "$build" --nccl "$nccl" "${@:3}" 2>&1) || status=$?
  echo "$said"
  # shellcheck disable=SC2053
  [[ $status == $1 && $said == *$2* ]]
}

# checks_values NAME PROGRAM... runs an all-reduce that must pass, and must fail on a flipped bit.
checks_values() {
  run_case "$1-on-p5" gives 0 ': 0 OK*between hosts: * on Weft' --profile p5 -- "${@:2}"
  NCCL_NET_PLUGIN=flipping run_case "$1-fails-on-a-flipped-bit" \
    gives '[1-9]*' 'Out of bounds values : * FAILED' --profile p5 -- "${@:2}"
}

# A release that Debian has dropped must end in the status for a skip, with the reason.
skips_a_dropped_package() (
  top=$here
  say() { :; }
  # shellcheck source=tests/nccl/packages.sh
  source "$source/tests/nccl/packages.sh"
  # shellcheck disable=SC2317
  apt-get() { [[ $1 == indextargets ]] && echo file:/absent; }
  status=0
  said=$(packaged_nccl 2.29.7 "$build") || status=$?
  [[ $status == 77 && $said == *'no longer offers libnccl-dev 2.29.7'* ]]
)

# Runs the example of docs/profiling.md, with the build that scripts/nccl-run makes for itself.
shows_weft_beside_nccl() (
  cd "$here" && unset NCCL_DEBUG_FILE &&
    "$source/scripts/nccl-run" --nccl "$nccl" --profile p5 -- "$NSYS" profile --trace nvtx \
      --sample none --cpuctxsw none --output 'rank%q{RANK}' "${ALL_REDUCE_PERF:-$program}" -b 4M -e 4M -n 5 &&
    "$NSYS" export --type sqlite rank1.nsys-rep && python3 - <<'END'
import sqlite3
events = sqlite3.connect("rank1.sqlite").execute(
    "SELECT coalesce(value, text), start FROM NVTX_EVENTS LEFT JOIN StringIds ON id = textId").fetchall()
call = min(start for name, start in events if name == "ncclAllReduce")
later = {name for name, start in events if start > call}
assert {"send", "recv", "stripe"} <= later, later
END
)

stops_the_ranks_when_terminated() {
  # shellcheck disable=SC2016
  "$source/scripts/nccl-run" --build "$build" --nccl "$nccl" --timeout 30 -- \
    sh -c 'echo $$ >"$0/rank$RANK"; exec sleep 60' "$here" &
  local command=$! status=0
  while [[ ! -s $here/rank1 ]] && kill -0 $command; do sleep 0.1; done
  kill $command
  wait $command || status=$?
  [[ $status == 143 ]] && ! ps -o stat= -p "$(<"$here/rank1")" | grep -qv Z
}

passes_arguments_as_typed() {
  cp /usr/bin/echo "$here/a=b" && gives 0 'one : -n  two' -- "$here/a=b" one : -n '' two
}

checks_values all-reduce "$program" float
if [[ -n ${ALL_REDUCE_PERF:-} ]]; then
  checks_values all_reduce_perf "$ALL_REDUCE_PERF" -b 8 -e 16M -f 2 -n 2
else
  skip_case all_reduce_perf "ALL_REDUCE_PERF does not name nccl-tests' program"
fi
if [[ -n ${NSYS:-} ]]; then
  run_case under-nsys shows_weft_beside_nccl
else
  skip_case under-nsys "the nsight job runs it"
fi
run_case two-hosts-of-two-on-tcp gives 0 ': 0 OK' --ranks=4 --per-host 2 -- "$program" float
# shellcheck disable=SC2016
run_case tells-a-rank-where-it-is gives 0 'node2 3 of 4, GPU 1' --ranks 4 --per-host 2 -- \
  sh -c 'echo "$(hostname) $RANK of $WORLD_SIZE, GPU $LOCAL_RANK"'
run_case passes-on-a-failure gives 3 '' -- sh -c 'exit 3'
run_case stops-at-the-timeout gives 124 'not finished after 1 s' --timeout 1 -- sleep 60
run_case stops-the-ranks-when-terminated stops_the_ranks_when_terminated
run_case passes-arguments-as-typed passes_arguments_as_typed
NCCL_NET_PLUGIN=absent run_case fails-without-the-plugin gives '[1-9]*' 'Failed to initialize any NET plugin' -- "$program" float
run_case skips-a-dropped-package skips_a_dropped_package

run_case refuses-no-program gives 2 'give a program' --
run_case refuses-a-missing-program gives 2 'there is no program absent' -- absent
run_case refuses-an-unknown-profile gives 2 'give tcp, p4d' --profile p7 -- true
run_case refuses-an-unknown-release gives 2 'give 2.29.7' --nccl 2.1.2 -- true
run_case refuses-a-library-with-its-own-runtime gives 2 'needs a real GPU' --nccl "$build/libnccl-net-weft.so" -- true
FI_PROVIDER=tcp run_case refuses-a-provider-that-bypasses-efa gives 2 'unset it' --profile p5 -- true
run_case refuses-a-bad-number gives 2 'from 2 to 32' --ranks two -- true
run_case refuses-unequal-hosts gives 2 'equal hosts' --ranks 3 --per-host 2 -- true
summarise
