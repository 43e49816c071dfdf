"""Checks that an utterance's loss depends on neither its neighbours nor its padding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.examples import Example
from lightning_tts.errors import UserError
from lightning_tts.models.layers import device_of
from lightning_tts.tasks import Task

_TOLERANCE = 2e-5  # relative; rounding in fp32 stays well below it
_PADDING_FRAMES = 37
_CONSEQUENCE = (
    "What this model learns will therefore depend on memory and on the number of devices."
)


@torch.no_grad()
def check_batch_invariance(
    task: Task, network: nn.Module, utterances: Sequence[Utterance]
) -> str | None:
    """What to tell the user, if the network fails or cannot be checked."""
    shape = task.shape_of(min(utterances, key=lambda utterance: utterance.duration))
    short = task.dummy_example(shape)
    other = short._replace(features=1 + 2 * short.features[::-1])
    long = task.dummy_example(shape._replace(num_frames=shape.num_frames + _PADDING_FRAMES))

    def first_loss(*examples: Example) -> float:
        losses = task.compute_losses(network, task.collate(examples, device_of(network)), False)
        if not isinstance(losses, dict) or getattr(losses.get("loss"), "shape", None) != (
            len(examples),
        ):
            raise UserError(
                f'{type(task).__name__}.compute_losses must return {{"loss": tensor}}, with one '
                'value for each utterance. Give the loss function reduction="none".'
            )
        return losses["loss"][0].item()

    # Dropout that is not a module of torch's stays on in training mode, so eval mode is tried next.
    for training in (True, False):
        with _without_noise(network, training):
            alone, again = first_loss(short), first_loss(short)
            beside, padded = first_loss(short, other), first_loss(short, long)
        if alone != again:
            continue
        findings = [
            (beside, "beside another", "Replace BatchNorm and other batch statistics by LayerNorm"),
            (
                padded,
                "when padded",
                "Mask the padding before each convolution, pooling and attention",
            ),
        ]
        for loss, where, remedy in findings:
            if abs(loss - alone) > _TOLERANCE * abs(alone):
                finding = f"an utterance's loss is {alone:.6g} alone and {loss:.6g} {where}"
                return f"{finding}. {_CONSEQUENCE} {remedy}."
        return None
    return "the loss is random even in eval mode, so its dependence on padding was not checked."


@contextmanager
def _without_noise(network: nn.Module, training: bool) -> Iterator[None]:
    """Dropout and TF32 are off, and BatchNorm uses batch statistics. All is restored afterwards."""
    modes = {layer: layer.training for layer in network.modules()}
    for layer, was_training in modes.items():
        name = type(layer).__name__
        layer.training = was_training and (
            "BatchNorm" in name or (training and "Dropout" not in name)
        )
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with kept_buffers(network), torch.backends.cudnn.flags(enabled=False):
            yield
    finally:
        torch.set_float32_matmul_precision(precision)
        for layer, was_training in modes.items():
            layer.training = was_training


@contextmanager
def kept_buffers(network: nn.Module) -> Iterator[None]:
    """Undo what trial batches do to running statistics."""
    before = [buffer.clone() for buffer in network.buffers()]
    try:
        yield
    finally:
        for buffer, value in zip(network.buffers(), before, strict=False):
            buffer.copy_(value)
