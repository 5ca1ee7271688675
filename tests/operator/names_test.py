"""Tests that processes are told apart by their whole names, as pods of Kubernetes must be."""
import re

from jobs import launch

# This program runs `weft` in UTS and PID namespaces of its own, so that every rank has the PID 1.
IN_A_POD = """#!/bin/sh
exec unshare --map-root-user --uts --pid --fork --kill-child \\
  sh -c 'hostname "$POD" && exec ./weft "$@"' - "$@"
"""


def test_peers_are_logged_by_their_whole_names_and_ranks(scratch):
    program = scratch / "in-a-pod"
    program.write_text(IN_A_POD)
    program.chmod(0o755)
    pods = [f"language-model-fsdp-worker-{number}.training.svc.cluster" for number in (0, 1, 12)]
    settings = [{"POD": pod, "NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET"} for pod in pods]
    with launch("bench all-to-all -b 1K -e 1K -n 2", settings, program) as ranks:
        log = ranks[0].finish(0)
    peers = set(re.findall(r"closed (?:send connection to|receive connection from) (.*?\)):", log))
    assert peers == {f"{pods[1]}:1 (rank 1)", f"{pods[2]}:1 (rank 2)"}, log
