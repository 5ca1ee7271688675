# shellcheck shell=bash disable=SC2034,SC2154
# How the stages of scripts/test run and count their tests.
#
# Bash ignores `set -e` throughout a function that is called before `||` or as a condition. So the
# functions here end the run with `die`, which works wherever they are called from.

readonly llvm=19
# Tests count and fail allocations by replacing operator new, which needs the shared libstdc++.
readonly strict=(--enable-werror --enable-assertions --disable-static-libstdcxx)
readonly for_clang=-Wno-deprecated-declarations # It finds one within libstdc++ 12's stable_sort.
readonly gcc="ccache g++" clang="ccache clang++-$llvm"
readonly lanes=2 # Programs that run at once. Each has ranks that spin.
readonly black_box=tests/plugin/plugin_test
readonly on_efa=("$top/tests/efa/run" --build . --nics 4)
# Variants differ in few files, so most of each is compiled once. With paths made relative, so is
# the unpacked tarball of `make distcheck`.
export CCACHE_DIR=$top/build/ccache CCACHE_NOHASHDIR=1 CCACHE_BASEDIR=$top
export WEFT_EVENTS_DIR=none # Many tests fail a connection on purpose.
suite_logs=()
declare -A background_pids=()
passed=0
skipped=0

# The lines that report one test, from GoogleTest and from our scripts.
readonly passed_line='^(\[       OK \]|ok )' skipped_line=': Skipped$|^skipped '

die() {
  say "$*"
  exit 1
}

# require_complete_gtest_runs LOG catches what GoogleTest's exit status hides: a program that exits
# in the middle of its tests, and a filter that selects less than its author meant.
require_complete_gtest_runs() {
  local log=$1 started ended filter patterns pattern names name
  started=$(grep -ac '^\[==========\] Running ' "$log" || true)
  ended=$(grep -ac '^\[==========\] .* ran\. ' "$log" || true)
  ((ended >= started)) || die "A program exited before the end of its tests: see $log"
  ! grep -aq '^\[==========\] Running 0 tests' "$log" || die "A program ran no tests: see $log"
  # One shard need not have a test for every pattern.
  ! grep -aq '^Note: This is test shard ' "$log" || return 0
  mapfile -t names < <(sed -n 's/^\[ RUN      \] //p' "$log")
  while read -r filter; do
    IFS=: read -ra patterns <<<"${filter%%-*}" # What follows the dash is excluded.
    for pattern in "${patterns[@]}"; do
      # shellcheck disable=SC2053 # GoogleTest's patterns mean the same to the shell.
      for name in "${names[@]}"; do [[ $name != $pattern ]] || continue 2; done
      die "The filter $pattern selected no test: see $log"
    done
  done < <(sed -n 's/^Note: Google Test filter = //p' "$log")
}

# tally LOG... adds the tests in these logs to the totals, and shows why any were skipped. The logs
# must report at least one test between them.
tally() {
  local log ok=0 left_out=0
  for log; do
    [[ -f $log ]] || die "The log $log is missing"
    require_complete_gtest_runs "$log"
    ok=$((ok + $(grep -acE "$passed_line" "$log" || true)))
    left_out=$((left_out + $(grep -acE "$skipped_line" "$log" || true)))
  done
  ((ok + left_out > 0)) || die "No test ran: see ${*:-the build, which has no logs}"
  grep -ah -A1 ': Skipped$' "$@" | grep -v -e ': Skipped$' -e '^--$' | sort | uniq -c |
    sed -E 's/^ *([0-9]+) /Skipped \1: /' || true
  passed=$((passed + ok))
  skipped=$((skipped + left_out))
}

# check_in NAME [MAKE-ARGUMENT...] runs `make check`.
check_in() {
  local folder=build/$1 logs
  make_in "$1" check "${@:2}" TESTS= || die "The tests in $folder could not be built"
  find "$folder/tests" -name '*.log' -delete
  quietly make -C "$folder" -j"$lanes" check VERBOSE=yes "${@:2}" ||
    die "make check failed in $folder"
  mapfile -t logs < <(find "$folder/tests" -name '*.log')
  tally "${logs[@]}"
}

# start_logged LOG COMMAND... starts the command, for require_success to judge later. Its output goes
# to LOG, and its exit status to LOG.status, which stays empty if the shell around it is killed.
start_logged() {
  : >"$1.status" || die "Cannot write $1.status"
  {
    set +e
    (
      set -e
      "${@:2}"
    )
    echo "$?" >"$1.status"
  } &>"$1" &
}

# require_success LOG shows the log and ends the run, unless its command exited with 0.
require_success() {
  local status
  status=$(cat "$1.status")
  [[ $status != 0 ]] || return 0
  cat "$1"
  echo
  die "${1##*/} failed (${status:+exit status }${status:-killed}). Its log is above, and in $1"
}

# in_build NAME COMMAND...
in_build() { cd "$top/build/$1" && "${@:2}"; }

# suite BUILD NAME COMMAND... starts the command in that build's root, once a lane is free. It must
# exit with 0 and report at least one test. See as_one_test for a command that reports none.
suite() {
  local log=$top/build/$1/$2.suite
  [[ " ${suite_logs[*]} " != *" $log "* ]] || die "Two suites in build/$1 are named $2"
  while (($(jobs -pr | wc -l) >= lanes)); do wait -n || true; done
  suite_logs+=("$log")
  start_logged "$log" in_build "$1" "${@:3}"
}

# as_one_test COMMAND... reports the command's success as a passed test.
as_one_test() { "$@" && printf '\nok %s\n' "$*"; }

# sharded BUILD NAME COMMAND... divides a GoogleTest program's tests among the lanes.
sharded() {
  local shard
  for ((shard = 0; shard < lanes; shard++)); do
    suite "$1" "$2-$shard" env GTEST_TOTAL_SHARDS=$lanes GTEST_SHARD_INDEX=$shard "${@:3}"
  done
}

# Waits for every suite that has been started, and ends the run if one failed.
finish_suites() {
  local log
  ((${#suite_logs[@]} > 0)) || return 0
  wait
  for log in "${suite_logs[@]}"; do require_success "$log"; done
  for log in "${suite_logs[@]}"; do
    grep -aqE "$passed_line|$skipped_line" "$log" || die "No test ran: see $log"
  done
  tally "${suite_logs[@]}"
  suite_logs=()
}

# skip_without_micromamba WHAT is for when WHAT could not be had from conda-forge. That is a skip
# only if micromamba is not installed, and never in CI.
skip_without_micromamba() {
  ! command -v micromamba >/dev/null || die "$1 could not be installed from conda-forge"
  [[ -z ${CI:-} ]] || die "$1 comes from conda-forge, and micromamba is not installed"
  say "Skipped: $1 comes from conda-forge, and micromamba is not installed"
  skipped=$((skipped + 1))
}

# start_background NAME COMMAND... runs the command on the time that the stages leave idle. It is
# disowned, so that it takes no lane and finish_suites does not wait for it.
start_background() {
  finish_background "$1"
  mkdir -p build
  # timeout passes a signal on to all of the command's descendants, which stop_background needs.
  start_logged "$top/build/$1.log" exec nice -n 19 timeout 3h "${@:2}"
  background_pids[$1]=$!
  disown
  trap stop_background EXIT
}

# finish_background NAME waits for that command, if it was started, and ends the run if it failed.
finish_background() {
  local pid=${background_pids[$1]:-}
  [[ -n $pid ]] || return 0
  # Once the command has ended, another process may have its id.
  [[ -s $top/build/$1.log.status ]] || tail --pid="$pid" --sleep-interval=0.1 -f /dev/null
  unset "background_pids[$1]"
  require_success "$top/build/$1.log"
}

stop_background() {
  local name
  for name in "${!background_pids[@]}"; do
    [[ -s $top/build/$name.log.status ]] || pkill -P "${background_pids[$name]}" || true
  done
}

# start_background_build NAME TARGET... is make_in, for `finish_background NAME-build` to wait for.
start_background_build() {
  make_in "$1" Makefile # This may run automake in the source tree, which all builds share.
  start_background "$1-build" make -C "build/$1" -j"$(nproc)" "${@:2}"
}

install_clang() { install_missing "clang-$llvm" "libclang-rt-$llvm-dev"; }
