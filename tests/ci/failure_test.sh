#!/usr/bin/env bash
# scripts/test must fail whenever a test fails or does not run. Each case gives a copy of the
# scripts a stage of its own, runs it as a job, and checks the exit status and the message.
# shellcheck disable=SC2016 # The stages are expanded by the shell that runs them.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$(dirname "$0")/../.."
cp -r --no-preserve=mode --parents scripts tests/nccl/packages.sh "$scratch"
cd "$scratch"
mv scripts/stages/reading.sh .
unset CI MAKEFLAGS MAKEFILES

# Prints what a GoogleTest program does when it passes Suite.Test under the filter given.
cat >passing_gtest <<'END'
echo "Note: Google Test filter = $1"
echo '[==========] Running 1 test from 1 test suite.'
echo '[ RUN      ] Suite.Test'
echo '[       OK ] Suite.Test (0 ms)'
echo '[==========] 1 test from 1 test suite ran. (0 ms total)'
END

# expect STATUS NAME MESSAGE STAGE
expect() {
  local status=0
  mkdir -p build/b/tests
  {
    cat reading.sh
    echo 'install_missing() { :; }'
    printf 'stage_fuzz() {\n%s\n}\n' "$4"
  } >scripts/stages/reading.sh
  timeout 60 bash scripts/test fuzz &>output || status=$?
  if ((status != $1)) || ! grep -q "$3" output; then
    echo "FAILED $2: expected status $1 and \"$3\", but got $status and:"
    cat output
    exit 1
  fi
  echo "ok $2"
}

expect 0 "passing suites are counted" '^4 passed, 0 failed, 1 skipped$' '
  suite b lines echo "ok one"
  suite b unended printf "ok two"
  suite b gtest bash "$top/passing_gtest" "Suite.*:*Test-Excluded.*"
  suite b silent as_one_test true
  suite b skipping echo "skipped for a reason"
  finish_suites'

expect 1 "a failing suite fails the job" 'lines.suite failed (exit status 3)' '
  suite b lines sh -c "echo ok one; exit 3"; finish_suites'
expect 1 "a failing suite whose output has no final newline fails the job" 'exit status 1' '
  suite b s sh -c "echo ok one; printf unended; exit 1"; finish_suites'
expect 1 "a failing suite whose child writes last fails the job" 'exit status 1' '
  suite b s sh -c "(sleep 0.1; echo ok late) & exit 1"; sleep 0.3; finish_suites'
expect 1 "a killed suite fails the job" 'exit status 137' '
  suite b s sh -c "echo ok one; kill -KILL \$\$"; finish_suites'
expect 1 "a suite whose shell is killed fails the job, although it passed in an earlier run" \
  'unended.suite failed (killed)' '
  suite b unended sh -c "echo ok one; sleep 1"; kill -KILL $!; finish_suites'
expect 1 "a failing suite among more suites than lanes fails the job" 'first.suite failed' '
  suite b first false
  for name in 1 2 3 4; do suite b $name echo "ok $name"; done
  finish_suites'
expect 1 "a suite that is a function stops at its first failure" 'exit status 1' '
  steps() { false; echo "ok one"; }
  suite b s steps; finish_suites'
expect 1 "a failing suite fails the job when set -e is ignored" 'exit status 1' '
  suite b s false; finish_suites || true'
expect 1 "a failing suite fails the job when its stage does not wait" 'exit status 1' \
  'suite b s false'
expect 1 "a suite cannot replace the result of another" 'Two suites' \
  'suite b s false; suite b s echo "ok one"'
expect 1 "a failing command is not reported as one passed test" 'exit status 1' \
  'suite b s as_one_test false'

expect 1 "a suite that reports no test fails the job" 'No test ran: .*empty.suite' \
  'suite b s echo "ok one"; suite b empty true'
expect 1 "a filter that selects nothing fails the job" 'ran no tests' '
  suite b s printf "%s\n" "ok one" "[==========] Running 0 tests from 0 test suites." \
    "[==========] 0 tests from 0 test suites ran. (0 ms total)"'
expect 1 "one pattern that selects nothing fails the job" 'Renamed.\* selected no test' \
  'suite b s bash "$top/passing_gtest" "Suite.*:Renamed.*"'
expect 1 "a program that exits with 0 before its last test fails the job" 'before the end' \
  'suite b s sh -c "bash $top/passing_gtest Suite.Test | head -n -1"'

expect 1 "a failing make check fails the job when set -e is ignored" 'make check failed' '
  printf "check:\n\ttest -z \"\$(VERBOSE)\"\n" >build/b/Makefile; check_in b || true'
expect 1 "a make check that runs nothing fails the job" 'No test ran' \
  'echo check: >build/b/Makefile; check_in b'
expect 1 "a failure inside a command substitution fails the job" '== fuzz' \
  'value=$(false; echo later)'

expect 0 "a passing background command passes the job" 'in all' 'start_background tool true'
expect 1 "a failing background command fails the job" 'tool.log failed (exit status 4)' \
  'start_background tool sh -c "sleep 0.2; exit 4"'
expect 1 "a background command cannot replace the result of another" 'exit status 1' \
  'start_background tool false; start_background tool true'
expect 1 "a failed job signals its background commands" 'on purpose' '
  echo "trap \"touch stopped; exit\" TERM; touch started; sleep 30 & wait" >background
  start_background tool sh -c "sh background; true"
  until [[ -e started ]]; do sleep 0.05; done
  die "on purpose"'
timeout 60 sh -c 'until [ -e stopped ]; do sleep 0.05; done'

expect 1 "a failed download is not a skip" 'could not be installed' \
  'micromamba() { false; }; libfabric2 || skip_without_micromamba libfabric || true'
expect 1 "CI skips nothing for want of micromamba" 'is not installed' \
  'CI=true PATH=/absent skip_without_micromamba libfabric || true'
expect 0 "elsewhere the want of micromamba is a counted skip" '0 failed, 1 skipped' \
  'PATH=/absent skip_without_micromamba libfabric'
