"""The real examples on which memory is measured, so a network sees only what its task makes."""

import heapq
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import cycle, islice

from lightning_tts.corpora.corpus import TRAIN, Utterance
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.dataset import ShardDataset
from lightning_tts.data.examples import Example
from lightning_tts.data.sampler import FIRST_EPOCH, ShardSpec, UpdateInfo
from lightning_tts.errors import RunError
from lightning_tts.memory.micro_batches import ExampleSize
from lightning_tts.tasks import Task

_MAX_TRIES = 50  # utterances, to find one that can be read


class Trials:
    """Nothing is loaded until it is needed."""

    def __init__(self, task: Task, corpus: PreparedCorpus) -> None:
        self.task = task
        self.corpus = corpus
        self.dataset = ShardDataset(task.config, task.make_example)
        self.slowest = min(1.0, *task.config.augment.speeds)

    def first_by(
        self, key: Callable[[Utterance], float], utterances: Sequence[Utterance] = ()
    ) -> Example:
        """That of the readable utterance with the lowest key, by default of the training set."""
        for u in heapq.nsmallest(_MAX_TRIES, utterances or self.corpus.train, key=key):
            update = UpdateInfo(1, FIRST_EPOCH, [u], u.duration) if u.split == TRAIN else None
            shard = self.dataset[ShardSpec([u], [self.slowest if update else 1.0], update)]
            if shard.examples:
                return shard.examples[0]
        cause = f"{shard.outage.folder} is away" if shard.outage else shard.unusable[u.id]
        raise RunError(f"{cause}. Bring the corpus back, and run the command again.")

    def up_to(self, seconds: float) -> Example:
        """The longest within that time, or else the shortest."""
        return self.first_by(lambda u: -u.duration if u.duration <= seconds else u.duration)

    @cached_property
    def shortest(self) -> Example:
        return self.first_by(lambda u: u.duration)

    @cached_property
    def largest(self) -> list[Example]:
        """Those that hold the longest of some array, the longest audio first."""
        found: list[Example] = []
        for utterances in filter(None, (self.corpus.train, self.corpus.dev)):
            sizes = {u.id: self.task.size(u) for u in utterances}
            for name in sizes[utterances[0].id]:
                with suppress(*[RunError] if found else []):  # Validation names its own faults.
                    found.append(self.first_by(lambda u: -sizes[u.id][name], utterances))  # noqa: B023
        found.sort(key=lambda example: -example.num_frames)
        holders = {max(found, key=lambda x: x.lengths[name]).id for name in found[0].lengths}
        return list({x.id: x for x in found if x.id in holders}.values()) or found[:1]

    @cached_property
    def worst(self) -> ExampleSize:
        """The size of a row of a batch that holds all of `largest`."""
        first = self.largest[0]
        lengths = {name: max(x.lengths[name] for x in self.largest) for name in first.lengths}
        return ExampleSize(first.id, max(first.num_frames, 1), lengths)

    def worst_rows(self, count: int) -> list[Example]:
        """A batch of that many rows that is padded as far as any will be."""
        return list(islice(cycle(self.largest), count))

    @cached_property
    def frames_per_element(self) -> dict[str, float]:
        """See `Limits`. An array of a fixed length counts only if it is the example's largest."""
        arrays, worst = self.largest[0].arrays, self.worst
        bulk = max(arrays, key=lambda name: arrays[name].nbytes)
        return {
            name: worst.num_frames / max(length, 1)
            for name, length in worst.lengths.items()
            if name == bulk or name in self._varying
        }

    def estimate(self, utterance: Utterance, speed: float) -> ExampleSize:
        """Its size by `Task.size`, scaled so as to be right for the largest examples."""
        seconds = utterance.duration / speed
        size, lengths = self.task.size(utterance._replace(duration=seconds)), {}
        num_frames = round(seconds * self.task.config.features.frames_per_second)
        for name, worst in self.worst.lengths.items():
            part = num_frames / self.worst.num_frames
            if name in size:
                part = size[name] / self._largest_sizes[name]
            lengths[name] = round(worst * min(part, 1)) if name in self._varying else worst
        return ExampleSize(utterance.id, num_frames, lengths)

    @cached_property
    def _varying(self) -> set[str]:
        small = self.shortest, self.first_by(lambda u: len(u.text))
        return {
            name for x in small for name, n in x.lengths.items() if n < self.worst.lengths[name]
        }

    @cached_property
    def _largest_sizes(self) -> dict[str, int]:
        ids = {example.id for example in self.largest}
        sizes = [
            self.task.size(
                u._replace(duration=u.duration / (self.slowest if u.split == TRAIN else 1))
            )
            for u in self.corpus.utterances
            if u.id in ids
        ]
        return {name: max(max(size[name] for size in sizes), 1) for name in sizes[0]}
