"""The result of `evaluate`, as text."""

import unicodedata

from lightning_tts.log import printable
from lightning_tts.scoring.edit_distance import kind_of_error
from lightning_tts.scoring.titles import metric_cells
from lightning_tts.tasks.base import Metrics


def format_scores(result: Metrics) -> str:
    """A table of the sets, the notes, and the worst utterances."""
    sets = {f"{name} (partial)" if s["partial"] else name: s for name, s in result["sets"].items()}
    if len(sets) > 1:
        sets["all"] = result
    rows = [["set", "utterances", *(title for title, _ in metric_cells(result))]]
    for name, metrics in sets.items():
        rows.append([name, f"{metrics['utterances']:,}", *(x for _, x in metric_cells(metrics))])
    lines = _table(rows)
    if "against" in result:
        rows = [["set", "", "this %", "other %", "difference", "95% interval"]]
        for name, metrics in sets.items():
            for rate, x in metrics["against"].items():
                rates = f"{metrics[rate]:.2f}", f"{x['other']:.2f}", f"{x['difference']:+.2f}"
                rows.append(
                    [name, rate.upper(), *rates, "{:+.2f} to {:+.2f}".format(*x["interval"])]
                )
        lines += ["", *_table(rows)]
    lines += result["notes"]
    for case in result.get("worst", []):
        reference, hypothesis = (
            [x or "*" for x in side] for side in zip(*case["aligned"], strict=True)
        )
        kinds = [kind_of_error(*pair) for pair in case["aligned"]]
        lines += ["", printable(f"{case['id']}: {case['errors']} wrong")]
        lines += _table([["  REF", *reference], ["  HYP", *hypothesis], ["", *kinds]], gap=1)
    return "\n".join(lines)


def _table(rows: list[list[str]], gap: int = 2) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_columns_taken, column)) + gap for column in zip(*rows, strict=True)]
    return [
        "".join(
            cell + " " * (width - _columns_taken(cell))
            for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def _columns_taken(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
