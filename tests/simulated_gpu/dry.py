"""Gives an operator's results their shapes and their memory, without the arithmetic.

Large results are never written, so a card may be larger than the host's memory.
"""

import ctypes

import torch
from torch import Tensor

from simulated_gpu import operators
from simulated_gpu.tensors import map_tensors

_MAX_COMPUTED_BYTES = 2**14
_MAX_SMALL_BLOCK_BYTES = 2**20  # The allocator keeps these in a pool of their own.
_NEEDS_VALUES = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "equal",
    "_pack_padded_sequence",
}
_layouts = {}  # of results, by the operator and its arguments' layouts


def is_skipped(name: str, tensors: list[Tensor]) -> bool:
    return name not in _NEEDS_VALUES and any(
        x.is_floating_point() and x.untyped_storage().nbytes() > _MAX_COMPUTED_BYTES
        for x in tensors
    )


def results(operator, args, kwargs, device: torch.device):
    if operator._schema.is_mutable:
        written = kwargs.get("out", kwargs.get("grad_input", args[0]))
        return written if operator._schema.returns else None
    if operator._opname.startswith("_ctc_loss"):
        return map_tensors(lambda x: _blank(x, device), _ctc_results(operator._opname, args))
    kwargs = {name: x for name, x in kwargs.items() if name not in ("device", "pin_memory")}
    key = operator, _layout(args), _layout(list(kwargs.items()))
    if key not in _layouts:
        args, kwargs = map_tensors(lambda x: _empty(x, "meta"), (args, kwargs))
        _layouts[key] = operators.compute(operator, operator._opname, args, kwargs)
    return map_tensors(lambda x: _blank(x, device), _layouts[key])


def _ctc_results(name: str, args):
    """CTC has no kernel that gives shapes alone."""
    if name.endswith("backward"):
        return args[1]  # as the log-probabilities
    steps, rows, _ = args[0].shape
    alphas = torch.empty(rows, steps, 2 * int(max(args[3])) + 1, device="meta")
    return torch.empty(rows, device="meta"), alphas


def _layout(value):
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_layout, value)) if isinstance(value, (list, tuple)) else (type(value), value)


def _empty(like: Tensor, device: torch.device | str) -> Tensor:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)


def _blank(like: Tensor, device: torch.device) -> Tensor:
    x = _empty(like, device)
    if x.is_cpu or x.nbytes <= _MAX_SMALL_BLOCK_BYTES or not x.is_floating_point():
        # What an earlier tensor left there may read as NaN or as an index. True: "it is finite".
        ctypes.memset(x.data_ptr(), x.dtype == torch.bool, x.untyped_storage().nbytes())
    return x
