"""The rows that scripts/compare takes from the virtual-time rig, with the target of each."""

import statistics
from dataclasses import dataclass, replace
from typing import Iterator, Optional, Sequence

from .model import HARDWARE, Model, Run
from .results import Result

GROUPS = ["model", "late", "costs", "connections", "hardware"]

# The ratios to the other plugin that the geometric mean of the {len(compared)} must reach, that no
# collective may exceed, and that none may exceed on other hardware.
MEAN_TARGET, WORST_TARGET, OTHER_HARDWARE_TARGET = 0.86, 1.03, 1.05


@dataclass(frozen=True)
class Row:
    title: str
    run: Run
    figure: str = "us"  # Which of the run's figures is compared.
    target: Optional[float] = None  # For the ratio to the baseline.
    limit: Optional[float] = None  # For Weft's own figure.
    # If set, the baseline is this run of Weft. Otherwise it is the other plugin, with no settings.
    own_baseline: Optional[Run] = None

    @property
    def name(self) -> str:
        return f"{self.run.hardware}: {self.title}"

    @property
    def peer_run(self) -> Run:
        return replace(self.run, settings=())

    def on(self, hardware: str) -> "Row":
        """The same row on other hardware, where a time need only keep up with the baseline's."""
        if hardware == self.run.hardware:
            return self
        return replace(self, run=replace(self.run, hardware=hardware), limit=None,
                       target=OTHER_HARDWARE_TARGET if self.figure == "us" else None,
                       own_baseline=self.own_baseline and replace(self.own_baseline,
                                                                  hardware=hardware))


def _timed(title: str, scenario: str, target: float = WORST_TARGET) -> Row:
    return Row(title, Run(scenario), target=target)


COLLECTIVES = [
    _timed("tree of 2, LL, 64 B", "tree protocol=LL"),
    _timed("tree of 8, LL128, 128 B", "tree ranks=8 protocol=LL128 bytes=128"),
    _timed("ring of 2, LL, 64 B", "ring protocol=LL", 0.8),
    _timed("ring of 2, LL, 64 B, 100 us apart", "ring protocol=LL gap=100"),
    _timed("ring of 8, LL, 64 B", "ring ranks=8 protocol=LL"),
    _timed("ring of 4, 8 channels, LL, 4 KiB", "ring ranks=4 channels=8 protocol=LL bytes=4K", 0.8),
    _timed("tree of 8, 16 channels, LL, 2 KiB",
           "tree ranks=8 channels=16 protocol=LL bytes=2K", 0.8),
    _timed("tree of 8, 2 channels, LL128, 144 KiB",
           "tree ranks=8 channels=2 protocol=LL128 bytes=144K rounds=2", 0.92),
    _timed("ring of 8, 2 channels, LL128, 120 KiB",
           "ring ranks=8 channels=2 protocol=LL128 bytes=120K", 0.92),
    _timed("ring of 8, 2 channels, LL128, 240 KiB",
           "ring ranks=8 channels=2 protocol=LL128 bytes=240K", 0.92),
    _timed("ring of 2, 2 channels, Simple, 2 MiB", "ring channels=2 bytes=2M rounds=3"),
    _timed("all-to-all of 8, 64 B", "all-to-all ranks=8", 0.6),
    _timed("all-to-all of 8, 8 KiB", "all-to-all ranks=8 bytes=8K"),
    _timed("all-to-all of 8, 64 KiB", "all-to-all ranks=8 bytes=64K"),
]

# The one of WEFT_ALL_TO_ALL_LL's variables that the model of NCCL reads.
SENDS_BY_LL = (("NCCL_NET_SHARED_BUFFERS", "0"),)
ALL_TO_ALL_BY_LL = Row("all-to-all of 8, 64 B, WEFT_ALL_TO_ALL_LL",
                       Run("all-to-all ranks=8", settings=SENDS_BY_LL), target=0.5)

LATE = [
    Row("late receiver, LL, 64 B", Run("late protocol=LL"), limit=3),
    Row("late receiver, LL128, 128 B", Run("late protocol=LL128 bytes=128"), limit=3),
    Row("late receiver, LL128, 32 KiB", Run("late protocol=LL128 bytes=32K"), limit=3),
    _timed("late receiver, Simple, 64 B", "late", 1),
    _timed("late receiver, Simple, 4 KiB", "late bytes=4K", 1),
]


def _costs(title: str, scenario: str, target: Optional[float] = None,
           most_locked: Optional[float] = None) -> list[Row]:
    run = Run(scenario)
    return [Row(f"{title}, own", run, "own"),
            Row(f"{title}, libfabric's", run, "libfabric"),
            Row(f"{title}, all", run, "all", target),
            Row(f"{title}, locked", run, "locked", limit=most_locked)]


COSTS = [
    *_costs("LL, 64 B, alone", "cost protocol=LL", most_locked=6),
    *_costs("LL, 64 B, batches of 8", "cost protocol=LL batch=8"),
    *_costs("Simple, 16 KiB, alone", "cost bytes=16K", 0.5, most_locked=6),
    *_costs("Simple, 16 KiB, batches of 8", "cost bytes=16K batch=8", 0.4),
    *_costs("idle pass over 64", "idle connections=64", 0.03),
]

MANY = [Row(f"10,000 connections, {title}, all", Run(f"many connections=10000 batch={batch}"),
            "all", 1.15, own_baseline=Run(f"many connections=10 batch={batch}"))
        for title, batch in (("alone", 1), ("batches of 8", 8))]

# Other hardware gets one collective of each kind, and one that keeps the rails full.
SAMPLE = [*(COLLECTIVES[index] for index in (0, 2, 5, 7, 8, 10, 11)),
          _timed("all-to-all of 4, 512 KiB", "all-to-all ranks=4 bytes=512K")]


def rows_of(group: str, hardware: str) -> list[Row]:
    """The rows of a group. The group "hardware" has its own models, and ignores `hardware`."""
    if group == "hardware":
        return [row.on(other) for other in HARDWARE if other != "p5" for row in SAMPLE]
    on_p5 = {"model": [*COLLECTIVES, ALL_TO_ALL_BY_LL], "late": LATE, "costs": COSTS,
             "connections": MANY}
    return [row.on(hardware) for row in on_p5[group]]


def rows_for(scenario: str, hardware: str) -> list[Row]:
    """The rows of a scenario that the user has given."""
    rows = [_timed(scenario, scenario, OTHER_HARDWARE_TARGET)]
    if scenario.split()[0].lower() in ("cost", "many", "idle"):
        rows = _costs(scenario, scenario)
    return [row.on(hardware) for row in rows]


def _summaries(results: dict[str, Result]) -> Iterator[Result]:
    """The geometric mean and the worst of the collectives, on each hardware that ran them all."""
    for hardware in HARDWARE:
        chosen = [results.get(row.on(hardware).name) for row in COLLECTIVES]
        compared = [result for result in chosen if result and result.theirs]
        if len(compared) < len(COLLECTIVES):
            continue
        on_p5, worst = hardware == "p5", max(compared, key=lambda result: result.ratio)
        yield replace(worst, measure=f"{hardware}: geometric mean of the {len(compared)}",
                      target=MEAN_TARGET if on_p5 else None,
                      ours=[statistics.geometric_mean(one.ours[0] for one in compared)],
                      theirs=[statistics.geometric_mean(one.theirs[0] for one in compared)])
        yield replace(worst, measure=f"{hardware}: the worst of the {len(compared)}",
                      target=WORST_TARGET if on_p5 else OTHER_HARDWARE_TARGET)


def evaluate(rows: Sequence[Row], weft: Model, peer: Optional[Model]) -> list[Result]:
    weft.measure(run for row in rows for run in (row.run, row.own_baseline) if run)
    if peer:
        peer.measure(row.peer_run for row in rows if not row.own_baseline)
    results = {}
    for row in rows:
        against, theirs = "", []
        if row.own_baseline:
            against, theirs = "Weft on 10", [weft.figures[row.own_baseline][row.figure]]
        elif peer:
            against, theirs = "peer", [peer.figures[row.peer_run][row.figure]]
        # A time is modelled, and a count of instructions is exact.
        kind, unit = ("modelled", "us") if row.figure == "us" else ("counted", "instr")
        results[row.name] = Result(row.name, unit, False, against, row.target,
                                   [weft.figures[row.run][row.figure]], theirs, row.limit, kind)
    return [*results.values(), *_summaries(results)]
