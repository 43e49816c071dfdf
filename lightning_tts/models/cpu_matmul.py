"""The decoder's product of a few rows with a large weight, on a CPU."""

import torch
from torch import Tensor

_CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_PANEL = 16
_MIN_PANELLED_WEIGHTS = 2**20
# On Intel's AVX-512, panels gain nothing for one row, and are three times slower from 16 rows on.
PREFERS_TRANSPOSED = bool(_CPU.get("avx512_f") and "Intel" in _CPU["cpu_name"])
_MIN_TRANSPOSED_ROWS = 16


def has_few_rows(rows: int, weight: Tensor) -> bool:
    is_large = weight.numel() >= _MIN_PANELLED_WEIGHTS and len(weight) % _PANEL == 0
    is_few = 1 < rows <= 64 if PREFERS_TRANSPOSED else rows <= 32
    return is_few and is_large and weight.is_cpu and weight.dtype == torch.float32


def few_rows_product(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weight.T as (rows, panels, 16).

    With few rows, a CPU's BLAS spends longer repacking a large weight than multiplying by it.
    It skips that when the weight comes in narrow panels, or as the left operand.
    """
    if PREFERS_TRANSPOSED and len(x) >= _MIN_TRANSPOSED_ROWS:
        return (weight @ x.T).T.unflatten(1, (-1, _PANEL))
    panels = weight.unflatten(0, (-1, _PANEL))
    return torch.bmm(x.expand(len(panels), -1, -1), panels.mT).transpose(0, 1)
