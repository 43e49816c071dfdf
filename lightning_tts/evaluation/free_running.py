"""Scores a voice's free-running speech against the recordings of the same texts."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.cuts import load_wave
from lightning_tts.data.examples import Example
from lightning_tts.errors import warn_once
from lightning_tts.evaluation.likeness_judge import LikenessJudge
from lightning_tts.evaluation.naturalness_judge import NaturalnessJudge
from lightning_tts.evaluation.whisper_judge import WhisperRecognizer
from lightning_tts.inference.loading import LoadedModel
from lightning_tts.models.layers import device_of
from lightning_tts.models.tacotron2.network import Speech
from lightning_tts.synthesis.generation import generate_speech
from lightning_tts.tasks.base import Record
from lightning_tts.text.normalization.normalize import is_spaced, normalize
from lightning_tts.vocoders.loading import load_vocoder

_WORD_SYMBOLS = 5  # attention that moves further at once has left out or repeated a word
_DB_PER_NAT = 20 / math.log(10)


class FreeRunningScorer:
    """Takes a shard's examples, and returns each one's scores."""

    def __init__(
        self,
        model: LoadedModel,
        path: Path,
        utterances: Sequence[Utterance],
        options: Mapping[str, Any],
    ) -> None:
        """options: the flags of `evaluate` that were given."""
        self.model = model
        self.config = config = model.task.config
        self.utterances = {utterance.id: utterance for utterance in utterances}
        device, language = device_of(model.network), config.text.language
        self.vocoder = load_vocoder(options.get("vocoder"), config.features, device, voice=path)
        self.whisper = options.get("whisper") and WhisperRecognizer(options["whisper"], language)
        self.naturalness = options.get("naturalness") and NaturalnessJudge()
        self.likeness = options.get("likeness") and LikenessJudge(options["likeness"], utterances)

    def __call__(self, examples: Sequence[Example]) -> list[Record]:
        task, network, batcher, _ = self.model
        speakers = [int(example.arrays.get("speaker", 0)) for example in examples]
        if len(task.symbols.speakers) > 1 and len(task.symbols.speakers) in speakers:
            warn_once("speakers that this voice does not know get the mean of its speakers.")
        spoken = generate_speech(task, network, batcher, [x.text for x in examples], speakers)
        return list(map(self._score, examples, spoken))

    def _score(self, example: Example, speech: Speech) -> Record:
        utterance, rate_hz = self.utterances[example.id], self.config.features.sample_rate_hz
        real_mel = torch.from_numpy(example.arrays["features"])
        record: Record = {
            "stop_rate": float(speech.stopped),
            "mel_distance_db": _DB_PER_NAT * warped_distance(speech.mel.cpu(), real_mel),
        }
        if speech.attention is not None:
            skips, repeats = skips_and_repeats(speech.attention)
            record |= {"skip_rate": float(skips), "repeat_rate": float(repeats)}
        if not (self.whisper or self.naturalness or self.likeness):
            return record
        waves = {"": self.vocoder(speech.mel), "recording_": load_wave(utterance, rate_hz)}
        for prefix, wave in waves.items():
            if self.naturalness:
                record[f"{prefix}naturalness"] = self.naturalness(wave, rate_hz)
            if self.likeness:
                record[f"{prefix}likeness"] = self.likeness(wave, rate_hz, utterance)
        if self.whisper:
            text, language = utterance.written or utterance.text, self.config.text.language
            if not utterance.written and is_spaced(language):
                language = "other"  # Only the punctuation goes: numbers are spelled out already.
            record["text"] = normalize(text, language, keep_punctuation=False)
            for prefix, wave in (waves | {"recording_": self.vocoder(real_mel)}).items():
                record[f"{prefix}hypothesis"] = self.whisper.transcribe(wave, rate_hz)
        return record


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
