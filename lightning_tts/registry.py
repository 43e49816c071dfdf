"""The tasks by `recipe.task`: the built-in ones, imported on first use, and a user's own."""

import pkgutil
import sys
from pathlib import Path
from typing import Any, NamedTuple


class BuiltIn(NamedTuple):
    """Where a task's parts lie. Settings are apart, since checking them must not import torch."""

    settings: str
    task: str
    describe_foreign: str = ""  # gives a `Description` of another program's model, or None


BUILT_IN_TASKS = {
    "tts": BuiltIn(
        "models.tacotron2.settings:Tacotron2Config",
        "tasks.tacotron2:Tacotron2Task",
        "models.tacotron2.nvidia:describe",
    ),
    "asr": BuiltIn("models.ctc.settings:CTCConfig", "tasks.ctc:CTCTask"),
    "wav2vec2": BuiltIn(
        "models.wav2vec2.settings:Wav2Vec2Config",
        "tasks.wav2vec2:Wav2Vec2Task",
        "models.wav2vec2.transformers_format:describe",
    ),
    "vocoder": BuiltIn(
        "models.source_filter.settings:SourceFilterConfig", "tasks.source_filter:SourceFilterTask"
    ),
    "whisper": BuiltIn(
        "models.whisper.settings:WhisperConfig",
        "tasks.whisper:WhisperTask",
        "models.whisper.transformers_format:describe",
    ),
}
OWN_TASKS: dict[str, Any] = {}


def is_known_task(name: str) -> bool:
    """Whether it is built in, or this program has defined it."""
    return name in OWN_TASKS or name in BUILT_IN_TASKS


def settings_class(name: str) -> Any:
    """The task's subclass of `ModelConfig`."""
    return OWN_TASKS[name].settings if name in OWN_TASKS else resolve(BUILT_IN_TASKS[name].settings)


def task_class(name: str) -> Any:
    """The subclass of `Task`."""
    return OWN_TASKS.get(name) or resolve(BUILT_IN_TASKS[name].task)


def resolve(path: str) -> Any:
    """Import a member of a `BuiltIn`."""
    return pkgutil.resolve_name(f"lightning_tts.{path}")


def source_files(task: type) -> list[Path]:
    """The code that cached results depend on: this package, and a user's own modules."""
    files = set(Path(__file__).parent.rglob("*.py"))
    if not is_built_in(task):
        bases = {sys.modules.get(base.__module__) for base in task.__mro__}
        for module in filter(None, list(sys.modules.values())):
            file = vars(module).get("__file__")
            if file and (module in bases or not file.startswith((sys.prefix, sys.base_prefix))):
                files.add(Path(file))
    return sorted(files)


def is_built_in(task: type) -> bool:
    """False for a user's subclass of a built-in task."""
    return task.__module__.startswith("lightning_tts.")
