"""What Tacotron2's training asks of a GPU's host, counted in fp16 beside torchaudio's.

    python tests/simulated_gpu --cards 16384:7.5 --dry python benchmarks/gpu_operators.py

Prints a table of docs/benchmarks.md. A view is any operator that launches no kernel, and a cuDNN
layer counts as one operator.
"""

import contextlib
import io
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from contestants import loss, ours, peer, random_batch
from measure import DEVICE
from real_trainer import noise_corpus
from simulated_gpu import dispatch

from lightning_tts.config import load_config
from lightning_tts.launch.entrypoint import Entrypoint
from lightning_tts.launch.heartbeat import Heartbeat
from lightning_tts.launch.placement import Placement
from lightning_tts.launch.start import opened_run
from lightning_tts.training.fit import fit

ROWS, SECONDS, FRAMES, TOKENS = 32, 6.56, 566, 100  # the recipe's update, of LJSpeech's mean clip


def totals() -> np.ndarray:
    """Kernels, all operators, and waits so far."""
    return np.array([dispatch.counts["kernels"], dispatch.counts.total(), dispatch.waits.total()])


def counted(work: Callable[[], object]) -> np.ndarray:
    work()  # The first time also makes what is kept.
    before = totals()
    work()
    return totals() - before


def half_loss(model: torch.nn.Module, batch: object, recompute: bool = False) -> torch.Tensor:
    with torch.autocast("cuda", torch.float16):
        return loss(model, batch, recompute)


def for_each_frame(model: torch.nn.Module, recompute: bool = False) -> np.ndarray:
    """What a frame adds to forward and backward, within one of the decoder's runs of steps."""
    short, long = (
        counted(lambda x=x: half_loss(model, x, recompute).backward())
        for x in (random_batch([frames] * ROWS, [TOKENS] * ROWS) for frames in (8, 16))
    )
    return (long - short) / 8


def peer_update() -> np.ndarray:
    """In a bare loop with Adam, which reads its loss once."""
    model, batch = peer("ljspeech"), random_batch([FRAMES] * ROWS, [TOKENS] * ROWS)
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler()

    def update() -> None:
        optimizer.zero_grad()
        scaler.scale(value := half_loss(model, batch)).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        value.item()

    return counted(update)


def our_update() -> np.ndarray:
    """In the real trainer with the recipe's defaults, from the start of an update to the next."""
    marks = []

    class Marker(pl.Callback):
        def on_train_batch_start(self, *_: object) -> None:
            marks.append(totals())

    entrypoint = Entrypoint("ljspeech", callbacks=[Marker()])
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        root = noise_corpus(Path(folder, "corpus"), "ljspeech", [SECONDS] * ROWS)
        settings = [f"data.root={root}", f"run.dir={folder}/run", "data.dev_fraction=0"]
        config = load_config(
            "ljspeech", [], [*settings, "trainer.max_steps=3", "data.num_workers=0"]
        )
        with opened_run(config, entrypoint) as (run, _):
            fit(run, Placement(), DEVICE, Heartbeat(), entrypoint)
    return marks[2] - marks[1]


if __name__ == "__main__":
    theirs = for_each_frame(peer("ljspeech"))
    plain, recomputed = (for_each_frame(ours("ljspeech"), x) for x in (False, True))
    updates, update = (peer_update(), our_update()), f"in an update of {ROWS} x {FRAMES} frames"
    rows = {
        "Kernels for each frame": (theirs[0], plain[0]),
        "Kernels for each frame, ours recomputed": (theirs[0], recomputed[0]),
        "Kernels and views for each frame": (theirs[1], plain[1]),
        f"Kernels {update}": [x[0] for x in updates],
        f"Kernels and views {update}": [x[1] for x in updates],
        "Waits of the host in that update": [x[2] for x in updates],
    }
    print("| Count | Peer | Ours |\n|---|---|---|")
    for title, (a, b) in rows.items():
        print(f"| {title} | {a:,.0f} | {b:,.0f} |")
