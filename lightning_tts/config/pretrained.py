"""Describes any model that a user names, and finds the settings that come with its weights."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightning_tts.config.merging import config_from_dict, flatten, has_preset
from lightning_tts.config.rules import settings_of
from lightning_tts.config.schema import Config
from lightning_tts.errors import UserError
from lightning_tts.model_files.description import Description, model_folder, read_description
from lightning_tts.model_files.hub import hub_config, is_hub_model
from lightning_tts.registry import BUILT_IN_TASKS, is_known_task, resolve, settings_class


def describe_model(source: Path) -> Description:
    """A run, a checkpoint, a saved or shipped model, or one that a built-in task can import."""
    if found := _describe(source, BUILT_IN_TASKS):
        return found
    if is_hub_model(source):
        raise UserError(
            f"{source.as_posix()}: is a {hub_config(source).model_type} model, which no built-in "
            "task reads. docs/pretrained.md lists the kinds that are read."
        )
    raise UserError(
        f"{source}: holds no trained model. Give a run folder that has reached its first "
        "checkpoint, or a folder with model.json and model.safetensors."
    )


def describe_init_from(source: Path, task: str) -> Description | None:
    """None if it is no model of this kind, and the task is a user's own, which may read it."""
    is_built_in, schema = task in BUILT_IN_TASKS, settings_class(task)
    parents = [name for name in BUILT_IN_TASKS if issubclass(schema, settings_class(name))]
    if not (found := describe_model(source) if is_built_in else _describe(source, parents)):
        return None
    theirs = flatten(found.config)["recipe.task"]
    if theirs in (task, *parents):
        return found
    if not is_built_in:
        return None
    remedy = f"give a {schema.display_name}'s run or model"
    if is_known_task(theirs) and settings_class(theirs).display_name == schema.display_name:
        change = f"add --config {theirs}" if has_preset(theirs) else f"remove --config {task}"
        remedy = f"to start from that, {change}"
    raise UserError(f"model.init_from={source}: {remedy}.")


def _describe(source: Path, tasks: Iterable[str]) -> Description | None:
    if folder := model_folder(source):
        return read_description(folder)
    if source.is_file():
        from lightning_tts.model_files.checkpoint import peek_checkpoint  # which needs torch

        if found := peek_checkpoint(source):
            return found
    for task in tasks:
        describer = BUILT_IN_TASKS[task].describe_foreign
        if describer and (found := resolve(describer)(source)):
            return found._replace(config=found.config | {"recipe.task": task}, is_foreign=True)
    return None


def config_of(description: Description, source: object) -> Config:
    """The settings with which the model is used as it is."""
    stated = flatten(description.config)
    return config_from_dict({"text.language": description.guessed_language} | stated, source)


def weight_settings(config: Config) -> dict[str, Any]:
    """By dotted key, the settings that the weights depend on."""
    return {
        key: value
        for key, value, field in settings_of(config)
        if key.startswith("features.") or field.metadata.get("is_inherited")
    }
