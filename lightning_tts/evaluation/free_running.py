"""Scores a voice's free-running speech against the recordings of the same texts."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lightning_tts.data.examples import Example
from lightning_tts.errors import warn_once
from lightning_tts.evaluation.whisper_judge import WhisperRecognizer
from lightning_tts.inference.loading import LoadedModel
from lightning_tts.models.layers import device_of
from lightning_tts.synthesis.generation import generate_speech
from lightning_tts.tasks.base import Record
from lightning_tts.text.normalization.normalize import is_spaced, normalize
from lightning_tts.text.phonemes import to_phonemes
from lightning_tts.vocoders.loading import bundled_vocoder, load_vocoder

_WORD_SYMBOLS = 5  # attention that moves further at once has left out or repeated a word
_DB_PER_NAT = 20 / math.log(10)


class FreeRunningScorer:
    """Takes a shard's examples, and returns each one's scores."""

    def __init__(
        self, model: LoadedModel, path: Path, vocoder: str | None = None, whisper: str | None = None
    ) -> None:
        self.model = model
        self.config = config = model.task.config
        choice = vocoder or bundled_vocoder(path)
        self.vocoder = load_vocoder(choice, config.features, device_of(model.network))
        self.whisper = WhisperRecognizer(whisper, config.text.language) if whisper else None

    def __call__(self, examples: Sequence[Example]) -> list[Record]:
        task, network, batcher, _ = self.model
        speakers = [int(example.arrays.get("speaker", 0)) for example in examples]
        if task.symbols.speakers and len(task.symbols.speakers) in speakers:
            warn_once("speakers that this voice does not know get the mean of its speakers.")
        spoken = generate_speech(task, network, batcher, [x.text for x in examples], speakers)
        records = []
        for example, speech in zip(examples, spoken, strict=True):
            recording = torch.from_numpy(example.arrays["features"])
            record: Record = {
                "stop_rate": float(speech.stopped),
                "mel_distance_db": _DB_PER_NAT * warped_distance(speech.mel.cpu(), recording),
            }
            if speech.attention is not None:
                skips, repeats = skips_and_repeats(speech.attention)
                record |= {"skip_rate": float(skips), "repeat_rate": float(repeats)}
            if self.whisper:
                # Only the punctuation goes: numbers are spelled out already.
                language = self.config.text.language
                record["text"] = normalize(
                    example.text,
                    "other" if is_spaced(language) else language,
                    keep_punctuation=False,
                )
                record["hypothesis"] = self._transcribe(self.whisper, speech.mel)
                record["recording_hypothesis"] = self._transcribe(self.whisper, recording)
            records.append(record)
        return records

    def _transcribe(self, whisper: WhisperRecognizer, mel: Tensor) -> str:
        text = self.config.text
        words = whisper.transcribe(self.vocoder(mel), self.config.features.sample_rate_hz)
        # The reference is in the voice's own symbols.
        return to_phonemes(words, text.language) if text.phonemes else words


def skips_and_repeats(attention: Tensor) -> tuple[bool, bool]:
    """Whether attention, (steps, tokens), leaps over a word or ends early; whether it goes back."""
    path = attention.argmax(dim=1).cpu().numpy()
    furthest = np.maximum.accumulate(path)
    leaps = np.diff(furthest, prepend=0, append=attention.shape[1] - 1)
    return bool(leaps.max() > _WORD_SYMBOLS), bool((furthest - path).max() >= _WORD_SYMBOLS)


def warped_distance(first: Tensor, second: Tensor) -> float:
    """The mean absolute difference of two (frames, n_mels), along the best warping of time."""
    costs = torch.cdist(first.float(), second.float(), p=1).double().numpy() / first.shape[1]
    # A diagonal step counts twice, so that every path has the same total weight.
    above = np.concatenate([[0.0], np.full(len(second), np.inf)])
    for row in costs:
        entering, along = np.minimum(above[1:] + row, above[:-1] + 2 * row), row.cumsum()
        above = np.concatenate([[np.inf], along + np.minimum.accumulate(entering - along)])
    return float(above[-1] / (len(first) + len(second)))
