"""Reports on the installation, and tries on each device what training will need."""

import multiprocessing
import os
import platform
import re
import tempfile
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from importlib import metadata
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F

from lightning_tts.config.units import format_bytes
from lightning_tts.devices import (
    AUTOCAST_TYPES,
    choose_precision,
    require_working_card,
    survey_cards,
)
from lightning_tts.errors import UserError, first_line
from lightning_tts.launch.group import join_group, reduces_through_host
from lightning_tts.launch.placement import STORE_VARIABLE, Placement
from lightning_tts.log import logger
from lightning_tts.memory.budget import free_and_total_bytes
from lightning_tts.memory.failures import give_up_cudnn, is_out_of_memory
from lightning_tts.version import __version__

_PACKAGES = ("torch", "torchaudio", "pytorch-lightning", "lhotse", "soundfile", "omegaconf")
_ALL_REDUCE_SECONDS = 90


def examine() -> bool:
    """Print the report. Returns whether all is well."""
    logger.info(
        f"lightning-tts {__version__}, Python {platform.python_version()}, {platform.platform()}"
    )
    logger.info(", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES))
    gpus, problems = survey_cards()
    logger.info("\n".join([f"torch's CUDA: {torch.version.cuda or 'none'}", *problems]))
    results = [
        bool(gpus or not problems),
        _attempt("import torchaudio and lhotse", _import_libraries),
    ]
    for device in map(torch.device, gpus or ["cpu"]):
        free, total = map(format_bytes, free_and_total_bytes(device))
        name = torch.cuda.get_device_name(device) if gpus else f"{torch.get_num_threads()} threads"
        precision = choose_precision("auto", device)
        logger.info(f"{device} ({name}): {free} free of {total}; trains in {precision}")
        results.append(_attempt("kernels", partial(require_working_card, device)))
        for title, trial in _TRIALS.items():
            results.append(_attempt(title, partial(_compare_with_cpu, trial, device, precision)))
    devices = gpus if len(gpus) > 1 else ["cpu", "cpu"]
    results.append(_attempt(f"all-reduce on {', '.join(devices)}", lambda: _all_reduce(devices)))
    return all(results)


def _attempt(title: str, trial: Callable[[], None]) -> bool:
    try:
        trial()
    except Exception as error:
        logger.info(f"  {title}: FAILED: {first_line(error)}\n    {explain(error)}")
        if give_up_cudnn(error):
            _attempt(f"{title} without cuDNN", trial)
        return False
    logger.info(f"  {title}: ok")
    return True


def explain(error: Exception) -> str:
    if is_out_of_memory(error):
        return "The device has almost no free memory. Close other programs that use it."
    if isinstance(error, FloatingPointError):
        return "Update the driver. If half precision failed, train with trainer.precision=32."
    if isinstance(error, TimeoutError):
        return "The ranks cannot reach each other. Try NCCL_P2P_DISABLE=1, and check the firewall."
    if re.search("cudnn|unable to find an engine", str(error).lower()):
        return "This is a mismatch of libraries. Clear LD_LIBRARY_PATH, or reinstall torch."
    if isinstance(error, UserError) or "kernel image" in str(error):
        return "This torch was not built for this card. See docs/memory.md for one that is."
    return "Reinstall torch and torchaudio together, from one index, and update the driver."


def _import_libraries() -> None:
    import lhotse  # noqa: F401
    import torchaudio  # noqa: F401


def _convolution(x: torch.Tensor) -> torch.Tensor:
    return F.conv1d(x, x[:2, :, :3]).square().mean()


def _lstm(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.LSTM(x.shape[2], 8).to(x.device)(x)[0].square().mean()


def _lstm_cell(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.LSTMCell(x.shape[2], 8).to(x.device)(x.flatten(0, 1))[0].square().mean()


def _ctc(x: torch.Tensor) -> torch.Tensor:
    steps, batch, _ = x.shape
    tokens = torch.ones(batch, 1, dtype=torch.long, device=x.device)
    return F.ctc_loss(x.log_softmax(2), tokens, [steps] * batch, [1] * batch)  # type: ignore[arg-type]


_TRIALS = {"convolution": _convolution, "LSTM": _lstm, "LSTM cell": _lstm_cell, "CTC": _ctc}


def _compare_with_cpu(
    trial: Callable[[torch.Tensor], torch.Tensor], device: torch.device, precision: str
) -> None:
    gradients = []
    for place, dtype in [(torch.device("cpu"), None), (device, AUTOCAST_TYPES.get(precision))]:
        torch.manual_seed(0)
        x = torch.randn(12, 4, 16, requires_grad=True)
        with torch.autocast(place.type, dtype, enabled=dtype is not None):
            loss = trial(x.to(place))
        gradients.append(torch.autograd.grad(loss, x)[0])
    if not (gradients[0] - gradients[1]).norm() <= 0.02 * gradients[0].norm():
        raise FloatingPointError(f"the gradient in {precision} differs from the CPU's")


def _all_reduce(devices: list[str]) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        jobs = [(rank, devices, str(Path(folder, "store"))) for rank in range(len(devices))]
        with multiprocessing.get_context("spawn").Pool(len(devices)) as workers:
            try:
                sums = workers.starmap_async(_add_ones, jobs, 1).get(_ALL_REDUCE_SECONDS)
            except multiprocessing.TimeoutError:
                raise TimeoutError(f"no answer in {_ALL_REDUCE_SECONDS} s") from None
    if set(sums) != {len(devices)}:
        raise RuntimeError(f"the sums are {sums}")


def _add_ones(rank: int, devices: list[str], store: str) -> float:
    os.environ[STORE_VARIABLE], device = store, torch.device(devices[rank])
    placement = Placement(rank, len(devices), rank, len(devices))
    join_group(placement, device, timedelta(seconds=_ALL_REDUCE_SECONDS))
    total = torch.ones(1, device="cpu" if reduces_through_host(device) else device)
    dist.all_reduce(total)
    return total.item()
