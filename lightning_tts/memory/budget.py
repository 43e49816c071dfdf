"""How many bytes one device may use."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from lightning_tts.config.units import AUTO, MB, format_bytes, parse_memory
from lightning_tts.errors import warn

CUDA_CONTEXT_BYTES = 424 * MB  # an allowance for the context and its libraries; not torch's to cap
CUDA_HEADROOM = 0.92  # for NCCL, and for kernels that load later
_CPU_HEADROOM = 0.6  # malloc holds up to 1.4 times what tensors need, and the loader needs some
# For each version of cgroups: folder, limit, usage, and the page cache within that usage.
_CGROUPS = [
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
]


def container_memory(
    mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> list[tuple[int, int]]:
    """Free and total bytes under each cgroup above this process, as in Docker or SLURM."""
    groups = {Path()}
    with suppress(OSError):
        for line in membership.read_text(encoding="utf-8").splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {group, *group.parents}
    found = []
    for controller, limit_name, usage_name, cache_name in _CGROUPS:
        for folder in (mount / controller / group for group in groups):
            with suppress(OSError, ValueError):  # not this version, or "max"
                limit, usage = (
                    int((folder / name).read_bytes()) for name in (limit_name, usage_name)
                )
                with suppress(OSError, ValueError):
                    words = (folder / "memory.stat").read_text(encoding="utf-8").split()
                    usage -= int(words[words.index(cache_name) + 1])
                found.append((max(limit - usage, 0), limit))
    return found


def free_and_total_bytes(device: torch.device) -> tuple[int, int]:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)
    host = psutil.virtual_memory()
    frees, totals = zip((host.available, host.total), *container_memory(), strict=True)
    return min(frees), min(totals)


def spare_bytes(device: torch.device) -> int:
    """What this process could still allocate."""
    free, total = free_and_total_bytes(device)
    if device.type != "cuda":
        return free
    cap = int(total * torch.cuda.get_per_process_memory_fraction(device))
    return min(free, cap - torch.cuda.memory_reserved(device))


def memory_budget(
    limit: str | None, device: torch.device, index: int = 0, num_processes: int = 1
) -> int:
    """Resolve `memory.limit` to bytes for the `index`th of a machine's `num_processes`."""
    free, total = free_and_total_bytes(device)
    if device.type == "cpu":
        free, total = free // num_processes, total // num_processes
    allowed = int(free * (CUDA_HEADROOM if device.type == "cuda" else _CPU_HEADROOM))
    if limit not in (None, AUTO):
        parts = str(limit).split(",")
        if len(parts) > num_processes and index == 0:
            warn(f"memory.limit has {len(parts)} sizes, and only the first {num_processes} apply.")
        wanted = parse_memory(parts[index % len(parts)], total)
        if wanted > free:
            warn(
                f"memory.limit is {format_bytes(wanted)}, but only {format_bytes(free)} is free on "
                f"{device}. It is lowered to {format_bytes(allowed)}."
            )
        allowed = wanted if wanted <= free else allowed
    return allowed


def claim_memory(
    limit: str | None, device: torch.device, index: int = 0, num_processes: int = 1
) -> int:
    """`memory_budget`. On a GPU, any limit but None also caps the whole process from now on."""
    allowed = memory_budget(limit, device, index, num_processes)
    if device.type == "cuda" and limit is not None:
        _cap(device, allowed)
    return allowed


@contextmanager
def capped(device: torch.device, more_bytes: float | None) -> Iterator[None]:
    """Within, the process may take this much more of a GPU, if it is free. None changes nothing."""
    if device.type != "cuda" or more_bytes is None:
        yield
        return
    before = torch.cuda.get_per_process_memory_fraction(device)
    torch.cuda.empty_cache()
    free, _ = free_and_total_bytes(device)
    _cap(device, torch.cuda.memory_reserved(device) + min(max(more_bytes, 0), free))
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, device)


def _cap(device: torch.device, num_bytes: float) -> None:
    # Past a full card, Windows' driver spills into system memory and crawls.
    _, total = free_and_total_bytes(device)
    torch.cuda.set_per_process_memory_fraction(min(num_bytes / total, 1.0), device)


def bytes_in_use(device: torch.device) -> int:
    """For display: the allocator's peak on a GPU, the process's resident set on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return psutil.Process().memory_info().rss
