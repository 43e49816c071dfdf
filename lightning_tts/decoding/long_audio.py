"""Scores a recording a few windows at a time, so that memory does not grow with its length."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from lightning_tts.audio.features import resample
from lightning_tts.audio.silence import with_silence, without_silence
from lightning_tts.audio.windows import Window, is_background
from lightning_tts.data.examples import Example
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.models.ctc.network import CTCNetwork
from lightning_tts.models.layers import device_of

if TYPE_CHECKING:
    from lightning_tts.tasks.ctc import CTCTask

_GROUP_SECONDS = 120  # of windows that are read ahead, to be batched
_MIN_FILL = 0.85  # the shortest window of a batch, against its longest


def score_windows(
    task: "CTCTask", network: CTCNetwork, batcher: MicroBatcher, windows: Iterable[Window]
) -> Iterator[tuple[Window, Tensor]]:
    """Each window in turn, with its (steps, symbols) log-probabilities on the CPU."""
    group: list[Window] = []
    seconds = 0.0
    for window in windows:
        group.append(window)
        seconds += len(window.wave) / window.rate_hz
        if seconds >= _GROUP_SECONDS:
            yield from _score_group(task, network, batcher, group)
            group, seconds = [], 0.0
    yield from _score_group(task, network, batcher, group)


def on_one_grid(scored: Iterable[tuple[Window, Tensor]], step_seconds: float) -> Iterator[Tensor]:
    """Log-probabilities to be joined end to end: row n of the whole is at n steps of time."""
    num_steps = 0
    for window, log_probs in scored:
        missing = round(window.start_seconds / step_seconds) - num_steps
        # Windows meet in pauses, so a step more or less there is a blank.
        filler = log_probs[:1].expand(max(missing, 0), -1)
        part = torch.cat([filler, log_probs[max(-missing, 0) :]])
        num_steps += len(part)
        yield part


@torch.no_grad()
def _score_group(
    task: "CTCTask", network: CTCNetwork, batcher: MicroBatcher, windows: list[Window]
) -> list[tuple[Window, Tensor]]:
    rate_hz = task.config.features.sample_rate_hz
    examples, kept_steps = [], []
    for number, window in enumerate(windows):
        wave = resample(window.wave, window.rate_hz, rate_hz)
        is_kept = task.steps_to_keep(wave)
        if is_background(wave, rate_hz):
            is_kept[:] = False
        else:
            features = task.make_features(without_silence(wave, task.step_samples, is_kept), None)
            name = f"the window at {window.start_seconds:.0f} s"
            examples.append(Example(name, "", features, np.array([number])))
        kept_steps.append(is_kept)

    def score(batch: list[Example], recompute: bool) -> list[tuple[int, Tensor]]:
        encoding = network(task.collate(batch, device_of(network)), recompute)
        rows = zip(batch, encoding.states, encoding.num_steps.tolist(), strict=True)
        # Micro-batches come in order of length, so a window's number travels as its token.
        return [(x.tokens[0], network.log_probs(states[:n]).cpu()) for x, states, n in rows]

    scores: dict[int, Tensor] = {}
    examples.sort(key=lambda example: -example.num_frames)
    while examples:
        count = sum(x.num_frames >= _MIN_FILL * examples[0].num_frames for x in examples)
        scores.update(batcher.run_flat(examples[:count], score))
        examples = examples[count:]
    unscored = torch.zeros(1, len(task.symbols))
    return [
        (window, with_silence(scores.get(number, unscored), is_kept))
        for number, (window, is_kept) in enumerate(zip(windows, kept_steps, strict=True))
    ]
