"""Text to speech."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from lightning_tts.audio.features import LogMel
from lightning_tts.errors import UserError, warn
from lightning_tts.inference.loading import device_of, load_for_inference
from lightning_tts.memory.governor import Governor
from lightning_tts.models.tacotron2 import Speech, Tacotron2
from lightning_tts.runs.saved_model import SavedModel
from lightning_tts.text.normalize import normalize

_MAX_SENTENCE_CHARACTERS = 200  # attention loses its way in texts longer than it was trained on
_SENTENCES_AT_ONCE = 16
_PAUSE_SECONDS = 0.25
# The cap on a sentence that never stops. One CJK character stands for a syllable or two.
_CAP_SECONDS, _CAP_SECONDS_PER_LETTER, _CAP_SECONDS_PER_SYLLABLE = 1.5, 0.2, 0.5


class _Sentence(NamedTuple):
    id: str  # its text
    position: int
    tokens: list[int]
    num_frames: int  # the cap

    @property
    def num_tokens(self) -> int:
        return len(self.tokens)


class Voice:
    """A trained Tacotron2 with Griffin-Lim: `Voice.load(folder).synthesize("Hello.")`."""

    def __init__(self, model: SavedModel, governor: Governor) -> None:
        self._model, self._governor = model, governor
        self._log_mel = LogMel(model.config.features)

    @classmethod
    def load(
        cls, path: str | Path, *, device: str | None = None, memory_limit: str | None = None
    ) -> "Voice":
        """path: a run folder or a saved model. device: by default a GPU if there is one."""
        return cls(*load_for_inference(path, device, "tts", memory_limit=memory_limit))

    @property
    def sample_rate_hz(self) -> int:
        return self._model.config.features.sample_rate_hz

    def synthesize(self, text: str, *, seed: int = 0) -> np.ndarray:
        """Mono float32 samples at `sample_rate_hz`. The same text and seed give the same audio."""
        pause = np.zeros(int(_PAUSE_SECONDS * self.sample_rate_hz), dtype=np.float32)
        sentences, parts = self._sentences(text), []
        with seeded(device_of(self._model), seed):
            for sentence, speech in speak(self._model, self._governor, sentences):
                if not speech.stopped:
                    seconds = len(speech.mel) / self._model.config.features.frames_per_second
                    warn(f"the voice did not stop on {sentence!r}; it was cut at {seconds:.1f} s.")
                parts += [self._log_mel.invert(speech.mel).numpy(), pause]
        return np.concatenate(parts[:-1])

    def _sentences(self, text: str) -> list[str]:
        text = normalize(text, self._model.config.text.language, keep_punctuation=True)
        unknown = self._model.symbols.unknown(text)
        # Only after normalisation is a full stop the end of a sentence, and not part of "Dr.".
        sentences = [
            " ".join(line.translate(dict.fromkeys(map(ord, unknown))).split())
            for sentence in re.split(r"(?<=[.!?]) |(?<=[.!?][\"')]) |(?<=[。！？])", text)
            for line in textwrap.wrap(sentence, _MAX_SENTENCE_CHARACTERS)
        ]
        sentences = [sentence for sentence in sentences if any(map(str.isalnum, sentence))]
        if not sentences:
            known = "".join(name for name in self._model.symbols.names if len(name) == 1)
            raise UserError(
                f"there is nothing to say in {text[:80]!r}. This voice knows {known[:100]!r}."
            )
        if unknown:
            warn(f"this voice was not trained on {''.join(unknown)!r}, which it leaves out.")
        return sentences


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Fix the prenet's dropout and Griffin-Lim's phases, and leave the caller's generator alone."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def speak(model: SavedModel, governor: Governor, texts: list[str]) -> Iterator[tuple[str, Speech]]:
    """Free-running spectrograms for normalised texts, in order."""
    network, device = model.network, device_of(model)
    assert isinstance(network, Tacotron2)

    def describe(position: int, text: str) -> _Sentence:
        paces = (
            _CAP_SECONDS_PER_SYLLABLE if c >= "\u3000" else _CAP_SECONDS_PER_LETTER for c in text
        )
        cap = int((_CAP_SECONDS + sum(paces)) * model.config.features.frames_per_second)
        return _Sentence(text, position, model.symbols.encode(text), cap)

    def generate(piece: list[_Sentence], recompute: bool) -> list[tuple[_Sentence, Speech]]:
        tokens = pad_sequence(
            [torch.tensor(sentence.tokens) for sentence in piece], batch_first=True
        )
        lengths = torch.tensor([[s.num_tokens, s.num_frames] for s in piece], device=device)
        return list(zip(piece, network.generate(tokens.to(device), *lengths.T), strict=True))

    for first in range(0, len(texts), _SENTENCES_AT_ONCE):
        group = [describe(*pair) for pair in enumerate(texts[first : first + _SENTENCES_AT_ONCE])]
        spoken = [pair for piece in governor.run(group, generate) for pair in piece]
        for sentence, speech in sorted(spoken, key=lambda pair: pair[0].position):
            yield sentence.id, speech
