"""A model as it is handed on: `model.safetensors`, and `model.json` with settings and symbols."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import safetensors.torch
import torch

from lightning_tts.config.inherited import DESCRIPTION, model_folder
from lightning_tts.config.loading import config_from_dict, read_config
from lightning_tts.errors import UserError, first_line, require_format, warn
from lightning_tts.files import write_bytes, write_text
from lightning_tts.model_files.hub import is_hub_model
from lightning_tts.model_files.weights import OWN_KEY
from lightning_tts.models.layers import has_finite_weights
from lightning_tts.runs.checkpoints import WEIGHTS_PREFIX, is_whole, read_checkpoint
from lightning_tts.runs.folder import RunFolder
from lightning_tts.tasks import Task, Wav2Vec2Task, make_task
from lightning_tts.text.symbols import Symbols

MODEL_FORMAT_VERSION = 1
_WEIGHTS = "model.safetensors"


class SavedModel(NamedTuple):
    task: Task
    network: Any  # what the task builds
    step: int = 0  # the updates behind it, which fix any schedule of the network's


def require_finite(network: torch.nn.Module, source: object) -> None:
    if not has_finite_weights(network):
        raise UserError(
            f"{source}: the weights are not finite, so their training diverged. Use an earlier "
            "checkpoint, or train again with a lower optim.learning_rate."
        )


def save_model(folder: Path, model: SavedModel) -> None:
    require_finite(model.network, folder)
    settings = dataclasses.asdict(model.task.config)
    # No paths: the folder may be given to others.
    config = {name: settings[name] for name in ("format_version", "text", "features", "model")}
    config["recipe"] = {name: settings["recipe"][name] for name in ("name", "task")}
    config["model"]["init_from"] = None
    config["data"] = {"trim_silence_db": settings["data"]["trim_silence_db"]}
    description = {"format_version": MODEL_FORMAT_VERSION, "step": model.step, "config": config}
    weights, storages = {}, set()
    for name, x in model.network.state_dict().items():
        is_tied = x.untyped_storage().data_ptr() in storages  # which safetensors refuses
        storages.add(x.untyped_storage().data_ptr())
        weights[name] = x.to("cpu", copy=is_tied).contiguous()
    write_bytes(folder / _WEIGHTS, safetensors.torch.save(weights))
    text = json.dumps(
        description | {"symbols": model.task.symbols.names}, indent=1, ensure_ascii=False
    )
    write_text(folder / DESCRIPTION, text + "\n")


def load_task(path: Path) -> Task:
    """What `load_model` would give as its task, without building the network."""
    if is_hub_model(path):
        task = Wav2Vec2Task.of_published(path)
        if len(task.symbols) == 1:
            raise UserError(
                f"{path.as_posix()}: has no CTC head, so it writes no text. Fine-tune it first, "
                f"with --config wav2vec2 model.init_from={path.as_posix()}."
            )
        return task
    if path.is_file():
        return task_of_checkpoint(read_checkpoint(path), path)
    with _opened(path) as (folder, description):
        config = config_from_dict(description["config"], folder / DESCRIPTION)
        return make_task(config, Symbols(description["symbols"]))


def task_of_checkpoint(checkpoint: dict[str, Any], source: object) -> Task:
    stored = checkpoint[OWN_KEY]
    return make_task(config_from_dict(stored["config"], source), Symbols(stored["symbols"]))


def saved_step(folder: Path) -> int | None:
    with suppress(UserError), _opened(folder) as (_, description):
        return description["step"]
    return None


def load_model(path: Path, checkpoint: str = "last") -> SavedModel:
    """From a run, a saved or published model or a checkpoint, onto the CPU, in eval mode."""
    task = load_task(path)
    if isinstance(task, Wav2Vec2Task) and is_hub_model(path) and checkpoint == "last":
        return SavedModel(task, task.load_published(path).eval())
    if path.is_file():
        with path.open("rb") as file:
            return _assemble(path, task, *_mean_weights({path: file}))
    with _opened(path) as (folder, description), ExitStack() as stack:
        if checkpoint != "last":
            files = _open_chosen(RunFolder(path), task, checkpoint, stack)
            return _assemble(path, task, *_mean_weights(files))
        weights = safetensors.torch.load((folder / _WEIGHTS).read_bytes())
        return _assemble(path, task, weights, description["step"])


def _assemble(path: Path, task: Task, weights: dict[str, torch.Tensor], step: int) -> SavedModel:
    network = task.build_network()
    network.load_state_dict(weights)
    require_finite(network, path)
    task.set_step(network, step)
    return SavedModel(task, network.eval(), step)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields the model's folder and description. What fails in their use is taken for damage."""
    folder = model_folder(path)
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        require_format(description["format_version"], MODEL_FORMAT_VERSION, folder / DESCRIPTION)
        yield folder, description
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        cause = first_line(error)
        raise UserError(f"{folder}: the model is damaged ({cause}). Copy it again.") from None


def _open_chosen(run: RunFolder, task: Task, which: str, stack: ExitStack) -> dict[Path, IO[bytes]]:
    """All are opened before any is read, since training may be pruning them."""
    while run.checkpoints.steps():
        config = read_config(run.config_file)
        best = run.checkpoints.best_step(config, task.monitor, task.mode)
        steps = (
            run.checkpoints.averaged_steps(config) if which == "average" else [best] if best else []
        )
        if not steps:
            break
        with suppress(FileNotFoundError):
            files: dict[Path, IO[bytes]] = {
                path: stack.enter_context(path.open("rb"))
                for path in map(run.checkpoints.path, steps)
            }
            if which == "average" and len(steps) == 1:
                warn(f"step {steps[0]} is the only one to average in the run's last quarter.")
            return files
        if set(steps) <= set(run.checkpoints.steps()):
            break  # They are listed and cannot be opened, so pruning is not the cause.
    raise UserError(f"{run.path}: --checkpoint {which} needs a run with validated checkpoints.")


def _mean_weights(files: dict[Path, IO[bytes]]) -> tuple[dict[str, torch.Tensor], int]:
    """Also returns the last checkpoint's step."""
    weights: dict[str, torch.Tensor] = {}
    for path, file in files.items():
        if not is_whole(file):
            raise UserError(f"{path}: is damaged. Move it out of the folder.")
        checkpoint = read_checkpoint(path, file)
        for name, x in checkpoint["state_dict"].items():
            if name.startswith(WEIGHTS_PREFIX):
                name = name.removeprefix(WEIGHTS_PREFIX)
                weights[name] = (
                    x / len(files) + weights.get(name, 0) if x.is_floating_point() else x
                )
    return weights, checkpoint["global_step"]
