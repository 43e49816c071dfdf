"""A model as it is handed on: `model.safetensors`, and `model.json` with settings and symbols."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from lightning_tts.config.schema import Config
from lightning_tts.errors import UserError
from lightning_tts.files import write_text
from lightning_tts.model_files.description import (
    DESCRIPTION_FILE,
    MODEL_FORMAT_VERSION,
    WEIGHTS_FILE,
)
from lightning_tts.model_files.hub import is_hub_model
from lightning_tts.model_files.weights import write_weights


def are_finite(weights: Mapping[str, Tensor]) -> bool:
    """Whether no weight is NaN or infinite."""
    return all(bool(x.isfinite().all()) for x in weights.values())


def require_finite(weights: Mapping[str, Tensor], source: object) -> None:
    """Refuse weights that have diverged."""
    if not are_finite(weights):
        raise UserError(
            f"{source}: the weights are not finite, so their training diverged. Use an earlier "
            "checkpoint, or train again with a lower optim.learning_rate."
        )


def save_model(
    folder: Path, config: Config, symbols: list[str], weights: Mapping[str, Tensor], step: int
) -> None:
    """It holds no paths, since the folder may be given to others."""
    require_finite(weights, folder)
    settings, source = dataclasses.asdict(config), Path(config.model.init_from or "")
    kept = {name: settings[name] for name in ("format_version", "text", "features", "model")}
    kept["recipe"] = {name: settings["recipe"][name] for name in ("name", "task")}
    kept["data"] = {x: settings["data"][x] for x in ("trim_silence_db", "max_utterance_seconds")}
    if source.exists() or not is_hub_model(source):  # A task may build its network from a name.
        kept["model"]["init_from"] = None
    tensors, storages = {}, set()
    for name, x in weights.items():
        is_tied = x.untyped_storage().data_ptr() in storages  # which safetensors refuses
        storages.add(x.untyped_storage().data_ptr())
        tensors[name] = x.to("cpu", copy=is_tied).contiguous()
    write_weights(folder / WEIGHTS_FILE, tensors)
    description = {"format_version": MODEL_FORMAT_VERSION, "step": step, "config": kept}
    text = json.dumps(description | {"symbols": symbols}, indent=1, ensure_ascii=False)
    write_text(folder / DESCRIPTION_FILE, text + "\n")
