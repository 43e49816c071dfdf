"""Free-running Tacotron2 on sentences, within memory and with a cap on each one's length."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lightning_tts.files import digest
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.models.layers import device_of, seeded
from lightning_tts.models.tacotron2.network import Speech, Tacotron2
from lightning_tts.models.tacotron2.streaming import SpeechStream
from lightning_tts.tasks.base import Task

T = TypeVar("T")

# The cap on a sentence that never stops. One CJK character stands for a syllable or two.
CAP_SECONDS, _CAP_SECONDS_PER_LETTER, _CAP_SECONDS_PER_SYLLABLE = 1.5, 0.2, 0.5
_STREAMED_FRAMES = 20  # decoded between two looks at the output


class _Sentence(NamedTuple):
    id: str  # its text
    position: int
    tokens: list[int]
    num_frames: int  # the cap
    speaker: int

    @property
    def num_tokens(self) -> int:
        return len(self.tokens)


def cap_seconds(character: str) -> float:
    """What a character adds to its sentence's cap."""
    return _CAP_SECONDS_PER_SYLLABLE if character >= "\u3000" else _CAP_SECONDS_PER_LETTER


def _describe(task: Task, position: int, text: str, speaker: int) -> _Sentence:
    seconds = CAP_SECONDS + sum(map(cap_seconds, text))
    cap = int(seconds * task.config.features.frames_per_second)
    return _Sentence(text, position, task.symbols.encode(text), cap, speaker)


def generate_speech(
    task: Task,
    network: Tacotron2,
    batcher: MicroBatcher,
    texts: list[str],
    speakers: list[int],
    *,
    attention_window: bool,
) -> list[Speech]:
    """Free-running spectrograms for normalised texts, in order, each by its speaker's index."""
    device = device_of(network)

    def generate(micro_batch: list[_Sentence], recompute: bool) -> list[tuple[int, Speech]]:
        tokens = pad_sequence(
            [torch.tensor(sentence.tokens) for sentence in micro_batch], batch_first=True
        )
        rows = [[s.num_tokens, s.num_frames, s.speaker] for s in micro_batch]
        num_tokens, caps, indices = torch.tensor(rows, device=device).unbind(1)
        spoken = network.generate(tokens.to(device), num_tokens, caps, attention_window, indices)
        return [(s.position, speech) for s, speech in zip(micro_batch, spoken, strict=True)]

    sentences = [_describe(task, n, text, speakers[n]) for n, text in enumerate(texts)]
    spoken = dict(batcher.run_flat(sentences, generate))
    return [spoken[position] for position in range(len(texts))]


class StreamedSentence:
    """Iterating gives one sentence's log-mels, (frames, n_mels), as they are decoded."""

    def __init__(
        self,
        task: Task,
        network: Tacotron2,
        batcher: MicroBatcher,
        text: str,
        speaker: int,
        *,
        attention_window: bool,
        seed: int,
    ) -> None:
        self._sentence = sentence = _describe(task, 0, text, speaker)
        self._batcher = batcher
        self._device = device = device_of(network)
        self._seeds = (int(digest([seed, call]), 16) for call in count())
        self._steps = -(-_STREAMED_FRAMES // network.decoder.reduction_factor)
        tokens = torch.tensor([sentence.tokens], device=device)
        index = torch.tensor([speaker], device=device)
        self._stream = self._run(
            lambda: SpeechStream(network, tokens, sentence.num_frames, attention_window, index)
        )

    def __iter__(self) -> Iterator[Tensor]:
        while not self._stream.is_finished:
            yield self._run(lambda: self._stream.advance(self._steps))

    @property
    def speech(self) -> Speech:
        """All that has been decoded so far."""
        return self._stream.speech

    def _run(self, work: Callable[[], T]) -> T:
        # Seeded call by call, since the caller may use torch's generator in between.
        with seeded(self._device, next(self._seeds)):
            return self._batcher.run([self._sentence], lambda *_: work())[0]
