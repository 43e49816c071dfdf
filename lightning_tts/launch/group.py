"""Joins the ranks into one torch.distributed process group."""

import os
import socket
import time
import uuid
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist

from lightning_tts.launch.placement import STORE_VARIABLE, Placement

T = TypeVar("T")

_POLL_SECONDS = 0.05


def join_group(placement: Placement, device: torch.device, timeout: timedelta) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if placement.world_size == 1:
        return
    backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    rank, world_size = placement.rank, placement.world_size
    if world_size == placement.local_size:
        _stay_on_loopback()
    # A file, since torch's TCP store listens on every interface whatever address it is given.
    store: dist.Store | None = None
    if path := os.environ.get(STORE_VARIABLE):
        store = dist.FileStore(path, world_size)
        store.set_timeout(timeout)
    elif "TORCHELASTIC_RESTART_COUNT" in os.environ:
        shared, _, _ = next(dist.rendezvous("env://", rank, world_size, timeout=timeout))
        store = dist.PrefixStore(agree_on_prefix(shared, rank, world_size, timeout), shared)
    dist.init_process_group(
        backend,
        store=store,
        rank=rank,
        world_size=world_size,
        timeout=timeout,
        device_id=device if backend == "nccl" else None,
    )


def agree_on_prefix(store: dist.Store, rank: int, world_size: int, timeout: timedelta) -> str:
    """A prefix that no earlier attempt has used.

    torchrun keeps its store across restarts, with the dead ranks' addresses in it, and each node
    counts its own restarts. So each rank asks the first under a key that it has just made up.
    """
    token = uuid.uuid4().hex
    if rank:
        store.set(f"question/{rank}", token)
        prefix = store.get(f"answer/{token}").decode()
        store.set(f"{prefix}/received/{rank}", "")
        return prefix
    deadline = time.monotonic() + timeout.total_seconds()
    for other in range(1, world_size):
        while not store.check([f"{token}/received/{other}"]):
            if time.monotonic() > deadline:
                raise TimeoutError(f"rank {other} has not joined")
            store.set(f"answer/{store.get(f'question/{other}').decode()}", token)
            time.sleep(_POLL_SECONDS)
    return token


def gather(value: T) -> list[T]:
    """Every rank's value. It uses no all-reduce, which Windows lacks for CUDA tensors."""
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def rank_and_world_size() -> tuple[int, int]:
    """0 and 1 outside a process group."""
    is_joined = dist.is_available() and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size()) if is_joined else (0, 1)


def reduces_through_host(device: torch.device) -> bool:
    """Without NCCL, as on Windows, gloo may crash on an all-reduce of CUDA tensors."""
    return device.type == "cuda" and not dist.is_nccl_available()


def _stay_on_loopback() -> None:
    with suppress(OSError, StopIteration):  # Windows has no interface of such a name.
        name = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, name)
