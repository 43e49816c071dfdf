"""Sets the first micro-batch limits, with Lightning's batch-size finder on worst-case batches."""

import json
import math
from contextlib import suppress
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np
import torch

from lightning_tts.config.loading import PACKAGE_DIR
from lightning_tts.config.units import MB, format_bytes
from lightning_tts.corpora.corpus import stamp
from lightning_tts.data.examples import Example
from lightning_tts.data.prepared import PreparedCorpus
from lightning_tts.data.shares import make_planner
from lightning_tts.errors import UserError
from lightning_tts.files import cache_dir, digest, write_text
from lightning_tts.memory.failures import give_up_cudnn, release_memory
from lightning_tts.memory.governor import Limits
from lightning_tts.memory.meter import peak_bytes
from lightning_tts.training.module import SpeechModule
from lightning_tts.training.tuner import run_lightning_finder

# The part of the room for activations that is used. The rest is for fragmentation on a GPU, and
# for what the CPU's meter cannot see.
_FILL = {"cuda": 0.85, "cpu": 0.92}
_SHORT_FRAMES, _SHORT_ROWS = 48, 8
_SHORT_BATCH_DOUBT = 1.5  # memory per frame grows a little with length


class Shape(NamedTuple):
    id: str
    num_frames: int
    num_tokens: int


class Finder:
    """Works on a module that is on its device. Weights and generators are left as they were."""

    def __init__(self, module: SpeechModule, corpus: PreparedCorpus, num_ranks: int) -> None:
        self.module, self.corpus, config = module, corpus, module.config
        utterances = corpus.train + corpus.dev
        self.longest = max(utterances, key=lambda utterance: utterance.duration)
        slowest = min(1.0, *config.augment.speeds)
        self.worst = Shape(
            self.longest.id,
            math.ceil(self.longest.duration / slowest * config.features.frames_per_second),
            max(len(utterance.text) for utterance in utterances) + 1,
        )
        ratio = self.worst.num_frames / self.worst.num_tokens
        self.costs = Limits(frames_per_token=ratio, efficient_rows=module.efficient_rows)
        self.most_rows = self._rows_in_largest_share(num_ranks)
        # Weights, gradients and Adam's two moments; DDP takes one more copy to order its buckets.
        copies = 4 if num_ranks == 1 else 5
        self.resident_bytes = copies * sum(weight.nbytes for weight in module.parameters())
        self._peaks: dict[tuple[int, Shape, bool], float] = {}

    def find(self, budget_bytes: int) -> Limits:
        """Raises a `UserError` if even one utterance cannot fit."""
        room = (budget_bytes - self.resident_bytes) * _FILL[self.module.device.type]
        # Free memory wavers from run to run. Rounded down in steps of 3%, it finds the cache.
        room = 1.03 ** math.floor(math.log(room, 1.03)) if room > 1 else 0
        path = cache_dir("limits") / f"{self._cache_key(room)}.json"
        with suppress(OSError, ValueError, TypeError):
            return Limits(**json.loads(path.read_bytes()))
        plain = self._search(room, recompute=False)
        # With room for whole shares, recomputing is only a fallback, and needs no search.
        is_ample = plain >= min(self.most_rows, self.costs.efficient_rows) * self._row_cost
        recomputed = plain if is_ample else self._search(room, recompute=True)
        release_memory()
        if not (plain or recomputed):
            raise UserError(self._does_not_fit(budget_bytes))
        limits = replace(self.costs, plain=plain, recomputed=max(plain, recomputed))
        with suppress(OSError):
            write_text(path, json.dumps(asdict(limits)))
        return limits

    def peak(self, rows: int, shape: Shape, recompute: bool, at_most: float = math.inf) -> float:
        """Bytes that one micro-batch needs above the resident ones."""
        key, module = (rows, shape, recompute), self.module
        if key not in self._peaks:
            piece = [self.example(shape)] * rows
            module.clear_gradients()
            try:
                with torch.random.fork_rng([module.device] if module.device.type == "cuda" else []):
                    peak = peak_bytes(
                        lambda: module.backpropagate(piece, recompute), module.device, at_most
                    )
            except RuntimeError as error:
                if not (advice := give_up_cudnn(error)):
                    raise
                module.report("cudnn", advice)
                return self.peak(rows, shape, recompute, at_most)
            finally:
                module.zero_grad(set_to_none=True)
            if math.isinf(peak):
                return peak
            self._peaks[key] = peak
        return self._peaks[key]

    def example(self, shape: Shape) -> Example:
        mel = np.zeros((shape.num_frames, self.module.config.features.n_mels), dtype=np.float32)
        tokens = 1 + np.arange(shape.num_tokens) % (len(self.module.symbols) - 1)
        return Example(shape.id, "", mel, tokens)

    @property
    def _row_cost(self) -> float:
        return self.costs.cost([self.worst])

    def _shortened(self, num_frames: int) -> Shape:
        num_tokens = math.ceil(num_frames / self.costs.frames_per_token)
        return self.worst._replace(num_frames=num_frames, num_tokens=num_tokens)

    def _search(self, room: float, recompute: bool) -> float:
        """The largest cost that fits in `room` bytes, or 0 if the worst utterance does not."""
        # Memory is a fixed part plus a part that grows with the cost, so scaling a measurement up
        # in proportion is always safe. On a CPU, that settles most runs from one short batch.
        safe, is_cpu = 0.0, self.module.device.type == "cpu"
        if is_cpu and not recompute:
            short = [self._shortened(min(_SHORT_FRAMES, self.worst.num_frames))] * _SHORT_ROWS
            peak = self.peak(len(short), short[0], recompute, room) * _SHORT_BATCH_DOUBT
            safe = self.costs.cost(short) * room / peak

        def fits(rows: int) -> bool:
            nonlocal safe
            cost = rows * self._row_cost
            if is_cpu and cost <= safe:
                return True
            peak = self.peak(rows, self.worst, recompute, room)
            safe = max(safe, cost * room / peak)
            return peak <= room

        if not fits(1):
            return 0.0
        start = self.most_rows
        if start * self._row_cost > safe:
            # Two measurements give a line, and the line predicts where the room runs out.
            rows = min(max(int(safe / self._row_cost), 2), 4, self.most_rows)
            one, more = (self.peak(n, self.worst, recompute, room) for n in (1, rows))
            start = int(min(1 + (room - one) / max((more - one) / (rows - 1), 1), start))
        run_lightning_finder(fits, start=max(start, 1))
        return safe

    def _rows_in_largest_share(self, num_ranks: int) -> int:
        config, rows = self.module.config, 1.0
        num_tokens = np.array([len(utterance.text) + 1 for utterance in self.corpus.train])
        for update in make_planner(self.corpus.train, config).epoch(0):
            frames = math.ceil(update.seconds.max() * config.features.frames_per_second)
            row_cost = self.costs.row_cost(frames, int(num_tokens[update.indices].max()))
            rows = max(rows, math.ceil(len(update.indices) / num_ranks) * row_cost / self._row_cost)
        return math.ceil(rows)

    def _cache_key(self, room: float) -> str:
        module, device = self.module, self.module.device
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
        code = [stamp(path) for path in sorted(PACKAGE_DIR.glob("*/*.py"))]
        model = module.config.model, module.config.features.n_mels, len(module.symbols)
        maths = module.autocast_type, module.config.trainer.deterministic, torch.__version__
        return digest([hardware, code, model, maths, self.worst[1:], self.most_rows, room])

    def _does_not_fit(self, budget_bytes: int) -> str:
        fill, config = _FILL[self.module.device.type] / 1.03, self.module.config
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
            reduction = "a higher model.reduction_factor, or " * config.is_tts
            remedies.append(f"perhaps {reduction}trainer.precision=16 on a GPU")
        return (
            f"the longest utterance, {self.longest.id} ({self.longest.duration:.1f} s), needs "
            f"{needs} even alone and with its activations recomputed, and the limit is "
            f"{format_bytes(budget_bytes)}. Weights, gradients and optimizer state take "
            f"{format_bytes(self.resident_bytes)} of it. "
            "These would fit:" + "".join(f"\n  {remedy}" for remedy in remedies)
        )
