"""`lightning-tts plan`: whether a recipe fits, in how many pieces, and how fast it goes."""

import math
import time
from typing import Any

import torch

from lightning_tts.config.schema import Config
from lightning_tts.config.units import format_bytes, format_seconds, parse_memory
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.plan import Update, deal
from lightning_tts.data.shares import Assignment, ShareLoader, make_planner
from lightning_tts.errors import UserError
from lightning_tts.memory.budget import CUDA_CONTEXT_BYTES, claim_memory
from lightning_tts.memory.governor import Governor, Limits
from lightning_tts.training.datamodule import SpeechDataModule
from lightning_tts.training.finder import Finder, Shape
from lightning_tts.training.module import SpeechModule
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
    shares = [first_share(update, train, num_ranks) for update in updates[:_UPDATES_EXAMINED]]
    cuts = [limits.cut(shapes_of(share, config)) for share in shares]
    speed = _audio_seconds_per_second(module, limits, shares) * num_ranks
    return result | {
        "fits": True,
        "peak_bytes": math.ceil(min(finder.resident_bytes + _largest_peak(finder, cuts), budget)),
        "updates_per_epoch": len(updates),
        "micro_batches": max(map(len, cuts)),
        "mean_micro_batches": sum(map(len, cuts)) / len(cuts),
        "recomputes": any(recompute for cut in cuts for _, recompute in cut),
        "audio_seconds_per_second": speed,
        "epoch_seconds": sum(utterance.duration for utterance in train) / speed,
    }


def first_share(update: Update, train: list[Utterance], num_ranks: int) -> Assignment:
    own = deal(update.seconds.tolist(), num_ranks)[0]
    return Assignment(None, [train[i] for i in update.indices[own]], update.speeds[own].tolist())


def shapes_of(share: Assignment, config: Config) -> list[Shape]:
    return [
        Shape(u.id, int(u.duration / speed * config.features.frames_per_second), len(u.text) + 1)
        for u, speed in zip(share.utterances, share.speeds, strict=True)
    ]


def _largest_peak(finder: Finder, cuts: list[list[tuple[list[Shape], bool]]]) -> float:
    """Meters the micro-batch with the most padded frames, among the recomputed and the others."""
    padded = [
        (
            len(piece),
            Shape("", max(s.num_frames for s in piece), max(s.num_tokens for s in piece)),
            mode,
        )
        for cut in cuts
        for piece, mode in cut
    ]
    padded.sort(key=lambda batch: batch[0] * batch[1].num_frames)
    return max(finder.peak(*batch) for batch in {batch[2]: batch for batch in padded}.values())


def _audio_seconds_per_second(
    module: SpeechModule, limits: Limits, shares: list[Assignment]
) -> float:
    """Times real updates, without the optimizer's step."""
    loader, governor = ShareLoader(module.config, module.symbols), Governor(limits)
    spent, heard = [], []
    for share in shares * 2:
        began, examples = time.perf_counter(), loader[share].examples
        if module.device.type == "cuda":  # There, workers load while the device computes.
            began = time.perf_counter()
        for losses in governor.run(examples, module.backpropagate, module.clear_gradients):
            losses.cpu()  # waits for the device
        spent.append(time.perf_counter() - began)
        heard.append(sum(utterance.duration for utterance in share.utterances))
        if sum(spent[1:]) > _TIMED_SECONDS or spent[0] > 3 * _TIMED_SECONDS:
            break
    # The first update is cold, so it counts only when it was too slow to do another.
    return sum(heard[1:] or heard) / sum(spent[1:] or spent)


def format_forecast(result: dict[str, Any]) -> str:
    sizes: dict[str, Any] = {
        key: format_bytes(value) for key, value in result.items() if key.endswith("_bytes")
    }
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
