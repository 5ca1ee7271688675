"""Writes results into the tables of docs/performance.md, and chooses those for its chart."""

import re
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence

from .results import Result

FILE = Path(__file__).resolve().parents[2] / "docs/performance.md"
CHARTED_GROUPS = ["model", "late", "costs"]

# A table follows a comment that names its groups. Its heading and rule are kept as they are.
TABLE = re.compile(r"^(<!-- scripts/compare --docs writes the rows below: ([a-z ]+) -->\n"
                   r"\|.*\n\|.*\n)(?:\|.*\n)*", re.MULTILINE)

ByGroup = Mapping[str, Sequence[Result]]
Cells = list[str]


def _title(result: Result) -> str:
    """The measure, without the name of the machine that precedes it."""
    title = result.measure.partition(": ")[2].replace(" us ", " µs ")
    return title[0].upper() + title[1:]


def _figure(samples: Sequence[float], unit: str) -> str:
    value = statistics.median(samples)
    number = f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}"
    return number + {"instr": "", "us": " µs"}.get(unit, f" {unit}")


def _ratio(result: Result) -> str:
    interval = " ({:.2f} to {:.2f})".format(*result.interval) if len(result.ours) > 1 else ""
    return f"{result.ratio:.2f}{interval}" if result.has_ratio else ""


def _row_for_each(results: Sequence[Result]) -> Iterator[Cells]:
    name_baselines = len({result.against for result in results}) > 1
    for result in results:
        baseline = f" ({result.against})" if name_baselines else ""
        yield [_title(result), _figure(result.ours, result.unit),
               _figure(result.theirs, result.unit) + baseline, _ratio(result)]


def _side_by_side(results: Sequence[Result], row_of: Callable[[Result], str],
                  cell_of: Callable[[Result], str]) -> Iterator[Cells]:
    rows: dict[str, Cells] = {}
    for result in results:
        rows.setdefault(row_of(result), [row_of(result)]).append(cell_of(result))
    return iter(rows.values())


def _rows(group: str, results: Sequence[Result]) -> Iterator[Cells]:
    if group == "hardware":
        return _side_by_side(results, _title, _ratio)
    if group == "costs":
        return _side_by_side(
            results, lambda one: _title(one).rpartition(", ")[0],
            lambda one: f"{_figure(one.ours, one.unit)} / {_figure(one.theirs, one.unit)} = "
                        f"{_ratio(one)}")
    return _row_for_each(results)


def with_tables(text: str, by_group: ByGroup) -> str:
    """Returns the page's text, with new rows in each table whose groups have all been run."""
    def rewrite(table: re.Match[str]) -> str:
        groups = table[2].split()
        if not set(groups) <= set(by_group):
            return table[0]
        rows = _rows(groups[0], [result for group in groups for result in by_group[group]])
        return table[1] + "".join(f"| {' | '.join(cells)} |\n" for cells in rows)

    return TABLE.sub(rewrite, text)


def charted(by_group: ByGroup) -> list[Result]:
    """The results for the page's chart, which shows no targets, or none if a group is missing."""
    if not set(CHARTED_GROUPS) <= set(by_group):
        return []
    return [replace(result, measure=_title(result), target=None, limit=None)
            for group in CHARTED_GROUPS for result in by_group[group]
            if group != "costs" or result.measure.endswith((", own", ", all"))]
