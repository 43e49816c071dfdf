"""`lightning-tts plan`: whether a recipe fits, in how many micro-batches, and how fast it goes."""

import math
import time
from typing import Any

import torch

from lightning_tts.config.schema import Config
from lightning_tts.config.units import (
    AUTO,
    format_bytes,
    format_seconds,
    parse_memory,
    parse_seconds,
)
from lightning_tts.data.sampler import Sharding, ShardSpec
from lightning_tts.devices import (
    AUTOCAST_TYPES,
    choose_devices,
    choose_precision,
    require_working_card,
)
from lightning_tts.errors import UserError, warn
from lightning_tts.memory.budget import CUDA_CONTEXT_BYTES, claim_memory
from lightning_tts.memory.micro_batches import ExampleSize, Limits, MicroBatcher
from lightning_tts.training.batch_sizing.finder import MicroBatchFinder
from lightning_tts.training.batch_sizing.limit_search import LimitSearch
from lightning_tts.training.built_in_modules import make_module
from lightning_tts.training.callbacks.progress import time_limit_advice
from lightning_tts.training.datamodule import SpeechDataModule
from lightning_tts.training.micro_step import MicroStep
from lightning_tts.training.setup import configure_process

_TIMED_SECONDS = 3.0  # go on timing further updates until this has passed
_UPDATES_EXAMINED = 500
_CARD_MARGIN = 1.1  # A search leaves more than this of its budget unused.


def make_plan(config: Config, num_ranks: int, card: str | None) -> dict[str, Any]:
    """Sizes are for a `card` of that size, if one is named, and times for the device here."""
    configure_process(config, num_ranks)
    device = torch.device(choose_devices(1, config.trainer.accelerator)[0])
    require_working_card(device)
    data, limit = SpeechDataModule(config), config.memory.limit or AUTO
    budget = own_budget = claim_memory(AUTO if card else limit, device, num_processes=num_ranks)
    if card:
        card_bytes = parse_memory(card, 0)
        budget = max(card_bytes - CUDA_CONTEXT_BYTES, 0)
        if limit != AUTO:
            budget = min(budget, parse_memory(limit.partition(",")[0], card_bytes))
    module, train = make_module(config, data.symbols), data.corpus.train
    autocast_type = AUTOCAST_TYPES.get(choose_precision(config.trainer.precision, device))

    def search_on(place: torch.device) -> LimitSearch:
        step = MicroStep(module.task, module.model, place, autocast_type)
        optimizers = module.configure_optimizers()
        return MicroBatchFinder(step, data.corpus, optimizers, num_ranks, module.report)

    # A card cannot try a micro-batch that is too large for it, and the CPU's meter can.
    search = search_on(torch.device("cpu") if budget > _CARD_MARGIN * own_budget else device)
    result: dict[str, Any] = {
        "device": device.type,
        "devices": num_ranks,
        "limit_bytes": budget,
        "resident_bytes": search.resident.total_bytes,
        "cuda_context_bytes": CUDA_CONTEXT_BYTES,
    }
    try:
        limits = search.find(budget)
    except UserError as error:
        return result | {"fits": False, "cause": str(error)}

    updates, sharding = data.sampler.epoch(0), Sharding(0, num_ranks, module.task.part_size)
    shards = [sharding.training_shard(update, train) for update in updates[:_UPDATES_EXAMINED]]
    splits = [_split(search, limits, shard) for shard in shards]
    peak_bytes = search.resident.total_bytes + _largest_peak(search, limits, shards)
    if search.step.device != device:
        try:
            limits = (search := search_on(device)).find(own_budget)
        except UserError:  # The card here is too small for it, so the time is the CPU's.
            autocast_type, result["device"] = None, "cpu"
            search = search_on(torch.device("cpu"))
    speed = _audio_seconds_per_second(search, limits, shards) * num_ranks
    epoch_seconds = sum(train[i].duration for update in updates for i in update.indices) / speed
    if max_time := config.trainer.max_time:
        reached = int(len(updates) * parse_seconds(max_time) / epoch_seconds)
        if advice := time_limit_advice(config, reached):
            warn(advice)
    return result | {
        "fits": True,
        "peak_bytes": math.ceil(peak_bytes),
        "updates_per_epoch": len(updates),
        "micro_batches": max(map(len, splits)),
        "mean_micro_batches": sum(map(len, splits)) / len(splits),
        "recomputes": any(recompute for split in splits for _, recompute in split),
        "audio_seconds_per_second": speed,
        "epoch_seconds": epoch_seconds,
    }


def _split(
    search: LimitSearch, limits: Limits, spec: ShardSpec
) -> list[tuple[list[ExampleSize], bool]]:
    sizes = list(map(search.trials.estimate, spec.utterances, spec.speeds))
    for position, part in enumerate(spec.parts or ()):
        sizes[position] = sizes[position]._replace(part=part)
    return limits.split(sizes)


def _largest_peak(search: LimitSearch, limits: Limits, shards: list[ShardSpec]) -> float:
    """Meters the costliest micro-batch, among the recomputed and among the others."""
    planned = [(x, mode, spec) for spec in shards for x, mode in _split(search, limits, spec)]
    planned.sort(key=lambda batch: limits.cost(batch[0]))
    costliest = {mode: spec for _, mode, spec in planned}.values()
    real = [x for spec in costliest for x in limits.split(search.trials.dataset[spec].examples)]
    real.sort(key=lambda batch: limits.cost(batch[0]))
    peaks = [search.peak(x, mode) for mode, x in {mode: x for x, mode in real}.items()]
    return max(search.resident.step_bytes, 0, *peaks)


def _audio_seconds_per_second(
    search: LimitSearch, limits: Limits, shards: list[ShardSpec]
) -> float:
    """Times real updates, without the optimizer's step."""
    step, dataset, batcher = search.step, search.trials.dataset, MicroBatcher(limits)
    spent, audio_seconds = [], []
    for shard in shards * 2:
        began, examples = time.perf_counter(), dataset[shard].examples
        if step.device.type == "cuda":  # There, workers load while the device computes.
            began = time.perf_counter()
        for losses in batcher.run(examples, step.backpropagate, step.clear_gradients):
            losses["loss"].cpu()  # waits for the device
        spent.append(time.perf_counter() - began)
        audio_seconds.append(sum(utterance.duration for utterance in shard.utterances))
        if sum(spent[1:]) > _TIMED_SECONDS or spent[0] > 3 * _TIMED_SECONDS:
            break
    # The first update is cold, so it counts only when it was too slow to do another.
    return sum(audio_seconds[1:] or audio_seconds) / sum(spent[1:] or spent)


def format_plan(result: dict[str, Any]) -> str:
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
        how=", with activations recomputed" if result["recomputes"] else "",
        epoch=format_seconds(result["epoch_seconds"]),
    )
