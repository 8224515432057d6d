"""Draws docs/performance.svg."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from .contenders import BYPASS, CISTERN, DISK, READ_ONLY

COLOURS = {
    CISTERN: "#0b559f",
    BYPASS: "#62a8d8",
    READ_ONLY: "#9467bd",
    "bindfs": "#888",
    "rclone": "#e69f00",
    "SeaweedFS": "#009e73",
}
WIDEST = 1.5


def draw(rows):
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif", "font.size": 9})
    figure = Figure(figsize=(8, 0.62 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    for place, (contender, colour) in enumerate(COLOURS.items()):
        found = {index: row[contender] for index, row in enumerate(rows.values()) if contender in row}
        heights = [index + (place - 2.5) * 0.14 for index in found]
        axes.barh(heights, [ratios.median for ratios in found.values()], 0.13, color=colour, label=contender)
        lows, highs = ([getattr(ratios, end) for ratios in found.values()] for end in ("low", "high"))
        axes.hlines(heights, lows, highs, color="#222", linewidth=0.6)
    axes.axvline(1, color="#222", linewidth=0.8, linestyle=":")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlim=(0, WIDEST), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel(f"speed over that of {DISK}: median and range, cut off at {WIDEST}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(COLOURS), frameon=False)
    figure.savefig(Path(__file__).parents[2] / "docs/performance.svg", metadata={"Date": None, "Creator": None})
