"""Clocks and meters for the benchmarks. They share no code with the package's own meter."""

import os
import time
from collections.abc import Callable

import torch

from lightning_tts.devices import choose_device

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler announces every start and stop.
DEVICE = choose_device(None)
Work = Callable[[], object]


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Work) -> float:
    began = now()
    work()
    return now() - began


def paired_seconds(works: list[Work], rounds: int) -> list[float]:
    """Each one's best time, taking turns so that a busy moment does not favour one."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def peak_mb(work: Work) -> float:
    """The most that the allocator held at once for `work`, in millions of bytes."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    live = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    return peak / 1e6


def matmul_gflops() -> float:
    size = 8192 if DEVICE.type == "cuda" else 2048
    x = torch.randn(size, size, device=DEVICE)
    return 2 * size**3 / paired_seconds([lambda: x @ x], 5)[0] / 1e9
