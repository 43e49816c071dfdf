"""Speech to text, for recordings of any length."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from lightning_tts.alignment.aligner import TRUST_THE_TEXT, align_script
from lightning_tts.alignment.script import read_script
from lightning_tts.audio.windows import Window
from lightning_tts.decoding.long_audio import on_one_grid, score_windows
from lightning_tts.decoding.search import CTCDecoder, Search, make_decoder
from lightning_tts.decoding.words import Word, find_words
from lightning_tts.export.recognizer_onnx import write_recognizer_onnx
from lightning_tts.files import require_new_folder
from lightning_tts.inference.audio_input import Audio, windows_of
from lightning_tts.inference.loading import load_for_inference
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.models.layers import device_of
from lightning_tts.saved_models.folder import SavedModel, save_model
from lightning_tts.tasks import CTCTask


class Transcript(NamedTuple):
    text: str
    words: list[Word]


class Recognizer:
    """A trained CTC model: `Recognizer.load(folder).transcribe(path).text`.

    Audio is a file of any length, rate and channel count, or an array with its `sample_rate_hz`:
    floats, int16 or int32, of shape (samples,), (samples, channels) or (channels, samples).
    Channels are mixed, unless `channel` picks one, from 0. Bad audio raises a `UserError`.

    Attributes:
        symbols: The columns of `log_probs`. The first is the blank, and a space separates words.
        step_seconds: The time between its rows.
    """

    def __init__(self, model: SavedModel, batcher: MicroBatcher, decode: CTCDecoder) -> None:
        self._model = model
        self._task = cast(CTCTask, model.task)
        self._network = model.network
        self._batcher = batcher
        self._decode = decode
        self.symbols = list(self._task.symbols.names)
        self.step_seconds = self._task.step_seconds

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        device: str | None = None,
        memory_limit: str | None = None,
        search: Search | None = None,
        checkpoint: str = "last",
    ) -> "Recognizer":
        """Load a recogniser.

        Args:
            path: A run folder, a saved model's folder, a `.ckpt` file, or the name or folder of a
                Hugging Face CTC model of the wav2vec2 family.
            device: Such as "cpu" or "cuda:1". By default a GPU if there is one.
            memory_limit: Such as "1GB".
            search: Beam search. By default decoding is greedy.
            checkpoint: Of a run: "last", "best" or "average".
        """
        model, batcher = load_for_inference(path, device, CTCTask, checkpoint, memory_limit)
        return cls(model, batcher, make_decoder(model.task, Path(path), search))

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

        for window, log_probs in self._score(windows()):
            path = self._decode(log_probs)
            owners.popleft().extend(find_words(self._task, log_probs, path, window.start_seconds))
        space = " " if self._task.is_spaced else ""
        return [Transcript(space.join(word.text for word in words), words) for words in results]

    def log_probs(
        self, audio: Audio, sample_rate_hz: int | None = None, *, channel: int | None = None
    ) -> np.ndarray:
        """Float32 of shape (steps, symbols)."""
        scored = self._score(self._windows(audio, sample_rate_hz, channel))
        parts = on_one_grid(scored, self.step_seconds)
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
        script = read_script(text, self._task)
        scored = self._score(self._windows(audio, sample_rate_hz, channel))
        found = align_script(
            script, on_one_grid(scored, self.step_seconds), self._task, TRUST_THE_TEXT
        )
        rows = zip(script, found.starts, found.ends, found.confidences, strict=True)
        return [Word(word.text, *(round(float(x), 3) for x in numbers)) for word, *numbers in rows]

    def export(self, target: str | Path) -> Path:
        """Write a `.onnx` file, or a new folder. A wav2vec2 model's is one for transformers."""
        target, device = Path(target), device_of(self._network)
        if target.suffix.lower() == ".onnx":
            try:
                write_recognizer_onnx(self._task, self._network.cpu(), target)
            finally:
                self._network.to(device)
            return target
        require_new_folder(target)
        if not self._task.save_in_published_format(self._network, target):
            save_model(target, self._model)
        return target

    def _windows(self, audio: Audio, rate_hz: int | None, channel: int | None) -> Iterator[Window]:
        return windows_of(audio, rate_hz, channel, self._task.model_config.window_seconds)

    def _score(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Tensor]]:
        return score_windows(self._task, self._network, self._batcher, windows)
