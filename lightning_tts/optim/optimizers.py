"""The optimizers and the learning-rate schedule."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lightning_tts.config.schema import OptimConfig

_BETAS = 0.9, 0.98
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
_ROUNDS = 5
_ADAM_STEP_SIZE = 0.2  # the usual root mean square of Adam's step, so that one rate suits both
_OUTER_LAYERS = ("embedding.weight", "head.weight", "frames.weight")


def learning_rate(peak: float, config: OptimConfig, step: int) -> float:
    """A function of the step alone, so a longer run continues a shorter one."""
    decayed = (step - config.warmup_steps) / max(config.decay_steps - config.warmup_steps, 1)
    cosine = (1 + math.cos(math.pi * min(max(decayed, 0), 1))) / 2
    fraction = config.final_rate_fraction + (1 - config.final_rate_fraction) * cosine
    return peak * fraction * min(step / max(config.warmup_steps, 1), 1)


def make_optimizer(
    network: nn.Module,
    config: OptimConfig,
    rate_factor: Callable[[str], float] = lambda _: 1.0,
    in_bf16: bool = False,
) -> torch.optim.Optimizer:
    """The first group has the plain rate, if any weight does."""
    rate = config.learning_rate
    trained = {name: x for name, x in network.named_parameters() if x.requires_grad}
    groups: list[dict[str, Any]] = []
    for factor in sorted(set(map(rate_factor, trained)), key=lambda x: (x != 1, x)):
        weights = {name: x for name, x in trained.items() if rate_factor(name) == factor}
        parts = _muon_groups(weights) if config.method == "muon" else [{"params": weights.values()}]
        groups += [part | {"lr": rate * factor} for part in parts]
    if config.method == "muon":
        muon = Muon(groups, {"lr": rate, "betas": _BETAS, "weight_decay": config.weight_decay})
        muon.in_bf16 = in_bf16
        return muon
    # Fused, because the default takes another copy of the weights outside the retry.
    return torch.optim.AdamW(groups, rate, _BETAS, weight_decay=config.weight_decay, fused=True)


def _muon_groups(weights: dict[str, nn.Parameter]) -> list[dict[str, Any]]:
    groups: dict[bool, list[Tensor]] = {True: [], False: []}
    for name, weight in weights.items():
        is_matrix = weight.ndim > 1 and min(weight.shape[:2]) > 2
        groups[is_matrix and not name.endswith(_OUTER_LAYERS)].append(weight)
    return [{"params": members, "is_inner": kind} for kind, members in groups.items()]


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
    x = (matrix.T if is_tall else matrix) / matrix.norm().clamp(min=1e-7)
    x = x.bfloat16() if in_bf16 else x
    a, b, c = _NEWTON_SCHULZ
    for _round in range(_ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    x *= _ADAM_STEP_SIZE * max(matrix.shape) ** 0.5
    return (x.T if is_tall else x).reshape(gradient.shape)


def _adam_direction(gradient: Tensor, state: dict[str, Any], beta: float, beta2: float) -> Tensor:
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    state["step"] += 1
    mean = state["mean"].lerp_(gradient, 1 - beta) / (1 - beta ** state["step"])
    square = state["square"].lerp_(gradient.square(), 1 - beta2) / (1 - beta2 ** state["step"])
    return mean.div_(square.sqrt_().add_(1e-8))
