"""What a recogniser got wrong: counts, confidence intervals, the worst cases, sclite's files."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_tts.files import write_text
from lightning_tts.scoring.edit_distance import align, kind_of_error
from lightning_tts.tasks.base import Record

_RESAMPLINGS = 1000
_NUM_WORST = 5
_NUM_CONFUSIONS = 20


def count_errors(records: Sequence[Record], *, by_words: bool) -> dict[str, Any]:
    """The errors by kind, and a 95% interval of their rate in percent."""
    counts = np.array([_counts(record, by_words) for record in records])
    lengths, errors = counts[:, 0], counts[:, 1:].sum(axis=1)
    names = "count", "substitutions", "deletions", "insertions"
    totals = dict(zip(names, counts.sum(axis=0).tolist(), strict=True))
    return totals | {"interval": _interval(errors, lengths)}


def compare_errors(records: Sequence[Record], *, by_words: bool) -> dict[str, Any]:
    """`other_hypothesis`'s error rate, and ours less that one, with a paired 95% interval."""
    ours, theirs = (
        np.array([_counts(record, by_words, key) for record in records])
        for key in ("hypothesis", "other_hypothesis")
    )
    lengths, differences = ours[:, 0], (ours - theirs)[:, 1:].sum(axis=1)
    total = max(lengths.sum(), 1)
    return {
        "other": float(100 * theirs[:, 1:].sum() / total),
        "difference": float(100 * differences.sum() / total),
        "interval": _interval(differences, lengths),
    }


def _interval(errors: np.ndarray, lengths: np.ndarray) -> list[float]:
    # Errors cluster in utterances, so whole utterances are drawn (Bisani and Ney, 2004).
    rng = np.random.default_rng(0)
    picks = (rng.integers(len(errors), size=len(errors)) for _ in range(_RESAMPLINGS))
    rates = [100 * errors[pick].sum() / max(lengths[pick].sum(), 1) for pick in picks]
    return np.quantile(rates, [0.025, 0.975]).tolist()


def commonest_confusions(records: Sequence[Record], *, by_words: bool) -> list[dict[str, Any]]:
    """An insertion has an empty `reference`, and a deletion an empty `hypothesis`."""
    pairs = (x for r in records for x in align(r["text"], r["hypothesis"], by_words=by_words))
    counts = Counter(pair for pair in pairs if kind_of_error(*pair))
    return [
        {"reference": reference, "hypothesis": hypothesis, "count": count}
        for (reference, hypothesis), count in counts.most_common(_NUM_CONFUSIONS)
    ]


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


def _counts(record: Record, by_words: bool, key: str = "hypothesis") -> list[int]:
    pairs = align(record["text"], record[key], by_words=by_words)
    kinds = [kind_of_error(*pair) for pair in pairs]
    return [len(kinds) - kinds.count("I"), *map(kinds.count, "SDI")]
