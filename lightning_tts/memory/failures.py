"""Tells lack of memory, in its disguises, from other errors."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import torch

from lightning_tts.config.units import MB
from lightning_tts.errors import first_line, warn
from lightning_tts.memory.budget import spare_bytes

T = TypeVar("T")

_OUT_OF_MEMORY = re.compile(
    "|".join(
        [
            r"out of memory",  # CUDA, HIP, MPS, XPU
            r"_ALLOC(ATION)?_FAILED",  # cuBLAS, cuDNN, cuFFT, cuRAND, hipBLAS
            r"miopenStatusAllocFailed|rocblas_status_memory_error|hipErrorOutOfMemory",
            # cuDNN found no convolution algorithm whose workspace fits.
            r"No algorithm worked|Unable to find a valid cuDNN algorithm",
            # A library could not allocate its own state.
            r"CUBLAS_STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR|CUFFT_INTERNAL_ERROR",
            r"DefaultCPUAllocator|not enough memory|can(no|')t allocate memory|bad[_ ]alloc",
            r"could not (create|execute) a primitive$",  # oneDNN; a "primitive descriptor" is not
        ]
    ),
    re.IGNORECASE,
)
# Lack of memory, or a cuDNN that does not match torch or the card.
_AMBIGUOUS = re.compile(r"unable to find an engine|CUDNN_STATUS_NOT_INITIALIZED")
_CUDNN_REFUSAL = re.compile(
    r"CUDNN_STATUS_(BAD_PARAM|NOT_SUPPORTED|SUBLIBRARY)|cuDNN version.*(incompat|not compatible)"
)
_SPARE_BYTES = 512 * MB
# After one of these, every later call in the process fails, whatever its message says.
_DEAD_CONTEXT = re.compile(
    r"launch failure|illegal (memory access|instruction)|device-side assert|misaligned address"
    r"|launch timed out|uncorrectable ECC"
)


def is_out_of_memory(error: BaseException) -> bool:
    """Call while the failed work's tensors are alive: within the `except` block."""
    if isinstance(error, (torch.OutOfMemoryError, MemoryError)):
        return True
    text = str(error).strip()
    if _AMBIGUOUS.search(text):
        return not _has_memory_to_spare()
    is_library_error = isinstance(error, (RuntimeError, OSError))
    return is_library_error and bool(_OUT_OF_MEMORY.search(text)) and not _DEAD_CONTEXT.search(text)


def release_memory() -> None:
    """Return cached blocks. If the error was really a dead CUDA context, this raises."""
    for device in _cards_in_use():
        with torch.cuda.device(device):
            torch.cuda.synchronize()
            torch.cuda.empty_cache()


def give_up_cudnn(error: BaseException) -> str | None:
    """If cuDNN failed, and not for memory, turn it off and return what to tell the user."""
    is_mismatch = _CUDNN_REFUSAL.search(str(error)) or (
        _AMBIGUOUS.search(str(error)) and _has_memory_to_spare()
    )
    if not is_mismatch or not torch.backends.cudnn.enabled:
        return None
    torch.backends.cudnn.enabled = False
    version = "that cannot be loaded"
    with suppress(RuntimeError):  # Asking raises, if it is not the one that torch was built with.
        version = str(torch.backends.cudnn.version())
    return (
        f"{first_line(error).rstrip('. ')}. Trying again without cuDNN, which is slower. This is "
        f"usually a mismatch of libraries: torch {torch.__version__}, CUDA {torch.version.cuda}, "
        f"cuDNN {version}. `lightning-tts doctor` checks them."
    )


def _cards_in_use() -> list[torch.device]:
    """Touching any other would put a CUDA context on it."""
    indices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return [torch.device("cuda", index) for index in indices if torch.cuda.memory_reserved(index)]


def _has_memory_to_spare() -> bool:
    return all(spare_bytes(x) > _SPARE_BYTES for x in _cards_in_use() or [torch.device("cpu")])


def on_device_or_cpu(device: torch.device, work: Callable[[torch.device], T]) -> T:
    """Run `work` on the device, or on the CPU if the device has no room for it."""
    try:
        return work(device)
    except RuntimeError as error:
        if advice := give_up_cudnn(error):
            warn(advice)
        elif device.type == "cpu" or not is_out_of_memory(error):
            raise
        else:
            warn(f"there is no room on {device} ({first_line(error)}). Using the CPU.")
            device = torch.device("cpu")
    release_memory()
    return on_device_or_cpu(device, work)
