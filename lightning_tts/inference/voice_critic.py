"""Judges a voice's free-running speech against the recordings of the same texts."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_tts.data.examples import Example
from lightning_tts.inference.listener import Listener
from lightning_tts.inference.loading import device_of
from lightning_tts.inference.scoring import Record
from lightning_tts.inference.speaking import speak
from lightning_tts.inference.vocoders import load_vocoder
from lightning_tts.memory.governor import Governor
from lightning_tts.runs.saved_model import SavedModel
from lightning_tts.text.normalize import normalize
from lightning_tts.text.phonemes import to_phonemes

_WORD_SYMBOLS = 5  # attention that moves further at once has left out or repeated a word
_DB_PER_NAT = 20 / math.log(10)


class Listening(NamedTuple):
    attention_window: bool = True
    vocoder: Path | None = None
    whisper: str | None = None  # a model's name or folder


class VoiceCritic:
    def __init__(self, model: SavedModel, governor: Governor, listening: Listening) -> None:
        self.model, self.governor, self.listening = model, governor, listening
        config, whisper = model.config, listening.whisper
        self.vocoder = load_vocoder(listening.vocoder, config.features, device_of(model))
        self.listener = Listener(whisper, config.text.language) if whisper else None

    def judge(self, examples: Sequence[Example]) -> dict[str, Record]:
        """Figures by utterance id."""
        texts, window = [example.text for example in examples], self.listening.attention_window
        spoken, records = speak(self.model, self.governor, texts, attention_window=window), {}
        for example, speech in zip(examples, spoken, strict=True):
            recording = torch.from_numpy(example.mel)
            skips, repeats = skips_and_repeats(speech.attention)
            record: Record = {
                "stop_rate": float(speech.stopped), "skip_rate": float(skips),
                "repeat_rate": float(repeats),
                "mel_distance_db": _DB_PER_NAT * warped_distance(speech.mel.cpu(), recording),
            }  # fmt: skip
            if self.listener:
                record["text"] = normalize(example.text, "other", keep_punctuation=False)
                record["heard"] = self._hear(self.listener, speech.mel)
                record["recording_heard"] = self._hear(self.listener, recording)
            records[example.id] = record
        return records

    def _hear(self, listener: Listener, mel: Tensor) -> str:
        config = self.model.config
        words = listener.hear(self.vocoder(mel), config.features.sample_rate_hz)
        # The reference is in the voice's own symbols.
        return to_phonemes(words, config.text.language) if config.text.phonemes else words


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
