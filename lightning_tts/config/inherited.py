"""The settings that come along with a model's weights, when a run starts from them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from lightning_tts.config.models import MODEL_SCHEMAS
from lightning_tts.config.schema import FeatureConfig
from lightning_tts.config.units import parse_schedule
from lightning_tts.errors import UserError
from lightning_tts.model_files.hub import (
    exported_settings,
    is_hub_model,
    published_settings,
    published_symbols,
)

DESCRIPTION = "model.json"
SHIPPED_VOICE = "english-small"
_VOICES = Path(__file__).parents[1] / "voices"
_TUNING_SETTINGS = ("reduction_factor", "dropout", "aligner_weight", "guide_weight")


def is_shipped(path: Path) -> bool:
    """A user's own file or folder of that name comes first."""
    return path == Path(SHIPPED_VOICE) and not path.exists()


def model_folder(path: Path) -> Path:
    """The saved model that `path` is, or that the run in `path` holds."""
    if is_shipped(path):
        return _VOICES / path
    for folder in (path, path / "model"):
        if (folder / DESCRIPTION).is_file():
            return folder
    raise UserError(
        f"{path}: holds no trained model. Give a run folder that has reached its first "
        f"checkpoint, or a folder with {DESCRIPTION} and model.safetensors."
    )


def inherited_settings(source: Path, task: str) -> dict[str, Any]:
    """By dotted key, for a saved model, a run, or another program's checkpoint file."""
    schema = MODEL_SCHEMAS[task]
    found = None
    if is_hub_model(source):
        if (found := "wav2vec2") == task:
            return published_settings(source)
    elif not source.is_file():
        with _description(source) as description:
            if (found := description["config"]["recipe"]["task"]) == task:
                return weight_settings(task, description["config"])
    elif published := schema.of_published_file():
        return weight_settings(task, {"model": vars(published), "features": vars(FeatureConfig())})
    if {found, task} == {"asr", "wav2vec2"}:
        remedy = "add" if task == "asr" else "remove"
        raise UserError(
            f"model.init_from={source}: to start from that, {remedy} --config wav2vec2."
        )
    raise UserError(
        f"model.init_from={source}: give the run or model folder of a {schema.display_name}."
    )


def inherited_text_settings(source: Path) -> dict[str, Any]:
    """Defaults for the new run: it may be in another language."""
    if source.is_file():
        return {}
    if is_hub_model(source):
        return {key: x for key, x in exported_settings(source).items() if key.startswith("text.")}
    with _description(source) as description:
        return {f"text.{name}": value for name, value in description["config"]["text"].items()}


def inherited_tuning_settings(source: Path) -> dict[str, Any]:
    """Defaults with which a voice goes on learning as it did before."""
    if source.is_file():  # An untrained aligner would mislead its attention.
        return {"model.aligner_weight": 0.0, "model.guide_weight": 1.0}
    with _description(source) as description:
        model = description["config"]["model"]
        settings = {f"model.{name}": model[name] for name in _TUNING_SETTINGS}
        for first_step, factor in parse_schedule(x) if (x := model["reduction_schedule"]) else ():
            if first_step <= description["step"]:
                settings["model.reduction_factor"] = factor
        return settings


def inherited_symbols(source: Path) -> list[str]:
    if is_hub_model(source):
        return list(published_symbols(source))
    with _description(source) as description:
        return list(description["symbols"])


@contextmanager
def _description(source: Path) -> Iterator[dict[str, Any]]:
    path = model_folder(source) / DESCRIPTION
    try:
        yield json.loads(path.read_bytes())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{path}: the model is damaged. Copy it again.") from None


def weight_settings(task: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Of a config as a dictionary, the settings that weights depend on, by dotted key."""
    names = [f.name for f in fields(MODEL_SCHEMAS[task]) if f.metadata.get("is_inherited")]
    settings = {f"model.{name}": value for name, value in config["model"].items() if name in names}
    return settings | {f"features.{name}": value for name, value in config["features"].items()}
