"""Reads YAML, and merges layers of dotted keys into a checked `Config`."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast, get_origin

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_tts.config.lists import format_paths, parse_list
from lightning_tts.config.rules import canonical_language, check_config, settings_of
from lightning_tts.config.schema import Config
from lightning_tts.errors import UserError
from lightning_tts.reading import read_text
from lightning_tts.registry import BUILT_IN_TASKS, is_known_task, settings_class

PACKAGE_DIR = Path(__file__).parents[1]
# A wheel holds configs/ inside the package; a checkout, beside it.
CONFIG_DIR = next(
    p for p in (PACKAGE_DIR / "configs", PACKAGE_DIR.parent / "configs") if p.is_dir()
)
# Where a layer of settings came from, and its dotted keys. Values may be unparsed text.
Layer = tuple[str, dict[str, Any]]
# Text in the schema, since programs and stored runs have one path there. YAML may give a list.
_LISTS_AS_TEXT = re.compile(r"data\.(root|dev|test|splits\.\w+)")

# Arguments of Lightning's Trainer that are not passed on, by a part of their names.
_REFUSED_TRAINER_ARGUMENTS = {
    "accumulate_grad": "an update is split into micro-batches already. Raise data.max_duration",
    "gradient_clip": "the whole update's gradient is clipped, after its retries. Set "
    "optim.clip_norm",
    "limit_train_batches|overfit": "an epoch is the whole corpus. Set trainer.max_steps",
    "val_check_interval|check_val": "validations go by updates. Set trainer.validate_every_n_steps",
    "sync_batchnorm": "with batch statistics, what is learned would depend on the devices",
    "use_distributed_sampler": "each rank takes its shard of the same planned update",
    "default_root_dir": "a run keeps its files together. Set run.dir",
    "logger|callbacks": "give it to `train_recipe` in a script",
}


class _Loader(yaml.BaseLoader):
    """Leaves every scalar as text, for the schema to type.

    YAML's own guesses would turn the language `no` into False and the time `01:30:00` into 5400.
    """

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"`{key.value}` is given twice, and the first would be lost"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """A file's nested settings, with every value still text."""
    try:
        content = yaml.load(read_text(path), Loader=_Loader) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        cause = getattr(error, "problem", "it holds a control character")
        raise UserError(f"{place}: not valid YAML: {cause}. Repair the file.") from None
    if not isinstance(content, dict):
        raise UserError(
            f"{path}: expected lines of `key: value`, nested as in a run's config.yaml."
        )
    return content


def flatten(tree: Mapping[str, Any], source: object = "the settings") -> dict[str, Any]:
    """Nested settings by dotted key."""

    def leaves(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if isinstance(value, Mapping):
                yield from leaves(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    values: dict[str, Any] = {}
    for key, value in leaves(tree, ""):
        if key in values:
            raise UserError(f"{source}: {key} is given twice, dotted and nested. Delete one.")
        values[key] = value
    return values


def merge(task: str, layers: Sequence[Layer]) -> Config:
    """The task's defaults under the layers, of which later ones win."""
    defaults = Config(model=settings_class(task)())
    types = {key: field.type for key, _, field in settings_of(defaults)}
    tree: DictConfig = OmegaConf.structured(defaults)
    for source, values in layers:
        place = f"{source}: " if source else ""
        for key, value in values.items():
            if value == "" and any(known.startswith(f"{key}.") for known in types):
                continue  # a section whose keys are all commented out
            if key not in types:
                raise UserError(place + _explain_unknown(key, types))
            if isinstance(value, list) and _LISTS_AS_TEXT.fullmatch(key):
                value = format_paths(value)
            try:
                OmegaConf.update(tree, key, _literal(value, types[key]), merge=False)
                OmegaConf.select(tree, key, throw_on_missing=True)
            except OmegaConfBaseException:
                raise UserError(f"{place}{key}={value}: expected {_kind(types[key])}.") from None
    config = cast(Config, OmegaConf.to_object(tree))
    config.text.language = canonical_language(config.text.language)
    check_config(config)
    return config


def config_from_dict(stored: Mapping[str, Any], source: object) -> Config:
    """The inverse of `dataclasses.asdict`, checked like any other input."""
    values = flatten(stored)
    if not isinstance(task := values.get("recipe.task"), str):
        raise UserError(f"{source}: these are not a run's settings: recipe.task is missing.")
    if not is_known_task(task):
        raise UserError(
            f"{source}: belongs to the task {task!r}, which is not built in. Use the script that "
            "defines it, as in `python train.py evaluate RUN`."
        )
    return merge(task, [(str(source), values)])


def has_preset(task: str) -> bool:
    """Whether a preset of the task's name puts it in the place of a recipe's own task."""
    return (CONFIG_DIR / f"presets/{task}.yaml").is_file()


def _literal(value: Any, kind: Any) -> Any:
    is_list = get_origin(kind) is list
    if is_list and isinstance(value, list):
        return [_escaped(item) if isinstance(item, str) else item for item in value]
    if not isinstance(value, str):
        return value
    if value in ("~", "null", "None") or (value == "" and kind is not str):
        return [] if is_list else None
    if kind == list[str]:
        return list(map(_escaped, parse_list(value)))
    return re.findall(r"[^\[\],\s]+", value) if is_list else _escaped(value)


def _escaped(text: str) -> str:
    """A path is text, never an interpolation; backslashes before "${" would escape the escape."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _kind(kind: Any) -> str:
    words = {"list[str]": "a list of names", "list": "a list of numbers", "int": "a whole number"}
    words |= {"float": "a number", "bool": "true or false", "str": "text"}
    return next((word for name, word in words.items() if name in str(kind)), str(kind))


def _explain_unknown(key: str, keys: Mapping[str, Any]) -> str:
    for pattern, why in _REFUSED_TRAINER_ARGUMENTS.items():
        if re.match(rf"trainer\.({pattern})", key):
            return f"{key} cannot be set: {why}."
    if presets := [
        f"--config {task}"
        for task in filter(has_preset, BUILT_IN_TASKS)
        if key in (name for name, _, _ in settings_of(settings_class(task)(), "model."))
    ]:
        return f"{key} needs {' or '.join(presets)} before it."
    return f"unknown setting {key}. Did you mean {_nearest(key, keys)}?"


def _nearest(key: str, keys: Mapping[str, Any]) -> str:
    if "batch" in key:
        return "data.max_duration (what an update learns from) or memory.limit (what fits)"

    def likeness(candidate: str) -> float:
        pairs = [(key, candidate), (key.rpartition(".")[2], candidate.rpartition(".")[2])]
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    return max(keys, key=likeness)
