"""Asks a tuner plugin for its choices, through version 6 of NCCL's tuner interface."""
import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Iterable, NamedTuple, Optional

COLLECTIVES = ("broadcast", "reduce", "allgather", "reducescatter", "allreduce")
ALGORITHMS = ("tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat")
PROTOCOLS = ("ll", "ll128", "simple")
# A choice is an index into NCCL's table of costs, and has its algorithm and protocol here.
CHOICES = tuple(f"{algorithm},{protocol}" for algorithm in ALGORITHMS for protocol in PROTOCOLS)

Costs = c_float * len(CHOICES)
EQUAL_COSTS = bytes(Costs(*[100] * len(CHOICES)))
ZERO = bytes(c_float(0))


class Answer(NamedTuple):
    choice: int
    channels: int = 0  # 0 leaves the number to NCCL.
    chunk_bytes: int = 0


class Tuner:
    """The library's tuner. A tuner reads the instance type once, so a process serves one type."""

    def __init__(self, path: str) -> None:
        table = (c_size_t * 5).in_dll(ctypes.CDLL(path), "ncclTunerPlugin_v6")
        self.init, self.ask, self.finalize, self.ask_chunk = (
            ctypes.CFUNCTYPE(c_int)(address) for address in table[1:])


class Communicator:
    def __init__(self, tuner: Tuner, ranks: int, nodes: int) -> None:
        self.tuner, self.context = tuner, c_void_p()
        self.costs, self.channels = Costs(), c_int()
        self.cells = memoryview(self.costs).cast("B")
        # The logger is called for every answer, so it is a C function that ignores its arguments.
        logger = ctypes.CDLL(None).pthread_self
        if tuner.init(byref(self.context), c_uint64(1), c_size_t(ranks), c_size_t(nodes), logger,
                      None, None) != 0:
            raise RuntimeError(f"the tuner refused {ranks} ranks on {nodes} nodes")

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, *_: object) -> None:
        self.tuner.finalize(self.context)

    def choose(self, collective: int, size: int, ruled_out: Iterable[int] = ()) -> Optional[Answer]:
        """Returns the choice that the tuner makes the cheapest, or None if it leaves it to NCCL."""
        self.cells[:] = EQUAL_COSTS
        for choice in ruled_out:
            self.costs[choice] = -1
        self.channels.value = 0
        self.tuner.ask(self.context, collective, c_size_t(size), 1, self.costs, len(ALGORITHMS),
                       len(PROTOCOLS), 0, byref(self.channels))
        costs = self.cells.tobytes()
        # The cost 0 is four zero bytes. No other cost here ends in a zero byte, so the first such
        # run starts at a cell.
        at = costs.find(ZERO)
        return None if at < 0 else Answer(at // len(ZERO), self.channels.value)

    def preferences(self, collective: int, size: int) -> tuple[Answer, ...]:
        """Returns the tuner's choice, then its choice if that one is ruled out, and so on."""
        answers: list[Answer] = []
        while answer := self.choose(collective, size, [earlier.choice for earlier in answers]):
            answers.append(answer)
        return tuple(answers)

    def chunk_bytes(self, collective: int, size: int, choice: int, channels: int = 1) -> int:
        """Returns the tuner's chunk size for `size` bytes, or 0 if it leaves that to NCCL."""
        chunk = c_size_t(0)
        self.tuner.ask_chunk(self.context, collective, c_size_t(size),
                             *divmod(choice, len(PROTOCOLS)), channels, byref(chunk))
        return chunk.value
