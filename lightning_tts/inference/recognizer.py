"""Speech to text, for recordings of any length."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from lightning_tts.alignment.aligner import TRUST_THE_TEXT, align_script
from lightning_tts.alignment.script import read_script
from lightning_tts.audio.windows import Window
from lightning_tts.decoding.long_audio import (
    on_one_grid,
    score_windows,
    transcribe_windows,
    windows_for,
)
from lightning_tts.decoding.search import Search, use_search
from lightning_tts.decoding.words import Word, join_words
from lightning_tts.errors import UserError
from lightning_tts.inference.audio_input import Audio, windows_of
from lightning_tts.inference.loading import LoadedModel, export_model, load_model
from lightning_tts.models.ctc.network import CTCNetwork
from lightning_tts.tasks import CTCTask, Transcribes


class Transcript(NamedTuple):
    text: str
    words: list[Word]


class Recognizer:
    """A trained recogniser: `Recognizer.load(folder).transcribe(path).text`.

    Audio is a file of any length, rate and channel count, or an array with its `sample_rate_hz`:
    floats, int16 or int32, of shape (samples,), (samples, channels) or (channels, samples).
    Channels are mixed, unless `channel` picks one, from 0. Bad audio raises a `UserError`.

    Attributes:
        symbols: The columns of `log_probs`. The first is the blank, and a space separates words.
        step_seconds: The time between its rows.
    """

    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self.symbols = list(model.task.symbols.names)

    @property
    def step_seconds(self) -> float:
        return self._ctc_task.step_seconds

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        device: str | None = None,
        memory_limit: str | None = None,
        search: Search | None = None,
        checkpoint: str = "last",
        language: str | None = None,
    ) -> "Recognizer":
        """Load a recogniser.

        Args:
            path: A run folder, a saved model's folder, a `.ckpt` file, or the name or folder of a
                Hugging Face model: Whisper, or a CTC model of the wav2vec2 family.
            device: Such as "cpu" or "cuda:1". By default a GPU, if torch can use one.
            memory_limit: Such as "1GB".
            search: Beam search. By default decoding is greedy.
            checkpoint: Of a run: "last", "best", "average" or as in "average:5".
            language: A code such as "de", for a model that does not state its own. Without it,
                a published Whisper detects the language.
        """
        model = load_model(path, device, Transcribes, checkpoint, memory_limit, language)
        use_search(model.task, Path(path), search)
        return cls(model)

    def transcribe(
        self, path: Audio, sample_rate_hz: int | None = None, *, channel: int | None = None
    ) -> Transcript:
        """Returns `text`, and `words`, each with `text`, `start`, `end` and `confidence`."""
        return self.transcribe_many([path], sample_rate_hz, channel=channel)[0]

    def transcribe_many(
        self,
        inputs: Iterable[Audio],
        sample_rate_hz: int | None = None,
        *,
        channel: int | None = None,
    ) -> list[Transcript]:
        """As `transcribe` for each input, in order. Those of like length share a batch."""
        results: list[list[Word]] = []
        owners: deque[list[Word]] = deque()  # of the windows that have been read ahead

        def windows() -> Iterator[Window]:
            for audio in inputs:
                results.append([])
                for window in self._windows(audio, sample_rate_hz, channel):
                    owners.append(results[-1])
                    yield window

        task, network, batcher, _ = self._model
        for words in transcribe_windows(task, network, batcher, windows()):
            owners.popleft().extend(words)
        return [Transcript(join_words(words), words) for words in results]

    def log_probs(
        self, audio: Audio, sample_rate_hz: int | None = None, *, channel: int | None = None
    ) -> np.ndarray:
        """Float32 of shape (steps, symbols)."""
        parts = self._log_probs(audio, sample_rate_hz, channel)
        return torch.cat([torch.zeros(0, len(self.symbols)), *parts]).numpy()

    def align(
        self,
        audio: Audio,
        text: str,
        sample_rate_hz: int | None = None,
        *,
        channel: int | None = None,
    ) -> list[Word]:
        """Each word of `text` as it is written, with its times and confidence."""
        script = read_script(text, self._ctc_task)
        parts = self._log_probs(audio, sample_rate_hz, channel)
        found = align_script(script, parts, self._ctc_task, TRUST_THE_TEXT)
        rows = zip(script, found.starts, found.ends, found.confidences, strict=True)
        return [Word(word.text, *(round(float(x), 3) for x in numbers)) for word, *numbers in rows]

    def export(self, target: str | Path) -> Path:
        """Write a `.onnx` file, or a new folder. A pretrained model's is one for transformers."""
        return export_model(self._model, Path(target))

    @property
    def _ctc_task(self) -> CTCTask:
        if not isinstance(self._model.task, CTCTask):
            raise UserError("this needs a score for each step, which only a CTC recogniser gives.")
        return self._model.task

    def _windows(self, audio: Audio, rate_hz: int | None, channel: int | None) -> Iterator[Window]:
        return windows_for(self._model.task, partial(windows_of, audio, rate_hz, channel))

    def _log_probs(
        self, audio: Audio, rate_hz: int | None, channel: int | None
    ) -> Iterator[Tensor]:
        network, windows = self._model.network, self._windows(audio, rate_hz, channel)
        scored = score_windows(
            self._ctc_task, cast(CTCNetwork, network), self._model.batcher, windows
        )
        return on_one_grid(scored, self.step_seconds)
