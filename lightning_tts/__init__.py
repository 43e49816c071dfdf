"""PyTorch Lightning recipes for speech synthesis and recognition.

`__all__` is the whole public API. A name is imported on first use, so that help is instant and
inference does not load Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_tts.version import __version__

if TYPE_CHECKING:
    from lightning_tts.cli import main, train_recipe
    from lightning_tts.config import Config, ModelConfig, load_config
    from lightning_tts.errors import UserError
    from lightning_tts.inference import Recognizer, Search, Voice
    from lightning_tts.tasks import (
        Batch,
        CTCTask,
        Tacotron2Task,
        Task,
        Utterance,
        Wav2Vec2Task,
        WhisperTask,
    )
    from lightning_tts.training import CTCModule, SpeechDataModule, SpeechModule, Tacotron2Module

__all__ = [
    "Batch",
    "CTCModule",
    "CTCTask",
    "Config",
    "ModelConfig",
    "Recognizer",
    "Search",
    "SpeechDataModule",
    "SpeechModule",
    "Tacotron2Module",
    "Tacotron2Task",
    "Task",
    "UserError",
    "Utterance",
    "Voice",
    "Wav2Vec2Task",
    "WhisperTask",
    "__version__",
    "load_config",
    "main",
    "train_recipe",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        # From the quickest to import to the slowest.
        for package in ("errors", "config", "cli", "tasks", "inference", "training"):
            if found := getattr(import_module(f"{__name__}.{package}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
