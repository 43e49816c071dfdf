"""Which devices a run gets, and in what precision."""

import os
import re
import shutil
import subprocess
import warnings

import torch

from lightning_tts.errors import UserError, warn
from lightning_tts.launch.group import gather
from lightning_tts.launch.placement import Placement
from lightning_tts.log import counted

_OLDEST_CAPABILITY = 5.0
_PRECISIONS = ("32-true", "16-mixed", "bf16-mixed")  # from the one that most cards support
_INSTALL = (
    "pip install --force-reinstall {} torchaudio --index-url https://download.pytorch.org/whl/{}"
)


def nvidia_cards() -> list[tuple[str, float | None]]:
    """Each card's name and compute capability, from the driver, which torch may not reach."""
    program = shutil.which("nvidia-smi")
    for query in ("name,compute_cap", "name") if program else ():  # Old drivers lack the second.
        try:
            output = subprocess.run(
                [str(program), f"--query-gpu={query}", "--format=csv,noheader"],
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=20,
                check=True,
            ).stdout
        except (OSError, subprocess.SubprocessError):
            continue
        rows = (line.partition(",") for line in output.splitlines() if line.strip())
        return [
            (name, float(cc) if re.fullmatch(r" *\d+\.\d+", cc) else None) for name, _, cc in rows
        ]
    return []


def unusable_card(count: int = 1) -> str | None:
    """Why this torch cannot use one of the first `count` NVIDIA cards, and how to mend that."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = [] if visible in ("", "-1") else nvidia_cards()
    if not cards:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's own words for what is said below
        if torch.version.cuda is None or not torch.cuda.is_available():
            chosen = [
                card for index, card in enumerate(cards) if str(index) in (visible or "").split(",")
            ]
            cause = "it was built without CUDA"
            if torch.version.cuda:
                cause = (
                    f"the driver does not run its CUDA {torch.version.cuda} (a newer driver may)"
                )
            return _card_advice(*max(chosen or cards, key=lambda card: card[1] or 0), cause)
        oldest = min(
            (int(re.sub(r"\D", "", arch)) / 10 for arch in torch.cuda.get_arch_list()), default=0
        )
        # torch's order and choice of cards may differ from the driver's.
        for name, capability in map(_card, range(min(count, torch.cuda.device_count()))):
            if capability < oldest:
                return _card_advice(
                    name,
                    capability,
                    f"it needs compute capability {oldest}, and the card has {capability}",
                )
    return None


def require_working_card(device: torch.device) -> None:
    """Runs a kernel, so call it only in the process that will use the card."""
    try:
        if device.type == "cuda":
            (torch.ones(2, device=device) * 2).sum().item()
    except RuntimeError as error:
        if "kernel image" not in str(error) and "PTX" not in str(error):
            raise
        name, capability = _card(device.index)
        cause = f"it has no kernels for compute capability {capability}"
        raise UserError(_card_advice(name, capability, cause)) from None


def _card(index: int) -> tuple[str, float]:
    major, minor = torch.cuda.get_device_capability(index)
    return torch.cuda.get_device_name(index), major + minor / 10


def _card_advice(name: str, capability: float | None, cause: str) -> str:
    # CUDA 12.6 covers Maxwell to Hopper and older drivers, and 2.14 is the last torch built on it.
    build = ('"torch<2.15"', "cu126") if (capability or 0) < 10 else ("torch", "cu130")
    remedy = f"To use the card, run: {_INSTALL.format(*build)}"
    if capability and capability < _OLDEST_CAPABILITY:
        remedy = (
            f"No current build of torch runs on a card below {_OLDEST_CAPABILITY}. Choose another "
            "card with CUDA_VISIBLE_DEVICES, or the CPU with CUDA_VISIBLE_DEVICES=-1."
        )
    return f"torch {torch.__version__} cannot use the {name}: {cause}. {remedy}"


def choose_devices(count: int, accelerator: str = "auto") -> list[str]:
    """By default GPUs if torch can use any, and otherwise CPU processes."""
    if accelerator == "cpu":
        return ["cpu"] * count
    problem = unusable_card(count)
    num_gpus = 0 if problem else torch.cuda.device_count()
    if accelerator != "auto" and not num_gpus:
        raise UserError(f"trainer.accelerator={accelerator}: {problem or 'there is no GPU.'}")
    if problem:
        warn(f"{problem}\nUntil then, the CPU is used.")
    if 0 < num_gpus < count:
        raise UserError(
            f"--devices {count}: this machine has {counted(num_gpus, 'usable GPU')}. "
            f"Use --devices {num_gpus}: the model learns the same on any number."
        )
    return [f"cuda:{index}" if num_gpus else "cpu" for index in range(count)]


def choose_precision(setting: str, device: torch.device) -> str:
    """Lightning's name for `trainer.precision`."""
    if setting == "auto":
        # Not is_bf16_supported(), which counts slow emulation.
        major = torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else 0
        return "bf16-mixed" if major >= 8 else "16-mixed" if major == 7 else "32-true"
    return {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(setting, setting)


def agree_on_precision(setting: str, device: torch.device) -> str:
    """What the oldest card supports. A rank that scaled its loss alone would outweigh the rest."""
    return min(gather(choose_precision(setting, device)), key=_PRECISIONS.index)


def device_for(placement: Placement, accelerator: str = "auto") -> str:
    """The device of a rank that another launcher started."""
    # SLURM may show each task its own GPU and no other.
    sees_own_only = "SLURM_LOCALID" in os.environ and torch.cuda.device_count() == 1
    count = 1 if sees_own_only else placement.local_size
    return choose_devices(count, accelerator)[placement.local_rank % count]
