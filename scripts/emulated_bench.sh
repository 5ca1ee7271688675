# shellcheck shell=bash disable=SC2154
# What scripts/compare and scripts/instructions share: an optimised build, and one emulated machine
# in namespaces of its own.

# run_comparison COMMAND ARGUMENT... prepares the build and the machine, and runs the command
# ("compare" or "instructions") of the Python package scripts/comparison.
run_comparison() {
  local scripts caller=$PWD
  scripts=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
  local python=python3 package=(-B -m comparison "$1")
  # shellcheck source=scripts/two_hosts.sh
  source "$scripts/two_hosts.sh"
  if [[ -z ${TWO_HOSTS_ARE_ISOLATED-} ]]; then
    # The arguments are checked first, so that a mistake or --help does not wait for a build.
    local reply
    reply=$(PYTHONPATH=$scripts "$python" "${package[@]}" --only-parse "${@:2}") || exit
    [[ -z $reply ]] || { echo "$reply" && exit; }
    [[ $1 != compare ]] || python_with_matplotlib >/dev/null || install_matplotlib
    [[ -n ${BENCH_BUILD-} ]] || build_for_comparison "$1"
    cd "$caller" || exit
  fi
  isolate "${@:2}"
  [[ $1 != compare ]] || python=$(python_with_matplotlib) ||
    die "the chart needs matplotlib 3.6 or later; install it for python3"
  # The machine is a p5 as AWS runs it. The emulator's reordering, its ordered 128-byte copies and
  # its thread for the direct path are off, because their cost would be counted. The virtual-time
  # rig makes a machine of its own for each run.
  "$scripts/../tests/efa/run" --build "$BENCH_BUILD" --profile p5 --nics 4 --unsolicited yes \
    --shuffle no --in-order-128 no --direct-path no -- \
    env PYTHONPATH="$scripts" "$python" "${package[@]}" "${@:2}"
}

# Prints a Python interpreter that has matplotlib, or fails if there is none. The distribution's
# package serves only /usr/bin/python3, which a virtual environment on PATH may hide.
python_with_matplotlib() {
  local candidate probe='import importlib.util as u, sys; sys.exit(not u.find_spec("matplotlib"))'
  for candidate in python3 /usr/bin/python3; do
    "$candidate" -c "$probe" 2>/dev/null && echo "$candidate" && return
  done
  return 1
}

# A subshell keeps common.sh from changing the caller's directory, and from being sourced twice.
install_matplotlib() (
  # shellcheck source=scripts/common.sh
  source "$scripts/common.sh"
  install_missing python3-matplotlib
)

# build_for_comparison COMMAND builds Weft and that command's rigs in build/bench, and exports that
# folder as BENCH_BUILD.
build_for_comparison() {
  # shellcheck source=scripts/common.sh
  source "$scripts/common.sh"
  install_build_packages
  install_missing valgrind pkg-config iproute2 util-linux
  local prefix
  prefix=$(libfabric2) || die "the emulated device needs libfabric from conda-forge, by micromamba"
  say "Building in build/bench (a few minutes, the first time)"
  configure_in bench --with-rdma-core="$prefix"
  make_in bench all emulator peer-rig tests/instructions/lockstep
  [[ $1 != compare ]] || make_in bench model
  export BENCH_BUILD=$top/build/bench
}
