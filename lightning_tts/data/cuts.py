"""Utterances as lhotse cuts: to load and perturb their audio, and to export them."""

import gzip
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import lhotse
import numpy as np
import torch
from lhotse import Recording, SupervisionSegment
from lhotse.audio.backend import AudioBackend

from lightning_tts.audio.features import resample
from lightning_tts.audio.files import AudioError, read_samples, to_mono
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.files import atomic_write


def to_cut(utterance: Utterance) -> Any:
    """A cut with one supervision, so no neighbour's text can come along with it."""
    audio = utterance.audio
    name = utterance.id
    channels = list(range(audio.num_channels))
    sources = [lhotse.AudioSource("file", channels, audio.path)]
    recording = Recording(audio.path, sources, audio.rate_hz, audio.num_samples, audio.seconds)
    is_mix = utterance.channel is None and audio.num_channels > 1
    channel = channels if is_mix else utterance.channel or 0
    seconds, speaker = utterance.file_seconds, utterance.speaker or None
    segment = SupervisionSegment(
        name, audio.path, 0.0, seconds, channel, utterance.text, speaker=speaker
    )
    kind = lhotse.MultiCut if is_mix else lhotse.MonoCut
    cut = kind(name, utterance.start, seconds, channel, [segment], recording=recording)
    for transform, factor in utterance.transforms:
        cut = getattr(cut, f"perturb_{transform.lower()}")(factor, affix_id=False)
    return cut


class _Backend(AudioBackend):
    """lhotse's own backend tries one decoder after another, and buries the cause of a failure."""

    def __init__(self, utterance: Utterance) -> None:
        self.audio = utterance.audio
        self.failure: AudioError | None = None

    def read_audio(
        self, path_or_fd: str, offset: float = 0.0, duration: float | None = None, **_: Any
    ) -> tuple[np.ndarray, int]:
        audio = self.audio
        wanted = min(duration or audio.seconds, audio.seconds - offset) * audio.rate_hz
        try:
            samples = read_samples(path_or_fd, offset, duration)
            is_short = abs(len(samples) - wanted) > 0.1 * audio.rate_hz
            if is_short or samples.shape[1] != audio.num_channels:
                raise AudioError(
                    path_or_fd, "the audio is cut off, or has changed since it was checked"
                )
            if not np.isfinite(samples).all():
                raise AudioError(path_or_fd, "the audio holds samples that are not numbers")
        except AudioError as error:
            self.failure = error
            raise
        return samples.T, audio.rate_hz


def load_wave(utterance: Utterance, rate_hz: int, speed: float = 1.0) -> torch.Tensor:
    """Only the utterance's own span is read. Returns mono samples, or raises `AudioError`."""
    cut = to_cut(utterance)
    backend = _Backend(utterance)
    # lhotse's filter bank is small only when the two rates have a large common factor.
    by_lhotse = speed != 1 and np.gcd(round(cut.sampling_rate * speed), cut.sampling_rate) >= 100
    try:
        with lhotse.audio_backend(backend):
            samples = (cut.perturb_speed(speed) if by_lhotse else cut).load_audio()
    except Exception:
        if backend.failure:  # lhotse has re-raised it as something else
            raise backend.failure from None
        raise
    from_hz = round(cut.sampling_rate * (1 if by_lhotse else speed))
    return resample(torch.from_numpy(to_mono(samples.T)), from_hz, rate_hz)


def export_cuts(utterances: list[Utterance], folder: Path) -> list[Path]:
    """Write one lhotse manifest for each split."""
    splits = defaultdict(list)
    for utterance in utterances:
        splits[folder / f"cuts_{utterance.split}.jsonl.gz"].append(utterance)
    for path, members in splits.items():
        # lhotse writes and reads in the locale's encoding, so only escaped ASCII opens everywhere.
        with atomic_write(path) as raw, gzip.open(raw, "wt", encoding="ascii") as file:
            for u in members:
                custom = u.custom.plain | {name: x[0] for name, x in u.custom.arrays.items()}
                entry = to_cut(u).to_dict() | ({"custom": custom} if custom else {})
                print(json.dumps(entry), file=file)
    return list(splits)
