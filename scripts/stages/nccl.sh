# shellcheck shell=bash disable=SC2154
# Stages that run real NCCL through the plugin, over the stand-in CUDA runtime.
source tests/nccl/packages.sh

# Builds what the stages need. It fails, after counting a skip, only for want of micromamba.
make_for_nccl() {
  install_missing mpich libmpich-dev
  make_with_conda real-nccl && return
  skip_without_micromamba "The efa provider"
  return 1
}

# get_nccl VERSION sets `prefix`. It fails, after counting a skip, only if Debian cannot supply that
# release: its unstable suite drops a file as soon as there is a newer one.
get_nccl() {
  local status=0
  prefix=$(packaged_nccl "$1" "$top/build/check") || status=$?
  ((status != 0)) || return 0
  ((status == unavailable)) || die "NCCL $1 could not be set up"
  say "Skipped: $prefix"
  skipped=$((skipped + 1))
  return 1
}

# nccl_suite NAME SCRIPT [PART-OF-A-NAME] runs a script of tests/nccl on the NCCL in `prefix`. Its ranks need both
# processors, so nothing runs beside it.
nccl_suite() {
  suite check "$1" "$top/tests/nccl/$2" . "$prefix" "${3:-}"
  finish_suites
  grep -a '^skipped ' "build/check/$1.suite" || true
}

stage_nccl() {
  local version prefix newest=
  make_for_nccl || return 0
  for version in 2.22.3 2.29.7; do
    get_nccl "$version" || continue
    nccl_suite "nccl-$version" release_test.sh
    newest=$prefix
  done
  prefix=$newest
  [[ -z $prefix ]] || nccl_suite nccl-run command_test.sh
  if [[ -n ${OTHER_NCCL:-} ]]; then
    prefix=$OTHER_NCCL nccl_suite other-nccl release_test.sh
  else
    say "Skipped: NCCL 2.30.7 has no package that can run here, and OTHER_NCCL names no build of it"
    skipped=$((skipped + 1))
  fi
}

stage_nccl-2.14() {
  local prefix
  make_for_nccl && get_nccl 2.14.3 || return 0
  nccl_suite nccl-2.14.3 release_test.sh
}

stage_bundle() {
  local prefix
  make_for_nccl && get_nccl 2.14.3 || return 0
  nccl_suite bundle bundle_test.sh
}
