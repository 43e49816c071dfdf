"""CUDA cards on a machine that has none: real `cuda` tensors, whose arithmetic the CPU does.

    python tests/simulated_gpu python -m pytest -n0 -m gpu
    python tests/simulated_gpu --cards "4096:7.5:GeForce GTX 1650" lightning-tts doctor

`runtime.c` stands in for the CUDA runtime and hands out host memory. So torch's own autocast,
scaler, generators and caching allocator run, with their real errors. `dispatch.py` stands in for
the kernels. The command's child processes get the same cards.

No CUDA kernel, cuBLAS, cuDNN or NCCL runs. So there are no timings, no TF32, no races and none of
a kernel's own limits, and the memory has no workspaces and none of an RNN layer's activations. A
context takes 300 MB. Each process has its cards to itself, and there is no nvidia-smi.

This file imports no torch, since the runtime must be loaded first.
"""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import platformdirs

TORCH_RELEASE = "2.14"  # Its private calls are used. .ci/run installs it.
CARDS_VARIABLE = "SIMULATED_GPUS"  # MEGABYTES:CAPABILITY[:NAME], with commas between cards
DRY_VARIABLE = "SIMULATED_GPU_DRY"
MISHAP_VARIABLE = "SIMULATED_GPU_MISHAP"  # see `mishaps`
IS_ACTIVE = CARDS_VARIABLE in os.environ

_HERE = Path(__file__).resolve().parent
_SOURCE = _HERE / "runtime.c"
_PACKAGES = Path(sysconfig.get_path("platlib"))
_HEADERS = _PACKAGES / "nvidia/cu13/include", _PACKAGES / "triton/backends/nvidia/include"
_LIBRARIES = "libcuda.so.1", "libnvidia-ml.so.1"  # torch opens both by name


def why_unavailable() -> str | None:
    """What this installation lacks for the simulation, if anything."""
    version = metadata.version("torch")
    if sys.platform != "linux" or not shutil.which("cc"):
        return "the simulated GPU needs Linux and a C compiler"
    if not version.startswith(f"{TORCH_RELEASE}.") or not all(x.is_dir() for x in _HEADERS):
        return f"the simulated GPU needs PyPI's torch {TORCH_RELEASE} for CUDA 13, not {version}"
    return None


def environment(cards: str, is_dry: bool = False) -> dict[str, str]:
    """Variables under which every Python process has those cards.

    is_dry: skip the arithmetic on large tensors. Counts and memory stay right, and values do not.
    """
    paths = [str(_HERE / "startup"), str(_HERE.parent), os.environ.get("PYTHONPATH")]
    variables = {CARDS_VARIABLE: cards, DRY_VARIABLE: "1" * is_dry}
    return variables | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def install() -> None:
    """Give this process the cards. Call before torch is imported."""
    for name in _LIBRARIES:
        ctypes.CDLL(str(_compiled(name)), ctypes.RTLD_GLOBAL)
    from simulated_gpu import dispatch, libraries, mishaps

    libraries.install()
    mishaps.install()
    dispatch.Kernels().__enter__()


def _compiled(name: str) -> Path:
    version = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:16]
    library = platformdirs.user_cache_path("simulated-gpu", version=version) / name
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        partial = library.with_name(f"{name}.{os.getpid()}")  # Processes may build side by side.
        options = ["-shared", "-fPIC", f"-Wl,-soname,{name}", *(f"-I{x}" for x in _HEADERS)]
        subprocess.run(["cc", *options, "-o", partial, _SOURCE], check=True)
        partial.replace(library)
    return library
