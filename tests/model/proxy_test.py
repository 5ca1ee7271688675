"""Checks that the rig's proxy calls a plugin as real NCCL's does. NCCL_PREFIX names the NCCL.

Each test runs the same collective under both, through the plugin that records calls. The two have
different timing, so they are compared on what timing does not change.
"""
import json
import os
from collections import defaultdict
from pathlib import Path

import pytest

from commands import SOURCE, run

BUILD = Path.cwd()
RECORDER = BUILD / "tests/model/lib/libnccl-net-recording.so"
# The rig runs four collectives to warm up, and one more with iterations=1.
COLLECTIVES = 5
# The slots of one channel in a buffer that connections share.
SHARED_CHANNEL = 16 * 512 * 1024


def recorded(log, command, **variables):
    """Runs the command, and returns the calls on each comm that carried messages."""
    run(command, RECORDED_CALLS=str(log), **variables)
    comms = defaultdict(list)
    for call in map(json.loads, log.read_text().splitlines()):
        comms[call.pop("comm")].append(call)
    return list(comms.values())


def under_nccl(scratch, collective, gpus, size, **settings):
    nccl = Path(os.environ["NCCL_PREFIX"]) / "lib/libnccl.so.2"
    command = [SOURCE / "tests/nccl/run", BUILD, nccl, "p5", gpus, "tests/model/nccl_traffic", nccl,
               BUILD / "tests/nccl/lib/libcudart.so.11.0", collective, gpus, size, COLLECTIVES]
    return recorded(scratch / "nccl", command, NCCL_NET_PLUGIN=str(RECORDER), NCCL_NET="Weft",
                    NCCL_MAX_NCHANNELS="1", WEFT_EVENTS_DIR="none", **settings)


def under_the_rig(scratch, scenario, **settings):
    command = [SOURCE / "tests/model/run", BUILD, "p5", RECORDER, *scenario.split(), "iterations=1"]
    return recorded(scratch / "rig", command, LD_LIBRARY_PATH=str(BUILD), **settings)


def arguments_of(call, shared):
    """The arguments that the proxy chooses, which leaves out a send's size."""
    buffers = [dict(buffer) for buffer in call["buffers"]]
    for buffer in buffers:
        if call["call"] == "isend":
            del buffer["size"]
        if shared:  # The two give a peer different channels.
            buffer.update(offset=buffer["offset"] % SHARED_CHANNEL, region=None)
    return call["call"], call["optional"], buffers


def behaviour_of(calls, shared):
    """Describes one comm's calls."""
    posts = [call for call in calls if "buffers" in call]
    receiving = posts[0]["call"] == "irecv"
    # A slot is busy from its post until the send is done, or until the receive is consumed.
    busy, done, busy_at_post = 0, 0, []
    for call in calls:
        if "buffers" in call:
            busy_at_post.append(busy)
            busy += 1
        done += call["call"] == "done"
        if call["call"] == ("irecvConsumed" if receiving else "done"):
            busy -= 1
            assert len(busy_at_post) - busy <= done, "a receive was consumed before it was done"
    per_collective = len(posts) // COLLECTIVES
    return {
        "posts": [arguments_of(call, shared) for call in posts],
        "consumed": [call["count"] for call in calls if call["call"] == "irecvConsumed"],
        "busy at the end": busy,
        "busy when a collective starts": busy_at_post[::per_collective],
        # How many sends are open depends on the GPU's timing.
        "most receives open": max(busy_at_post) + 1 if receiving else None,
    }


def behaviours(comms, shared=False):
    """The different behaviours that the comms show, in a fixed order."""
    unique = {json.dumps(behaviour_of(calls, shared), indent=1) for calls in comms}
    return [json.loads(text) for text in sorted(unique)]


# Each size is large enough that a collective has more messages than fit in NCCL's ring of slots.
@pytest.mark.parametrize("algorithm, protocol, size, messages_in_a_round", [
    ("Ring", "LL", 300_000, 2), ("Tree", "LL128", 3_000_000, 1), ("Ring", "Simple", 12_000_000, 4)])
def test_an_all_reduce_makes_the_same_calls(scratch, algorithm, protocol, size,
                                            messages_in_a_round):
    real = behaviours(under_nccl(scratch, "all-reduce", 1, size, NCCL_ALGO=algorithm,
                                 NCCL_PROTO=protocol))
    assert len(real) == 2, "there should be one behaviour of senders and one of receivers"
    messages = len(real[0]["posts"]) // COLLECTIVES
    assert messages > real[0]["most receives open"]
    scenario = f"{algorithm} protocol={protocol} rounds={messages // messages_in_a_round}"
    assert behaviours(under_the_rig(scratch, scenario)) == real


@pytest.mark.parametrize("shared, size", [
    pytest.param(True, 4096, id="in-groups"),
    pytest.param(False, 4096, id="unshared-by-LL"),
    pytest.param(False, 40960, id="unshared-by-Simple")])
def test_an_all_to_all_makes_the_same_calls(scratch, shared, size):
    settings = {} if shared else {"NCCL_NET_SHARED_BUFFERS": "0"}
    # Each of the four GPUs divides its bytes among the other three.
    real = under_nccl(scratch, "all-to-all", 2, 3 * size, **settings)
    modelled = under_the_rig(scratch, f"all-to-all group=2 bytes={size}", **settings)
    assert behaviours(modelled, shared) == behaviours(real, shared)
