"""Loads any MODEL, and puts it on a device within a memory limit."""

import math
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from lightning_tts.config.pretrained import config_of, describe_model
from lightning_tts.config.rules import canonical_language, check_config
from lightning_tts.errors import UserError
from lightning_tts.files import require_new_folder
from lightning_tts.memory.budget import claim_memory
from lightning_tts.memory.failures import on_device_or_cpu
from lightning_tts.memory.micro_batches import Limits, MicroBatcher
from lightning_tts.model_files.description import damaged
from lightning_tts.models.layers import device_of
from lightning_tts.registry import is_built_in
from lightning_tts.saved_models.folder import require_finite
from lightning_tts.saved_models.weights import read_weights
from lightning_tts.tasks import CTCTask, Speaks, Task, Transcribes, WhisperTask, make_task
from lightning_tts.text.symbols import Symbols

_BYTES_PER_FRAME = 60_000  # above what either full-size model needs without gradients
_ENOUGH_FRAMES = 16_000  # a larger batch is no faster
_KINDS: dict[type, str] = {Speaks: "voice", Transcribes: "recogniser", CTCTask: "CTC recogniser"}


class LoadedModel(NamedTuple):
    task: Task
    network: nn.Module  # in eval mode
    batcher: MicroBatcher
    steps: list[int]  # of the checkpoints that its weights are from


def load_task(path: Path, language: str | None = None) -> Task:
    """A model's task, without its network. `language` replaces its own."""
    description = describe_model(path)
    config = config_of(description, path)
    if language:
        config.text.language = canonical_language(language)
        check_config(config)
    task = make_task(config, Symbols(description.symbols))
    task.step = description.step
    if description.is_foreign:
        config.model.init_from, task.pretrained = path.as_posix(), description
        if not description.symbols:
            raise UserError(
                f"{path.as_posix()}: has no CTC head, so it writes no text. Fine-tune it first, "
                f"with --config {task.name} model.init_from={path.as_posix()}."
            )
    return task


def load_model(
    path: str | Path,
    device: str | torch.device | None = "cpu",
    kind: type = Task,
    checkpoint: str = "last",
    memory_limit: str | None = None,
    language: str | None = None,
) -> LoadedModel:
    """kind: the class or protocol that its task must have. No `device` means a GPU, if any."""
    path = Path(path)
    task = load_task(path, language)
    if not isinstance(task, kind):
        raise UserError(
            f"{path}: holds a {task.settings.display_name}; this needs a {_KINDS[kind]}."
        )
    with torch.random.fork_rng(devices=[]):  # Building draws random weights.
        network, steps = task.build_network().eval(), [0]
    if "pretrained" in vars(task) and checkpoint == "last":
        task.load_pretrained(network, str(path))
    else:
        weights, steps = read_weights(path, checkpoint, task.monitor, task.mode)
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise damaged(path, error) from None
    require_finite(network.state_dict(), path)
    task.step = steps[-1]
    task.follow_schedule(network)
    return LoadedModel(task, network, _place(task, network, device, memory_limit), steps)


def export_model(model: LoadedModel, target: Path) -> Path:
    """`Task.export`, on the CPU."""
    if target.suffix.lower() != ".onnx":
        require_new_folder(target)
    device = device_of(model.network)
    try:
        model.task.export(model.network.cpu(), target)
    finally:
        model.network.to(device)
    return target


def _place(
    task: Task, network: nn.Module, wanted: str | torch.device | None, memory_limit: str | None
) -> MicroBatcher:
    device = torch.device(wanted or ("cuda:0" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())

    def settle(on: torch.device) -> int:
        budget = claim_memory(memory_limit if on == device else None, on)
        network.to(on)  # after the claim, which must count the weights' room as free
        return budget

    budget = on_device_or_cpu(device, settle)
    spare = budget - sum(weight.nbytes for weight in network.parameters())
    if isinstance(task, WhisperTask):  # Every row is padded to 30 s.
        return MicroBatcher(Limits(max_rows=task.rows_within(spare)))
    frames = min(max(spare, 0) / _BYTES_PER_FRAME, _ENOUGH_FRAMES)
    # Of a user's own model, we know neither the memory nor whether padding changes its output.
    return MicroBatcher(Limits(frames, frames, max_rows=math.inf if is_built_in(type(task)) else 1))
