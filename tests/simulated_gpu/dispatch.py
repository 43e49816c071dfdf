"""Stands in for CUDA's kernels: refuses what they refuse, runs the CPU's, and counts."""

import os
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from simulated_gpu import DRY_VARIABLE, dry, mishaps, operators
from simulated_gpu.tensors import CPU, list_tensors, map_tensors, on_host

_OLDEST_CAPABILITY = 7, 5  # that this build of torch has kernels for
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_WITHOUT_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_WITHOUT_KERNEL |= {"_unsafe_view", "unsafe_split", "set_", "resize_", "record_stream"}
_WITHOUT_KERNEL |= {"is_pinned", "is_same_size", "is_set_to"}
_COPIES = {"copy_", "_to_copy"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# How often the host waits within a kernel. CTC copies both lengths, in each direction.
_WAITS = dict.fromkeys(["_local_scalar_dense", "equal", "nonzero", "masked_select"], 1)
_WAITS |= {"_unique2": 1, "unique_consecutive": 1, "_ctc_loss": 2, "_ctc_loss_backward": 2}
_LIBRARY_FOLDERS = str(Path(torch.__file__).parent) + os.sep, str(Path(__file__).parent)

counts: Counter[str] = Counter()  # "kernels", and "views" for all operators that launch none
waits: Counter[str] = Counter()  # of the host for the card, by the line that caused them


class Kernels(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares seconds of importing it

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name, kind = kwargs or {}, operator._opname, _kind(operator)
        tensors, target = list_tensors([*args, *kwargs.values()]), kwargs.get("device")
        cards = [x.device for x in tensors if x.is_cuda]
        is_ours = cards or (target and target.type == "cuda")
        if not is_ours or kind == "foreign":
            return operator(*args, **kwargs)
        if kind == "composite":  # Autograd takes these apart, except in inference mode.
            with self:
                return operator._op_dk(_COMPOSITE, *args, **kwargs)
        if kind == "view":
            counts["views"] += 1
            _count_waits(name == "lift_fresh")  # `torch.tensor(..., device=...)` has copied.
            return operator(*args, **kwargs)
        if name.startswith("_use_"):  # cuDNN's own CTC
            return False

        device = target or (args[0].device if name == "copy_" else cards[0])
        counts["kernels"] += 1
        mishaps.before_kernel()
        if name not in _COPIES and _capability(device) < _OLDEST_CAPABILITY:
            raise torch.AcceleratorError(
                "CUDA error: no kernel image is available for execution on the device"
            )
        _require_one_device(name, args, tensors)
        operators.require_one_dtype(name, tensors)
        _count_waits(_num_waits(name, args, kwargs, device))
        if os.environ.get(DRY_VARIABLE) and dry.is_skipped(name, tensors):
            return dry.results(operator, args, kwargs, device)
        if kind == "random":
            with _drawing_from(kwargs.pop("generator", None), device):
                return _run(operator.overloadpacket, name, args, kwargs, tensors, device)
        return _run(operator, name, args, kwargs, tensors, device)


@cache
def _kind(operator) -> str:
    name = operator._opname
    if operator.namespace not in ("aten", "fsdp"):
        return "foreign"  # such as a collective, which has its own way with the tensors
    if operator.has_kernel_for_dispatch_key(_COMPOSITE):
        return "composite"
    if operator.is_view or name in _WITHOUT_KERNEL or torch.Tag.inplace_view in operator.tags:
        return "view"
    is_random = torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in name
    return "random" if is_random else "kernel"


@cache
def _capability(device: torch.device) -> tuple[int, int]:
    return torch.cuda.get_device_capability(device)


def _run(operator, name, args, kwargs, tensors, device):
    """The CPU's kernel works on the card's own memory, and what it makes is copied there."""
    views = {id(x): on_host(x) for x in tensors}
    owners = {id(views[id(x)]): x for x in tensors}
    args, kwargs = map_tensors(lambda x: views[id(x)], (args, kwargs))
    if device.type == "cuda" and "device" in kwargs:
        kwargs["device"] = CPU

    def on_card(result: Tensor) -> Tensor:
        x = owners.get(id(result))
        if x is None and device.type != "cuda":
            return result
        if x is not None and x.shape == result.shape:
            return x
        x = torch.empty_like(result, device=device) if x is None else x.resize_(result.shape)
        on_host(x).copy_(result)
        return x

    results = operators.compute(operator, name, args, kwargs)
    if name == "_pack_padded_sequence":
        return on_card(results[0]), results[1]  # The batch sizes stay on the host.
    return map_tensors(on_card, results)


def _require_one_device(name, args, tensors) -> None:
    if name == "_pack_padded_sequence" and args[1].is_cuda:
        raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor")
    if name in _COPIES or name.startswith(("_ctc_loss", "_pack_padded")) or name.endswith("_like"):
        return
    if name in _INDEXING and args[0].is_cuda:
        tensors = list_tensors([args[0], args[2:]])  # The indices may be on the host.
    # So may a single number, unless it is written to.
    written = args[0] if name.endswith("_") else None
    devices = {x.device for x in tensors if x.is_cuda or x.ndim or x is written}
    if len(devices) > 1:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {name} got {devices}"
        )


def _num_waits(name, args, kwargs, device) -> int:
    if name in _COPIES:
        source = args[name == "copy_"]
        is_queued = kwargs.get("non_blocking") or args[2:] == (True,)
        is_fill = name == "copy_" and source.is_cpu and not source.ndim
        return source.device.type != device.type and not (is_queued or is_fill)
    if name in _INDEXING:
        return any(x.is_cpu or x.dtype == torch.bool for x in list_tensors(args[1]))
    return _WAITS.get(name, 0)


def _count_waits(number: int) -> None:
    if number:
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
            frame = frame.f_back
        waits[f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"] += number


@contextmanager
def _drawing_from(generator: torch.Generator | None, device: torch.device):
    """The CPU draws what follows from the card's generator, which moves on."""
    generator = generator or torch.cuda.default_generators[device.index or 0]
    if generator.device.type != "cuda":
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(hash((generator.initial_seed(), offset)) % 2**32)
        yield
