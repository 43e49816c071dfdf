"""Starts a model from another's weights, across symbols and reduction factors."""

from pathlib import Path

import torch
from torch import Tensor

from lightning_tts.config.inherited import structure
from lightning_tts.errors import UserError
from lightning_tts.models.tacotron2 import Tacotron2
from lightning_tts.runs.nvidia import import_nvidia
from lightning_tts.runs.saved_model import SavedModel, load_model
from lightning_tts.text.symbols import END, plain_letter

_BY_SYMBOL = ("encoder.embedding.weight", "head.weight", "head.bias")
_MOST_SHOWN = 40  # symbols


def load_any_model(path: Path, checkpoint: str = "last") -> SavedModel:
    return import_nvidia(path) if path.is_file() else load_model(path, checkpoint)


@torch.no_grad()
def start_from(path: Path, target: SavedModel) -> str:
    """Overwrites the target's weights. Returns a sentence on what was taken."""
    source = load_any_model(path)
    _require_same_structure(path, source, target)
    theirs = source.network.state_dict()
    for name, weight in target.network.state_dict().items():
        # A second decoder that the source lacks starts as a copy of the first.
        origin = name if name in theirs else name.removeprefix("coarse_")
        if name.startswith("aligner.") and name not in theirs:
            continue  # It is one layer, and soon learned.
        if name in _BY_SYMBOL:
            _copy_by_symbol(theirs[name], source, weight, target)
        elif "decoder.frames." in name:
            assert isinstance(source.network, Tacotron2)
            n_mels = source.network.n_mels
            r = source.network.get_submodule(origin.partition(".")[0]).reduction_factor
            # Further frames start as copies of the last one that the source predicts.
            frames = torch.arange(len(weight) // n_mels).clamp(max=r - 1)  # type: ignore[operator]
            weight.copy_(theirs[origin].unflatten(0, (-1, n_mels))[frames].flatten(0, 1))
        else:
            weight.copy_(theirs[origin])
    new = sorted(set(target.symbols.names) - set(source.symbols.names))
    shown = " ".join(map(repr, new[:_MOST_SHOWN])) + " ..." * (len(new) > _MOST_SHOWN)
    known = f"{len(target.symbols) - len(new)} of {len(target.symbols)} symbols"
    return f"Starting from {path}, which knows {known}." + f" New: {shown}" * bool(new)


def _copy_by_symbol(old: Tensor, source: SavedModel, new: Tensor, target: SavedModel) -> None:
    rows = {name: row for row, name in enumerate(source.symbols.names)}
    if is_voice := target.config.is_tts:
        new.mul_(old.std() / new.std())  # Rows that stay random take the scale of the others.
    for row, name in enumerate(target.symbols.names):
        # A voice's new letter starts as the plain one. A recogniser must tell the two apart.
        relatives = [name, "." if name == END else plain_letter(name)] if is_voice else [name]
        if known := [rows[relative] for relative in relatives if relative in rows]:
            new[row] = old[known[0]]


def _require_same_structure(path: Path, source: SavedModel, target: SavedModel) -> None:
    theirs, ours = (
        structure(vars(x.config.model), vars(x.config.features)) for x in (source, target)
    )
    if needed := [f"{key}={value}" for key, value in theirs.items() if ours.get(key) != value]:
        raise UserError(f"model.init_from={path}: these weights need {' '.join(needed)}.")
