"""Puts a saved model on a device, with a governor that keeps it within memory."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from lightning_tts.errors import UserError, first_line, warn
from lightning_tts.memory.budget import claim_memory
from lightning_tts.memory.failures import is_out_of_memory, release_memory
from lightning_tts.memory.governor import Governor, Limits
from lightning_tts.runs.saved_model import SavedModel, load_model

T = TypeVar("T")

_BYTES_PER_FRAME = 60_000  # above what either full-size model needs without gradients
_ENOUGH_FRAMES = 16_000  # a larger batch is no faster


def load_for_inference(
    path: str | Path,
    device: str | torch.device | None,
    task: str | None = None,
    checkpoint: str = "last",
    memory_limit: str | None = None,
) -> tuple[SavedModel, Governor]:
    model = load_model(Path(path), checkpoint)
    if task not in (None, model.config.recipe.task):
        kind, verb = (
            ("voice", "synthesize") if model.config.is_tts else ("recogniser", "transcribe")
        )
        raise UserError(f"{path}: holds a {kind}. Use it with `lightning-tts {verb}`.")
    device = torch.device(device or ("cuda:0" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())

    def settle(on: torch.device) -> int:
        budget = claim_memory(memory_limit if on == device else None, on)
        model.network.to(on)  # after the claim, which must count the weights' room as free
        return budget

    budget = on_device_or_cpu(device, settle)
    spare = budget - sum(weight.nbytes for weight in model.network.parameters())
    frames = min(max(spare, 0) / _BYTES_PER_FRAME, _ENOUGH_FRAMES)
    return model, Governor(Limits(frames, frames))


def device_of(model: SavedModel) -> torch.device:
    return next(model.network.parameters()).device


def on_device_or_cpu(device: torch.device, work: Callable[[torch.device], T]) -> T:
    """Slow is better than not at all."""
    try:
        return work(device)
    except RuntimeError as error:
        if device.type == "cpu" or not is_out_of_memory(error):
            raise
        warn(f"there is no room on {device} ({first_line(error)}). Using the CPU.")
    release_memory()
    return work(torch.device("cpu"))
