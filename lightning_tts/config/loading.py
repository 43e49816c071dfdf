"""A run's settings: a recipe's YAML, then presets or files, then `key=value` overrides."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import yaml

from lightning_tts.config.inherited import (
    SHIPPED_VOICE,
    inherited_settings,
    inherited_text_settings,
    inherited_tuning_settings,
    is_shipped,
)
from lightning_tts.config.lists import format_paths, parse_paths
from lightning_tts.config.merging import Layer, flatten, merge, read_yaml
from lightning_tts.config.models import MODEL_SCHEMAS
from lightning_tts.config.resuming import kept_settings
from lightning_tts.config.schema import Config
from lightning_tts.errors import UserError, warn
from lightning_tts.model_files.hub import is_hub_model

PACKAGE_DIR = Path(__file__).parents[1]
# A wheel holds configs/ inside the package; a checkout, beside it.
CONFIG_DIR = next(
    p for p in (PACKAGE_DIR / "configs", PACKAGE_DIR.parent / "configs") if p.is_dir()
)
SAMPLE_DIR = PACKAGE_DIR / "samples"
UNTIL_LAST_EPOCH = 2**31 - 1  # a number of steps that `trainer.max_epochs` is yet to settle
_MAX_CORPORA_IN_RUN_NAME = 4


class OwnTask(Protocol):
    """What loading needs of a `Task` subclass."""

    name: str
    defaults: Mapping[str, Any]


def load_config(
    recipe: str | OwnTask,
    presets: Sequence[str] = (),
    overrides: Sequence[str] = (),
    *,
    sample: bool = True,
) -> Config:
    """Merge and check a run's settings, and fill in `data.root` and `run.dir`.

    Args:
        recipe: "ljspeech", "csj", "an4", or your own `Task` subclass.
        presets: Names such as "small", or paths of YAML files. Later ones win.
        overrides: "key=value" strings, which win over all else.
        sample: With no corpus given and none in the default place, use the bundled sample.
    """
    return _Sources(recipe, presets, overrides, sample).new_run()


def load_run_config(
    recipe: str | OwnTask, presets: Sequence[str], overrides: Sequence[str]
) -> Config:
    """As `load_config`, but a run that has begun takes its defaults from its stored config."""
    sources = _Sources(recipe, presets, overrides, sample=True)
    if not any(sources.run.glob("checkpoints/*.ckpt")):
        return sources.new_run()
    return sources.resumed_run(read_config(sources.run / "config.yaml"))


class _Sources:
    """The layers of one command's settings."""

    def __init__(
        self, recipe: str | OwnTask, presets: Sequence[str], overrides: Sequence[str], sample: bool
    ) -> None:
        base = _recipe_settings(recipe)
        self.known = {
            path.stem: read_yaml(path) for path in (CONFIG_DIR / "presets").glob("*.yaml")
        }
        recipe_presets = base.pop("presets", {})
        self.known |= recipe_presets
        self.base = flatten(base)
        self.name, self.task = base["recipe"]["name"], base["recipe"]["task"]
        self.presets = list(presets)
        self.overrides = dict(map(_split, overrides))
        self._follow_task_of_presets(list(recipe_presets))

        config = self._merge()
        if (config.recipe.name, config.recipe.task) != (self.name, self.task):
            raise UserError(f"recipe.name and recipe.task must be those of the {self.name} recipe.")
        if not (config.data.root or config.recipe.default_root):
            raise UserError("there is no corpus to train on. Set data.root=PATH.")
        self.roots = _corpus_paths("data.root", config.data.root or config.recipe.default_root)
        corpus_name = "+".join(root.name for root in self.roots[:_MAX_CORPORA_IN_RUN_NAME])
        if (
            sample
            and config.data.root is None
            and not (self.roots[0].is_dir() and any(self.roots[0].iterdir()))
        ):
            presets = [preset for preset in presets if preset not in ("small", "sample")]
            self.presets = ["small", "sample", *presets]
            self.roots, corpus_name = [(SAMPLE_DIR / self.name).resolve()], "synthetic-sample"
        labels = [Path(preset).stem for preset in presets]
        self.source = config.model.init_from and _path("model.init_from", config.model.init_from)
        if self.source and is_shipped(self.source) and SHIPPED_VOICE in self.known:
            # After the recipe's sizes, and before the user's own files.
            first = [name for name in self.presets if name in ("small", "sample")]
            self.presets = list(dict.fromkeys([*first, "tune", SHIPPED_VOICE, *self.presets]))
        if self.source and not self._has_other_task:
            labels = [label for label in labels if label != "tune"] + ["tuned"]
        self.run = _path(
            "run.dir", config.run.dir or Path("runs", "-".join([self.name, corpus_name, *labels]))
        )

    def _follow_task_of_presets(self, recipe_presets: list[str]) -> None:
        """A preset may bring another model of the same kind. The recipe's own sizes then go."""
        layers = [values for _, values in map(self._preset, self.presets)]
        task = next((x["recipe.task"] for x in layers[::-1] if "recipe.task" in x), self.task)
        self._has_other_task = task != self.task
        if task == self.task:
            if "lora" in self.presets:
                raise UserError("--config lora needs --config wav2vec2 before it.")
            return
        if (
            task not in MODEL_SCHEMAS
            or MODEL_SCHEMAS[task].display_name != MODEL_SCHEMAS[self.task].display_name
        ):
            raise UserError(f"the {self.name} recipe cannot train a {task} model.")
        self.task = task

        def without_model(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: x for key, x in flatten(values).items() if not key.startswith("model.")}

        self.base = without_model(self.base)
        self.known |= {name: without_model(self.known[name]) for name in recipe_presets}

    def new_run(self) -> Config:
        first, last = {}, {}
        if self.source:
            # A run that has begun no longer needs its source, which may have changed or gone.
            has_begun = any(self.run.glob("checkpoints/*.ckpt")) and (self.run / "model").is_dir()
            parent = self.run if has_begun else self.source
            last = inherited_settings(parent, self.task)
            first = inherited_text_settings(parent)
            if "tune" in self.presets:
                self.base |= inherited_tuning_settings(parent)
        config = self._complete(first, last)
        given = self._given()
        for key in given:
            if key.startswith(config.model.refused) and _differs_from_default(config, key):
                raise UserError(
                    f"{key}={given[key]}: means nothing to a {config.model.display_name}. Remove "
                    "it."
                )
        # A run's own config.yaml lists every key, and may be passed back.
        is_whole_config = "format_version" in given
        unused = [
            key
            for key in (*config.model.unused(config), *config.augment.unused())
            if key in (self.overrides if is_whole_config else given)
        ]
        if unused:
            warn(f"with the other settings, these have no effect: {', '.join(unused)}.")
        return config

    def resumed_run(self, stored: Config) -> Config:
        if stored.recipe.task != self.task:
            return self.new_run()  # which the run folder refuses
        return self._complete({}, kept_settings(stored, self._complete({}, {}), self._given()))

    def _complete(self, first: dict[str, Any], last: dict[str, Any]) -> Config:
        if self._merge().trainer.max_epochs:
            steps = {"trainer.max_steps", "optim.decay_steps"} - self._given().keys()
            last = dict.fromkeys(steps, UNTIL_LAST_EPOCH) | last
        config = self._merge(first, last)
        names = [
            config.recipe.presets or "",
            *(name for name in self.presets if name in self.known),
        ]
        config.recipe.presets = " ".join(dict.fromkeys(" ".join(names).split())) or "none"
        config.data.root, config.run.dir = format_paths(self.roots), str(self.run)
        if self.source:
            is_name = not self.source.exists() and (
                is_hub_model(self.source) or is_shipped(self.source)
            )
            source = self.source.as_posix() if is_name else self.source.resolve()
            config.model.init_from = str(source)
        for key in ("noise", "reverb"):
            if (folder := getattr(config.augment, key)) is not None:
                setattr(config.augment, key, str(_path(f"augment.{key}", folder).resolve()))
        if config.data.dev is not None:
            config.data.dev = format_paths(_corpus_paths("data.dev", config.data.dev))
        if config.data.test is not None:
            config.data.test = format_paths(_corpus_paths("data.test", config.data.test))
        return config

    def _merge(self, first: Mapping[str, Any] = {}, last: Mapping[str, Any] = {}) -> Config:
        """`first` goes under the recipe, and `last` over all but the overrides."""
        layers = [("", dict(first)), (self.name, self.base), *map(self._preset, self.presets)]
        return merge(self.task, [*layers, ("", dict(last)), ("", self.overrides)])

    def _given(self) -> dict[str, Any]:
        """What the user has set, in a file or an override."""
        given: dict[str, Any] = {}
        for name, values in map(self._preset, self.presets):
            if name in self.known:
                given = {key: value for key, value in given.items() if key not in values}
            else:
                given |= values
        return given | self.overrides

    def _preset(self, name: str) -> Layer:
        if name in self.known:
            return name, flatten(self.known[name])
        if not Path(name).is_file():
            names = ", ".join(sorted(self.known))
            raise UserError(f"--config {name}: no such preset or file. The presets are {names}.")
        return name, flatten(read_yaml(Path(name)))


def uses_sample(config: Config) -> bool:
    return Path(config.data.root or "").parent == SAMPLE_DIR.resolve()


def config_from_dict(stored: Mapping[str, Any], source: object) -> Config:
    """The inverse of `dataclasses.asdict`, checked like any other input."""
    values = flatten(stored)
    if not isinstance(task := values.get("recipe.task"), str):
        raise UserError(f"{source}: these are not a run's settings: recipe.task is missing.")
    if task not in MODEL_SCHEMAS:
        raise UserError(
            f"{source}: belongs to the task {task!r}, which is not built in. Use the script that "
            "defines it, as in `python train.py evaluate RUN`."
        )
    return merge(task, [(str(source), values)])


def read_config(path: Path) -> Config:
    return config_from_dict(read_yaml(path), path)


def config_to_yaml(config: Config) -> str:
    return yaml.safe_dump(dataclasses.asdict(config), allow_unicode=True, sort_keys=False)


def _recipe_settings(recipe: str | OwnTask) -> dict[str, Any]:
    if not isinstance(recipe, str):
        return {**recipe.defaults, "recipe": {"name": recipe.name, "task": recipe.name}}
    recipes = sorted(path.stem for path in CONFIG_DIR.glob("*.yaml"))
    if recipe not in recipes:
        raise UserError(f"there is no recipe {recipe!r}. The recipes are {', '.join(recipes)}.")
    return read_yaml(CONFIG_DIR / f"{recipe}.yaml")


def _split(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not equals or not value:
        raise UserError(f"{override!r} is not an override: write key=value, as in data.root=PATH.")
    return key, value


def _path(key: str, text: str | Path) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise UserError(
            f"{key}={text}: there is no such user's home. Write the path in full."
        ) from None


def _corpus_paths(key: str, text: str) -> list[Path]:
    paths = [_path(key, path).resolve() for path in parse_paths(text)]
    if not paths:
        raise UserError(f"{key}={text}: names no corpus. Write {key}=PATH or {key}=[A,B].")
    if len(set(paths)) < len(paths):
        raise UserError(
            f"{key}={text}: names a corpus twice. To draw one more often, set data.weights."
        )
    return paths


def _differs_from_default(config: Config, key: str) -> bool:
    section, name = key.split(".")
    values = getattr(config, section)
    return getattr(values, name) != getattr(type(values)(), name)
