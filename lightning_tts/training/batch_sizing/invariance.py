"""Checks that an utterance's loss depends on neither its neighbours nor its padding."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median_low

import torch
from torch import nn

from lightning_tts.data.examples import Example, collate
from lightning_tts.errors import UserError
from lightning_tts.models.layers import kept_modes
from lightning_tts.training.batch_sizing.trials import Trials
from lightning_tts.training.micro_step import MicroStep

_TOLERANCE = 2e-5  # relative; rounding in fp32 stays well below it


@torch.no_grad()
def why_alone(step: MicroStep, trials: Trials) -> str | None:
    """Why each utterance must be a batch of its own, or None if they can share one.

    Refuses a loss that depends on the other rows, unless the task has a `part_size`.
    """
    task = step.task

    def loss(*examples: Example) -> float:
        losses = task.compute_losses(step.network, collate(examples, step.device), False)
        shape = getattr(losses.get("loss"), "shape", None) if isinstance(losses, dict) else None
        if shape != (len(examples),):
            raise UserError(
                f'{type(task).__name__}.compute_losses must return {{"loss": tensor}}, with one '
                'value for each utterance. Give the loss function reduction="none".'
            )
        return losses["loss"][0].item()

    def difference(first: Example, other: Example, where: str) -> str | None:
        beside = loss(first, other)
        try:
            alone = loss(first)
        except ValueError as error:  # BatchNorm's, on one row
            return f"an utterance alone fails ({error})"
        if abs(beside - alone) > _TOLERANCE * max(abs(alone), 0.01):
            return f"an utterance's loss is {alone:.6g} alone and {beside:.6g} {where}"
        return None

    if task.part_size:
        with _without_noise(step.network, training=True):
            loss(*[trials.shortest] * task.part_size)
        return None
    short, longer = trials.shortest, _longer_examples(trials)
    # Dropout that is not a module of torch's stays on in training mode, so eval mode is tried next.
    for training in (True, False):
        with _without_noise(step.network, training):
            if loss(short, short) != loss(short, short):
                continue
            # A row that is the longest in every array has no padding.
            unpadded = [
                x for x in longer if all(n >= short.lengths[k] for k, n in x.lengths.items())
            ]
            for first in (short, *unpadded[:1]):
                if found := difference(first, short, "beside another"):
                    raise UserError(
                        f"{found}, so what this model learns would depend on memory and on the "
                        "number of devices. Replace BatchNorm and other batch statistics by "
                        "LayerNorm. If the rows are meant to be compared, as in a contrastive "
                        f"loss, give {type(task).__name__} a part_size."
                    )
            pairs = [pair for x in longer for pair in ((short, x), (x, short))]
            return next(filter(None, (difference(*pair, "when padded") for pair in pairs)), None)
    return "the loss is random even in eval mode, so it cannot be shown not to depend on padding"


def _longer_examples(trials: Trials) -> list[Example]:
    """For each of `Task.size`'s lengths, a middling example that is longer than the shortest."""
    sample = trials.corpus.train[:: len(trials.corpus.train) // 1000 + 1]
    own = trials.task.size(next(u for u in trials.corpus.train if u.id == trials.shortest.id))
    examples = {}
    for name in own:
        sizes = {u.id: trials.task.size(u)[name] for u in sample}
        wanted = median_low([size for size in sizes.values() if size > own[name]] or [own[name]])
        distances = {x: abs(size - wanted) + (x == trials.shortest.id) for x, size in sizes.items()}
        example = trials.first_by(lambda u: distances[u.id], sample)  # noqa: B023
        examples[example.id] = example
    return list(examples.values())


@contextmanager
def _without_noise(network: nn.Module, training: bool) -> Iterator[None]:
    """Dropout and TF32 are off, and BatchNorm uses batch statistics. All is restored afterwards."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with kept_modes(network), kept_buffers(network), torch.backends.cudnn.flags(enabled=False):
            for layer in network.modules():
                name = type(layer).__name__
                layer.training &= "BatchNorm" in name or (training and "Dropout" not in name)
            yield
    finally:
        torch.set_float32_matmul_precision(precision)


@contextmanager
def kept_buffers(network: nn.Module) -> Iterator[None]:
    """Undo what trial batches do to running statistics."""
    before = [buffer.clone() for buffer in network.buffers()]
    try:
        yield
    finally:
        for buffer, value in zip(network.buffers(), before, strict=False):
            buffer.copy_(value)
