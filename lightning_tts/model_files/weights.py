"""Weights that other programs saved. Only tensors and plain data are ever loaded."""

import re
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lightning_tts.errors import UserError

OWN_KEY = "lightning_tts"  # in our own checkpoints: the format version, config and symbols


def read_weight_file(path: Path, key: str) -> dict[str, Tensor]:
    """The tensors under `key`, or at the top, in float32, without DataParallel's prefix."""
    if not path.is_file():
        raise UserError(f"{path}: there is no such file.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the pickle protocol
            is_safetensors = path.suffix == ".safetensors"
            stored: Any = (
                safetensors.torch.load(path.read_bytes())
                if is_safetensors
                else torch.load(path, map_location="cpu", weights_only=True)
            )
        is_ours, tensors = OWN_KEY in stored, stored.get(key, stored).items()
        weights = {re.sub(r"^module\.(1\.)?", "", name): x.float() for name, x in tensors}
    except Exception:  # Damage shows as almost any error.
        raise UserError(
            f"{path}: is damaged, has no weights under {key!r}, or holds Python objects, which are "
            "never loaded since they can run code. Fetch it again, or save its tensors alone."
        ) from None
    if is_ours:
        raise UserError(f"{path}: is a checkpoint of a lightning-tts run. Give the run's folder.")
    return weights
