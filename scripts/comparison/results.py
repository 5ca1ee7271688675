"""Turns samples into ratios, intervals and verdicts.

Run as a program, this file reads numbers from stdin and prints their median and the two ends of
its 95% interval, for scripts/benchmark.
"""

import math
import statistics
import sys
from dataclasses import dataclass
from typing import Optional, Sequence

FEWEST_ROUNDS = 6  # Fewer than six samples give no 95% interval for a median.


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The narrowest pair of order statistics that holds the median with 95% confidence."""
    count = len(values)
    rank, tail = 0, 0.0
    while (tail := tail + math.comb(count, rank) / 2**count) <= 0.025:
        rank += 1
    if rank == 0:
        raise ValueError(f"{count} values give no interval")
    ordered = sorted(values)
    return ordered[rank - 1], ordered[count - rank]


@dataclass(frozen=True)
class Result:
    """One row of the comparison: Weft's samples of a measure, and those of its baseline."""

    measure: str
    unit: str
    more_is_better: bool
    against: str  # The name of the baseline.
    target: Optional[float]  # The ratio of Weft's figure to the baseline's that Weft should reach.
    ours: Sequence[float]  # Weft's figure in each round. A figure that repeats has only one.
    theirs: Sequence[float]  # The baseline's figure in the same rounds, or none without a baseline.
    limit: Optional[float] = None  # The most that Weft's figure should be, in place of a target.
    kind: str = "measured"  # Or "modelled", or "counted".

    @property
    def ratios(self) -> list[float]:
        return [mine / other for mine, other in zip(self.ours, self.theirs, strict=True)]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def interval(self) -> tuple[float, float]:
        return (self.ratio, self.ratio) if len(self.ours) == 1 else median_interval(self.ratios)

    @property
    def has_ratio(self) -> bool:
        return bool(self.theirs) and all(self.theirs)

    @property
    def verdict(self) -> Optional[str]:
        if self.limit is not None:
            return "met" if max(self.ours) <= self.limit else "missed"
        if (target := self.target) is None or not self.has_ratio:
            return None
        reached = [end >= target if self.more_is_better else end <= target for end in self.interval]
        return "met" if all(reached) else "inconclusive" if any(reached) else "missed"

    def as_json(self) -> dict[str, object]:
        return {
            "measure": self.measure,
            "kind": self.kind,
            "unit": self.unit,
            "more_is_better": self.more_is_better,
            "against": self.against,
            "weft": statistics.median(self.ours),
            "baseline": statistics.median(self.theirs) if self.theirs else None,
            "ratio": self.ratio if self.has_ratio else None,
            "interval": self.interval if self.has_ratio else None,
            "target": self.target,
            "limit": self.limit,
            "verdict": self.verdict,
            "samples": {"weft": self.ours, "baseline": self.theirs},
        }

    def as_line(self) -> str:
        baseline = f"{statistics.median(self.theirs):.2f}" if self.theirs else ""
        ratio = f"{self.ratio:.2f}" if self.has_ratio else ""
        interval = "{:.2f} to {:.2f}".format(*self.interval) if len(self.theirs) > 1 else self.kind
        goal = ""
        if self.limit is not None:
            goal = f"<= {self.limit:g} {self.unit}  {self.verdict}"
        elif self.verdict:
            goal = f"{'>=' if self.more_is_better else '<='} {self.target:.2f}  {self.verdict}"
        return COLUMNS.format(self.measure, self.against, f"{statistics.median(self.ours):.2f}",
                              baseline, self.unit, ratio, interval, goal).rstrip()


COLUMNS = "{:<48} {:<14} {:>9} {:>9} {:<5} {:>5}  {:<12}  {}"
HEADING = COLUMNS.format("# measure", "against", "Weft", "baseline", "unit", "ratio",
                         "95% interval", "target")


if __name__ == "__main__":
    samples = [float(word) for word in sys.stdin.read().split()]
    print(f"{statistics.median(samples):.6g}", *median_interval(samples))
