"""Scores a voice's free-running speech against the recordings of the same texts."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lightning_tts.data.examples import Example
from lightning_tts.evaluation.whisper_judge import WhisperRecognizer
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.models.layers import device_of
from lightning_tts.models.tacotron2.network import Tacotron2
from lightning_tts.synthesis.generation import generate_speech
from lightning_tts.tasks.base import Record, Task
from lightning_tts.text.normalization.normalize import is_spaced, normalize
from lightning_tts.text.phonemes import to_phonemes
from lightning_tts.vocoders.loading import load_vocoder

_WORD_SYMBOLS = 5  # attention that moves further at once has left out or repeated a word
_DB_PER_NAT = 20 / math.log(10)


class FreeRunningScorer:
    def __init__(
        self,
        task: Task,
        network: Tacotron2,
        batcher: MicroBatcher,
        attention_window: bool = True,
        vocoder: Path | None = None,
        whisper: str | None = None,
    ) -> None:
        self.config = config = task.config
        self.generate = partial(
            generate_speech, task, network, batcher, attention_window=attention_window
        )
        self.vocoder = load_vocoder(vocoder, config.features, device_of(network))
        self.whisper = WhisperRecognizer(whisper, config.text.language) if whisper else None

    def __call__(self, examples: Sequence[Example], speakers: list[int]) -> dict[str, Record]:
        """Scores by utterance id."""
        spoken, records = self.generate([example.text for example in examples], speakers), {}
        for example, speech in zip(examples, spoken, strict=True):
            recording = torch.from_numpy(example.features)
            skips, repeats = skips_and_repeats(speech.attention)
            record: Record = {
                "stop_rate": float(speech.stopped),
                "skip_rate": float(skips),
                "repeat_rate": float(repeats),
                "mel_distance_db": _DB_PER_NAT * warped_distance(speech.mel.cpu(), recording),
            }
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
            records[example.id] = record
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
