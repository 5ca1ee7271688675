#!/usr/bin/env bash
# Usage, from a build's root: tests/tracing/test.sh [NAME...]
# Runs NAME_test.py, by default for backend and command, where nothing else can see or be reached:
# LTTng's daemon and Nsight's agent use fixed paths.
set -euo pipefail

here=$(realpath "$(dirname "$0")")
if [[ ${1:-} != --inside ]]; then
  isolate=(unshare --map-root-user --net --uts --mount --pid --fork --kill-child --mount-proc)
  "${isolate[@]}" true || {
    echo "Tracing: Skipped"
    echo "It needs user namespaces"
    exit 77
  }
  exec timeout 900 "${isolate[@]}" "$0" --inside "$@"
fi
shift
(($#)) || set -- backend command
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
mount -t tmpfs none /run
mount -t tmpfs none /dev/shm
export PYTHONDONTWRITEBYTECODE=1 HOME=/run TMPDIR=/run
for name; do python3 "$here/${name}_test.py"; done
