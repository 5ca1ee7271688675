"""Draws each ratio and its interval as SVG, so that further right is always better for Weft."""
# Debian 12's matplotlib has no type annotations.
# mypy: disable-error-code="import"

import io
from typing import Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .results import Result

# The ticks of the axis. A gain is how many times better Weft is than its baseline.
GAINS = [0.25, 0.5, 1, 2, 4, 8, 16, 32]
COLOURS = {"met": "#1a7f37", "inconclusive": "#9a6700", "missed": "#cf222e", None: "#57606a"}
WIDTH_INCHES, ROW_INCHES = 5, 0.16


def _gain(result: Result, ratio: float) -> float:
    """Converts one of the result's ratios to a gain, and clamps the gain to the axis."""
    return min(max(ratio if result.more_is_better else 1 / ratio, GAINS[0]), GAINS[-1])


def _figure(results: Sequence[Result]) -> Figure:
    rows = max(len(results), 1)
    figure = Figure(figsize=(WIDTH_INCHES, ROW_INCHES * rows))
    axes = figure.add_axes((0, 0, 1, 1), xscale="log", xlim=(GAINS[0], GAINS[-1]),
                           ylim=(rows - 0.5, -0.5), frame_on=False)
    axes.set_xticks(GAINS, [f"{gain}×" for gain in GAINS])
    axes.set_yticks(range(len(results)), [f"{one.measure} / {one.against}" for one in results])
    axes.minorticks_off()
    axes.tick_params(length=0, labeltop=True)
    axes.grid(axis="x", color="#e1e4e8")
    axes.axvline(1, color="#8c959f", linewidth=1)

    for row, result in enumerate(results):
        colour = COLOURS[result.verdict]
        axes.plot([_gain(result, end) for end in result.interval], [row, row], color=colour)
        # The id lets a reader of the SVG find each row's median.
        axes.plot(_gain(result, result.ratio), row, "o", color=colour, markersize=5, clip_on=False,
                  gid=f"median-{row}")
        if result.target is not None:
            axes.plot(_gain(result, result.target), row, "|", color="black", markersize=9)

    shown = "median and 95% interval"
    if any(result.target is not None for result in results):
        shown = "median, 95% interval and target (|)"
        axes.legend(handles=[Line2D([], [], color=colour, marker="o", label=verdict or "no target")
                             for verdict, colour in COLOURS.items()],
                    loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)
    axes.set_title(f"How many times better Weft is: {shown}", fontweight="bold")
    return figure


def draw(results: Sequence[Result]) -> str:
    """Returns an SVG document with one row for each result."""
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
