# shellcheck shell=bash
# The jobs that run real NCCL through the plugin, over the stand-in CUDA runtime.
source tests/nccl/packages.sh

make_for_nccl() {
  install_missing mpich libmpich-dev valgrind
  make_with_emulator real-nccl
}

# get_nccl VERSION installs that release in build/nccl-VERSION. If Debian no longer offers the
# release, the job goes on, and the table counts the release's suites as skipped.
get_nccl() {
  local said status=0
  said=$(packaged_nccl "$1" "$PWD/build/check") || status=$?
  ((status == 0 || status == unavailable)) || die "NCCL $1 could not be set up"
  ((status == 0)) || say "$said"
}

stage_nccl() {
  make_for_nccl
  [[ $(uname -m) != x86_64 ]] || make_in check model-tests
  get_nccl 2.22.3
  get_nccl 2.29.7
  # The suites run in the build's root, where a relative path would mean something else.
  [[ -z ${OTHER_NCCL:-} ]] || OTHER_NCCL=$(realpath "$OTHER_NCCL")
  run_suites nccl check
}

stage_nccl-2.14() {
  make_for_nccl
  get_nccl 2.14.3
  run_suites nccl-2.14 check
}

stage_bundle() {
  make_for_nccl
  get_nccl 2.14.3
  run_suites bundle check
}
