"""The device of a rank, and the precision that all ranks share."""

import os

import torch

from lightning_tts.devices import choose_devices, choose_precision
from lightning_tts.launch.group import gather
from lightning_tts.launch.placement import Placement

_PRECISIONS = ("32-true", "16-mixed", "bf16-mixed")  # from the one that most cards support


def agree_on_precision(setting: str, device: torch.device) -> str:
    """What the oldest card supports. A rank that scaled its loss alone would outweigh the rest."""
    return min(gather(choose_precision(setting, device)), key=_PRECISIONS.index)


def device_for(placement: Placement, accelerator: str = "auto") -> str:
    """The device of a rank that another launcher started."""
    # SLURM may show each task its own GPU and no other.
    sees_own_only = "SLURM_LOCALID" in os.environ and torch.cuda.device_count() == 1
    count = 1 if sees_own_only else placement.local_size
    return choose_devices(count, accelerator)[placement.local_rank % count]
