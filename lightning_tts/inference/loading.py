"""Loads any MODEL, and puts it on a device within a memory limit."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from lightning_tts.config.pretrained import config_of, describe_model
from lightning_tts.config.rules import canonical_language, check_config
from lightning_tts.devices import choose_device, require_working_card
from lightning_tts.errors import UserError
from lightning_tts.files import require_new_folder
from lightning_tts.memory.budget import capped, memory_budget
from lightning_tts.memory.failures import on_device_or_cpu
from lightning_tts.memory.micro_batches import Limits, MicroBatcher
from lightning_tts.memory.offload import host_weights, is_offloaded, offload
from lightning_tts.model_files.description import damaged
from lightning_tts.models.layers import device_of
from lightning_tts.registry import is_built_in
from lightning_tts.saved_models.folder import require_finite
from lightning_tts.saved_models.weights import read_weights
from lightning_tts.tasks import CTCTask, Speaks, Task, Transcribes, WhisperTask, make_task
from lightning_tts.text.symbols import Symbols

_BYTES_PER_FRAME = 60_000  # above what either full-size model needs without gradients
_MAX_WEIGHTS_SHARE = 0.75  # of a card; a larger model's blocks stay on the host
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
    task, network, device = model.task, model.network, device_of(model.network)

    def move(to: torch.device) -> None:
        blocks = list(task.offloaded_blocks(network))
        offload(network, blocks, to) if is_offloaded(network) else network.to(to)

    try:
        move(torch.device("cpu"))
        task.export(network, target)
    finally:
        move(device)
    return target


class _CappedBatcher(MicroBatcher):
    """Caps a GPU only while it works, since the process may be someone else's."""

    def __init__(self, limits: Limits, device: torch.device, activation_bytes: int | None) -> None:
        super().__init__(limits)
        self._cap = device, activation_bytes

    def run(self, *args: Any, **kwargs: Any) -> list[Any]:
        with capped(*self._cap):
            return super().run(*args, **kwargs)


def _place(
    task: Task, network: nn.Module, wanted: str | torch.device | None, memory_limit: str | None
) -> MicroBatcher:
    device = choose_device(wanted)
    # Of a user's own model, we know neither the memory nor whether padding changes its output.
    max_rows = math.inf if is_built_in(type(task)) else 1

    def settle(on: torch.device) -> MicroBatcher:
        require_working_card(on)
        limit = memory_limit if on == device else None
        budget = memory_budget(limit, on)  # before the move, so that the weights' room is free
        blocks, held = list(task.offloaded_blocks(network)), set(network.parameters())
        is_large = sum(weight.nbytes for weight in held) > _MAX_WEIGHTS_SHARE * budget
        with capped(on, budget if limit else None):
            if is_offloaded(network) or (blocks and is_large and on.type == "cuda"):
                offload(network, blocks, on)
                held -= host_weights(network, blocks)
            else:
                network.to(on)
        spare = budget - sum(weight.nbytes for weight in held)
        frames = min(max(spare, 0) / _BYTES_PER_FRAME, _ENOUGH_FRAMES)
        limits = Limits(frames, frames, max_rows=max_rows)
        if isinstance(task, WhisperTask):  # Every row is padded to 30 s.
            limits = Limits(max_rows=task.rows_within(spare))
        return _CappedBatcher(limits, on, spare if limit else None)

    return on_device_or_cpu(device, settle)
