"""Finds the largest micro-batch that fits, by forward and backward on worst-case batches."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache, cached_property

import torch

from lightning_tts.config.loading import can_be_smaller
from lightning_tts.config.units import MB, format_bytes
from lightning_tts.corpora.corpus import stamp
from lightning_tts.data.examples import Example
from lightning_tts.data.sampler import make_sampler
from lightning_tts.errors import UserError
from lightning_tts.files import cache_dir, digest, write_text
from lightning_tts.memory.budget import capped
from lightning_tts.memory.failures import give_up_cudnn, release_memory
from lightning_tts.memory.meter import peak_bytes
from lightning_tts.memory.micro_batches import Limits
from lightning_tts.registry import source_files
from lightning_tts.training.batch_sizing.invariance import kept_buffers
from lightning_tts.training.batch_sizing.resident import Resident
from lightning_tts.training.batch_sizing.trials import Trials
from lightning_tts.training.batch_sizing.tuner import tune_batch_size
from lightning_tts.training.micro_step import MicroStep

# The part of the room for activations that is used. The rest is for fragmentation on a GPU, and
# for what the CPU's meter cannot see.
_FILL = {"cuda": 0.85, "cpu": 0.92}
_CUDA_SEGMENT_BYTES = 22 * MB  # Its two pools grow by 20MB and by 2MB at a time.
_ROOM_STEP = 1.03  # Free memory varies from run to run, so it is rounded down to find the cache.
_UNITS_PER_ROW = 8  # the Tuner's batch size counts eighths of a worst-case utterance
_SHARD_MARGIN = 1.25  # later epochs may have a larger shard than the first
_PREDICTION_MARGIN = 1.02  # a first trial that fails costs a whole bisection
_MIN_SECONDS = 0.5
_SHORT_ROWS = 8
_SHORTENING = 0.75
_MAX_EXTRA_MICRO_BATCHES = 8  # times as many; past that, recomputing larger ones is preferred
_SHORT_BATCH_MARGIN = 1.5  # memory per frame grows a little with length


class LimitSearch:
    """Works on a network that is on its device. Weights and generators are left as they were."""

    def __init__(
        self,
        step: MicroStep,
        trials: Trials,
        resident: Resident,
        num_ranks: int,
        report: Callable[[str, str], None],
    ) -> None:
        self.step = step
        self.trials = trials
        self.resident = resident
        self.num_ranks = num_ranks
        self.report = report
        self.config = step.task.config

    def find(self, budget_bytes: int) -> Limits:
        """Raises a `UserError` if even one utterance cannot fit."""
        if limits := self.search(budget_bytes):
            return limits
        with capped(self.step.device, math.inf):  # What it needs is measured past the limit.
            raise UserError(self._does_not_fit(budget_bytes))

    def search(self, budget_bytes: int) -> Limits | None:
        """None if even one utterance cannot fit."""
        room = (budget_bytes - self.resident.total_bytes) * _FILL[self.step.device.type]
        room = _ROOM_STEP ** math.floor(math.log(room, _ROOM_STEP)) if room > 1 else 0
        path = cache_dir("limits") / f"{self._cache_key(room)}.json"
        with suppress(OSError, ValueError, TypeError):
            return Limits(**json.loads(path.read_bytes()))
        plain = recomputed = 0.0
        if room > self.resident.step_bytes:
            plain = self._search(room, recompute=False)
            # With room for whole shards, recomputing is only a fallback, and needs no search.
            is_ample = plain >= min(self.max_rows, self._costs.efficient_rows) * self.row_cost
            recomputed = plain if is_ample else self._search(room, recompute=True)
        release_memory()
        if not (plain or recomputed):
            return None
        if not plain and self._costs.efficient_rows == 1:
            plain = self._longest_plain_row(room, recomputed / _MAX_EXTRA_MICRO_BATCHES)
        limits = replace(
            self._costs, max_frames=plain, max_recomputed_frames=max(plain, recomputed)
        )
        with suppress(OSError):
            write_text(path, json.dumps(asdict(limits)))
        return limits

    def peak(self, batch: Sequence[Example], recompute: bool, max_bytes: float = math.inf) -> float:
        """Bytes that a micro-batch needs above the resident ones, or infinity past `max_bytes`."""
        step, device = self.step, self.step.device

        def work() -> None:
            step.backpropagate(batch, recompute)

        try:
            with (
                torch.random.fork_rng([device] if device.type == "cuda" else []),
                kept_buffers(step.network),
            ):
                return peak_bytes(work, device, max_bytes, prepare=step.clear_gradients)
        except RuntimeError as error:
            if not (advice := give_up_cudnn(error)):
                raise
            self.report("cudnn", advice)
            return self.peak(batch, recompute, max_bytes)
        finally:
            step.network.zero_grad(set_to_none=True)

    @cached_property
    def _costs(self) -> Limits:
        rates, rows = self.trials.frames_per_element, self.step.task.efficient_rows
        return Limits(frames_per_element=rates, efficient_rows=rows)

    @cached_property
    def row_cost(self) -> float:
        """Of the worst row."""
        return self._costs.cost([self.trials.worst])

    @cached_property
    def _part_rows(self) -> int | None:
        """The worst rows that a planned part amounts to, if there are parts."""
        trainer = self.config.trainer
        rows = math.ceil((trainer.part_seconds or 0) / self._longest_seconds - 0.01)
        return self.step.task.part_size or (max(rows, 1) if trainer.reproducible else None)

    def _worst_peak(self, rows: int, recompute: bool, max_bytes: float = math.inf) -> float:
        batches = (
            [[x] for x in self.trials.largest] if rows == 1 else [self.trials.worst_rows(rows)]
        )
        return max(self.peak(batch, recompute, max_bytes) for batch in batches)

    def _search(self, room: float, recompute: bool) -> float:
        """The largest cost that fits in `room` bytes, or 0 if the worst utterance or part does not.

        Memory is a fixed part plus a part that grows with the cost, so scaling a measurement up in
        proportion is always safe. On a CPU, one batch of short clips therefore settles most runs.
        """
        if rows := self._part_rows:
            return math.inf if self._worst_peak(rows, recompute, room) <= room else 0.0
        unit_cost, device = self.row_cost / _UNITS_PER_ROW, self.step.device
        short = [self.trials.shortest] * _SHORT_ROWS
        short_size = self._costs.cost(short) / _SHORT_BATCH_MARGIN / unit_cost
        start = 0
        if device.type == "cpu" and not recompute:
            start = int(short_size * room / (short_peak := self.peak(short, recompute, room)))
        uses_short = start >= self.max_rows * _UNITS_PER_ROW
        worst_peak = cache(lambda rows: self._worst_peak(rows, recompute, room))
        if not (uses_short or (start := self._predict_size(room, worst_peak))):
            return 0.0

        def trial(size: int) -> None:
            rows = max(size // _UNITS_PER_ROW, 1)
            measured_size = short_size if uses_short else rows * _UNITS_PER_ROW
            if size > measured_size * room / (short_peak if uses_short else worst_peak(rows)):
                raise torch.OutOfMemoryError(f"over {format_bytes(room)}")

        return tune_batch_size(trial, device, start) * unit_cost

    def _longest_plain_row(self, room: float, min_cost: float) -> float:
        """The cost of a shorter utterance that needs no recomputation, or 0 if there is none."""
        seconds, tried = self._longest_seconds, math.inf
        while not self._part_rows:
            row = [self.trials.up_to(seconds := seconds * _SHORTENING)]
            if (cost := self._costs.cost(row)) < min_cost or seconds < _MIN_SECONDS:
                break
            if cost < tried and self.peak(row, False, room) <= room:
                return cost
            tried = min(cost, tried)
        return 0.0

    def _predict_size(self, room: float, worst_peak: Callable[[int], float]) -> int:
        """Where the Tuner starts: by a line through two measurements. 0 if one row does not fit."""
        if (one := worst_peak(1)) > room:
            return 0
        rows = min(max(int(room / one), 2), 4)
        slope = max((worst_peak(rows) - one) / (rows - 1), 1) * _PREDICTION_MARGIN
        rows = int(min(1 + (room - one) / slope, math.ceil(self.max_rows * _SHARD_MARGIN)))
        peak = one + slope * (rows - 1) if rows > 1 else one
        return min(int(_UNITS_PER_ROW * rows * room / peak), _UNITS_PER_ROW * (rows + 1) - 1)

    @cached_property
    def max_rows(self) -> int:
        """The cost of the first epoch's largest shard, in worst rows."""
        train = self.trials.corpus.train
        groups, speeds = make_sampler(train, self.config).groups(0)
        costs = []
        for group in groups:
            ends = group[0], max(group, key=lambda index: len(train[index].text))
            row = max(self._costs.cost([self.trials.estimate(train[i], speeds[i])]) for i in ends)
            costs.append(math.ceil(len(group) / self.num_ranks) * row)
        return math.ceil(max(max(costs) / self.row_cost, 1))

    @property
    def _longest_seconds(self) -> float:
        return self.trials.worst.num_frames / self.config.features.frames_per_second

    def _cache_key(self, room: float) -> str:
        (task, network, device, autocast_type), config = self.step, self.config
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
        code = [stamp(path) for path in source_files(type(task))]
        # A user may have frozen or replaced layers after the module was made.
        weights = [(x.shape, x.requires_grad) for x in network.parameters()]
        model = config.model, config.features, weights, task.name, self._part_rows
        maths = (
            autocast_type,
            config.trainer.deterministic,
            config.trainer.reproducible,
            torch.__version__,
        )
        utterances = self.trials.corpus.train + self.trials.corpus.dev
        sizes = [u.duration for u in utterances], [len(u.text) for u in utterances]
        data = [(sum(x), max(x)) for x in sizes], config.data, config.augment, self.num_ranks
        return digest([hardware, code, model, maths, data, room, self.resident])

    def _does_not_fit(self, budget_bytes: int) -> str:
        fill, resident = _FILL[self.step.device.type] / _ROOM_STEP, self.resident.total_bytes
        rows, longest = self._part_rows or 1, self.trials.worst.id

        def needed_bytes(peak: float) -> float:
            unused = _CUDA_SEGMENT_BYTES * (self.step.device.type == "cuda")
            return resident + unused + max(peak, self.resident.step_bytes) / fill

        remedies, needs = [], "more than is free"
        if math.isfinite(needed := needed_bytes(self._worst_peak(rows, recompute=True))):
            needs = f"{math.ceil(needed / MB / 10) * 10}MB"
            remedies.append(f"memory.limit={needs}, if that much is free")
        seconds = self._longest_seconds
        while budget_bytes > resident and (seconds := math.floor(seconds * 0.6)):
            lost = sum(u.duration > seconds for u in self.trials.corpus.train)
            peak = self.peak([self.trials.up_to(seconds)] * rows, recompute=True)
            if lost < len(self.trials.corpus.train) and needed_bytes(peak) <= budget_bytes:
                remedies.append(
                    f"data.max_utterance_seconds={seconds}, which leaves out {lost} utterances"
                )
                break
        others = self.config.model.memory_remedies()
        if self.config.memory.offload == "false" and self.step.device.type == "cuda":
            others.append("memory.offload=auto")
        if self.config.trainer.part_seconds and rows > 1:
            others.append("a lower trainer.part_seconds")
        if can_be_smaller(self.config):
            remedies.append("--config small")
        if budget_bytes > resident and self.step.autocast_type is None:
            others.append("trainer.precision=16 on a GPU")
        remedies += [f"perhaps {', or '.join(others)}"] if others else []
        what = f"a part of {rows} like" if rows > 1 else "even alone,"
        return (
            f"{what} the longest utterance, {longest} ({self._longest_seconds:.1f} s), needs "
            f"{needs} with its activations recomputed, and the limit is "
            f"{format_bytes(budget_bytes)}. Weights, gradients and optimizer state take "
            f"{format_bytes(resident)} of it. These would fit:"
            + "".join(f"\n  {remedy}" for remedy in remedies or ["a smaller model"])
        )
