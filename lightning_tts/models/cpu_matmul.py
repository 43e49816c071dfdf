"""Matrix products on a CPU, where another way beats torch's default. They differ by rounding.

MKL uses no AVX-512 on AMD's processors, and oneDNN does. torch has no public call for its fp32
product, so the two private operators are used here alone.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

_CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
PREFERS_ONEDNN = bool(
    _CPU.get("avx512_f") and "AMD" in _CPU["cpu_name"] and torch.backends.mkldnn.is_available()
)
_MIN_MULTIPLICATIONS = 2**25  # Each new shape compiles a kernel, which takes time too.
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


def suits_onednn(rows: int, weight: Tensor) -> bool:
    is_plain = weight.is_cpu and weight.dtype == torch.float32 and not torch.jit.is_tracing()
    return PREFERS_ONEDNN and is_plain and rows * weight.numel() >= _MIN_MULTIPLICATIONS


def packed(weight: Tensor, rows: int) -> Tensor:
    """A copy in oneDNN's own layout, for `onednn_product` to use many times."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows)


def onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, with no gradient."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def weight_gradient(d_outputs: Tensor, inputs: Tensor) -> Tensor:
    """d_outputs.T @ inputs, of (rows, outputs) and (rows, inputs)."""
    if suits_onednn(inputs.shape[1], d_outputs):
        return onednn_product(d_outputs.T, inputs.T)
    return d_outputs.T @ inputs


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # A frozen layer need not keep its input.
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return onednn_product(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            onednn_product(d_outputs, weight.T) if for_x else None,
            weight_gradient(d_outputs, x) if for_weight else None,
            d_outputs.sum(dim=0) if for_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.is_autocast_enabled("cpu") or not suits_onednn(x.numel() // x.shape[-1], weight):
        return F.linear(x, weight, bias)
    # Reshaped out here, since a view that is made inside a Function cannot be changed in place.
    return _Linear.apply(x.reshape(-1, x.shape[-1]), weight, bias).view(*x.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
