"""The decoder's large fp32 products, where a CPU has a faster way than torch's default.

MKL uses no AVX-512 on AMD's processors, and oneDNN does. torch has no public call for its matrix
product, and as a 1 x 1 convolution it gains less. So two private operators are called here.
`memory.meter` knows them by name.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

_CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_PANEL = 16
_MIN_PANELLED_WEIGHTS = 2**20
# On Intel's AVX-512, panels gain nothing for one row, and are three times slower from 16 rows on.
PREFERS_TRANSPOSED = bool(_CPU.get("avx512_f") and "Intel" in _CPU["cpu_name"])
_MIN_TRANSPOSED_ROWS = 16
PREFERS_ONEDNN = bool(
    _CPU.get("avx512_f") and "AMD" in _CPU["cpu_name"] and torch.backends.mkldnn.is_available()
)
_MIN_ONEDNN_MULTIPLICATIONS = 2**24  # Each new shape compiles a kernel, which takes time too.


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


def suits_onednn(rows: int, weight: Tensor) -> bool:
    is_large = rows * weight.numel() >= _MIN_ONEDNN_MULTIPLICATIONS
    return PREFERS_ONEDNN and is_large and weight.is_cpu and weight.dtype == torch.float32


def onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, with no gradient."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def step_product(
    weight: Tensor, rows: int, dtype: torch.dtype
) -> Callable[[Tensor, Tensor], Tensor]:
    """A function of (total, x) that adds x @ weight.T to the total, for use at every step.

    Only the product is in `dtype`. The total is in the weight's.
    """
    is_mixed, weight = dtype != weight.dtype, weight.to(dtype)
    if suits_onednn(rows, weight):
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
        return lambda total, x: total.add_(onednn_product(x, weight))
    if has_few_rows(rows, weight):
        weight = weight.contiguous()
        return lambda total, x: total.view(rows, -1, _PANEL).add_(few_rows_product(x, weight))
    is_by_rows = weight.is_cpu and dtype == torch.bfloat16  # as a CPU reads bf16 fastest
    weight = (weight.contiguous() if is_by_rows else weight).T
    if is_mixed:
        return lambda total, x: total.add_(x.to(dtype) @ weight)
    return lambda total, x: total.addmm_(x, weight)


def weight_gradient(d_outputs: Tensor, inputs: Tensor) -> Tensor:
    """That of a linear layer, from (steps, batch, outputs) and (steps, batch, inputs)."""
    d_outputs, inputs = d_outputs.flatten(0, 1), inputs.flatten(0, 1)
    if suits_onednn(inputs.shape[1], d_outputs):
        return onednn_product(inputs.T, d_outputs.T).T  # It copies its first operand: the smaller.
    return d_outputs.T @ inputs


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_product(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, ...]:
        x, weight = ctx.saved_tensors
        d_x = onednn_product(d_outputs, weight.T)
        return d_x, weight_gradient(d_outputs, x), d_outputs.sum(dim=(0, 1))


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear` of (steps, batch, inputs)."""
    if suits_onednn(x.shape[:2].numel(), weight) and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(x, weight, bias)
    return F.linear(x, weight, bias)
