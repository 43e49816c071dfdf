"""The peak memory of a computation, above what was in use before it."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import torch

# A private import, since nothing public sees allocations inside backward without
# taking over the profiler. tests/memory compares this meter with the profiler.
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_tts.memory.failures import is_out_of_memory, release_memory

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}
_PRODUCTS |= {"_linear_pointwise"}  # oneDNN's


def peak_bytes(
    work: Callable[[], object],
    device: torch.device,
    max_bytes: float = math.inf,
    prepare: Callable[[], object] = lambda: None,
) -> float:
    """Infinite if `work` runs out of memory or passes `max_bytes`.

    `prepare` runs first, and what it allocates is not counted.
    On a CPU, products and convolutions are skipped, so what `work` computes is meaningless.
    """
    try:
        prepare()
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
            before = torch.cuda.memory_allocated(device)
            work()
            peak = torch.cuda.max_memory_allocated(device) - before
            return peak if peak <= max_bytes else math.inf
        with _DryRun(max_bytes) as meter:
            work()
        return meter.peak
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    release_memory()
    return math.inf


def _tensors(values: Any) -> list[torch.Tensor]:
    values = values if isinstance(values, (list, tuple)) else [values]
    return [value for value in values if isinstance(value, torch.Tensor)]


class _DryRun(TorchDispatchMode):
    def __init__(self, max_bytes: float) -> None:
        super().__init__()
        self.max_bytes, self.live, self.peak = max_bytes, 0, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__.partition(".")[0]
        if name == "_reorder_linear_weight":  # The real copy has no storage to count.
            result = torch.empty_like(args[0])
        elif name.rstrip("_") not in _PRODUCTS:
            result = func(*args, **kwargs)
        elif name.endswith("_") or "out" in kwargs:
            result = kwargs.get("out", args[0])
        else:
            result = _zeros_for(func, name, args)
        if func.is_view:
            return result
        given = {x.untyped_storage().data_ptr() for x in _tensors([*args, *kwargs.values()])}
        made = 0
        for storage in (x.untyped_storage() for x in _tensors(result)):
            if storage.data_ptr() not in given:
                given.add(storage.data_ptr())
                made += storage.nbytes()
                weakref.finalize(storage, self._freed, storage.nbytes())
        self.live += made
        # These kernels work on copies of their operands in a layout of their own.
        copies = name.startswith(("convolution", "mkldnn_rnn"))
        workspace = made + sum(x.nbytes for x in _tensors(args)) if copies else 0
        if name == "_linear_pointwise" and not args[0].is_contiguous():
            workspace = args[0].nbytes
        self.peak = max(self.peak, self.live + workspace)
        if self.peak > self.max_bytes:
            raise torch.OutOfMemoryError("over memory.limit")
        return result

    def _freed(self, size: int) -> None:
        self.live -= size


def _zeros_for(func: Any, name: str, args: Any) -> Any:
    if name.endswith("mm"):
        return args[-1].new_zeros(*args[-2].shape[:-1], args[-1].shape[-1])
    if name == "_linear_pointwise":
        return args[0].new_zeros(*args[0].shape[:-1], len(args[1]))
    if name == "convolution":
        shape = func(*(x.to("meta") if isinstance(x, torch.Tensor) else x for x in args)).shape
        return args[0].new_zeros(shape[0], *shape[2:], shape[1]).movedim(-1, 1)  # channels last
    _, inputs, weight, *_, wanted = args
    parts = zip((inputs, weight, weight.new_empty(len(weight))), wanted, strict=True)
    return tuple(torch.zeros_like(part) if is_wanted else None for part, is_wanted in parts)
