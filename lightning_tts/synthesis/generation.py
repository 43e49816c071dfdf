"""A voice's free-running speech, within memory and with a cap on each sentence's length."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from lightning_tts.data.examples import Example, collate
from lightning_tts.files import digest
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.models.layers import device_of, seeded
from lightning_tts.models.tacotron2.network import Speech, Tacotron2
from lightning_tts.models.tacotron2.streaming import SpeechStream
from lightning_tts.tasks import Speaks, Tacotron2Task, Task
from lightning_tts.text.sentences import CAP_SECONDS, cap_seconds

T = TypeVar("T")

_STREAMED_FRAMES = 20  # decoded between two looks at the output


def max_frames_for(task: Task, text: str) -> int:
    """Where speech that has not stopped by itself is cut off."""
    return int((CAP_SECONDS + sum(map(cap_seconds, text))) * task.config.features.frames_per_second)


def _example(task: Task, position: int, text: str, speaker: int) -> Example:
    cap = max_frames_for(task, text)
    given = {"tokens": task.symbols.encode(text), "speaker": speaker, "max_frames": cap}
    arrays = {name: np.array(x, dtype=np.int64) for name, x in given.items()}
    return Example(f"sentence {position + 1}", text, arrays, cap)


def generate_speech(
    task: Task, network: nn.Module, batcher: MicroBatcher, texts: list[str], speakers: list[int]
) -> list[Speech]:
    """Spectrograms for normalised texts, in order, each by its speaker's index."""

    def generate(micro_batch: list[Example], recompute: bool) -> list[Speech]:
        spoken = cast(Speaks, task).speak(network, collate(micro_batch, device_of(network)))
        return [x if isinstance(x, Speech) else Speech(x) for x in spoken]

    examples = [_example(task, n, text, speakers[n]) for n, text in enumerate(texts)]
    return batcher.map(examples, torch.no_grad()(generate))


class StreamedSentence:
    """Iterating gives one sentence's log-mels, (frames, n_mels), as they are decoded."""

    def __init__(
        self,
        task: Tacotron2Task,
        network: Tacotron2,
        batcher: MicroBatcher,
        text: str,
        speaker: int,
        seed: int,
    ) -> None:
        self._sentence = sentence = _example(task, 0, text, speaker)
        self._batcher = batcher
        self._device = device = device_of(network)
        self._seeds = (int(digest([seed, call]), 16) for call in count())
        self._steps = -(-_STREAMED_FRAMES // network.decoder.reduction_factor)
        batch, cap = collate([sentence], device), sentence.num_frames
        self._stream = self._run(
            lambda: SpeechStream(
                network, batch.tokens, cap, task.attention_window, batch["speaker"]
            )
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
