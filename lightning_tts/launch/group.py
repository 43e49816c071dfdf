"""Joins the ranks into one torch.distributed process group."""

import os
import socket
from contextlib import suppress
from datetime import timedelta

import torch
import torch.distributed as dist

from lightning_tts.launch.placement import STORE_VARIABLE, Placement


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
    elif attempt := os.environ.get("TORCHELASTIC_RESTART_COUNT"):
        # torchrun keeps its store across restarts, with the dead ranks' addresses in it.
        shared, _, _ = next(dist.rendezvous("env://", rank, world_size, timeout=timeout))
        store = dist.PrefixStore(f"attempt-{attempt}", shared)
    dist.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=timeout)


def _stay_on_loopback() -> None:
    with suppress(OSError, StopIteration):  # Windows has no interface of such a name.
        name = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, name)
