"""Keeps Weft's own figures from the virtual-time rig in a file, and finds regressions from them."""

import json
import re
import statistics
from pathlib import Path
from typing import Iterator, Sequence

from .model import RIG
from .results import Result

FILE = RIG / "recorded.json"
GROUPS = ["model", "late", "costs"]

# A run repeats exactly, but any change to the code shifts the jitter that each operation gets, so a
# time needs room even if the code is no slower. The mean of the times needs less.
TIME_ALLOWANCE, MEAN_ALLOWANCE = 1.06, 1.02
COUNT_ALLOWANCE, COUNT_ALLOWANCE_FOR_ANOTHER_COMPILER = 1.03, 1.2
# Without this, a count near zero would fail for an instruction in one message of many.
COUNT_SLACK = 0.25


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
    count_allowance = COUNT_ALLOWANCE if same_compiler else COUNT_ALLOWANCE_FOR_ANOTHER_COMPILER
    time_ratios = []
    for result in results:
        now, before = result.ours[0], document["figures"].get(result.measure)
        if before is None:
            yield f"{result.measure} has no recorded figure"
            continue
        most = before * count_allowance + COUNT_SLACK
        if result.unit == "us":
            most = before * TIME_ALLOWANCE
            time_ratios.append(now / before)
        if now > most:
            yield f"{result.measure} has risen from {before:g} to {now:g} {result.unit}"
    if len(time_ratios) >= 10 and (mean := statistics.geometric_mean(time_ratios)) > MEAN_ALLOWANCE:
        yield f"the geometric mean of the times has risen by {mean - 1:.1%}"
