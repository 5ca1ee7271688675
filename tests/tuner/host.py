"""Calls the tuner as NCCL does. The interface is declared here, apart from Weft's own headers."""
import ctypes
import os
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_ulong, c_void_p

import pytest

from commands import run

LIBRARY = "./libnccl-tuner-weft.so"
VERSIONS = range(2, 7)
COLLECTIVES = ["broadcast", "reduce", "allgather", "reducescatter", "allreduce"]
ALGORITHMS = ["tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat"]
PROTOCOLS = ["ll", "ll128", "simple"]
CHOICES = [f"{algorithm}/{protocol}" for algorithm in ALGORITHMS for protocol in PROTOCOLS]
SANITIZED = "san.so" in run(["readelf", "-d", LIBRARY])

# The tuner heeds these variables, so the caller's values would change its choices.
for inherited in ("NCCL_ALGO", "NCCL_PROTO", "NCCL_TUNER_PLUGIN", "NCCL_CTA_POLICY"):
    os.environ.pop(inherited, None)
# The machine that runs the tests may be of a type that has a default table.
os.environ.setdefault("WEFT_INSTANCE_TYPE", "t3.micro")

# The tuner's messages have at most six arguments, which ctypes passes as it would named ones.
Logger = ctypes.CFUNCTYPE(None, c_int, c_ulong, c_char_p, c_int, c_char_p, *[c_void_p] * 6)


class Refused(Exception):
    """Raised when the tuner's init fails. It holds init's result and warning."""


class Communicator:
    def __init__(self, table="", version=6, ranks=16, nodes=2):
        if SANITIZED:
            pytest.skip("Python cannot load a library that was built with a sanitizer")
        os.environ["WEFT_TUNER_FILE"] = str(table)
        self.version, self.context, self.log = version, c_void_p(), []
        entries = (c_void_p * (5 if version == 6 else 4)).in_dll(ctypes.CDLL(LIBRARY),
                                                                 f"ncclTunerPlugin_v{version}")
        assert ctypes.string_at(entries[0]) == b"Weft"
        init, self.ask, self.finalize, *self.later = map(ctypes.CFUNCTYPE(c_int), entries[1:])
        shape = c_size_t(ranks), c_size_t(nodes), Logger(self.record)
        result = (init(*shape, byref(self.context)) if version < 5 else
                  init(byref(self.context), c_uint64(7), *shape, None, None))
        if result != 0:
            raise Refused(result, *self.log)

    def record(self, level, flags, file, line, pattern, *values):
        text = ctypes.create_string_buffer(1024)
        ctypes.CDLL(None).snprintf(text, c_size_t(1024), pattern, *map(c_void_p, values))
        self.log.append(text.value.decode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self.finalize(self.context) == 0

    def choose(self, collective, size, ruled_out=(), pipelined=1, registered=0, costs=None):
        """Returns the tuner's choice or None, and its channels. No other cost may change.

        `costs` gives NCCL's cost of each of CHOICES. By default they are equal.
        """
        start = self.context, COLLECTIVES.index(collective), c_size_t(size)
        channels = c_int(0)
        if self.version == 2:
            algorithm, protocol = c_int(-1), c_int(-1)
            support = [int(f"{name}/simple" not in ruled_out) for name in ("collnet_chain", "nvls")]
            assert (self.ask(*start, *support, pipelined, byref(algorithm), byref(protocol),
                             byref(channels)) ==
                    0)
            assert (algorithm.value < 0) == (protocol.value < 0)
            chosen = CHOICES[3 * algorithm.value + protocol.value] if protocol.value >= 0 else None
            return chosen, channels.value
        costs = (c_float * 21)(*(costs or [-1 if name in ruled_out else 50 for name in CHOICES]))
        before = list(costs)
        since_v4 = [registered] if self.version >= 4 else []
        assert self.ask(*start, pipelined, costs, 7, 3, *since_v4, byref(channels)) == 0
        changed = [name for name, old, new in zip(CHOICES, before, costs) if old != new]
        assert [costs[CHOICES.index(name)] for name in changed] == ([0] if changed else [])
        return changed[0] if changed else None, channels.value

    def chunk(self, collective, size, choice):
        """Returns the chunk size that NCCL would use, where its own is 7."""
        chunk = c_size_t(7)
        assert self.later[0](self.context, COLLECTIVES.index(collective), c_size_t(size),
                             *divmod(CHOICES.index(choice), 3), 1, byref(chunk)) == 0
        return chunk.value
