"""Finds the ranges of sizes over which a tuner gives one answer, for each number of nodes."""
import math
from typing import Callable, Iterable, NamedTuple

from .tuner import Answer, Communicator, Tuner

# The probed numbers of nodes, and the largest probed size.
NODES = range(1, 2049)
LARGEST = 1 << 40

# Gives a communicator's answers at one size, in order of preference.
Question = Callable[[Communicator, int], tuple[Answer, ...]]


class Piece(NamedTuple):
    """A range of sizes, including both ends, over which the answers do not change."""
    least: int
    most: int
    answers: tuple[Answer, ...]


def sizes_spaced(per_doubling: int) -> list[int]:
    steps = per_doubling * (LARGEST.bit_length() - 1)
    return sorted({round(2 ** (step / per_doubling)) for step in range(steps + 1)})


def pieces_of(ask: Callable[[int], tuple[Answer, ...]], sizes: Iterable[int]) -> list[Piece]:
    """Asks at each of `sizes`, and bisects wherever two neighbours have different answers."""
    known = {size: ask(size) for size in sorted(sizes)}
    gaps = list(zip(known, list(known)[1:]))
    while gaps:
        low, high = gaps.pop()
        if high - low > 1 and known[low] != known[high]:
            middle = (low + high) // 2
            known[middle] = ask(middle)
            gaps += [(low, middle), (middle, high)]
    pieces: list[Piece] = []
    for size in sorted(known):
        if pieces and pieces[-1].answers == known[size]:
            pieces[-1] = pieces[-1]._replace(most=size)
        else:
            pieces.append(Piece(size, size, known[size]))
    return pieces


def landmarks(pieces: list[Piece]) -> set[int]:
    return {size for least, most, _ in pieces for size in (least, (least + most) // 2, most)}


def likely_borders(found: dict[int, list[Piece]], nodes: int) -> set[int]:
    """Returns sizes just around where each border would be, had it moved on in a straight line."""
    if nodes - 2 not in found:
        return set()
    before = {piece.answers: piece.most for piece in found[nodes - 2]}
    step = math.log(nodes / (nodes - 1)) / math.log((nodes - 1) / (nodes - 2))
    guesses = [round(most * (most / before.get(answers, most)) ** step)
               for _, most, answers in found[nodes - 1]]
    return {min(max(guess + offset, 1), LARGEST) for guess in guesses for offset in (-2, 2)}


def ever_answers(tuner: Tuner, ranks_per_node: int, question: Question) -> bool:
    """Whether the tuner answers the question at any of a sample of nodes and sizes."""
    for nodes in (*range(1, 6), *(3 << shift for shift in range(1, 10))):
        with Communicator(tuner, nodes * ranks_per_node, nodes) as communicator:
            if any(question(communicator, 1 << shift) for shift in range(36)):
                return True
    return False


def probe(tuner: Tuner, ranks_per_node: int, question: Question) -> dict[int, list[Piece]]:
    """Returns the pieces for each number of nodes.

    Bisection misses a narrow piece that has the same answers on both sides. Pieces move little from
    one number of nodes to the next, so the neighbours' pieces show where else to ask.
    """
    fine, coarse = sizes_spaced(32), sizes_spaced(1)
    found: dict[int, list[Piece]] = {}
    for nodes in NODES:
        with Communicator(tuner, nodes * ranks_per_node, nodes) as communicator:
            sizes = {*(fine if nodes <= 32 or nodes % 128 == 0 else coarse),
                     *landmarks(found.get(nodes - 1, [])), *likely_borders(found, nodes)}
            found[nodes] = pieces_of(lambda size: question(communicator, size), sizes)
    for nodes in reversed(NODES[:-1]):
        if len(found[nodes]) >= len(found[nodes + 1]):
            continue
        with Communicator(tuner, nodes * ranks_per_node, nodes) as communicator:
            sizes = landmarks(found[nodes]) | landmarks(found[nodes + 1])
            found[nodes] = pieces_of(lambda size: question(communicator, size), sizes)
    return found
