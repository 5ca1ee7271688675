"""Runs the contenders in turn, and pairs up their figures."""

import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Iterator

from . import counting
from .measures import Comparison, Row, Workload, peer_settings
from .results import Result
from .rig import Contender, Rig

Runs = dict[str, list[list[Row]]]  # Maps a contender's name to its rows from each round.


def size_name(size: int) -> str:
    for shift, unit in ((20, "MiB"), (10, "KiB")):
        if size >> shift:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def contenders_in(workload: Workload, weft: Contender) -> list[Contender]:
    others = {one.name: one for each in workload.comparisons for one in each.baselines}
    return [weft, *others.values()]


def compare(transport: str, comparison: Comparison, ours: str, runs: Runs) -> Iterator[Result]:
    figure = comparison.figure
    for index, row in enumerate(runs[ours][0]):
        samples = {name: [figure.read(rows[index]) for rows in rounds]
                   for name, rounds in runs.items()}
        medians = {one.name: statistics.median(samples[one.name]) for one in comparison.baselines}
        best = (max if figure.more_is_better else min)(medians, key=medians.__getitem__)
        size = f", {size_name(row['bytes'])}" if "bytes" in row else ""
        yield Result(f"{transport}: {comparison.title}{size}", figure.unit, figure.more_is_better,
                     best, comparison.target, samples[ours], samples[best])


def timed(rig: Rig, workloads: list[Workload], rounds: int) -> Iterator[Result]:
    runs: list[Runs] = [defaultdict(list) for _ in workloads]
    for number in range(rounds):
        for workload, its_runs in zip(workloads, runs):
            order = contenders_in(workload, rig.weft)
            first = number % len(order)
            for contender in order[first:] + order[:first]:
                rows = rig.bench(workload.transport, contender, workload.flags)
                its_runs[contender.name].append(rows)
        print(f"{workloads[0].group}: round {number + 1} of {rounds}", file=sys.stderr)
    for workload, its_runs in zip(workloads, runs):
        for comparison in workload.comparisons:
            yield from compare(workload.transport, comparison, rig.weft.name, its_runs)


def counted(rig: Rig, peer: Path) -> tuple[list[Result], float]:
    """Compares instruction counts for each kind of traffic.

    Returns the results, and the largest number of allocations and system calls that Weft made for
    one message or idle pass.
    """
    targets = {counting.ALONE: 1 / 3, counting.BATCHED: 1 / 3, counting.IDLE: 1 / 4}
    results, costly_calls = [], 0.0
    for traffic in counting.TRAFFIC:
        ours = counting.count(rig, rig.weft, traffic)
        theirs, name = min((counting.count(rig, one, traffic).own, one.name)
                           for one in peer_settings(peer, "efa"))
        results.append(Result(f"efa: host memory, {traffic.name}, own", "instr", False, name,
                              targets.get(traffic), [ours.own], [theirs], kind="counted"))
        costly_calls = max(costly_calls, ours.costly_calls)
    return results, costly_calls
