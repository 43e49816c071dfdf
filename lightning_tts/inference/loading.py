"""Puts a saved model on a device, within a memory limit."""

from pathlib import Path

import torch

from lightning_tts.errors import UserError
from lightning_tts.memory.budget import claim_memory
from lightning_tts.memory.failures import on_device_or_cpu
from lightning_tts.memory.micro_batches import Limits, MicroBatcher
from lightning_tts.saved_models.folder import SavedModel, load_model
from lightning_tts.tasks import Task

_BYTES_PER_FRAME = 60_000  # above what either full-size model needs without gradients
_ENOUGH_FRAMES = 16_000  # a larger batch is no faster


def load_for_inference(
    path: str | Path,
    device: str | torch.device | None,
    task: type[Task] = Task,
    checkpoint: str = "last",
    memory_limit: str | None = None,
) -> tuple[SavedModel, MicroBatcher]:
    if checkpoint not in ("last", "best", "average"):
        raise UserError(f"checkpoint={checkpoint!r}: must be last, best or average.")
    model = load_model(Path(path), checkpoint)
    if not isinstance(model.task, task):
        raise UserError(
            f"{path}: holds a {model.task.settings.display_name}, and this needs a "
            f"{task.settings.display_name}."
        )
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
    return model, MicroBatcher(Limits(frames, frames))
