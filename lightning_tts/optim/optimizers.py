"""The optimizers and the learning-rate schedule."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from lightning_tts.config.schema import OptimConfig
from lightning_tts.optim.muon import Muon

_BETAS = 0.9, 0.98


def learning_rate(peak: float, config: OptimConfig, step: int) -> float:
    """A linear warm-up, then a cosine decay. It is a function of the step alone."""
    decayed = (step - config.warmup_steps) / max(config.decay_steps - config.warmup_steps, 1)
    cosine = (1 + math.cos(math.pi * min(max(decayed, 0), 1))) / 2
    fraction = config.final_rate_fraction + (1 - config.final_rate_fraction) * cosine
    return peak * fraction * min(step / max(config.warmup_steps, 1), 1)


def make_optimizer(
    network: nn.Module,
    config: OptimConfig,
    outer_layers: Iterable[nn.Module] = (),
    rate_factor: Callable[[str], float] = lambda _: 1.0,
) -> torch.optim.Optimizer:
    """The first group has the plain rate, if any weight does.

    outer_layers: those whose matrices Muon leaves to AdamW.
    """
    rate = config.learning_rate
    outer = {weight for layer in outer_layers for weight in layer.parameters(recurse=False)}
    trained = {name: x for name, x in network.named_parameters() if x.requires_grad}
    groups: list[dict[str, Any]] = []
    for factor in sorted(set(map(rate_factor, trained)), key=lambda x: (x != 1, x)):
        weights = {name: x for name, x in trained.items() if rate_factor(name) == factor}
        parts: list[dict[str, Any]] = [{"params": weights.values()}]
        if config.method == "muon":
            parts = [{"params": [], "is_inner": is_inner} for is_inner in (True, False)]
            for x in weights.values():
                is_matrix = x.ndim > 1 and min(x.shape[:2]) > 2
                parts[not is_matrix or x in outer]["params"].append(x)
        groups += [part | {"lr": rate * factor} for part in parts]
    if config.method == "muon":
        return Muon(groups, {"lr": rate, "betas": _BETAS, "weight_decay": config.weight_decay})
    # Fused, because the default takes another copy of the weights outside the retry.
    return torch.optim.AdamW(groups, rate, _BETAS, weight_decay=config.weight_decay, fused=True)
