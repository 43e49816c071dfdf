"""Line charts by step, as images for the report."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

Points = Sequence[tuple[float, float]]

_MAX_POINTS = 300
_MAX_MARKED_POINTS = 30


def line_chart(
    title: str, series: Mapping[str, Points], *, log: bool = False, marks: Sequence[int] = ()
) -> Figure | None:
    """None if there are no points. `marks` are steps to flag with a red line."""
    lines = {name: np.array(points, float) for name, points in series.items() if points}
    if not lines:
        return None
    figure = Figure(figsize=(5, 2.7))  # not pyplot, which needs a display
    axes = figure.add_axes((0.13, 0.1, 0.83, 0.79))
    for name, points in lines.items():
        runs = np.array_split(points, min(len(points), _MAX_POINTS))
        marker = "." if len(points) <= _MAX_MARKED_POINTS else ""
        means = np.array([run.mean(axis=0) for run in runs])
        axes.plot(*means.T, marker=marker, linewidth=1, label=f"{name} {means[-1, 1]:.4g}")
    axes.vlines(marks, 0, 1, "red", alpha=0.4, transform=axes.get_xaxis_transform())
    values = np.concatenate(list(lines.values()))[:, 1]
    if log and values.max() > 20 * values.min() > 0:
        axes.set_yscale("log")
    elif values.min() >= 0:
        axes.set_ylim(0, 1.08 * values.max() or 1)
    axes.set_xlim(left=0)
    axes.xaxis.set(
        major_locator=MaxNLocator(5, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}")
    )
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    return figure


def to_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=120)
    return file.getvalue()
