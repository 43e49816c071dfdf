"""Sets the threads and kernels of a process that we own."""

import logging
import os
import platform

import numpy as np
import torch

from lightning_tts.config.schema import Config

_CACHED_KERNELS = 16


def configure_process(config: Config, num_processes: int) -> None:
    """`num_processes` processes run on this machine."""
    _use_expandable_segments()
    # oneDNN keeps a compiled kernel for each of the last 1,024 shapes, and updates seldom repeat a
    # shape. Scattered through the heap, those also keep freed blocks from being merged.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(_CACHED_KERNELS))
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // num_processes, 1))
    for float_type in (np.float32, np.float64):
        np.finfo(float_type)  # NumPy 1 measures these once, and warns if denormals are off by then.
    torch.set_flush_denormal(True)  # Sharp attention is full of denormals, which are very slow.
    if config.trainer.reproducible:
        torch.set_num_threads(1)  # Threads change how a sum is split,
        torch.backends.cudnn.enabled = False  # and free memory which algorithm cuDNN takes.
    if config.trainer.deterministic or config.trainer.reproducible:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.backends.cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
    elif torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)  # We say what matters ourselves.


def _use_expandable_segments() -> None:
    """Updates of many lengths would fragment segments of a fixed size."""
    is_set_by_user = os.environ.keys() & {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"}
    # Windows lacks them, and they are reported to fail under WSL.
    is_on_windows = os.name == "nt" or "microsoft" in platform.release().lower()
    if torch.cuda.is_available() and not (is_set_by_user or is_on_windows):
        # Those variables are read once, which may have happened already. The call has moved.
        configure = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
        (configure or torch.cuda.memory._set_allocator_settings)("expandable_segments:True")
