"""Gets a process and a module ready to train on one device."""

import logging
import os
import warnings

import numpy as np
import torch

from lightning_tts.config.schema import Config
from lightning_tts.config.units import format_bytes
from lightning_tts.errors import UserError
from lightning_tts.launch.devices import choose_precision
from lightning_tts.memory.failures import is_out_of_memory
from lightning_tts.text.symbols import Symbols
from lightning_tts.training.ctc import CTCModule
from lightning_tts.training.module import AUTOCAST_TYPES, SpeechModule
from lightning_tts.training.tacotron2 import Tacotron2Module


def configure_process(config: Config, sharers: int) -> None:
    """Call before CUDA is first used. `sharers` processes run on this machine."""
    if os.name != "nt":  # Windows lacks it. Updates of many lengths would fragment fixed segments.
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // sharers, 1))
    for float_type in (np.float32, np.float64):
        np.finfo(float_type)  # NumPy 1 measures these once, and warns if denormals are off by then.
    torch.set_flush_denormal(True)  # Sharp attention is full of denormals, which are very slow.
    if config.trainer.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.backends.cudnn.allow_tf32 = False
    elif torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)  # We say what matters ourselves.
    # The finder's stand-in Trainer is on the CPU on purpose.
    warnings.filterwarnings("ignore", "GPU available but not used")


def make_module(
    config: Config, symbols: Symbols, device: torch.device, resuming: bool = False
) -> SpeechModule:
    module = (Tacotron2Module if config.is_tts else CTCModule)(config, symbols, resuming=resuming)
    module.autocast_type = AUTOCAST_TYPES.get(choose_precision(config.trainer.precision, device))
    try:
        return module.to(device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        size = format_bytes(sum(weight.nbytes for weight in module.parameters()))
        raise UserError(
            f"the weights alone ({size}) do not fit on {device}. Close other programs that use "
            "it, raise memory.limit, or use --config small."
        ) from None
