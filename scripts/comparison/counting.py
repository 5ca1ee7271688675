"""Counts a plugin's instructions with callgrind."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable

from .rig import Contender, Rig, RunFailed

REPEATS = 320
# What a plugin may call in the C and C++ libraries without allocating or entering the kernel.
HARMLESS = re.compile(r"mem(cpy|move|set|cmp)|pthread_(mutex|spin)_|clock::now|clock_gettime")
SYSTEM_LIBRARY = re.compile(r"/lib(c|stdc\+\+)\.so")


@dataclass(frozen=True)
class Traffic:
    name: str
    arguments: str  # The arguments that make tests/instructions/lockstep produce this traffic.


ALONE = Traffic("8 B, alone", "receive-first 8 1")
BATCHED = Traffic("8 B, batches of 8", "receive-first 8 8")
IDLE = Traffic("idle pass over 64", "idle 8 64")
TRAFFIC = [
    ALONE,
    BATCHED,
    Traffic("8 B, sent first", "send-first 8 8"),
    Traffic("16 KiB, batches of 8", "receive-first 16384 8"),
    Traffic("512 KiB, batches of 8", "receive-first 524288 8"),
    IDLE,
]
CONNECT = Traffic("opening a connection", "connect 8 1")


@dataclass
class Counts:
    """The cost of one message, idle pass or connection, at both ends together."""

    own: float = 0  # Instructions in the plugin's own code.
    libfabric: float = 0  # Instructions in libfabric.
    costly_calls: float = 0  # The plugin's allocations and system calls.


def read_profile(lines: Iterable[str], plugin: Path, repeats: int) -> Counts:
    counts = Counts()
    library = callee_library = callee = ""
    rest = iter(lines)
    for line in rest:
        key, _, value = line.rstrip("\n").partition("=")
        if key == "ob":
            library = value
        elif key == "cob":
            callee_library = value
        elif key == "cfn":
            callee = value
        elif key == "calls":
            leaves = library == str(plugin) and SYSTEM_LIBRARY.search(callee_library)
            if leaves and not HARMLESS.search(callee):
                counts.costly_calls += int(value.split()[0]) / repeats
            callee_library = ""
            next(rest)  # Skips the call's cost, which the callee's own lines also give.
        elif line[0].isdigit():
            cost = int(line.split()[1]) / repeats
            if library == str(plugin):
                counts.own += cost
            elif "/libfabric.so" in library:
                counts.libfabric += cost
    return counts


def count(rig: Rig, contender: Contender, traffic: Traffic) -> Counts:
    assert contender.plugin
    with tempfile.NamedTemporaryFile("r", errors="replace") as profile:
        command = ["valgrind", "-q", "--tool=callgrind", "--toggle-collect=counted",
                   "--compress-strings=no", "--compress-pos=no",
                   f"--callgrind-out-file={profile.name}",
                   str(rig.build / "tests/instructions/lockstep"), str(contender.plugin),
                   *traffic.arguments.split(), str(REPEATS)]
        rig.run("efa", contender, command, 1)
        # Callgrind replaces the file, so the file must be opened again by name.
        with open(profile.name, errors="replace") as lines:
            counts = read_profile(lines, contender.plugin, REPEATS)
    if counts.own == 0:
        raise RunFailed(f"callgrind saw nothing of {contender.plugin}")
    return counts
