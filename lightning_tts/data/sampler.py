"""Which utterances make each update, and which of them each rank takes: its shard.

Updates depend on the corpus, the seed, the speeds, the weights and `data.max_duration`, and on
nothing else: not on memory, devices or workers. Every rank works out the same ones.
"""

import heapq
import zlib
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from lightning_tts.config.loading import UNSETTLED_STEPS
from lightning_tts.config.schema import Config
from lightning_tts.corpora.corpus import Utterance, source_prefix

# Durations are jittered by this part before sorting, so an utterance meets new neighbours in each
# epoch. It is also about the padding that results.
_JITTER = 0.03
_ROW_SECONDS = 0.2  # what a row of a part costs in memory, whatever its length


class EpochStart(NamedTuple):
    epoch: int = 0
    step: int = 1


FIRST_EPOCH = EpochStart()


class Update(NamedTuple):
    step: int  # from 1
    epoch_start: EpochStart
    indices: np.ndarray  # into the training utterances
    speeds: np.ndarray
    seconds: np.ndarray  # at those speeds


class ShardSpec(NamedTuple):
    """All that a loader worker needs, so that no worker holds the corpus."""

    utterances: list[Utterance]
    speeds: list[float]
    update: "UpdateInfo | None" = None  # None in validation, which is not augmented
    parts: list[int] | None = None  # each utterance's, if the update has planned parts


class UpdateInfo(NamedTuple):
    """About the whole update, so the same on every rank."""

    step: int
    epoch_start: EpochStart
    utterances: list[Utterance]
    audio_seconds: float


def id_hash(name: str) -> int:
    return zlib.crc32(name.encode("utf-8", "backslashreplace"))


def group_by_duration(
    seconds: np.ndarray, order: np.ndarray, max_seconds: float
) -> list[np.ndarray]:
    """Cut `order` into runs of at most `max_seconds`. A longer utterance is a run by itself."""
    before = np.concatenate([[0.0], np.cumsum(seconds[order])])
    cuts = [0]
    while cuts[-1] < len(order):
        last_fitting = int(before.searchsorted(before[cuts[-1]] + max_seconds, "right")) - 1
        cuts.append(max(last_fitting, cuts[-1] + 1))
    if len(cuts) > 2:  # The remainder would be a noisy update, so the last two are evened out.
        middle = int(before.searchsorted((before[cuts[-3]] + before[-1]) / 2))
        cuts[-2] = min(middle, cuts[-2])
    return [order[start:end] for start, end in pairwise(cuts)]


def balance_across_ranks(costs: Sequence[float], num_ranks: int) -> list[list[int]]:
    """Positions in `costs` for each rank, in shards of about equal cost. Some may be empty."""
    shards: list[list[int]] = [[] for _ in range(num_ranks)]
    loads = [(0.0, rank) for rank in range(num_ranks)]
    for position in sorted(range(len(costs)), key=lambda position: -costs[position]):
        load, rank = loads[0]
        shards[rank].append(position)
        heapq.heapreplace(loads, (load + costs[position], rank))
    return shards


class DurationSampler:
    def __init__(
        self,
        ids: Sequence[str],
        seconds: Sequence[float],
        max_seconds: float,
        seed: int,
        speeds: Sequence[float] = (1.0,),
        weights: Sequence[float] | None = None,
        keeps_speed: Sequence[bool] | bool = False,
    ) -> None:
        """weights: how often each utterance is drawn, relative to the others."""
        self.keeps_speed = np.array(keeps_speed)
        self.hashes = np.array([id_hash(name) for name in ids], dtype=np.uint64)
        self.seconds, self.speeds = np.array(seconds), np.array(speeds)
        self.max_seconds, self.seed = max_seconds, seed
        self.frequencies = np.array(weights) / max(weights) if weights else None

    def epoch(self, epoch: int, first_step: int = 1) -> list[Update]:
        """Its utterances once each, in updates of similar durations, in random order."""
        return list(self._updates_of(epoch, first_step))

    def groups(self, epoch: int) -> tuple[list[np.ndarray], np.ndarray]:
        """The utterances of each of its updates, longest first, and every utterance's speed."""
        speeds = self.speeds[(self._draws(epoch, 0) * len(self.speeds)).astype(int)]
        speeds = np.where(self.keeps_speed, 1.0, speeds)
        seconds = self.seconds / speeds
        jittered = seconds * (1 + _JITTER * (2 * self._draws(epoch, 1) - 1))
        order = np.argsort(-jittered, kind="stable")
        drawn = order[self._is_drawn(epoch)[order]]
        return group_by_duration(seconds, drawn, self.max_seconds), speeds

    def _updates_of(self, epoch: int, first_step: int) -> Iterator[Update]:
        (groups, speeds), start = self.groups(epoch), EpochStart(epoch, first_step)
        shuffle = self._draws(epoch, 2)[[group[0] for group in groups]]
        for step, position in enumerate(np.argsort(shuffle, kind="stable"), first_step):
            group = groups[position]
            yield Update(step, start, group, speeds[group], self.seconds[group] / speeds[group])

    def updates(self, after_step: int = 0, known: EpochStart = FIRST_EPOCH) -> Iterator[Update]:
        """Without end. The position in the data follows from the step alone.

        known: an epoch that starts no later than that, which spares planning those before it.
        """
        step = known.step
        for epoch in count(known.epoch):
            for update in self._updates_of(epoch, step):
                step += 1
                if update.step > after_step:
                    yield update

    def _is_drawn(self, epoch: int) -> np.ndarray:
        """The heaviest utterances are in every epoch, and one of a third their weight in every
        third. Repeating the heavy ones instead would put the copies into the same update.
        """
        if self.frequencies is None:
            return np.ones(len(self.seconds), dtype=bool)
        phases = self._draws(-1, 0)  # no epoch's, so that they stay the same throughout
        return (phases + epoch * self.frequencies) % 1 < self.frequencies

    def _draws(self, epoch: int, purpose: int) -> np.ndarray:
        """A number in [0, 1) for each utterance, from the seed, the epoch and its id.

        SplitMix64's mixer, and not a NumPy generator, whose stream may change between versions.
        """
        x = self.hashes
        for salt in (self.seed, 3 * epoch + purpose):
            x = x + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
            x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            x = x ^ (x >> np.uint64(31))
        return (x >> np.uint64(11)) / 2**53


def make_sampler(utterances: Sequence[Utterance], config: Config) -> DurationSampler:
    """The sampler of a run with these settings."""
    ids, seconds = [u.id for u in utterances], [u.duration for u in utterances]
    weights = None
    if len(config.data.weights) > 1:
        by_prefix = {source_prefix(n): weight for n, weight in enumerate(config.data.weights, 1)}
        weights = [by_prefix.get(name[: name.find("/") + 1], 1.0) for name in ids]
    speeds, keeps_speed = config.augment.speeds, [u.keeps_speed for u in utterances]
    return DurationSampler(
        ids, seconds, config.data.max_duration, config.seed, speeds, weights, keeps_speed
    )


def resolve_max_epochs(
    config: Config, utterances: Sequence[Utterance], earlier: Config | None = None
) -> None:
    """Settle, in place, the numbers of steps that follow from `trainer.max_epochs`.

    earlier: the settings of the run that is being resumed. Its schedule is only ever stretched.
    """
    trainer, optim = config.trainer, config.optim
    if trainer.max_epochs:
        sampler = make_sampler(utterances, config)
        steps = sum(len(sampler.groups(epoch)[0]) for epoch in range(trainer.max_epochs))
        trainer.max_steps = min(trainer.max_steps, steps)
    if optim.decay_steps == UNSETTLED_STEPS:
        optim.decay_steps = trainer.max_steps
        if earlier and trainer.max_steps <= max(
            earlier.trainer.max_steps, earlier.optim.decay_steps
        ):
            optim.decay_steps = earlier.optim.decay_steps
    if trainer.max_epochs and not earlier and optim.warmup_steps > optim.decay_steps / 2:
        optim.warmup_steps = optim.decay_steps // 10


def plan_parts(
    seconds: np.ndarray, part_size: int | None, part_seconds: float | None
) -> list[np.ndarray] | None:
    """Cut an update, longest first, into parts that every memory and device count computes whole.

    Returns each part's positions in `seconds`, or None if the update may be split anywhere.
    """
    if part_seconds and not part_size:
        part_size = int((part_seconds + _ROW_SECONDS) / (seconds.max() + _ROW_SECONDS)) or 1
    if part_size is None:
        return None
    return np.array_split(np.arange(len(seconds)), -(-len(seconds) // part_size))


def resolve_part_seconds(config: Config, utterances: Sequence[Utterance]) -> float | None:
    """`trainer.part_seconds` for this training set, or None if the run is not reproducible."""
    if not config.trainer.reproducible:
        return None
    longest = max(utterance.duration for utterance in utterances) / min(config.augment.speeds)
    return config.trainer.part_seconds or longest


class Sharding(NamedTuple):
    """Which share of each update a process takes."""

    rank: int = 0
    num_ranks: int = 1
    part_size: int | None = None  # see `Task.part_size`
    fills_idle_ranks: bool = False  # with the last utterance or part, once more
    part_seconds: float | None = None  # see `resolve_part_seconds`

    def shard(
        self, members: list[Utterance], speeds: np.ndarray, update: UpdateInfo | None = None
    ) -> ShardSpec:
        """This rank's share of the members."""
        seconds = np.array([utterance.duration for utterance in members]) / speeds
        planned = plan_parts(seconds, self.part_size, self.part_seconds)
        parts = planned or np.arange(len(members))[:, None]
        shares = balance_across_ranks([seconds[x].sum() for x in parts], self.num_ranks)
        numbers = shares[self.rank] or [len(parts) - 1] * self.fills_idle_ranks
        own = [(number, i) for number in numbers for i in parts[number]]
        return ShardSpec(
            [members[i] for _, i in own],
            [float(speeds[i]) for _, i in own],
            update,
            [number for number, _ in own] if planned else None,
        )

    def training_shard(self, update: Update, utterances: Sequence[Utterance]) -> ShardSpec:
        """utterances: the training set."""
        members = [utterances[index] for index in update.indices]
        info = UpdateInfo(update.step, update.epoch_start, members, float(update.seconds.sum()))
        return self.shard(members, update.speeds, info)

    def scoring_shards(self, utterances: Sequence[Utterance], config: Config) -> list[ShardSpec]:
        """Every utterance on exactly one rank, and the same number of shards on each."""
        seconds = np.array([utterance.duration for utterance in utterances])
        groups = group_by_duration(seconds, np.argsort(-seconds), config.data.max_duration)
        return [self.shard([utterances[i] for i in x], np.ones(len(x))) for x in groups]
