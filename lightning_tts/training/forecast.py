"""`lightning-tts plan`: whether a recipe fits, in how many pieces, and how fast it goes."""

import math
import time
from typing import Any

import torch

from lightning_tts.config.schema import Config
from lightning_tts.config.units import format_bytes, format_seconds, parse_memory
from lightning_tts.data.plan import deal
from lightning_tts.data.shares import Assignment, ShareLoader, make_planner
from lightning_tts.errors import UserError
from lightning_tts.memory.budget import CUDA_CONTEXT_BYTES, claim_memory
from lightning_tts.memory.governor import Governor
from lightning_tts.training.datamodule import SpeechDataModule
from lightning_tts.training.finder import Finder, Shape
from lightning_tts.training.setup import configure_process, make_module

_TIMED_SECONDS = 3.0  # go on timing further updates until this has passed
_UPDATES_EXAMINED = 500


def forecast(
    config: Config, device: torch.device, num_ranks: int, card: str | None
) -> dict[str, Any]:
    configure_process(config, num_ranks)
    data = SpeechDataModule(config)
    budget = claim_memory(config.memory.limit, device, sharers=num_ranks)
    if card is not None:
        usable = max(parse_memory(card, 0) - CUDA_CONTEXT_BYTES, 0)
        budget = min(usable, budget) if config.memory.limit else usable
    module, train = make_module(config, data.symbols, device), data.corpus.train
    finder = Finder(module, data.corpus, num_ranks)
    result: dict[str, Any] = {
        "device": device.type, "devices": num_ranks, "limit_bytes": budget,
        "resident_bytes": finder.resident_bytes, "cuda_context_bytes": CUDA_CONTEXT_BYTES,
    }  # fmt: skip
    try:
        limits = finder.find(budget)
    except UserError as error:
        return result | {"fits": False, "cause": str(error)}

    updates = make_planner(train, config).epoch(0)
    cuts, assignments = [], []
    for update in updates[:_UPDATES_EXAMINED]:
        own = deal(update.seconds.tolist(), num_ranks)[0]
        members = [train[index] for index in update.indices[own]]
        frames = (update.seconds[own] * config.features.frames_per_second).astype(int).tolist()
        cuts.append(
            limits.cut(
                [Shape(u.id, n, len(u.text) + 1) for u, n in zip(members, frames, strict=True)]
            )
        )
        assignments.append(Assignment(None, members, update.speeds[own].tolist()))

    peak = 0.0
    for mode in (False, True):
        if pieces := [piece for cut in cuts for piece, recompute in cut if recompute == mode]:
            piece = max(pieces, key=lambda piece: len(piece) * max(s.num_frames for s in piece))
            padded = Shape("", max(s.num_frames for s in piece), max(s.num_tokens for s in piece))
            peak = max(peak, finder.peak(len(piece), padded, mode))

    # Real updates, without the optimizer's step. Only the first is cold, so it counts only alone.
    loader, governor, timings = ShareLoader(config, data.symbols), Governor(limits), []
    for assignment in assignments * 2:
        began = time.perf_counter()
        examples = loader[assignment].examples
        began = time.perf_counter() if device.type == "cuda" else began  # There, workers load.
        float(
            sum(
                governor.run(examples, module.backpropagate, module.clear_gradients),
                torch.zeros(1, device=device),
            ).sum()
        )
        timings.append(
            (time.perf_counter() - began, sum(u.duration for u in assignment.utterances))
        )
        if sum(seconds for seconds, _ in timings) > _TIMED_SECONDS * (1 if len(timings) > 1 else 3):
            break
    spent, heard = map(sum, zip(*(timings[1:] or timings), strict=True))
    speed = heard / spent * num_ranks
    return result | {
        "fits": True,
        "peak_bytes": math.ceil(finder.resident_bytes + min(peak, budget)),
        "updates_per_epoch": len(updates),
        "micro_batches": max(map(len, cuts)),
        "mean_micro_batches": sum(map(len, cuts)) / len(cuts),
        "recomputes": any(recompute for cut in cuts for _, recompute in cut),
        "audio_seconds_per_second": speed,
        "epoch_seconds": sum(utterance.duration for utterance in train) / speed,
    }


def format_forecast(result: dict[str, Any]) -> str:
    sizes = {key: format_bytes(value) for key, value in result.items() if key.endswith("_bytes")}
    return (
        "It fits: the peak is {peak_bytes} of {limit_bytes}. Weights, gradients and optimizer "
        "state take {resident_bytes}.\n"
        "On a card that is {card}, with {cuda_context_bytes} allowed for the CUDA context.\n"
        "Micro-batches per update on each device: {mean_micro_batches:.1f} on average, "
        "{micro_batches} at most{how}.\n"
        "An epoch is {updates_per_epoch:,} updates, and takes about {epoch} on {devices} x "
        "{device} here ({audio_seconds_per_second:.0f} s of audio/s)."
    ).format(
        **result | sizes,
        card=format_bytes(result["peak_bytes"] + result["cuda_context_bytes"]),
        how=", with activations recomputed" * result["recomputes"],
        epoch=format_seconds(result["epoch_seconds"]),
    )
