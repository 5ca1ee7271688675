"""Keeps Weft's own figures from the virtual-time rig in a file, and finds regressions from them."""

import json
import re
import statistics
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

from .model import RIG
from .modelled import COLLECTIVES, COSTS, LATE
from .results import Result

FILE = RIG / "recorded.json"

# CI's time allows only some of the rows. Each of these would rise if the data path lost one of its
# gains: standing grants, early completion, striping by load, mailed grants or few instructions.
ROWS = [*(COLLECTIVES[index] for index in (2, 5, 7, 11)), LATE[2], LATE[4],
        *(row for row in COSTS if row.figure != "libfabric")]


class Allowances(NamedTuple):
    """The factors by which figures may rise."""

    time: float
    mean_time: float
    own_count: float
    other_count: float  # A count that includes libfabric and the C library, whose releases vary.


# A run repeats exactly, but any change to the code shifts the jitter that each operation gets, so a
# time needs room even if the code is no slower. The mean of the times needs less.
SAME_COMPILER = Allowances(time=1.06, mean_time=1.03, own_count=1.03, other_count=1.1)
ANOTHER_COMPILER = Allowances(time=1.1, mean_time=1.05, own_count=1.2, other_count=1.2)
# Without this, a count near zero would fail for an instruction in one message of many.
COUNT_SLACK = 0.25


def is_built_like_ci(plugin: Path) -> bool:
    """True if the library has assertions. CI checks such a build, because it has made one."""
    return plugin.is_file() and b"__assert_fail" in plugin.read_bytes()


def compilers_of(plugin: Path) -> str:
    """Names the compilers that have signed the library's .comment section."""
    names = re.findall(rb"(?:GCC: \([ -~]+|clang version [0-9.]+)(?=[\0 ])", plugin.read_bytes())
    return "; ".join(sorted({name.decode() for name in names}))


def record(results: Sequence[Result], plugin: Path, file: Path) -> None:
    document = {"compiler": compilers_of(plugin),
                "figures": {result.measure: round(result.ours[0], 2) for result in results}}
    file.write_text(json.dumps(document, indent=1) + "\n")


def regressions(results: Sequence[Result], plugin: Path, file: Path) -> Iterator[str]:
    """Describes each result that is worse than its recorded figure by more than the allowance."""
    document = json.loads(file.read_text())
    same_compiler = document["compiler"] == compilers_of(plugin)
    allowed = SAME_COMPILER if same_compiler else ANOTHER_COMPILER
    time_ratios = []
    for result in results:
        now, before = result.ours[0], document["figures"].get(result.measure)
        if before is None:
            yield f"{result.measure} has no recorded figure"
            continue
        if result.unit == "us":
            most = before * allowed.time
            time_ratios.append(now / before)
        else:
            is_own = result.measure.endswith(", own")
            most = before * (allowed.own_count if is_own else allowed.other_count) + COUNT_SLACK
        if now > most:
            yield f"{result.measure} has risen from {before:g} to {now:g} {result.unit}"
    if time_ratios and (mean := statistics.geometric_mean(time_ratios)) > allowed.mean_time:
        yield f"the geometric mean of the times has risen by {mean - 1:.1%}"
