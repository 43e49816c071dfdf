"""Speech to text, for recordings of any length."""

from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lightning_tts.audio.features import LogMel, resample, standardize
from lightning_tts.audio.windows import is_background, read_windows
from lightning_tts.data.examples import Example, collate
from lightning_tts.inference.loading import device_of, load_for_inference
from lightning_tts.inference.scoring import PathFinder
from lightning_tts.inference.search import Search, path_finder
from lightning_tts.memory.governor import Governor
from lightning_tts.models.ctc import FRAMES_PER_STEP, CTCModel
from lightning_tts.runs.saved_model import SavedModel
from lightning_tts.text.normalize import is_spaced

_WORD_GAP_SECONDS = 0.6  # ends a word in a language that is written without spaces


class Word(NamedTuple):
    text: str
    start: float  # seconds
    end: float


class Transcript(NamedTuple):
    text: str
    words: list[Word]


class Recognizer:
    """A trained CTC model: `Recognizer.load(folder).transcribe(path).text`."""

    def __init__(self, model: SavedModel, governor: Governor, find_path: PathFinder) -> None:
        assert isinstance(model.network, CTCModel)
        self._model, self._network, self._governor = model, model.network, governor
        self._find_path, self._log_mel = find_path, LogMel(model.config.features)
        self._space = " " * is_spaced(model.config.text.language)

    @classmethod
    def load(
        cls, path: str | Path, *, device: str | None = None, memory_limit: str | None = None,
        search: Search | None = None,
    ) -> "Recognizer":  # fmt: skip
        """path: a run folder or a saved model. device: by default a GPU if there is one.

        Without `search`, decoding is greedy.
        """
        model, governor = load_for_inference(path, device, "asr", memory_limit=memory_limit)
        return cls(model, governor, path_finder(model, Path(path), search))

    def transcribe(self, path: str | Path) -> Transcript:
        """Channels are mixed and the rate is converted. Raises `UserError` for a bad file."""
        words = []
        for start, wave, rate_hz in read_windows(path, self._network.config.window_seconds):
            if is_background(wave, rate_hz):
                continue
            wave = resample(wave, rate_hz, self._model.config.features.sample_rate_hz)
            mel = standardize(self._log_mel(wave)).numpy()
            example = Example(str(path), "", mel, np.zeros(0, dtype=np.int64))
            words += self._words(self._governor.run([example], self._best_path)[0], start)
        return Transcript(self._space.join(word.text for word in words), words)

    @torch.no_grad()
    def _best_path(self, piece: list[Example], recompute: bool) -> list[int]:
        encoding = self._network(collate(piece, device_of(self._model)), recompute)
        return self._find_path(self._network.log_probs(encoding.states[0]))

    def _words(self, path: list[int], offset: float) -> list[Word]:
        step_seconds = FRAMES_PER_STEP / self._model.config.features.frames_per_second
        words: list[Word] = []
        is_open, step = False, 0
        for token, run in groupby(path):
            start = round(offset + step * step_seconds, 3)
            step += len(list(run))
            end = round(offset + step * step_seconds, 3)
            name = self._model.symbols.names[token] if token else ""
            if is_open and not self._space:
                is_open = start - words[-1].end < _WORD_GAP_SECONDS
            elif name.startswith(" "):
                is_open, name = False, name[1:]
            if name and is_open:
                words[-1] = Word(words[-1].text + name, words[-1].start, end)
            elif name:
                words.append(Word(name, start, end))
                is_open = True
        return words
