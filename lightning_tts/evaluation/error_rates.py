"""What a recogniser got wrong: counts, confidence intervals, the worst cases, sclite's files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_tts.files import write_text
from lightning_tts.scoring.edit_distance import align, kind_of_error
from lightning_tts.tasks.base import Record

_RESAMPLINGS = 1000
_NUM_WORST = 5


def count_errors(records: Sequence[Record], *, by_words: bool) -> dict[str, Any]:
    """The errors by kind, and a 95% interval of their rate in percent."""
    counts = np.array([_counts(record, by_words) for record in records])
    lengths, errors = counts[:, 0], counts[:, 1:].sum(axis=1)
    # Errors cluster in utterances, so whole utterances are drawn (Bisani and Ney, 2004).
    rng = np.random.default_rng(0)
    picks = (rng.integers(len(records), size=len(records)) for _ in range(_RESAMPLINGS))
    rates = [100 * errors[pick].sum() / max(lengths[pick].sum(), 1) for pick in picks]
    names = "count", "substitutions", "deletions", "insertions"
    totals = dict(zip(names, counts.sum(axis=0).tolist(), strict=True))
    return totals | {"interval": np.quantile(rates, [0.025, 0.975]).tolist()}


def worst_utterances(records: Sequence[Record], *, by_words: bool) -> list[dict[str, Any]]:
    errors = [sum(_counts(record, by_words)[1:]) for record in records]
    ranked = sorted(zip(errors, records, strict=True), key=lambda pair: -pair[0])
    return [
        {
            "id": r["id"],
            "errors": n,
            "aligned": align(r["text"], r["hypothesis"], by_words=by_words),
        }
        for n, r in ranked[:_NUM_WORST]
        if n
    ]


def write_trn(stem: Path, records: Sequence[Record], *, by_words: bool) -> None:
    """`STEM.ref.trn` and `STEM.hyp.trn`, with ids of the form `speaker-utterance`."""
    for key, suffix in (("text", "ref"), ("hypothesis", "hyp")):
        lines = []
        for record in records:
            text = record[key] if by_words else " ".join(record[key].replace(" ", "_"))
            speaker = re.sub(r"[\W_]", "", record["speaker"]) or "all"
            name = re.sub(r"[\s()%]", lambda match: f"%{ord(match[0]):02X}", record["id"])
            lines.append(f"{text} ({speaker}-{name})\n")
        write_text(stem.with_name(f"{stem.name}.{suffix}.trn"), "".join(lines))


def _counts(record: Record, by_words: bool) -> list[int]:
    pairs = align(record["text"], record["hypothesis"], by_words=by_words)
    kinds = [kind_of_error(*pair) for pair in pairs]
    return [len(kinds) - kinds.count("I"), *map(kinds.count, "SDI")]
