"""An LSTM over a run of steps, with its backward written by hand.

Autograd would build a weight gradient of tens of megabytes at every step. Here a step does only
what depends on the step before, and weight gradients are one product for the whole run.

Tensors are time-major. The gates are ordered output, input, forget, candidate: the first three
share a sigmoid and the last three a gradient.

On a GPU, a step takes as long as the host needs to issue its operators, views included. So the
loops slice their buffers beforehand, and iterate over them, which makes every step's view at once.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_tts.models import cpu_matmul


def backwards(*buffers: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each step's row of every buffer, from the last step to the first."""
    return reversed(list(zip(*buffers, strict=True)))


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
        self.states, self._given = after(state, len(inputs)), (inputs, weight, cell)

    def __iter__(self) -> Iterator[Tensor]:
        """Each step's hidden vector. The caller fills in the rest of that state before the next."""
        outputs = (self._fused if self.states.is_cuda else self._unfused)(*self._given)
        hiddens = self.states[1:, :, : self.width]
        for output, keep, hidden in zip(outputs, self.keep, hiddens, strict=True):
            yield torch.mul(output, keep, out=hidden)

    def _unfused(self, inputs: Tensor, weight: Tensor, cell: Tensor) -> Iterator[Tensor]:
        add_product = cpu_matmul.step_product(weight, len(cell), inputs.dtype)
        self.gates, self.cells = inputs.to(weight.dtype, copy=True), after(cell, len(inputs))
        parts = self.gates, self.gates[..., : 3 * self.width], *self.gates.chunk(4, dim=2)
        steps = zip(self.states[:-1], self.cells[1:], *parts, strict=True)
        for state, next_cell, gates, first_three, output, write, forget, candidate in steps:
            add_product(gates, state)
            first_three.sigmoid_()
            cell = torch.mul(forget, cell, out=next_cell).addcmul_(write, candidate.tanh_())
            yield cell.tanh().mul_(output)

    def _fused(self, inputs: Tensor, weight: Tensor, cell: Tensor) -> Iterator[Tensor]:
        """With the kernel of `nn.LSTMCell`, which has the output gate last."""
        dtype, matrix = inputs.dtype, weight.to(inputs.dtype).roll(-self.width, 0).T
        gates, cells = [], [cell]
        for x, state in zip(inputs.roll(-self.width, 2).to(cell), self.states[:-1], strict=True):
            from_state = (state.to(dtype) @ matrix).to(cell)
            output, cell, activated = torch.ops.aten._thnn_fused_lstm_cell(x, from_state, cell)
            gates.append(activated)
            cells.append(cell)
            yield output
        del matrix, x  # The copies below need their room.
        self.gates, self.cells = torch.stack(gates), torch.stack(cells)
        gates.clear()
        self.gates = self.gates.roll(self.width, 2)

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
        self.add_product = cpu_matmul.step_product(weight.T, len(d_cell), dtype)
        self.d_states, self.d_cell = F.pad(d_states, (0, 0, 0, 0, 1, 0)), d_cell.clone()
        # Every factor that does not depend on a later step is worked out for all steps at once.
        output, write, self.forget, candidate = gates.chunk(4, dim=2)
        squashed = cells[1:].tanh()
        self.factors = torch.addcmul(gates, gates, gates, value=-1)  # the sigmoid's slope
        by_output, by_write, by_forget, by_candidate = self.factors.chunk(4, dim=2)
        by_output.mul_(squashed).mul_(keep)
        by_write.mul_(candidate)
        by_forget.mul_(cells[:-1])
        torch.addcmul(write, write * candidate, candidate, value=-1, out=by_candidate)
        self.hidden_to_cell = squashed.square_().neg_().add_(1).mul_(output).mul_(keep)
        is_mixed = dtype != gates.dtype
        self.d_gates = torch.empty_like(gates, dtype=dtype) if is_mixed else self.factors

    def __iter__(self) -> Iterator[Tensor]:
        """Each step's `d_hidden`, which the caller may add to before the step is taken."""
        d_cell, for_three_gates = self.d_cell, self.d_cell[:, None]
        d_hiddens = self.d_states[1:, :, : self.width]
        steps = backwards(self.d_states[:-1], d_hiddens, self.hidden_to_cell, self.forget)
        gates = backwards(self.d_gates, *self._split(self.d_gates), *self._split(self.factors))
        for (d_state, d_hidden, to_cell, forget), parts in zip(steps, gates, strict=True):
            yield d_hidden
            d_gates, d_output, d_others, by_output, by_others = parts
            d_cell.addcmul_(d_hidden, to_cell)
            torch.mul(by_output, d_hidden, out=d_output)
            torch.mul(by_others, for_three_gates, out=d_others)
            d_cell.mul_(forget)
            self.add_product(d_state, d_gates)

    def _split(self, gates: Tensor) -> tuple[Tensor, Tensor]:
        """The output gate, and the other three on an axis of their own."""
        return gates[..., : self.width], gates[..., self.width :].unflatten(2, (3, -1))

    def gradients(self) -> tuple[Tensor | None, ...]:
        """For the arguments of `Forward`, in order."""
        del self.add_product, self.factors  # The first may hold a copy of the weight.
        states = self.states[:-1].to(self.dtype)
        d_weight = cpu_matmul.weight_gradient(self.d_gates, states)
        return self.d_gates, d_weight, self.d_states[0].clone(), self.d_cell, None


class LSTMSteps(torch.autograd.Function):
    """Takes the arguments of `Forward`; returns every step's hidden vector and the last cell."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        lstm = Forward(inputs, weight, *rest)
        for _ in lstm:
            pass
        ctx.save_for_backward(weight, *lstm.saved())
        ctx.dtype = inputs.dtype
        return lstm.states[1:], lstm.cells[-1].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor, d_cell: Tensor) -> tuple[Tensor | None, ...]:
        weight, *saved = ctx.saved_tensors
        lstm = Backward(saved, weight, ctx.dtype, d_states, d_cell)
        for _ in lstm:
            pass
        return lstm.gradients()
