"""The result of `evaluate`, as text."""

import unicodedata
from typing import Any

from lightning_tts.data.report import printable
from lightning_tts.text.alignment import kind_of_error

_VOICE_TITLES = {
    "loss": "loss", "alignment": "alignment", "stop_rate": "stop rate", "skip_rate": "skip rate",
    "repeat_rate": "repeat rate", "mel_distance_db": "mel dB", "wer": "WER %",
    "recording_wer": "real WER %",
}  # fmt: skip


def format_scores(result: dict[str, Any]) -> list[str]:
    sets = {name + " (partial)" * s["partial"]: s for name, s in result["sets"].items()}
    sets |= {"all": result} if len(sets) > 1 else {}
    cells = _recogniser_cells if "words" in result else _voice_cells
    rows = [["set", "utterances", *(title for title, _ in cells(result))]]
    rows += [[name, f"{s['utterances']:,}", *(x for _, x in cells(s))] for name, s in sets.items()]
    lines = _table(rows)
    if "csj" in result:
        lines.append("CSJ with {merging} merging and {text} text.".format(**result["csj"]))
    if "decoding" in result:
        lines.append(f"Decoding: {result['decoding']}.")
    for case in result.get("worst", []):
        said, heard = ([x or "*" for x in side] for side in zip(*case["aligned"], strict=True))
        kinds = [kind_of_error(*pair) for pair in case["aligned"]]
        lines += ["", printable(f"{case['id']}: {case['errors']} wrong")]
        lines += _table([["  said", *said], ["  heard", *heard], ["", *kinds]], gap=1)
    return lines


def _recogniser_cells(scores: dict[str, Any]) -> list[tuple[str, str]]:
    cells = []
    for rate, unit in (("cer", "characters"), ("wer", "words")):
        cells += [
            (f"{rate.upper()} %", f"{scores[rate]:.2f}"),
            ("95% interval", "{:.1f}-{:.1f}".format(*scores[unit]["interval"])),
            ("sub/del/ins", "{substitutions}/{deletions}/{insertions}".format(**scores[unit])),
        ]
    return cells


def _voice_cells(scores: dict[str, Any]) -> list[tuple[str, str]]:
    return [(title, f"{scores[key]:.2f}") for key, title in _VOICE_TITLES.items() if key in scores]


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
