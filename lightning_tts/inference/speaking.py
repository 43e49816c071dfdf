"""Free-running Tacotron2 on sentences, within memory and with a cap on each one's length."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from lightning_tts.inference.loading import device_of
from lightning_tts.memory.governor import Governor
from lightning_tts.models.tacotron2 import Speech, Tacotron2
from lightning_tts.runs.saved_model import SavedModel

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


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Fix the prenet's dropout and Griffin-Lim's phases, and leave the caller's generator alone."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def speak(
    model: SavedModel, governor: Governor, texts: list[str], *, attention_window: bool
) -> list[Speech]:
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
        spoken = network.generate(tokens.to(device), lengths[:, 0], lengths[:, 1], attention_window)
        return list(zip(piece, spoken, strict=True))

    pieces = governor.run([describe(*pair) for pair in enumerate(texts)], generate)
    pairs = sorted((pair for piece in pieces for pair in piece), key=lambda pair: pair[0].position)
    return [speech for _, speech in pairs]
