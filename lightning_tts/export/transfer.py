"""Starts a model from another's weights."""

from dataclasses import asdict
from pathlib import Path

from lightning_tts.config.inherited import weight_settings
from lightning_tts.errors import UserError
from lightning_tts.model_files.hub import is_hub_model
from lightning_tts.runs.checkpoints import is_our_checkpoint
from lightning_tts.saved_models.folder import SavedModel, load_model
from lightning_tts.tasks import Tacotron2Task, Wav2Vec2Task

_MAX_SYMBOLS_SHOWN = 40


def load_any_model(path: Path, checkpoint: str = "last") -> SavedModel:
    """As `load_model`, or from a Tacotron2 file of NVIDIA's."""
    if path.is_file() and not is_our_checkpoint(path):
        return SavedModel(*Tacotron2Task.import_checkpoint(path))
    return load_model(path, checkpoint)


def start_from(path: Path, target: SavedModel) -> str:
    """Overwrite the target's weights. Returns a sentence on what was taken."""
    if is_hub_model(path):  # It may have no head, which `load_model` refuses.
        task = Wav2Vec2Task.of_published(path)
        source = SavedModel(task, task.load_published(path))
    else:
        source = (
            SavedModel(*Tacotron2Task.import_checkpoint(path))
            if path.is_file()
            else load_model(path)
        )
    theirs, ours = (weight_settings(x.task.name, asdict(x.task.config)) for x in (source, target))
    if needed := [f"{key}={value}" for key, value in theirs.items() if ours.get(key) != value]:
        raise UserError(f"model.init_from={path}: these weights need {' '.join(needed)}.")
    target.task.adapt_weights(target.network, source.task, source.network)

    names = target.task.symbols.names
    new = [repr(name) for name in sorted(set(names) - set(source.task.symbols.names))]
    sentence = f"Starting from {path}, which knows {len(names) - len(new)} of {len(names)} symbols."
    if len(new) > _MAX_SYMBOLS_SHOWN:
        new[_MAX_SYMBOLS_SHOWN:] = ["..."]
    return f"{sentence} New: {' '.join(new)}" if new else sentence
