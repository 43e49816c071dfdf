"""Reads a Tacotron2 in NVIDIA's format, or in torchaudio's, which derives from it."""

import re
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from lightning_tts.errors import UserError, first_line, warn_once
from lightning_tts.log import printable
from lightning_tts.model_files.description import Description
from lightning_tts.model_files.weights import read_weight_file
from lightning_tts.models.tacotron2.network import Tacotron2
from lightning_tts.models.tacotron2.settings import Tacotron2Config
from lightning_tts.models.tacotron2.symbol_lists import symbol_list

_WRAPPER = re.compile(r"\.(linear_layer|conv)(?=\.)")  # NVIDIA has these, and torchaudio has not
_LAYERS = {
    "prenet.0": "prenet.layers.0",
    "prenet.1": "prenet.layers.1",
    "query": "attention_layer.query_layer",
    "key": "attention_layer.memory_layer",
    "score": "attention_layer.v",
    "location_conv": "attention_layer.location_layer.location_conv",
    "location_dense": "attention_layer.location_layer.location_dense",
    "frames": "linear_projection",
    "stop": "gate_layer",
}
Weights = dict[str, Tensor]


def describe(source: Path) -> Description | None:
    """Any file that is not our own checkpoint is taken for one of these."""
    return import_tacotron2(source)[0] if source.is_file() else None


def import_tacotron2(path: Path) -> tuple[Description, Weights]:
    """Its settings and symbols, and its weights under our names."""
    stored = read_weight_file(path, "state_dict")
    theirs = {_WRAPPER.sub("", name): x for name, x in stored.items()}
    is_torchaudio = theirs.keys() == stored.keys()
    try:
        ours = _encoder(theirs) | _decoder(theirs) | _postnet(theirs)
        count = len(theirs["embedding.weight"])
        config, n_mels = _sizes(ours), len(ours["postnet.residual.bias"])
        with torch.device("meta"):
            Tacotron2(config, n_mels, count).load_state_dict(ours, assign=True)  # checks the shapes
    except (LookupError, RuntimeError, ValueError) as error:
        cause = first_line(error)
        raise UserError(
            f"{path}: is not a Tacotron2 in NVIDIA's or torchaudio's format (it lacks or differs "
            f"in {cause})."
        ) from None
    if is_torchaudio and "_wavernn_" in path.name:  # Nothing in the weights shows it.
        raise UserError(
            f"{path}: was trained on WaveRNN's spectrogram, which we do not make. Use "
            "tacotron2_english_characters_1500_epochs_ljspeech.pth."
        )
    names = symbol_list(path, count, is_torchaudio=is_torchaudio)
    # The rows that text can reach, after the one for padding.
    rows = {name: row for row, name in enumerate(names) if len(name) == 1 or name == "<end>"}
    rows = {"<blank>": 0} | {name: row for name, row in rows.items() if (name, row) != ("_", 0)}
    # ARPAbet's symbols begin with @, and plain text never uses them.
    if lost := [x for x in names[1:] if x not in rows and not x.startswith("@")]:
        shown = printable(" ".join(lost))[:200]
        warn_once(f"{path}: only single characters are imported, which leaves out {shown}.")
    ours["encoder.embedding.weight"] = ours["encoder.embedding.weight"][list(rows.values())]
    settings = {"model": asdict(config), "features.n_mels": n_mels, "recipe.name": "ljspeech"}
    return Description(settings, list(rows)), ours


def _moved(weights: Weights, old: str, new: str = "") -> Weights:
    return {
        new + name.removeprefix(old): x
        for name, x in weights.items()
        if name.startswith(old) and not name.endswith("num_batches_tracked")
    }


def _depth(weights: Weights, stack: str) -> int:
    return sum(name.startswith(stack) and name.endswith(".weight") for name in weights)


def _stack(theirs: Weights, part: str, depth: int) -> Weights:
    ours: Weights = {}
    for i in range(depth):
        ours |= _moved(theirs, f"{part}.convolutions.{i}.0.", f"{part}.stack.convs.{i}.")
        ours |= _moved(theirs, f"{part}.convolutions.{i}.1.", f"{part}.stack.norms.{i}.")
    return ours


def _encoder(theirs: Weights) -> Weights:
    ours = _stack(theirs, "encoder", _depth(theirs, "encoder.convolutions.") // 2)
    for name, x in _moved(theirs, "encoder.lstm.").items():
        side = "leftward" if name.endswith("_reverse") else "rightward"
        ours[f"encoder.{side}.{name.removesuffix('_reverse')}"] = x
    return ours | {"encoder.embedding.weight": theirs["embedding.weight"]}


def _decoder(theirs: Weights) -> Weights:
    ours: Weights = {}
    for new, old in _LAYERS.items():
        ours |= _moved(theirs, f"decoder.{old}.", f"decoder.{new}.")
    first, second = (_moved(theirs, f"decoder.{name}_rnn.") for name in ("attention", "decoder"))
    prenet_dim = len(ours["decoder.prenet.1.weight"])
    cells = {
        # Here the context is part of the attention LSTM's state, not of its input.
        "attention_lstm.input": first["weight_ih"][:, :prenet_dim],
        "attention_lstm.state": torch.cat(
            [first["weight_hh"], first["weight_ih"][:, prenet_dim:]], 1
        ),
        "attention_lstm.bias": first["bias_ih"] + first["bias_hh"],
        "decoder_lstm.input": second["weight_ih"],
        "decoder_lstm.state": second["weight_hh"],
        "decoder_lstm.bias": second["bias_ih"] + second["bias_hh"],
    }
    # torch has the output gate last, and we have it first.
    return ours | {f"decoder.{name}": x.roll(len(x) // 4, dims=0) for name, x in cells.items()}


def _postnet(theirs: Weights) -> Weights:
    """Our last layer has no norm, so theirs is folded into its convolution."""
    last = _depth(theirs, "postnet.convolutions.") // 2 - 1
    layer = _moved(theirs, f"postnet.convolutions.{last}.")
    scale = layer["1.weight"] * (layer["1.running_var"] + 1e-5).rsqrt()
    return _stack(theirs, "postnet", last) | {
        "postnet.residual.weight": layer["0.weight"] * scale[:, None, None],
        "postnet.residual.bias": (layer["0.bias"] - layer["1.running_mean"]) * scale
        + layer["1.bias"],
    }


def _sizes(ours: Weights) -> Tacotron2Config:
    attention_dim, decoder_dim = ours["decoder.query.weight"].shape
    filters, _, kernel = ours["decoder.location_conv.weight"].shape
    n_mels, postnet_dim, _ = ours["postnet.residual.weight"].shape
    return Tacotron2Config(
        norm="frozen_batch",
        mel_mean=0.0,
        mel_std=1.0,
        dropout=0.5,
        encoder_dim=ours["encoder.embedding.weight"].shape[1],
        encoder_layers=_depth(ours, "encoder.stack.convs."),
        prenet_dim=len(ours["decoder.prenet.1.weight"]),
        decoder_dim=decoder_dim,
        attention_dim=attention_dim,
        location_filters=filters,
        location_kernel=kernel,
        postnet_dim=postnet_dim,
        postnet_layers=_depth(ours, "postnet.stack.convs.") + 1,
        reduction_factor=len(ours["decoder.frames.bias"]) // n_mels,
    )
