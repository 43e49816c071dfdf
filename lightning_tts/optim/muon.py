"""The Muon optimizer."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
_ROUNDS = 5
# Each round on the same Gram matrix multiplies its rounding errors by about ten.
_ROUNDS_ON_GRAM, _ROUNDS_ON_BF16_GRAM = (3, 2), (2, 2, 1)
_BLOCK_ROWS = 128
# The work grows with the square of a matrix's shorter side. Beyond this it is cut into equal parts.
_MAX_PART_ROWS = 768
_ADAM_STEP_SIZE = 0.2  # the usual root mean square of Adam's step, so that one rate suits both


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for a model's inner matrices, with AdamW for its other weights.

    torch's own Muon always computes in bf16, which most CPUs and older cards only emulate, and it
    would need a second optimizer, which Lightning's automatic optimization refuses.
    """

    in_bf16 = False  # for the orthogonalisation, in a run whose precision is bf16

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for weight in (weight for weight in group["params"] if weight.grad is not None):
                    state, betas = self.state[weight], group["betas"]
                    if group["is_inner"]:
                        change = _orthogonal_direction(weight.grad, state, betas[0], self.in_bf16)
                    else:
                        change = _adam_direction(weight.grad, state, *betas)
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(change, alpha=group["lr"])
        return loss


def _orthogonal_direction(
    gradient: Tensor, state: dict[str, Any], beta: float, in_bf16: bool
) -> Tensor:
    """Nesterov's momentum, with every singular value brought near to the same size."""
    if not state:
        state["mean"] = torch.zeros_like(gradient)
    matrix = gradient.lerp(state["mean"].lerp_(gradient, 1 - beta), beta).flatten(1)
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if is_tall else matrix
    size = _ADAM_STEP_SIZE * wide.shape[1] ** 0.5
    for part in wide.tensor_split(math.ceil(len(wide) / _MAX_PART_ROWS)):
        part.copy_(_orthogonalize(part, in_bf16).mul_(size))
    return matrix.reshape(gradient.shape)


def _orthogonalize(wide: Tensor, in_bf16: bool) -> Tensor:
    x = wide / wide.norm().clamp(min=1e-7)
    x = x.bfloat16() if in_bf16 else x
    if x.is_cpu and len(x) > _BLOCK_ROWS:
        for rounds in _ROUNDS_ON_BF16_GRAM if in_bf16 else _ROUNDS_ON_GRAM:
            x = _newton_schulz_factor(_symmetric_product(x, x), rounds) @ x
        return x
    a, b, c = _NEWTON_SCHULZ
    for _round in range(_ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _newton_schulz_factor(gram: Tensor, rounds: int) -> Tensor:
    """What those rounds multiply x by, from x @ x.T alone. That saves up to half of the work."""
    (a, b, c), total = _NEWTON_SCHULZ, None
    for remaining in reversed(range(rounds)):
        factor = _symmetric_product(gram, gram).mul_(c).add_(gram, alpha=b)
        factor.diagonal().add_(a)
        total = factor if total is None else _symmetric_product(factor, total)
        if remaining:
            gram = _symmetric_product(factor, _symmetric_product(factor, gram))
    assert total is not None
    return total


def _symmetric_product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T, where that is symmetric: only its upper blocks are computed."""
    product = left.new_empty(len(left), len(left))
    for start in range(0, len(left), _BLOCK_ROWS):
        end = start + _BLOCK_ROWS
        product[start:end, start:] = left[start:end] @ right[start:].T
        product[end:, start:end] = product[start:end, end:].T
    return product


def _adam_direction(gradient: Tensor, state: dict[str, Any], beta: float, beta2: float) -> Tensor:
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    state["step"] += 1
    mean = state["mean"].lerp_(gradient, 1 - beta) / (1 - beta ** state["step"])
    square = state["square"].lerp_(gradient.square(), 1 - beta2) / (1 - beta2 ** state["step"])
    return mean.div_(square.sqrt_().add_(1e-8))
