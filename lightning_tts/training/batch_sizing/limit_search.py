"""Finds the largest micro-batch that fits, by forward and backward on worst-case batches."""

import json
import math
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch

from lightning_tts.config.units import MB, format_bytes
from lightning_tts.corpora.corpus import stamp
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.sampler import make_sampler
from lightning_tts.errors import UserError
from lightning_tts.files import cache_dir, digest, write_text
from lightning_tts.memory.failures import give_up_cudnn, release_memory
from lightning_tts.memory.meter import peak_bytes
from lightning_tts.memory.micro_batches import Limits, Shape
from lightning_tts.training.batch_sizing.invariance import kept_buffers
from lightning_tts.training.batch_sizing.tuner import tune_batch_size

if TYPE_CHECKING:
    from lightning_tts.training.module import SpeechModule

# The part of the room for activations that is used. The rest is for fragmentation on a GPU, and
# for what the CPU's meter cannot see.
_FILL = {"cuda": 0.85, "cpu": 0.92}
_ROOM_STEP = 1.03  # Free memory varies from run to run, so it is rounded down to find the cache.
_UNITS_PER_ROW = 8  # the Tuner's batch size counts eighths of a worst-case utterance
_SHARD_MARGIN = 1.25  # later epochs may have a larger shard than the first
_PREDICTION_MARGIN = 1.02  # a first trial that fails costs a whole bisection
_SHORT_FRAMES = 48
_SHORT_ROWS = 8
_SHORTENING = 0.75
_MAX_EXTRA_MICRO_BATCHES = 8  # times as many; past that, recomputing larger ones is preferred
_SHORT_BATCH_MARGIN = 1.5  # memory per frame grows a little with length


class LimitSearch:
    """Works on a module that is on its device. Weights and generators are left as they were."""

    def __init__(self, module: "SpeechModule", corpus: PreparedCorpus, num_ranks: int) -> None:
        self.module = module
        self.corpus = corpus
        task, utterances = module.task, corpus.train + corpus.dev
        self.longest = max(utterances, key=lambda utterance: utterance.duration)
        wordiest = max(utterances, key=lambda utterance: len(utterance.text))
        slowest = min(1.0, *module.config.augment.speeds)
        num_tokens = task.shape_of(wordiest).num_tokens
        self.worst = task.shape_of(self.longest, slowest)._replace(num_tokens=num_tokens)
        # Without transcripts, tokens are labels, and cost nothing.
        ratio = self.worst.num_frames / num_tokens if task.needs_text else 0.0
        self.costs = Limits(frames_per_token=ratio, efficient_rows=task.efficient_rows)
        self.row_cost = self.costs.cost([self.worst])
        self.most_rows = self._rows_in_largest_shard(num_ranks)
        # A trained weight comes with its gradient and Adam's two moments, and DDP takes one more
        # copy to order its buckets. Muon has one moment, and works in the room of the other.
        copies = 4 if num_ranks == 1 else 5
        self.resident_bytes = sum(
            weight.nbytes * (copies if weight.requires_grad else 1)
            for weight in module.parameters()
        )

    def find(self, budget_bytes: int) -> Limits:
        """Raises a `UserError` if even one utterance cannot fit."""
        room = (budget_bytes - self.resident_bytes) * _FILL[self.module.device.type]
        room = _ROOM_STEP ** math.floor(math.log(room, _ROOM_STEP)) if room > 1 else 0
        path = cache_dir("limits") / f"{self._cache_key(room)}.json"
        with suppress(OSError, ValueError, TypeError):
            return Limits(**json.loads(path.read_bytes()))
        plain = self._search(room, recompute=False)
        # With room for whole shards, recomputing is only a fallback, and needs no search.
        is_ample = plain >= min(self.most_rows, self.costs.efficient_rows) * self.row_cost
        recomputed = plain if is_ample else self._search(room, recompute=True)
        release_memory()
        if not (plain or recomputed):
            raise UserError(self._does_not_fit(budget_bytes))
        if not plain and self.costs.efficient_rows == 1:
            plain = self._longest_plain_row(room, recomputed / _MAX_EXTRA_MICRO_BATCHES)
        limits = replace(self.costs, plain=plain, recomputed=max(plain, recomputed))
        with suppress(OSError):
            write_text(path, json.dumps(asdict(limits)))
        return limits

    def peak(self, rows: int, shape: Shape, recompute: bool, at_most: float = math.inf) -> float:
        """Bytes that one micro-batch needs above the resident ones, or infinity past `at_most`."""
        module, device = self.module, self.module.device
        micro_batch = [module.task.dummy_example(shape)] * rows
        module.clear_gradients()
        try:
            with (
                torch.random.fork_rng([device] if device.type == "cuda" else []),
                kept_buffers(module),
            ):
                return peak_bytes(
                    lambda: module.backpropagate(micro_batch, recompute), device, at_most
                )
        except RuntimeError as error:
            if not (advice := give_up_cudnn(error)):
                raise
            module.report("cudnn", advice)
            return self.peak(rows, shape, recompute, at_most)
        finally:
            module.zero_grad(set_to_none=True)

    def _search(self, room: float, recompute: bool) -> float:
        """The largest cost that fits in `room` bytes, or 0 if the worst utterance does not.

        Memory is a fixed part plus a part that grows with the cost, so scaling a measurement up in
        proportion is always safe. On a CPU, one batch of short clips therefore settles most runs.
        """
        unit_cost, device = self.row_cost / _UNITS_PER_ROW, self.module.device
        short = self._shortened(min(_SHORT_FRAMES, self.worst.num_frames))
        short_size = self.costs.cost([short] * _SHORT_ROWS) / _SHORT_BATCH_MARGIN / unit_cost
        start = 0
        if device.type == "cpu" and not recompute:
            start = int(short_size * room / self.peak(_SHORT_ROWS, short, recompute, room))
        uses_short = start >= self.most_rows * _UNITS_PER_ROW
        if not (uses_short or (start := self._predict_size(room, recompute))):
            return 0.0
        peak = cache(self.peak)

        def step(size: int) -> None:
            rows = max(size // _UNITS_PER_ROW, 1)
            batch = (_SHORT_ROWS, short) if uses_short else (rows, self.worst)
            measured_size = short_size if uses_short else rows * _UNITS_PER_ROW
            if size > measured_size * room / peak(*batch, recompute, room):
                raise torch.OutOfMemoryError(f"over {format_bytes(room)}")

        return tune_batch_size(step, device, start) * unit_cost

    def _longest_plain_row(self, room: float, least_cost: float) -> float:
        """The cost of a shorter utterance that needs no recomputation, or 0 if there is none."""
        num_frames = self.worst.num_frames
        while (num_frames := int(num_frames * _SHORTENING)) >= _SHORT_FRAMES:
            cost = self.costs.cost([shape := self._shortened(num_frames)])
            if cost >= least_cost and self.peak(1, shape, False, room) <= room:
                return cost
        return 0.0

    def _predict_size(self, room: float, recompute: bool) -> int:
        """Where the Tuner starts: by a line through two measurements. 0 if one row does not fit."""
        if (one := self.peak(1, self.worst, recompute, room)) > room:
            return 0
        rows = min(max(int(room / one), 2), 4)
        slope = max((self.peak(rows, self.worst, recompute, room) - one) / (rows - 1), 1)
        most_rows = math.ceil(self.most_rows * _SHARD_MARGIN)
        slope *= _PREDICTION_MARGIN
        rows = int(min(1 + (room - one) / slope, most_rows))
        peak = one + slope * (rows - 1) if rows > 1 else one
        return min(int(_UNITS_PER_ROW * rows * room / peak), _UNITS_PER_ROW * (rows + 1) - 1)

    def _shortened(self, num_frames: int) -> Shape:
        num_tokens = math.ceil(self.worst.num_tokens * num_frames / self.worst.num_frames)
        return Shape(
            self.worst.id,
            num_frames,
            num_tokens if self.costs.frames_per_token else self.worst.num_tokens,
        )

    def _rows_in_largest_shard(self, num_ranks: int) -> int:
        config, train = self.module.config, self.corpus.train
        sampler = make_sampler(train, config)
        groups, speeds = sampler.groups(0)
        sizes, order = np.array([len(group) for group in groups]), np.concatenate(groups)
        frames = np.ceil(sampler.seconds / speeds * config.features.frames_per_second)
        num_tokens = np.array([len(utterance.text) + 1 for utterance in train])
        longest = (
            np.maximum.reduceat(x[order], sizes.cumsum() - sizes).tolist()
            for x in (frames, num_tokens)
        )
        costs = np.ceil(sizes / num_ranks) * list(map(self.costs.row_cost, *longest))
        return math.ceil(max(costs.max() / self.row_cost, 1))

    def _cache_key(self, room: float) -> str:
        module, device = self.module, self.module.device
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
        code = [stamp(path) for path in module.task.source_files()]
        # A user may have frozen or replaced layers after the module was made.
        weights = [(x.shape, x.requires_grad) for x in module.parameters()]
        model = module.config.model, module.config.features, weights, type(module).__qualname__
        maths = module.autocast_type, module.config.trainer.deterministic, torch.__version__
        return digest([hardware, code, model, maths, self.worst[1:], self.most_rows, room])

    def _does_not_fit(self, budget_bytes: int) -> str:
        fill = _FILL[self.module.device.type] / _ROOM_STEP
        peak = self.peak(1, self.worst, recompute=True)
        remedies, needs = [], "more than is free"
        if math.isfinite(peak):
            needed_mb = math.ceil((self.resident_bytes + peak / fill) / MB / 10) * 10
            needs = f"{needed_mb}MB"
            remedies.append(f"memory.limit={needs}, if that much is free")
        seconds = self.longest.duration
        while budget_bytes > self.resident_bytes and (seconds := math.floor(seconds * 0.6)):
            shape = self._shortened(
                math.ceil(self.worst.num_frames * seconds / self.longest.duration)
            )
            if self.resident_bytes + self.peak(1, shape, recompute=True) / fill <= budget_bytes:
                lost = sum(u.duration > seconds for u in self.corpus.train)
                remedies.append(
                    f"data.max_utterance_seconds={seconds}, which leaves out {lost} utterances"
                )
                break
        remedies.append("--config small, if the model is not that already")
        if budget_bytes > self.resident_bytes:
            others = [*self.module.task.memory_advice(), "trainer.precision=16 on a GPU"]
            remedies.append(f"perhaps {', or '.join(others)}")
        return (
            f"the longest utterance, {self.longest.id} ({self.longest.duration:.1f} s), needs "
            f"{needs} even alone and with its activations recomputed, and the limit is "
            f"{format_bytes(budget_bytes)}. Weights, gradients and optimizer state take "
            f"{format_bytes(self.resident_bytes)} of it. "
            "These would fit:" + "".join(f"\n  {remedy}" for remedy in remedies)
        )
