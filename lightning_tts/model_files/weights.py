"""Files of weights. Only tensors and plain data are ever loaded."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lightning_tts.errors import UserError
from lightning_tts.files import atomic_write


def write_weights(path: Path, tensors: dict[str, Tensor]) -> None:
    """As safetensors, a tensor at a time: the library would hold two more copies of them all."""
    header, offset = {}, 0
    ordered = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))  # aligned
    for name in ordered:
        x, empty = tensors[name], safetensors.torch.save({"": tensors[name].new_empty(0)})
        span = [offset, offset := offset + x.nbytes]
        header[name] = json.loads(empty[8:])[""] | {"shape": x.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with atomic_write(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in ordered:
            file.write(tensors[name].flatten().view(torch.uint8).numpy().data)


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
        tensors = stored.get(key, stored).items()
        weights = {re.sub(r"^module\.(1\.)?", "", name): x.float() for name, x in tensors}
    except Exception:  # Damage shows as almost any error.
        raise UserError(
            f"{path}: is damaged, has no weights under {key!r}, or holds Python objects, which are "
            "never loaded since they can run code. Fetch it again, or save its tensors alone."
        ) from None
    return weights
