"""Line charts as inline SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import cycle

import numpy as np

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 440, 220, 52, 22, 10, 24
_MOST_POINTS = 300
_COLOURS = "#2f6fdb #d9730d #2a9d6a #a24bcf #c2417a #7d8491 #b59a00 #1aa3b8 #9c6644 #e03131".split()
Points = Sequence[tuple[float, float]]


def line_chart(
    title: str, series: Mapping[str, Points], last_step: int, *, log: bool = False,
    marks: Sequence[tuple[int, str]] = (),
) -> str:  # fmt: skip
    """A figure, or nothing if there are no points. marks: steps to flag, with their tooltips."""
    shown = {name: [p for p in points if p[1] > 0 or not log] for name, points in series.items()}
    lines = {name: _thinned(np.array(points, float)) for name, points in shown.items() if points}
    if not lines:
        return ""
    values = np.concatenate([points[:, 1] for points in lines.values()])
    ticks = _log_ticks(values.min(), values.max()) if log else _even_ticks(values.max())
    scale = math.log if log else float

    def x(step: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * step / max(last_step, 1), 1)

    def y(value: float) -> float:
        part = (scale(value) - scale(ticks[0])) / (scale(ticks[-1]) - scale(ticks[0]))
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _TOP - _BOTTOM) * part, 1)

    parts = [
        f'<path class="grid" d="M{_LEFT} {y(tick)}H{_WIDTH - _RIGHT}"/>'
        f'<text x="{_LEFT - 6}" y="{y(tick) + 4}" text-anchor="end">{tick:g}</text>'
        for tick in ticks
    ]
    parts += [
        f'<text x="{x(step)}" y="{_HEIGHT - 6}" text-anchor="middle">{step:,.0f}</text>'
        for step in _even_ticks(last_step)
        if step <= last_step and step % 1 == 0
    ]
    parts += [
        f'<path class="mark" d="M{x(min(step, last_step))} {_TOP}V{_HEIGHT - _BOTTOM}">'
        f"<title>{escape(text)}</title></path>"
        for step, text in marks
    ]
    legend = ""
    for colour, (name, points) in zip(cycle(_COLOURS), lines.items()):
        path = " ".join(f"{x(step)},{y(value)}" for step, value in points)
        parts.append(f'<polyline points="{path}" stroke="{colour}"/>')
        parts.append(
            f'<circle cx="{x(points[-1, 0])}" cy="{y(points[-1, 1])}" r="3" fill="{colour}"/>'
        )
        legend += f' <span style="color:{colour}">{escape(name)} {points[-1, 1]:.4g}</span>'
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)} by step">'
        f"{''.join(parts)}</svg></figure>"
    )


def _thinned(points: np.ndarray) -> np.ndarray:
    return np.array(
        [run.mean(axis=0) for run in np.array_split(points, min(len(points), _MOST_POINTS))]
    )


def _even_ticks(most: float) -> list[float]:
    most = most if most > 0 else 1
    unit = 10 ** math.floor(math.log10(most / 5))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= most)
    return [gap * index for index in range(math.ceil(most / gap) + 1)]


def _log_ticks(least: float, most: float) -> list[float]:
    powers = range(math.floor(math.log10(least)) - 1, math.ceil(math.log10(most)) + 2)
    ticks = [m * 10.0**power for power in powers for m in ((1, 2, 5) if len(powers) < 7 else (1,))]
    low, high = max(t for t in ticks if t <= least), min(t for t in ticks if t > most)
    return [tick for tick in ticks if low <= tick <= high]
