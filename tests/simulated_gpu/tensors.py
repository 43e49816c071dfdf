"""Moves between an operator's CUDA tensors and the host's view of them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

CPU = torch.device("cpu")


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """On each tensor within lists, tuples and dicts. torch's pytree is several times slower."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, (list, tuple)):
        items = [map_tensors(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {name: map_tensors(function, item) for name, item in value.items()}
    return value


def list_tensors(values: Sequence[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += list_tensors(value)
    return found


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def on_host(x: Tensor) -> Tensor:
    """The same memory, as a CPU tensor."""
    if not x.is_cuda:
        return x
    view = torch.empty(0 if x.numel() else x.shape, dtype=x.dtype)
    if x.numel():
        memory = x.untyped_storage()
        alias = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), CPU, len(memory))
        view.set_(alias, x.storage_offset(), x.shape, x.stride())
        torch._C._set_conj(view, x.is_conj())
    return view
