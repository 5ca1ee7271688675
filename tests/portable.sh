#!/usr/bin/env bash
# Usage: tests/portable.sh ARCHIVE TOOLS
# Runs the archive of scripts/portable in a root that has nothing but glibc 2.28 and libfabric. Both
# come from TOOLS, the prefix in which that script installed its compiler.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

fail() {
  echo "portable test: $*" >&2
  exit 1
}

# inside COMMAND... runs a command in the root, with only loopback and with no variable of ours.
# Without --foreground, a command that sets up the terminal would be stopped by SIGTTOU.
inside() {
  # shellcheck disable=SC2016
  timeout --foreground 120 unshare --map-root-user --net --mount bash -ec '
    ip link set lo up
    for folder in dev proc sys; do mount --rbind "/$folder" "$0/$folder"; done
    exec env -i FI_PROVIDER=tcp TERM=xterm-256color "$(command -v chroot)" "$0" "$@"' "$root" "$@"
}

archive=$(realpath "$1") tools=$(realpath "$2")
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
[[ $(tar -tzf "$archive" | cut -d/ -f1 | sort -u) == weft ]] || fail "it has several top folders"
mkdir -p "$root"/{dev,proc,sys,tmp,lib64,opt/amazon/efa/lib,unpacked}
ln -s lib64 "$root/lib"
tar -xzf "$archive" -C "$root/unpacked"
weft=/unpacked/weft

for name in net.so net-{weft,ofi,aws-ofi}.so {tuner,redirect}-weft.so; do
  [[ -f $root$weft/lib/libnccl-$name ]] || fail "it lacks libnccl-$name"
done
grep -qF NVTX_INJECTION64_PATH "$root$weft/lib/libnccl-net-weft.so" || fail "it lacks NVTX"
symbols=$(nm -D "$root$weft"/lib/{*-weft.so,weft/*})
! grep -E ' (hwloc_|xml|sqlite3_|inflate|newterm|tigetstr)' <<<"$symbols" ||
  fail "those symbols could bind to another copy of their library"
# libfabric 1.17 has the symbol versions up to FABRIC_1.6.
symbols=$(nm -D --undefined-only "$root$weft"/{bin/weft,lib/*-weft.so})
! grep -E '@FABRIC_1\.([7-9]|[1-9][0-9])' <<<"$symbols" || fail "it needs a libfabric after 1.17"
licences=("$root$weft"/share/doc/weft/licenses/libhwloc-*/*)
[[ -s ${licences[0]} ]] || fail "it lacks hwloc's licence"

cp -L "$tools"/*/sysroot/lib64/{ld-linux*,lib{c,dl,m,pthread,rt}.so.?} "$root/lib64"
[[ $(inside /lib64/libc.so.6) == *'version 2.28'* ]] || fail "the root's glibc is not 2.28"
# libfabric and its own dependencies go where AWS's EFA installer puts them.
cp -L "$tools/lib/libfabric.so.1" "$root/opt/amazon/efa/lib"
ldd "$tools/lib/libfabric.so.1" | awk -v tools="$tools" 'index($3, tools) == 1 { print $3 }' |
  xargs cp -Lt "$root/opt/amazon/efa/lib"

said=$(inside $weft/bin/weft bench all-reduce --ranks 3 -e 2M -f 8 -n 2 -w 1)
[[ $said == *'Out of bounds values : 0 OK'* ]] || fail "the all-reduce said: $said"
said=$(inside $weft/bin/weft run -- $weft/bin/weft doctor --no-gpu) || fail "the doctor said: $said"
[[ $said == *"would load $weft/lib/libnccl-net-weft.so"* ]] || fail "the doctor said: $said"
# The root has no terminfo database, so only the archive's own can let ncurses draw the screen.
export -f inside
said=$(root=$root SHELL=$BASH script -qec "inside $weft/bin/weft top -n 1" /dev/null </dev/null)
[[ $said == *'q quits'* ]] || fail "weft top said: $said"
# Reporting this error takes SQLite, and an exception.
echo text >"$root/tmp/not.sqlite"
! said=$(inside $weft/bin/weft trace /tmp/not.sqlite 2>&1) || fail "weft trace took a text file"
[[ $said == *Remedy* ]] || fail "weft trace said: $said"
