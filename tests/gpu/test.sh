#!/usr/bin/env bash
# Usage, from a build's root: tests/gpu/test.sh [GOOGLETEST-OPTION...]
# Runs the tests of GPU memory by hand, on the stand-in GPU.
set -euo pipefail

here=$(dirname "$0")
ulimit -c 0 # Some tests end a process on purpose.

rig=("$here/run" --build .)
# Without the emulated EFA device, the tests that need it say that they are skipped.
efa=()
[[ ! -x tests/efa/machine ]] || efa=("$here/../efa/run" --build . --nics 2 --)

(($#)) || "${rig[@]}" -- tests/gpu/accelerator_check
exec "${rig[@]}" -- "${efa[@]}" tests/gpu/gpu_test "$@"
