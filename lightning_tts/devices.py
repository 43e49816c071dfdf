"""Which devices are used, and in what precision: for commands and library calls alike."""

import os
import re
import shutil
import subprocess
import warnings

import torch

from lightning_tts.errors import UserError, warn
from lightning_tts.log import counted
from lightning_tts.memory.failures import give_up_cudnn

AUTOCAST_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}  # by precision
_OLDEST_CAPABILITY = 5.0
_OLDEST_CUDNN_CAPABILITY = 7.5
# Turing cards without tensor cores. fp16 gains little there, and is reported to give NaN.
_NO_TENSOR_CORES = re.compile(r"GTX 16\d\d|\bT\d{3,4}\b|\bMX ?[45]50|CMP 30HX")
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


def survey_cards() -> tuple[list[str], list[str]]:
    """The cards that this torch can use, and for the others why not and how to mend that."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's own words for what is said here
        if not torch.cuda.is_available():
            return [], _unreachable_cards()
        built_for = [] if torch.version.hip else torch.cuda.get_arch_list()
        oldest = min((int(re.sub(r"\D", "", arch)) / 10 for arch in built_for), default=0)
        cards = list(map(_card, range(torch.cuda.device_count())))
    usable, problems = [], []
    for index, (name, capability) in enumerate(cards):
        if capability >= oldest:
            usable.append(f"cuda:{index}")
        else:
            cause = f"it needs compute capability {oldest}, and the card has {capability}"
            problems.append(_card_advice(name, capability, cause))
    return usable, problems


def _unreachable_cards() -> list[str]:
    """Advice for the best card that the driver lists, if it lists any."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or not (cards := nvidia_cards()):
        return []
    chosen = [card for index, card in enumerate(cards) if str(index) in (visible or "").split(",")]
    cause = "it was built without CUDA"
    if torch.version.cuda:
        cause = f"the driver does not run its CUDA {torch.version.cuda} (a newer driver may)"
    return [_card_advice(*max(chosen or cards, key=lambda card: card[1] or 0), cause)]


def require_working_card(device: torch.device) -> None:
    """Runs a kernel and loads cuDNN, so call it only in the process that will use the card."""
    if device.type != "cuda":
        return
    name, capability = _card(device.index)
    try:
        probe = torch.ones(2, device=device) * 2
        probe.sum().item()
        torch.backends.cudnn.is_acceptable(probe)
    except RuntimeError as error:
        if "kernel image" in str(error) or "PTX" in str(error):
            cause = f"it has no kernels for compute capability {capability}"
            raise UserError(_card_advice(name, capability, cause)) from None
        if "devices with SM" in str(error) and capability >= _OLDEST_CUDNN_CAPABILITY:
            return  # torch says that once, of the machine's oldest card. cuDNN runs on this one.
        if not (advice := give_up_cudnn(error)):
            raise
        warn(advice)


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
    """By default the first GPUs that torch can use, or CPU processes if there is none."""
    if accelerator == "cpu":
        return ["cpu"] * count
    usable, problems = survey_cards()
    if not usable and accelerator == "auto":
        if problems:
            warn(f"{problems[0]}\nUntil then, the CPU is used.")
        return ["cpu"] * count
    if not usable:
        cause = problems[0] if problems else "there is no GPU."
        raise UserError(f"trainer.accelerator={accelerator}: {cause}")
    if len(usable) < count:
        shortage = (
            f"--devices {count}: this machine has {counted(len(usable), 'usable GPU')}. "
            f"Use --devices {len(usable)}: the model learns the same on any number."
        )
        raise UserError("\n".join([shortage, *problems]))
    return usable[:count]


def choose_device(wanted: str | torch.device | None) -> torch.device:
    """The one that is wanted, with its index. For None, the one that a command would take."""
    device = torch.device(wanted or choose_devices(1)[0])
    if device.type != "cuda":
        return device
    if (device.index or 0) >= torch.cuda.device_count() or not torch.cuda.is_available():
        usable, problems = survey_cards()
        choice = f"device {wanted}: torch has no such GPU. Use {' or '.join([*usable, 'cpu'])}."
        raise UserError("\n".join([choice, *problems]))
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def choose_precision(setting: str, device: torch.device) -> str:
    """Lightning's name for `trainer.precision`."""
    if setting != "auto":
        return {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(setting, setting)
    name, capability = _card(device.index) if device.type == "cuda" else ("", 0)
    if capability >= 8:  # Not is_bf16_supported(), which counts slow emulation.
        return "bf16-mixed"
    return "16-mixed" if capability >= 7 and not _NO_TENSOR_CORES.search(name) else "32-true"


def describe_precision(precision: str, device: torch.device) -> str:
    """It names TF32, whose products keep 10 of fp32's 23 bits, where that is in use."""
    is_allowed = precision == "32-true" and torch.get_float32_matmul_precision() != "highest"
    has_tf32 = is_allowed and device.type == "cuda" and _card(device.index)[1] >= 8
    return f"{precision} with TF32 products" if has_tf32 else precision
