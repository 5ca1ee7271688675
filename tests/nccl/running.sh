# shellcheck shell=bash
# Runs named cases and counts the results. The caller sets `logs`, a folder. If the caller sets
# `only`, just the cases whose names contain that text are run.

: "${logs:?}"
passed=0 failed=0 skipped=0

# report_case OUTCOME NAME [REASON] tells the runner in tests/suites, if it started this script.
report_case() { printf '%s\t%s\t%s\n' "$1" "$2" "${3:-}" >>"${CASE_RESULTS:-/dev/null}"; }

# run_case NAME COMMAND... gives the command a folder, `here`, for its output and NCCL's logs.
run_case() {
  local name=$1 started=$SECONDS
  [[ $name == *"${only:-}"* ]] || return 0
  here=$logs/$name
  rm -rf "$here"
  mkdir -p "$here"
  if NCCL_DEBUG_FILE=$here/nccl.%p.log "${@:2}" >"$here/output" 2>&1; then
    passed=$((passed + 1))
    report_case passed "$name"
    echo "ok       $name ($((SECONDS - started)) s)"
  else
    failed=$((failed + 1))
    report_case failed "$name"
    echo "FAILED   $name; the logs are in $here"
    {
      grep -hs ' WARN ' "$here"/nccl.*.log | head -8 || true
      tail -20 "$here/output"
    } | sed 's/^/    /'
  fi
}

# skip_case NAME REASON counts and reports a case as skipped, unless `only` leaves the case out.
skip_case() {
  [[ $1 == *"${only:-}"* ]] || return 0
  skipped=$((skipped + 1))
  report_case skipped "$1" "$2"
  echo "skipped  $1: $2"
}

# Prints the totals. It fails if a case failed, or if none passed.
summarise() {
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0 && passed > 0))
}
