"""A model as it is handed on: `model.safetensors`, and `model.json` with settings and symbols."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch

from lightning_tts.config.inherited import DESCRIPTION, model_folder
from lightning_tts.config.loading import config_from_dict
from lightning_tts.config.schema import Config
from lightning_tts.errors import UserError, first_line, require_format
from lightning_tts.files import write_bytes, write_text
from lightning_tts.models.build import build_model
from lightning_tts.models.ctc import CTCModel
from lightning_tts.models.tacotron2 import Tacotron2
from lightning_tts.runs.checkpoints import WEIGHTS_PREFIX, is_whole, read_checkpoint
from lightning_tts.runs.folder import RunFolder
from lightning_tts.text.symbols import Symbols

MODEL_FORMAT_VERSION = 1
_WEIGHTS = "model.safetensors"


class SavedModel(NamedTuple):
    network: Tacotron2 | CTCModel
    config: Config
    symbols: Symbols
    step: int = 0  # the updates behind it, which fix a scheduled reduction factor


def save_model(folder: Path, model: SavedModel) -> None:
    settings = dataclasses.asdict(model.config)
    # No paths: the folder may be given to others.
    config = {name: settings[name] for name in ("format_version", "text", "features", "model")}
    config["recipe"] = {"name": model.config.recipe.name, "task": model.config.recipe.task}
    config["model"]["init_from"] = None
    config["data"] = {"trim_silence_db": model.config.data.trim_silence_db}
    description = {"format_version": MODEL_FORMAT_VERSION, "step": model.step, "config": config}
    weights = {name: x.cpu().contiguous() for name, x in model.network.state_dict().items()}
    write_bytes(folder / _WEIGHTS, safetensors.torch.save(weights))
    text = json.dumps(description | {"symbols": model.symbols.names}, indent=1, ensure_ascii=False)
    write_text(folder / DESCRIPTION, text + "\n")


def load_settings(path: Path) -> Config:
    """What `load_model` would give as its config, without reading the weights."""
    with _opened(path) as (folder, description):
        return config_from_dict(description["config"], folder / DESCRIPTION)


def load_model(path: Path, checkpoint: str = "last") -> SavedModel:
    """From a run folder or a saved model's folder, onto the CPU, in eval mode."""
    config = load_settings(path)
    with _opened(path) as (folder, description):
        symbols, step = Symbols(description["symbols"]), description["step"]
        if checkpoint == "last":
            weights = safetensors.torch.load((folder / _WEIGHTS).read_bytes())
        else:
            step, weights = _checkpoint_weights(RunFolder(path), checkpoint)
        network = build_model(config, len(symbols))
        network.load_state_dict(weights)
        if isinstance(network, Tacotron2):
            network.follow_schedule(step)
    return SavedModel(network.eval(), config, symbols, step)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields the model's folder and description. What fails in their use is taken for damage."""
    folder = model_folder(path)
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        require_format(description["format_version"], MODEL_FORMAT_VERSION, folder / DESCRIPTION)
        yield folder, description
    except (
        OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError,
        safetensors.SafetensorError,
    ) as error:  # fmt: skip
        cause = first_line(error)
        raise UserError(f"{folder}: the model is damaged ({cause}). Copy it again.") from None


def _checkpoint_weights(run: RunFolder, which: str) -> tuple[int, dict[str, torch.Tensor]]:
    best = run.checkpoints.best_step()
    steps = run.checkpoints.steps() if which == "average" else [best] if best else []
    if not steps:
        raise UserError(f"{run.path}: --checkpoint {which} needs a run with validated checkpoints.")
    weights: dict[str, torch.Tensor] = {}
    for path in map(run.checkpoints.path, steps):
        if not is_whole(path):
            raise UserError(f"{path}: is damaged. Move it out of the folder.")
        for name, x in read_checkpoint(path)["state_dict"].items():
            name = name.removeprefix(WEIGHTS_PREFIX)
            weights[name] = x / len(steps) + weights.get(name, 0)
    return steps[-1], weights
