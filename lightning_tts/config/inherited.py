"""The settings that come along with a model's weights, when a run starts from them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_tts.config.schema import FeatureConfig, Tacotron2Config
from lightning_tts.errors import UserError

DESCRIPTION = "model.json"
_STRUCTURE = (
    "encoder_dim", "encoder_layers", "prenet_dim", "decoder_dim", "attention_dim",
    "location_filters", "location_kernel", "postnet_dim", "postnet_layers", "norm", "mel_mean",
    "mel_std", "encoder", "dim", "layers", "rnn", "heads", "feedforward_dim", "kernel",
    "subsampling_channels",
)  # fmt: skip
NVIDIA_MODEL = Tacotron2Config(norm="frozen_batch", mel_mean=0.0, mel_std=1.0)


def model_folder(path: Path) -> Path:
    """The saved model that `path` is, or that the run in `path` holds."""
    for folder in (path, path / "model"):
        if (folder / DESCRIPTION).is_file():
            return folder
    raise UserError(
        f"{path}: holds no trained model. Give a run folder that has reached its first "
        f"checkpoint, or a folder with {DESCRIPTION} and model.safetensors."
    )


def inherited_settings(source: Path, task: str) -> dict[str, Any]:
    """Dotted keys, for a saved model, a run, or a file in NVIDIA's format."""
    if source.is_file():
        found, model, features = "tts", vars(NVIDIA_MODEL), vars(FeatureConfig())
    else:
        path = model_folder(source) / DESCRIPTION
        try:
            config = json.loads(path.read_bytes())["config"]
            found = config["recipe"]["task"]
            model, features = dict(config["model"]), dict(config["features"])
        except (ValueError, LookupError, TypeError):
            raise UserError(f"{path}: the model is damaged. Copy it again.") from None
    if found != task:
        wanted = "voice" if task == "tts" else "recogniser"
        raise UserError(f"model.init_from={source}: give the run or model folder of a {wanted}.")
    return structure(model, features)


def structure(model: Mapping[str, Any], features: Mapping[str, Any]) -> dict[str, Any]:
    """Of these two sections, the settings that weights depend on, by dotted key."""
    settings = {f"model.{name}": model[name] for name in _STRUCTURE if name in model}
    return settings | {f"features.{name}": value for name, value in features.items()}
