"""Which settings decide what a run learns, so that it cannot go on with other values."""

from typing import Any

from lightning_tts.config.rules import settings_of
from lightning_tts.config.schema import Config

FIXED = (
    "recipe.task",
    "seed",
    "data.max_duration",
    "data.trim_silence_db",
    "data.weights",
    "text.",
    "features.",
    "augment.",
    "model.",
    "optim.",
)
INPUT_PATHS = ("model.init_from", "augment.noise", "augment.reverb")  # compared by content
_NOT_OF_THE_CORPUS = (
    "data.root",
    "data.dev",
    "data.test",
    "data.num_workers",
    "data.allow_commands",
)


def corpus_settings(config: Config) -> dict[str, Any]:
    """The settings that show in the prepared corpus, apart from its place and the fixed ones."""
    values = {key: value for key, value, _ in settings_of(config.data, "data.")}
    return {key: x for key, x in values.items() if key not in (*_NOT_OF_THE_CORPUS, *FIXED)}
