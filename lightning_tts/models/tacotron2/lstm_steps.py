"""An LSTM over a run of steps, with its backward written by hand.

Autograd would build a weight gradient of tens of megabytes at every step. Here a step does only
what depends on the step before, and weight gradients are one product for the whole run.

Tensors are time-major. The gates are ordered output, input, forget, candidate: the first three
share a sigmoid and the last three a gradient.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_tts.models import cpu_matmul

_MIN_PACKED_STEPS = 8  # packing a weight takes as long as a few products


class StepProduct:
    """Adds x @ weight.T to a buffer, step after step. Only the product is in `dtype`."""

    def __init__(self, weight: Tensor, steps: int, rows: int, dtype: torch.dtype) -> None:
        self.weight = weight.to(dtype)
        self.has_few_rows = cpu_matmul.has_few_rows(rows, self.weight)
        self.is_packed = steps >= _MIN_PACKED_STEPS and cpu_matmul.suits_onednn(rows, self.weight)
        if self.is_packed:
            self.weight = cpu_matmul.packed(self.weight, rows)
        elif self.has_few_rows:
            self.weight = self.weight.contiguous()

    def add_to(self, total: Tensor, x: Tensor) -> None:
        if self.is_packed:
            total.add_(cpu_matmul.onednn_product(x, self.weight))
        elif self.has_few_rows:
            product = cpu_matmul.few_rows_product(x, self.weight)
            total.view_as(product).add_(product)
        elif x.dtype == self.weight.dtype:
            total.addmm_(x, self.weight.T)
        else:
            total.add_(x.to(self.weight.dtype) @ self.weight.T)


def after(first: Tensor, steps: int) -> Tensor:
    """A buffer that starts with `first`: step t reads row t and writes row t + 1."""
    buffer = first.new_empty(steps + 1, *first.shape)
    buffer[0] = first
    return buffer


class Forward:
    """inputs: (steps, batch, 4 * width), the input's part of the gates, in the products' dtype.
    weight: (4 * width, state width). A state is the hidden vector, then anything else fed back.
    keep: (steps, batch, width), the dropout mask on the hidden vector.
    """

    def __init__(self, inputs: Tensor, weight: Tensor, state: Tensor, cell: Tensor, keep: Tensor):
        self.width = cell.shape[1]
        self.keep = cell.new_ones(()).expand(len(inputs), *cell.shape) if keep is None else keep
        self.product = StepProduct(weight, len(inputs), len(cell), inputs.dtype)
        self.gates = inputs.to(weight.dtype, copy=True)
        self.states, self.cells = after(state, len(inputs)), after(cell, len(inputs))

    def step(self, t: int) -> Tensor:
        gates = self.gates[t]
        self.product.add_to(gates, self.states[t])
        gates[:, : 3 * self.width].sigmoid_()
        output, write, forget, candidate = gates.chunk(4, dim=1)
        cell = torch.mul(forget, self.cells[t], out=self.cells[t + 1])
        cell.addcmul_(write, candidate.tanh_())
        hidden = self.states[t + 1, :, : self.width]
        return torch.mul(cell.tanh().mul_(output), self.keep[t], out=hidden)

    def saved(self) -> tuple[Tensor, ...]:
        return self.gates, self.states, self.cells, self.keep


class Backward:
    """Walks `Forward` in reverse. `d_x` is the gradient of the loss with respect to x."""

    def __init__(
        self,
        saved: list[Tensor],
        weight: Tensor,
        dtype: torch.dtype,
        d_states: Tensor,
        d_cell: Tensor,
    ) -> None:
        gates, self.states, cells, keep = saved
        self.width, self.dtype = cells.shape[2], dtype
        self.product = StepProduct(weight.T, len(gates), len(d_cell), dtype)
        self.d_states, self.d_cell = F.pad(d_states, (0, 0, 0, 0, 1, 0)), d_cell.clone()
        # Every factor that does not depend on a later step is worked out for all steps at once.
        output, write, self.forget, candidate = gates.chunk(4, dim=2)
        squashed = cells[1:].tanh()
        self.d_gates = torch.addcmul(gates, gates, gates, value=-1)  # the sigmoid's slope
        by_output, by_write, by_forget, by_candidate = self.d_gates.chunk(4, dim=2)
        by_output.mul_(squashed).mul_(keep)
        by_write.mul_(candidate)
        by_forget.mul_(cells[:-1])
        torch.addcmul(write, write * candidate, candidate, value=-1, out=by_candidate)
        self.hidden_to_cell = squashed.square_().neg_().add_(1).mul_(output).mul_(keep)

    def step(self, t: int) -> None:
        d_hidden, d_gates = self.d_states[t + 1, :, : self.width], self.d_gates[t]
        self.d_cell.addcmul_(d_hidden, self.hidden_to_cell[t])
        d_gates[:, : self.width].mul_(d_hidden)
        d_gates[:, self.width :].unflatten(1, (3, -1)).mul_(self.d_cell[:, None])
        self.d_cell.mul_(self.forget[t])
        self.product.add_to(self.d_states[t], d_gates)

    def gradients(self) -> tuple[Tensor | None, ...]:
        """For the arguments of `Forward`, in order."""
        del self.product  # it may hold a copy of the weight, and the gradient is as large
        d_gates, states = self.d_gates.to(self.dtype), self.states[:-1].to(self.dtype)
        d_weight = cpu_matmul.weight_gradient(d_gates.flatten(0, 1), states.flatten(0, 1))
        return d_gates, d_weight, self.d_states[0].clone(), self.d_cell, None


class LSTMSteps(torch.autograd.Function):
    """Takes the arguments of `Forward`; returns every step's hidden vector and the last cell."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        lstm = Forward(inputs, weight, *rest)
        for t in range(len(inputs)):
            lstm.step(t)
        ctx.save_for_backward(weight, *lstm.saved())
        ctx.dtype = inputs.dtype
        return lstm.states[1:], lstm.cells[-1].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor, d_cell: Tensor) -> tuple[Tensor | None, ...]:
        weight, *saved = ctx.saved_tensors
        lstm = Backward(saved, weight, ctx.dtype, d_states, d_cell)
        for t in reversed(range(len(d_states))):
            lstm.step(t)
        return lstm.gradients()
