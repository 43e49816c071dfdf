"""A run's settings: a recipe's YAML, then presets or files, then `key=value` overrides."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import yaml

from lightning_tts.config.lists import format_paths, parse_paths
from lightning_tts.config.merging import (
    CONFIG_DIR,
    PACKAGE_DIR,
    Layer,
    config_from_dict,
    flatten,
    merge,
    read_yaml,
)
from lightning_tts.config.pretrained import config_of, describe_init_from, weight_settings
from lightning_tts.config.rules import settings_of
from lightning_tts.config.schema import Config
from lightning_tts.errors import UserError, warn
from lightning_tts.log import logger
from lightning_tts.model_files.description import is_shipped
from lightning_tts.registry import BUILT_IN_TASKS, OWN_TASKS, is_known_task, settings_class

SAMPLE_DIR = PACKAGE_DIR / "samples"
UNSETTLED_STEPS = 2**31 - 1  # a number of steps that waits for the corpus to be counted
_MAX_CORPORA_IN_RUN_NAME = 4
_SAMPLE_PRESETS = ("small", "sample")


class OwnTask(Protocol):
    """What loading needs of a `Task` subclass."""

    name: str
    settings: Any
    extends: tuple[str, ...]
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
        recipe: "ljspeech", "csj", "an4", "vocoder", or your own `Task` subclass.
        presets: Names such as "small", or paths of YAML files. Later ones win.
        overrides: "key=value" strings, which win over all else.
        sample: With no corpus given and none in the default place, use the bundled sample.
    """
    config = _Sources(recipe, presets, overrides, sample).new_run()
    if uses_sample(config):
        plain = _values(_Sources(recipe, presets, overrides, sample=False).merged())
        sampled = _values(_Sources(recipe, presets, overrides, sample=True).merged())
        config.set_by_sample = {
            key: (x, plain[key]) for key, x in sampled.items() if x != plain[key]
        }
    return config


def load_run_config(
    recipe: str | OwnTask, presets: Sequence[str], overrides: Sequence[str]
) -> Config:
    """As `load_config`, but a run that has begun keeps every setting that is not set again."""
    sources = _Sources(recipe, presets, overrides, sample=True)
    if any(sources.run.glob("checkpoints/*.ckpt")) and not sources.is_trial:
        return sources.resumed_run(read_config(sources.run / "config.yaml"))
    return sources.new_run()


def drop_sample_settings(config: Config) -> None:
    """Undo, in place, the presets that came with the bundled sample, since other data is used."""
    values = _values(config)
    for key, (sampled, plain) in config.set_by_sample.items():
        if values[key] == sampled:
            section, name = key.split(".")
            setattr(getattr(config, section), name, plain)


class _Sources:
    """The layers of one command's settings."""

    def __init__(
        self, recipe: str | OwnTask, presets: Sequence[str], overrides: Sequence[str], sample: bool
    ) -> None:
        self.known = {x.stem: flatten(read_yaml(x)) for x in CONFIG_DIR.glob("presets/*.yaml")}
        self.base: dict[str, Any] = {}
        self.recipe_presets: list[str] = []
        if isinstance(recipe, str):
            self._add_recipe(_read_recipe(sample_name := recipe))
        else:
            self._add_own_task(recipe)
            sample_name = "".join(recipe.extends[:1])
        self.name, self.task = self.base["recipe.name"], self.base["recipe.task"]
        self.presets, self.overrides = list(presets), dict(map(_split, overrides))
        stated = [self._preset(name)[1].get("recipe.task") for name in presets]
        self.stated_task = next(filter(None, reversed(stated)), None)
        if has_other_task := self.stated_task not in (None, self.task):
            self._change_task(str(self.stated_task))

        # Not merged yet: a resumed run's settings may be those of the task that it has stored.
        values = self.base.copy()
        for _, layer in (*map(self._preset, presets), ("", self.overrides)):
            values |= layer
        keys = ("recipe.", "run.", "data.root", "model.init_from", "trainer.fast_dev_run")
        config = merge(self.task, [("", {k: x for k, x in values.items() if k.startswith(keys)})])
        if (config.recipe.name, config.recipe.task) != (self.name, self.task):
            raise UserError(f"recipe.name and recipe.task must be those of the {self.name} recipe.")
        self.is_trial = config.trainer.fast_dev_run
        root = config.data.root or config.recipe.default_root
        self.roots = _corpus_paths("data.root", root) if root else []
        corpus_name = "+".join(root.name for root in self.roots[:_MAX_CORPORA_IN_RUN_NAME])
        if sample and root and not config.data.root and not any(self.roots[0].glob("*")):
            presets = [preset for preset in presets if preset not in _SAMPLE_PRESETS]
            self.presets = [*_SAMPLE_PRESETS, *presets]
            self.roots, corpus_name = [(SAMPLE_DIR / sample_name).resolve()], "synthetic-sample"
        labels = [Path(preset).stem for preset in presets]
        self.source = config.model.init_from and _path("model.init_from", config.model.init_from)
        if self.source and is_shipped(self.source) and self.source.name in self.known:
            # After the recipe's sizes, and before the user's own files.
            first = [name for name in self.presets if name in _SAMPLE_PRESETS]
            self.presets = list(dict.fromkeys([*first, "tune", self.source.name, *self.presets]))
        if self.source and not has_other_task:
            labels = [label for label in labels if label != "tune"] + ["tuned"]
        self.run = _path(
            "run.dir", config.run.dir or Path("runs", "-".join([self.name, corpus_name, *labels]))
        )

    def _add_recipe(self, tree: Mapping[str, Any]) -> None:
        self.base |= flatten({key: x for key, x in tree.items() if key != "presets"})
        for name, preset in tree.get("presets", {}).items():
            self.known[name] = flatten(preset)
            self.recipe_presets.append(name)

    def _add_own_task(self, task: OwnTask) -> None:
        if task.name not in BUILT_IN_TASKS:
            OWN_TASKS[task.name] = task  # Another class of this name may have been defined since.
        if task.extends:
            self._add_recipe(_read_recipe(task.extends[0]))
        for preset in task.extends[1:]:
            self._drop_model_settings()
            self.base |= self.known[preset]
        self._drop_model_settings([field.name for field in dataclasses.fields(task.settings)])
        self._add_recipe(task.defaults)
        self.base |= {"recipe.name": task.name, "recipe.task": task.name}

    def _change_task(self, task: str) -> None:
        """A preset may bring another model of the same kind. The recipe's own sizes then go."""
        kinds = {settings_class(x).display_name for x in (task, self.task) if is_known_task(x)}
        if not is_known_task(task) or len(kinds) > 1 or self.task in OWN_TASKS:
            raise UserError(f"the {self.name} recipe cannot train a {task} model.")
        self.task = task
        self._drop_model_settings()

    def _drop_model_settings(self, kept: Sequence[str] = ()) -> None:
        for layer in (self.base, *(self.known[name] for name in self.recipe_presets)):
            for key in [x for x in layer if x.startswith("model.") and x.split(".")[1] not in kept]:
                del layer[key]

    def new_run(self) -> Config:
        first, inherited, given = {}, {}, self._given()
        if self.source and (found := describe_init_from(self.source, self.task)):
            source = config_of(found, self.source)
            first = {key: x for key, x in flatten(found.config).items() if key.startswith("text.")}
            inherited = weight_settings(source)
            if "tune" in self.presets:
                self.base |= source.model.tuning_settings(found.step)
            elif self.task in self.presets:
                self.known[self.task] |= source.model.tuning_settings(found.step)
        config = self.merged(first, inherited)
        values = _values(config)
        if needed := " ".join(f"{key}={x}" for key, x in inherited.items() if values[key] != x):
            raise UserError(f"model.init_from={self.source}: these weights need {needed}.")
        if config.trainer.max_epochs:
            steps = {"trainer.max_steps", "optim.decay_steps"} - given.keys()
            config = self.merged(first, inherited | dict.fromkeys(steps, UNSETTLED_STEPS))
        if "optim.decay_steps" not in given and "trainer.max_steps" in given:
            config.optim.decay_steps = max(config.optim.decay_steps, config.trainer.max_steps)
        for key in given:
            if key.startswith(config.model.refused) and _differs_from_default(config, key):
                kind = config.model.display_name
                raise UserError(f"{key}={given[key]}: means nothing to a {kind}. Remove it.")
        # A run's own config.yaml lists every key, and may be passed back.
        is_whole_config = "format_version" in given
        unused = [
            key
            for key in (*config.model.unused(config), *config.augment.unused())
            if key in (self.overrides if is_whole_config else given)
        ]
        if unused:
            warn(f"with the other settings, these have no effect: {', '.join(unused)}.")
        config.data.root = format_paths(self.roots) if self.roots else None
        return self._completed(config, self.presets)

    def resumed_run(self, stored: Config) -> Config:
        before, given = _values(stored), self._given()
        task = self.stated_task or (stored.recipe.task if stored.recipe.name == self.name else "")
        if task != stored.recipe.task:
            raise UserError(
                f"{self.run} holds a run that cannot go on, since it would learn something else: "
                f"it trains the {stored.recipe.name} recipe's {stored.recipe.task} model. "
                "Set another run.dir to start a new run."
            )
        # A preset that the run has had is not applied again: a later release may have changed it.
        had = [*_SAMPLE_PRESETS[: 2 * _is_sample(self.roots)], *self._had_presets(stored)]
        added = [name for name in self.presets if name in self.known and name not in had]
        length: dict[str, Any] = {}
        if given.keys() & {"trainer.max_steps", "trainer.max_epochs"}:
            length = {"trainer.max_epochs": None}
            length |= dict.fromkeys(("trainer.max_steps", "optim.decay_steps"), UNSETTLED_STEPS)
        inherited = weight_settings(stored) if stored.model.init_from else {}
        layers = [("", x) for x in (length, given, inherited, self.overrides)]
        config = merge(task, [("", before), *map(self._preset, added), *layers])
        if config.trainer.max_steps == UNSETTLED_STEPS and not config.trainer.max_epochs:
            config.trainer.max_steps = stored.trainer.max_steps
        # The sample moves with the package, and the recipe's default place with the project.
        has_moved = not all(map(Path.exists, _corpus_paths("data.root", before["data.root"])))
        is_default = self.roots and uses_sample(stored) == _is_sample(self.roots)
        if "data.root" in given or (has_moved and is_default):
            config.data.root = format_paths(self.roots)
        if task == self.task and not stored.model.init_from:
            today, now = _values(self.merged()), _values(config)
            keys = [key for key in now if not key.startswith(("recipe.", "run.", "data.root"))]
            kept = [f"{key}={now[key]}" for key in keys if today[key] != now[key] == before[key]]
            if kept := [x for x in kept if x.partition("=")[0] not in given]:
                logger.info(f"This run keeps its own {' '.join(kept)}.")
        return self._completed(config, added)

    def _had_presets(self, stored: Config) -> list[str]:
        # The first release did not record them.
        return self.presets if stored.recipe.presets is None else stored.recipe.presets.split()

    def _completed(self, config: Config, presets: Sequence[str]) -> Config:
        """With the presets recorded, and paths in full."""
        names = [*(config.recipe.presets or "").split(), *(x for x in presets if x in self.known)]
        config.recipe.presets = " ".join(dict.fromkeys(x for x in names if x != "none")) or "none"
        config.run.dir = str(self.run)
        if config.model.init_from:
            source = _path("model.init_from", config.model.init_from)
            config.model.init_from = str(source.resolve()) if source.exists() else source.as_posix()
        for key in ("noise", "reverb"):
            if (folder := getattr(config.augment, key)) is not None:
                setattr(config.augment, key, str(_path(f"augment.{key}", folder).resolve()))
        for key in ("dev", "test"):
            if (paths := getattr(config.data, key)) is not None:
                setattr(config.data, key, format_paths(_corpus_paths(f"data.{key}", paths)))
        return config

    def merged(self, first: Mapping[str, Any] = {}, last: Mapping[str, Any] = {}) -> Config:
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
            return name, self.known[name]
        if not Path(name).is_file():
            names = ", ".join(sorted(self.known))
            raise UserError(f"--config {name}: no such preset or file. The presets are {names}.")
        return name, flatten(read_yaml(Path(name)), name)


def can_be_smaller(config: Config) -> bool:
    """Whether adding `--config small` would change the model."""
    recipe = OWN_TASKS.get(config.recipe.name, config.recipe.name)
    with suppress(UserError):
        sources = _Sources(recipe, ["small"], [f"data.root={SAMPLE_DIR}"], sample=False)
        has_sizes = any(key.startswith("model.") for key in sources.known["small"])
        is_applied = "small" in (config.recipe.presets or "").split()
        return has_sizes and not (is_applied or config.model.init_from)
    return False


def uses_sample(config: Config) -> bool:
    """Whether the bundled sample is its corpus."""
    return _is_sample([Path(config.data.root or "")])


def _is_sample(roots: Sequence[Path]) -> bool:
    return any(root.parent.parts[-2:] == SAMPLE_DIR.parts[-2:] for root in roots)


def read_config(path: Path) -> Config:
    """A run's config.yaml."""
    return config_from_dict(read_yaml(path), path)


def config_to_yaml(config: Config) -> str:
    """The inverse of `read_config`."""
    return yaml.safe_dump(dataclasses.asdict(config), allow_unicode=True, sort_keys=False)


def _values(config: Config) -> dict[str, Any]:
    return {key: value for key, value, _ in settings_of(config)}


def _read_recipe(recipe: str) -> dict[str, Any]:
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
