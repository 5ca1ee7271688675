"""Draws each ratio as SVG, in a panel for each kind of figure. Further left is better for Weft."""
# Debian 12's matplotlib has no type annotations.
# mypy: disable-error-code="import"

import io
from typing import Any, Optional, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .results import Result

TITLES = {"modelled": "Modelled time, as a share of the baseline's",
          "counted": "Counted instructions, as a share of the baseline's",
          "measured": "Measured cost, as a share of the baseline's, with its 95% interval"}
COLOURS = {"met": "#1a7f37", "inconclusive": "#9a6700", "missed": "#cf222e", None: "#8c959f"}
# The end of the axis. A longer bar is cut off there, and its label still gives its value.
LONGEST = 1.5
WIDTH_INCHES, ROW_INCHES, ROWS_BETWEEN_PANELS = 4.5, 0.16, 4


def _share(result: Result, ratio: float) -> float:
    """Converts one of the result's ratios to Weft's cost as a share of the baseline's."""
    return 1 / ratio if result.more_is_better else ratio


def _target(result: Result) -> Optional[float]:
    if result.limit is not None:
        return result.limit / result.theirs[0]
    return None if result.target is None else _share(result, result.target)


def _draw_panel(axes: Any, kind: str, results: Sequence[Result]) -> None:
    axes.set(xlim=(0, LONGEST), ylim=(len(results) - 0.5, -0.5), frame_on=False, axisbelow=True)
    axes.set_title(TITLES[kind], fontweight="bold", loc="right")
    axes.set_xticks([0, 0.25, 0.5, 0.75, 1, 1.25, LONGEST])
    axes.set_yticks(range(len(results)), [f"{one.measure} / {one.against}" for one in results])
    axes.tick_params(length=0)
    axes.grid(axis="x", color="#e1e4e8")
    axes.axvline(1, color="#24292f", linewidth=0.8)
    for row, result in enumerate(results):
        share = _share(result, result.ratio)
        # The id lets a reader of the SVG find each row's bar.
        axes.barh(row, min(share, LONGEST), height=0.7, color=COLOURS[result.verdict],
                  gid=f"bar-{kind}-{row}")
        axes.text(LONGEST * 1.02, row, f"{share:.2f}", va="center")
        if len(result.ours) > 1:
            axes.plot([_share(result, end) for end in result.interval], [row, row], color="black",
                      linewidth=0.8)
        if (target := _target(result)) is not None:
            axes.plot(target, row, "D", color="white", markeredgecolor="black", markersize=3.5)


def _figure(results: Sequence[Result]) -> Figure:
    panels = {kind: rows for kind in TITLES
              if (rows := [one for one in results if one.kind == kind and one.has_ratio])}
    height = max(sum(len(rows) + ROWS_BETWEEN_PANELS for rows in panels.values()), 1)
    figure = Figure(figsize=(WIDTH_INCHES, ROW_INCHES * height))
    bottom = height
    for kind, rows in panels.items():
        bottom -= ROWS_BETWEEN_PANELS + len(rows)
        _draw_panel(figure.add_axes((0, bottom / height, 1, len(rows) / height)), kind, rows)
    if any(result.verdict for result in results):
        keys = [Line2D([], [], color=colour, linewidth=6, label=verdict or "no target")
                for verdict, colour in COLOURS.items()]
        keys.append(Line2D([], [], color="white", marker="D", markeredgecolor="black",
                           markersize=3.5, label="target"))
        figure.legend(handles=keys, loc="upper right", ncols=len(keys), frameon=False)
    return figure


def draw(results: Sequence[Result]) -> str:
    """Returns an SVG document with one row for each result that has a ratio."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()  # The user's matplotlibrc must not change the chart.
        matplotlib.rcParams.update({
            "font.size": 8,
            "svg.fonttype": "none",  # Labels stay text, which can be searched and copied.
            "text.parse_math": False,  # A "$" in a label does not start a formula.
            "svg.hashsalt": "weft",  # The same results give the same file.
        })
        document = io.StringIO()
        _figure(results).savefig(document, format="svg", bbox_inches="tight",
                                 metadata={"Date": None})
    return document.getvalue()
