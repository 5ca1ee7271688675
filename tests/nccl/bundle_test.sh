#!/usr/bin/env bash
# Usage: tests/nccl/bundle_test.sh BUILD-FOLDER NCCL-PREFIX
# Packs the GPU check, unpacks it elsewhere, and runs it with the stand-in for a GPU.
set -euo pipefail

source=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
stand_in=$build/tests/nccl/lib
nccl=$(cd "$2" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "bundle test: $*" >&2
  exit 1
}

# NCCL 2.14 asks for versioned CUDA symbols. The stand-in's have no version, which the dynamic linker
# accepts and ld does not.
mpicxx.mpich -O1 -std=c++20 -iquote "$source/tests" -o all_reduce_perf -Wl,--allow-shlib-undefined \
  "$source/tests/nccl/mpi_all_reduce.cpp" -L"$nccl/lib" -lnccl "$stand_in/libcudart.so.11.0"
LD_LIBRARY_PATH=$stand_in "$source/scripts/gpu-check" --pack --all-reduce-perf all_reduce_perf
rm all_reduce_perf
mkdir 'another place'
tar -xzf weft-gpu-check.tar.gz -C 'another place'
bundle="$scratch/another place/weft-gpu-check"

outside=$(LD_LIBRARY_PATH=$bundle/lib ldd "$bundle"/{bin,lib}/* | grep -F '=>' |
  grep -vF "$bundle" | grep -vE 'lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s|nccl)\.so' || true)
[[ -z $outside ]] || fail "it needs what the host may lack: $outside"

[[ -f $bundle/lib/libnccl-net.so ]] || fail "it lacks the name that NCCL reloads a plugin by"

run() { env -i PATH=/usr/bin:/bin "$@"; }

status=0
run "$bundle/gpu-check" --nccl absent 2>said || status=$?
[[ $status == 2 && $(<said) == *'no file absent'* ]] || fail "a bad path gave $status: $(<said)"

if [[ -e /dev/nvidiactl ]]; then
  echo "skipped the answer to a missing GPU: this machine has one"
else
  for command in "$bundle/gpu-check" "$source/scripts/gpu-check"; do
    status=0
    run "$command" 2>said || status=$?
    [[ $status == 77 && $(<said) == *'no GPU'* ]] || fail "$command gave $status: $(<said)"
  done
fi

run LD_LIBRARY_PATH="$stand_in:$nccl/lib" "$bundle/gpu-check" --only without-nccl \
  --cudart "$stand_in/libcudart.so.11.0" | grep -x '1 passed, 0 failed, 0 skipped' >/dev/null ||
  fail "--only did not run exactly one case"

# gpu_memory SUMMARY [COMMAND...] runs the bundle's gpu-memory cases on the stand-in GPU, under the
# command. Their totals must be SUMMARY.
gpu_memory() {
  run LD_LIBRARY_PATH="$stand_in:$nccl/lib" NCCL_ALGO=Ring "$source/tests/gpu/run" --build "$build" \
    -- "${@:2}" "$bundle/gpu-check" --only gpu-memory --cudart "$stand_in/libcudart.so.11.0" |
    tee report
  grep -qx "$1" report || fail "the cases of GPU memory did not end with: $1"
}

make -s -C "$build" stand-in-gpu >/dev/null
said=$(gpu_memory '1 passed, 0 failed, 2 skipped')
[[ $said == *'offers none here: lo, provider tcp'* ]] || fail "it skips with no reason: $said"
if [[ -x $build/tests/efa/machine ]]; then
  gpu_memory '3 passed, 0 failed, 0 skipped' "$source/tests/efa/run" --build "$build" --nics 4 --
else
  echo "skipped GPU memory on EFA: the emulated device is not built"
fi

# The last run has no --nccl, so gpu-check must find NCCL on the library path.
run LD_LIBRARY_PATH="$stand_in:$nccl/lib" NCCL_ALGO=Ring "$bundle/gpu-check" \
  --cudart "$stand_in/libcudart.so.11.0" | tee report
grep -q '^ok  *all_reduce_perf ' report || fail "the packed all_reduce_perf did not run"
