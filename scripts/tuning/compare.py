"""Counts the questions on which two tuners agree."""
import random
from collections import Counter
from typing import Iterator

from .probe import NODES
from .tuner import CHOICES, COLLECTIVES, Communicator, Tuner

GRID_NODES = range(2, 1025)
GRID_SIZES = [1 << shift for shift in range(3, 35)]  # From 8 B to 16 GiB.
# Each kind of question has its description in the report here.
GRID, RANDOM, CHUNKS = "on the grid", "at random, with choices ruled out", "of chunk sizes"


def outcomes(theirs: Communicator, ours: Communicator, on_grid: bool,
             dice: random.Random) -> Iterator[tuple[str, str, bool]]:
    """Yields the kind of each question, the question, and whether the answers were equal."""
    for collective, name in enumerate(COLLECTIVES):
        if on_grid:
            for size in GRID_SIZES:
                yield GRID, name, theirs.choose(collective, size) == ours.choose(collective, size)
        size = round(2 ** dice.uniform(3, 34))
        ruled_out = dice.sample(range(len(CHOICES)), dice.randrange(12))
        yield RANDOM, f"{name} of {size}", (theirs.choose(collective, size, ruled_out) ==
                                            ours.choose(collective, size, ruled_out))
        for choice in map(CHOICES.index, ("tree,ll128", "pat,simple", dice.choice(CHOICES))):
            question = collective, size, choice, dice.randint(1, 32)
            yield CHUNKS, f"{name} of {size}", (theirs.chunk_bytes(*question) ==
                                                ours.chunk_bytes(*question))


def compare(theirs: Tuner, ours: Tuner, instance_type: str) -> Counter[tuple[str, bool]]:
    """Returns the numbers of equal and unequal answers of each kind, and prints the unequal."""
    counts: Counter[tuple[str, bool]] = Counter()
    dice = random.Random(instance_type)
    for nodes in NODES:
        for ranks in range(nodes, 8 * nodes + 1, nodes):
            with (Communicator(theirs, ranks, nodes) as one,
                  Communicator(ours, ranks, nodes) as other):
                for kind, question, equal in outcomes(one, other, nodes in GRID_NODES, dice):
                    counts[kind, equal] += 1
                    if not equal and counts[kind, equal] <= 10:
                        print(f"{instance_type}, {ranks} ranks on {nodes} nodes: the answers "
                              f"differ for {question} ({kind})")
    return counts
