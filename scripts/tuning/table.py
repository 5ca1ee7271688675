"""Writes the default table of one instance type, from a tuner's answers."""
from typing import Iterator

from .fit import Rule, rules_of
from .probe import LARGEST, Question, ever_answers, probe
from .tuner import CHOICES, COLLECTIVES, Answer, Tuner

HEADING = """\
# Weft's default tuning for {types}. Written by scripts/default-tables; do not edit.
#
# These are the choices of the tuner in AWS's aws-ofi-nccl {release}, found by querying it through
# NCCL's tuner interface. The tuning is the work of Amazon Web Services. The Weft project has not
# measured it.
collective_type,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks,\
numPipeOps,regBuff,weft_chunk_bytes
"""


def size_cell(first: int, last: int) -> str:
    if first == LARGEST:
        return "-1"
    return str(first) if first == last else f"{first}->{last}"


def line_of(collective: str, ranks_per_node: int, rule: Rule) -> str:
    nodes = "-".join(map(str, sorted({rule.first_nodes, rule.last_nodes})))
    chunk = f",-1,-1,{rule.answer.chunk_bytes}" if rule.answer.chunk_bytes else ""
    return (f"{collective},{size_cell(rule.first.least, rule.last.least)},"
            f"{size_cell(rule.first.most, rule.last.most)},{CHOICES[rule.answer.choice]},"
            f"{rule.answer.channels or -1},{nodes},{ranks_per_node}/node{chunk}\n")


def chunk_question(collective: int, choice: int) -> Question:
    return lambda communicator, size: (
        (Answer(choice, 0, chunk),) if (chunk := communicator.chunk_bytes(collective, size, choice))
        else ())


def questions(collective: int) -> Iterator[Question]:
    yield lambda communicator, size: communicator.preferences(collective, size)
    for choice in range(len(CHOICES)):
        yield chunk_question(collective, choice)


def table_of(tuner: Tuner, types: str, release: str) -> str:
    text = HEADING.format(types=types, release=release)
    for ranks_per_node in range(8, 0, -1):
        for collective, name in enumerate(COLLECTIVES):
            for question in questions(collective):
                if ever_answers(tuner, ranks_per_node, question):
                    rules = rules_of(probe(tuner, ranks_per_node, question))
                    text += "".join(line_of(name, ranks_per_node, rule) for rule in rules)
    return text
