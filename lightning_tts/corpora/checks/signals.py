"""The checks that need the samples themselves."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from tqdm import tqdm

from lightning_tts.audio.files import AudioError, read_samples, stream_audio
from lightning_tts.corpora.corpus import UNUSED, Problem, Utterance

_SILENT_RANGE = 2e-4  # six steps of 16-bit audio, which dither does not exceed
_PROBE_SECONDS = 0.05
_CLIPPED_LEVEL, _CLIPPED_FRACTION = 0.99, 0.002
_CHECKED_SECONDS = 60  # of one utterance; a test set may hold whole recordings


def is_silent(u: Utterance) -> bool:
    """Whether it is digital silence. Of any other clip, little is read."""

    def is_flat(samples: np.ndarray) -> bool:
        own = samples if u.channel is None else samples[:, [u.channel]]
        return not own.size or all(np.ptp(channel) < _SILENT_RANGE for channel in own.T)

    with suppress(AudioError):  # Damaged audio is skipped when it is met.
        if u.file_seconds > u.audio.seconds - _PROBE_SECONDS:
            with stream_audio(u.audio.path) as stream:  # which decodes no more than is asked for
                return all(map(is_flat, stream.chunks))
        lengths = _PROBE_SECONDS, _CHECKED_SECONDS
        return all(
            is_flat(read_samples(u.audio.path, u.start, min(seconds, u.file_seconds)))
            for seconds in lengths
        )
    return False


def check_signals(utterances: list[Utterance]) -> Iterator[Problem]:
    """Reads all the audio, so only `check` runs it."""
    used = [utterance for utterance in utterances if utterance.split != UNUSED]
    for u in tqdm(used, desc="Reading the audio", unit=" utterances", leave=False, disable=None):
        try:
            samples = read_samples(u.audio.path, u.start, min(u.file_seconds, _CHECKED_SECONDS))
        except AudioError as error:
            yield Problem(u.place, "damaged audio", f"{u.id}: {error}", "skipped when it is met")
            continue
        level = np.abs(samples if u.channel is None else samples[:, u.channel])
        if not np.isfinite(level).all():
            cause = f"{u.id}: holds samples that are not numbers; export it again"
            yield Problem(u.place, "damaged audio", cause, "skipped when it is met")
        elif (clipped := (level >= _CLIPPED_LEVEL).mean()) > _CLIPPED_FRACTION:
            cause = f"{u.id}: clipping in {clipped:.1%} of its samples; record more quietly"
            yield Problem(u.place, "clipping", cause, "kept")
