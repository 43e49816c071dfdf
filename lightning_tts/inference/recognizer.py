"""Speech to text, for recordings of any length."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lightning_tts.audio.features import LogMel, resample, standardize
from lightning_tts.audio.files import open_audio
from lightning_tts.data.examples import Example, collate
from lightning_tts.inference.loading import device_of, load_for_inference
from lightning_tts.memory.governor import Governor
from lightning_tts.models.conformer import FRAMES_PER_STEP, ConformerCTC
from lightning_tts.runs.saved_model import SavedModel

# A long recording is heard in windows, each ending at the quietest moment of its second half.
_WINDOW_SECONDS = 15
_QUIET_SECONDS = 0.2
_WORD_GAP_SECONDS = 0.6  # ends a word in a language that is written without spaces


class Word(NamedTuple):
    text: str
    start: float  # seconds
    end: float


class Transcript(NamedTuple):
    text: str
    words: list[Word]


class Recognizer:
    """A trained CTC model with greedy decoding: `Recognizer.load(folder).transcribe(path).text`."""

    def __init__(self, model: SavedModel, governor: Governor) -> None:
        self._model, self._governor = model, governor
        self._log_mel = LogMel(model.config.features)

    @classmethod
    def load(
        cls, path: str | Path, *, device: str | None = None, memory_limit: str | None = None
    ) -> "Recognizer":
        """path: a run folder or a saved model. device: by default a GPU if there is one."""
        return cls(*load_for_inference(path, device, "asr", memory_limit=memory_limit))

    def transcribe(self, path: str | Path) -> Transcript:
        """Channels are mixed and the rate is converted. Raises `UserError` for a bad file."""
        words = []
        for start, wave, rate_hz in _windows(path):
            wave = resample(wave, rate_hz, self._model.config.features.sample_rate_hz)
            mel = standardize(self._log_mel(wave)).numpy()
            example = Example(str(path), "", mel, np.zeros(0, dtype=np.int64))
            words += self._words(self._governor.run([example], self._best_path)[0], start)
        is_spaced = " " in self._model.symbols.names or all(word.text.isascii() for word in words)
        return Transcript((" " * is_spaced).join(word.text for word in words), words)

    @torch.no_grad()
    def _best_path(self, piece: list[Example], recompute: bool) -> list[int]:
        network, batch = self._model.network, collate(piece, device_of(self._model))
        assert isinstance(network, ConformerCTC)
        return network.best_paths(*network(batch.mels, batch.num_frames, recompute))[0]

    def _words(self, path: list[int], offset: float) -> list[Word]:
        names = self._model.symbols.names
        step_seconds = FRAMES_PER_STEP / self._model.config.features.frames_per_second
        words: list[Word] = []
        is_open, step = False, 0
        for token, run in groupby(path):
            start = round(offset + step * step_seconds, 3)
            step += len(list(run))
            end = round(offset + step * step_seconds, 3)
            if names[token] == " ":
                is_open = False
            elif token and is_open and (" " in names or start - words[-1].end < _WORD_GAP_SECONDS):
                words[-1] = Word(words[-1].text + names[token], words[-1].start, end)
            elif token:
                words.append(Word(names[token], start, end))
                is_open = True
        return words


def _windows(path: str | Path) -> Iterator[tuple[float, torch.Tensor, int]]:
    """Each window's start in seconds, its mono samples, and their rate."""
    with open_audio(path) as file:
        rate_hz, size = file.samplerate, _WINDOW_SECONDS * file.samplerate
        start, wave = 0, torch.zeros(0)
        while True:
            block = file.read(size - len(wave), dtype="float32", always_2d=True)
            wave = torch.cat([wave, torch.from_numpy(block).mean(dim=1).nan_to_num(0, 0, 0)])
            if len(wave) == 0:
                return
            end = len(wave)
            if end == size and file.tell() < file.frames:
                span = max(int(_QUIET_SECONDS * rate_hz), 4)
                power = wave[size // 2 :].square().unfold(0, span, span // 4).sum(dim=1)
                end = size // 2 + int(power.argmin()) * (span // 4) + span // 2
            yield start / rate_hz, wave[:end], rate_hz
            start, wave = start + end, wave[end:]
