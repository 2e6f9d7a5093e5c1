"""Draws the sections that yield points."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

X_LABELS = {"sizes": "bytes in a job", "consumers": "consumers"}


def draw(name: str, section: dict[str, Any], file: Path) -> None:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for series in dict.fromkeys(point["series"] for point in section["points"]):
        points = [(p["x"], p["y"]) for p in section["points"] if p["series"] == series]
        style = "x--" if "vmm" in series else "o-"
        axes.plot(*zip(*points, strict=True), style, label=series, markersize=5)
    axes.set(title=section["card"], xlabel=X_LABELS[name], ylabel="jobs/s")
    if name == "sizes":
        axes.set(xscale="log", yscale="log")
    else:
        axes.set_xscale("log", base=2)
        axes.set_ylim(0, 1.1 * max(point["y"] for point in section["points"]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(EngFormatter())
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    # The same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(file, metadata={"Date": None})
