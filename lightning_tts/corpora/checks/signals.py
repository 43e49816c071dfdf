"""The checks that need the samples themselves. They only warn, and only `check` runs them."""

import hashlib
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from lightning_tts.audio.files import AudioError, read_samples
from lightning_tts.corpora.checks.overlaps import in_two_splits
from lightning_tts.corpora.corpus import UNUSED, Problem, Utterance

_SILENT_PEAK = 1e-3  # -60 dB
_CLIPPED_LEVEL, _CLIPPED_FRACTION = 0.99, 0.002
_CHECKED_SECONDS = 60  # of one utterance; a test set may hold whole recordings


def check_signals(utterances: list[Utterance]) -> Iterator[Problem]:
    used = [utterance for utterance in utterances if utterance.split != UNUSED]
    by_samples: dict[bytes, Utterance] = {}
    for u in tqdm(used, desc="Reading the audio", unit=" utterances", leave=False, disable=None):
        try:
            samples = read_samples(u.audio.path, u.start, min(u.file_seconds, _CHECKED_SECONDS))
        except AudioError as error:
            yield Problem(u.place, "damaged audio", f"{u.id}: {error}", "skipped when it is met")
            continue
        level = np.abs(samples if u.channel is None else samples[:, u.channel])
        first = by_samples.setdefault(hashlib.sha256(level.tobytes()).digest(), u)
        # Two spans of one file have been compared by their times.
        if first.split != u.split and first.audio.path != u.audio.path and level.any():
            yield in_two_splits(first, u, "is a copy of")
        if not np.isfinite(level).all():
            cause = f"{u.id}: holds samples that are not numbers; export it again"
            yield Problem(u.place, "damaged audio", cause, "skipped when it is met")
        elif level.max(initial=0) < _SILENT_PEAK:
            yield Problem(u.place, "silence", f"{u.id}: the audio is silent", "kept")
        elif (clipped := (level >= _CLIPPED_LEVEL).mean()) > _CLIPPED_FRACTION:
            cause = f"{u.id}: clipping in {clipped:.1%} of its samples; record more quietly"
            yield Problem(u.place, "clipping", cause, "kept")
