#!/usr/bin/env bash
# Usage: tests/install.sh BUILD-FOLDER [OLD-LIBSTDC++]
# Checks what a user installs, and what configure says when something is missing. OLD-LIBSTDC++ is
# the path of an old libstdc++.so. If it is given, the plugin must also start with it preloaded.
set -euo pipefail

source=$(cd "$(dirname "$0")/.." && pwd)
build=$(cd "$1" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "install test: $*" >&2
  exit 1
}

make -s -C "$build" install DESTDIR="$scratch/staged" >/dev/null
mv staged/usr/local moved
files=$(cd moved && find bin lib ! -type d | LC_ALL=C sort | xargs)
expected='bin/weft lib/libnccl-net-weft.so lib/libnccl-net.so lib/libnccl-redirect-weft.so'
expected+=' lib/libnccl-tuner-weft.so'
[[ $files == "$expected" ]] || fail "got $files"
[[ $(readlink moved/lib/libnccl-net.so) == libnccl-net-weft.so ]] || fail "the link is wrong"
grep -q '^CXXFLAGS = .*-O2' "$build/Makefile" || fail "a plain configure does not optimise"

for ranks in 2 3 8; do
  NCCL_SOCKET_IFNAME=lo FI_PROVIDER=tcp timeout 120 \
    moved/bin/weft bench all-reduce --ranks "$ranks" -b 8 -e 2M -f 8 -n 2 -w 1 >table ||
    fail "all-reduce failed with $ranks ranks"
  grep -q 'Out of bounds values : 0 OK' table || fail "wrong values with $ranks ranks"
done

# The plugin carries its own C++ runtime. Beside a libstdc++ that is too old for the weft command, it
# must throw and catch an exception for a bad setting, and then start with a good one.
if (($# > 1)); then
  ! LD_PRELOAD=$2 moved/bin/weft --version &>/dev/null || fail "$2 is not old"
  LD_PRELOAD=$2 NCCL_SOCKET_IFNAME=lo FI_PROVIDER=tcp python3 - <<'END' || fail "it needs a new libstdc++"
import ctypes, os
table = (ctypes.c_void_p * 2).in_dll(ctypes.CDLL("moved/lib/libnccl-net-weft.so"), "ncclNetPlugin_v6")
init = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(table[1])
for workers, result in ("many", 5), ("2", 0):
    os.environ["WEFT_WORKERS"] = workers
    assert init(None) == result
END
fi

# --disable-default-link changes only what is installed, so a dry run of `make install` shows its effect.
mkdir unlinked
(cd unlinked && "$source/configure" -q --disable-default-link)
make -n -C unlinked install-exec -o libnccl-net-weft.so -o libnccl-redirect-weft.so -o weft >commands
grep -q 'libnccl-net-weft\.so' commands || fail "--disable-default-link omits the library"
! grep -qE 'libnccl-net(-ofi)?\.so' commands || fail "--disable-default-link still makes the link"

# refuses OPTION PACKAGE checks that configure fails with the option, and names the package to install.
refuses() {
  ! (cd unlinked && "$source/configure" -q "$1") 2>message || fail "configure accepted $1"
  grep -q "install $2" message || fail "configure $1 does not name $2"
}
refuses --with-libfabric="$scratch/absent" libfabric-dev
refuses --with-hwloc="$scratch/absent" libhwloc-dev
refuses --with-sqlite="$scratch/absent" libsqlite3-dev
refuses --with-ncurses="$scratch/absent" libncurses-dev
refuses --with-lttng="$scratch/absent" liblttng-ust-dev
refuses --with-nvtx="$scratch/absent" cuda-nvtx
refuses --with-cuda="$scratch/absent" cuda-toolkit
