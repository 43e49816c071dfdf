"""Metrics as they are printed."""

from collections.abc import Mapping
from typing import Any

_TITLES = {
    "alignment": "alignment",
    "stop_rate": "stop rate",
    "skip_rate": "skip rate",
    "repeat_rate": "repeat rate",
    "mel_distance_db": "mel dB",
    "naturalness": "naturalness",
    "recording_naturalness": "real naturalness",
    "likeness": "likeness",
    "recording_likeness": "real likeness",
    "cer": "CER %",
    "wer": "WER %",
    "recording_wer": "real WER %",
}
_PARTS = ("_loss", "attention", "text_gain", "recording_cer")  # of what has a title
_UNITS = {"cer": "characters", "wer": "words"}


def metric_cells(metrics: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each one's title and text."""
    cells = []
    for name, title in _TITLES.items():
        if name in metrics:
            cells.append((title, f"{metrics[name]:.2f}"))
        if counts := metrics.get(_UNITS.get(name, "")):
            cells.append(("95% interval", "{:.1f}-{:.1f}".format(*counts["interval"])))
            cells.append(
                ("sub/del/ins", "{substitutions}/{deletions}/{insertions}".format(**counts))
            )
    # A long recording has no loss, so a table of error counts has none.
    hidden = (*_PARTS, *["loss"] * ("words" in metrics)) if cells else ()
    others = [name for name in metrics if name not in _TITLES and not name.endswith(hidden)]
    return [(x, f"{metrics[x]:.3f}") for x in others if isinstance(metrics[x], float)] + cells
