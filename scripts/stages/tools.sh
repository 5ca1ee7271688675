# shellcheck shell=bash
# What the stages of scripts/test share: compilers, skips, and the call of pytest.
#
# A stage is the function stage_JOB, which does a job's work. It installs,
# configures and makes, and then calls run_suites. Each stage runs in a subshell of its own, at the
# top of the source tree, so `exit` ends only that stage's job.

readonly LLVM=19

# The builds differ in few files, so ccache compiles most files only once. Making paths relative
# lets the unpacked tarballs of the package job share those objects too.
export CCACHE_DIR=$PWD/build/ccache CCACHE_NOHASHDIR=1 CCACHE_BASEDIR=$PWD

die() {
  say "$*"
  exit 1
}

# skip_without_micromamba WHAT is called when WHAT could not be had from conda-forge. It counts a
# skip if micromamba is not installed. If micromamba is installed, or CI is set, it fails the job.
skip_without_micromamba() {
  local reason="$1 comes from conda-forge, and micromamba is not installed"
  ! command -v micromamba >/dev/null || die "$1 could not be installed from conda-forge"
  [[ -z ${CI:-} ]] || die "$reason"
  printf 'skipped\t\t%s\t%s\n' "$1" "$reason" >>"$TEST_RESULTS"
}

# require_from_conda_forge WHAT COMMAND... runs a command that installs WHAT, which the whole job
# needs. If the command fails, the job ends as skip_without_micromamba decides.
require_from_conda_forge() {
  "${@:2}" >/dev/null && return
  skip_without_micromamba "$1"
  exit 0
}

# configure_strictly NAME [OPTION...] is configure_in, with warnings as errors and assertions on.
# Tests count and fail allocations by replacing operator new, which needs the shared libstdc++.
configure_strictly() {
  configure_in "$1" --enable-werror --enable-assertions --disable-static-libstdcxx "${@:2}"
}

# configure_with_gcc NAME CXXFLAGS [OPTION...] is configure_strictly, with g++ under ccache.
configure_with_gcc() { configure_strictly "$1" CXX='ccache g++' CXXFLAGS="$2" "${@:3}"; }

install_clang() { install_missing "clang-$LLVM" "libclang-rt-$LLVM-dev"; }

# configure_with_clang NAME CXXFLAGS [OPTION...] is configure_strictly, with clang under ccache.
# Warnings of deprecated calls are off, because clang finds one in libstdc++ 12's own stable_sort.
configure_with_clang() {
  install_clang
  configure_strictly "$1" CXX="ccache clang++-$LLVM" CXXFLAGS="$2 -Wno-deprecated-declarations" "${@:3}"
}

# run_suites JOB BUILD... runs the rows of tests/suites/table.py for that job, in each of the builds.
# It goes through every build, and fails if any suite did.
run_suites() {
  local build pytest status=0 suites=$PWD/tests/suites
  # The first python3 on the PATH may not be the one for which the distribution installed pytest.
  pytest=$(command -v pytest-3 || echo pytest)
  for build in "${@:2}"; do
    (cd "build/$build" && PYTHONDONTWRITEBYTECODE=1 "$pytest" "$suites" -q -n auto --durations=3 \
      --job="$1" --build="$build") || status=1
  done
  return $status
}
