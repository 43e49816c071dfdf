"""Low-rank adapters (Hu et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SCALE = 2.0  # the paper's alpha / rank


class LoRALinear(nn.Module):
    """A frozen linear layer plus a trained product of two thin matrices, which starts at zero."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.frozen_weight = layer.weight
        self.bias = layer.bias
        bound = layer.in_features**-0.5
        self.down = nn.Parameter(torch.empty(rank, layer.in_features).uniform_(-bound, bound))
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))

    @property
    def weight(self) -> Tensor:
        """With the adapter merged. WavLM's attention reads this, and never calls `forward`."""
        return torch.addmm(self.frozen_weight, self.up, self.down, alpha=_SCALE)

    def forward(self, x: Tensor) -> Tensor:
        adapted = F.linear(F.linear(x, self.down) * _SCALE, self.up)
        return F.linear(x, self.frozen_weight, self.bias) + adapted


def add_adapters(block: nn.Module, rank: int) -> None:
    """To every linear layer in the block."""
    for parent in list(block.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, LoRALinear(child, rank))


def merge_adapters(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """From a network's state, that of the same network without adapters."""
    merged = dict(weights)
    for name in [name.removesuffix(".down") for name in weights if name.endswith(".down")]:
        frozen, up, down = (merged.pop(f"{name}.{x}") for x in ("frozen_weight", "up", "down"))
        merged[f"{name}.weight"] = torch.addmm(frozen, up, down, alpha=_SCALE)
    return merged


def load_merged_weights(network: nn.Module, weights: dict[str, Tensor]) -> None:
    """The network takes over the tensors themselves, with no copy. Adapters stay as they are."""
    state = network.state_dict()
    for name in [name for name in state if not name.endswith((".down", ".up"))]:
        state[name] = weights[name.replace(".frozen_weight", ".weight")].float()
    network.load_state_dict(state, assign=True)
