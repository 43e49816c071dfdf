"""Cuts work into micro-batches that fit, and cuts again when one turns out not to."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Protocol, TypeVar

from lightning_tts.errors import RunError, first_line, warn
from lightning_tts.memory.failures import give_up_cudnn, is_out_of_memory, release_memory

_SHRINK = 0.8  # of the cost that failed; each further failure in one update shrinks it more
_FIRST_BACKOFF, _MAX_BACKOFF = 50, 3200  # updates without an error before a limit is raised
_ROW_FRAMES = 16  # what a row costs whatever its length
# A recomputed decoder keeps every row's state between runs that shorten as rows are added, so its
# memory would grow with their square. More rows than this are no faster, either.
_MAX_RECOMPUTED_ROWS = 32
_WAITS_SECONDS = (0.0, 1.0, 3.0)  # for another program to let go, when nothing is left to cut


class Item(Protocol):
    """What is needed of an `Example` to plan for it."""

    @property
    def id(self) -> str: ...
    @property
    def num_frames(self) -> int: ...
    @property
    def lengths(self) -> Mapping[str, int]: ...
    @property
    def part(self) -> int | None: ...


I = TypeVar("I", bound=Item)  # noqa: E741
T = TypeVar("T")


class ExampleSize(NamedTuple):
    """An `Item` that is estimated, for planning without its audio."""

    id: str
    num_frames: int
    lengths: Mapping[str, int] = {}
    part: int | None = None


class DoesNotFit(RunError):
    """One utterance alone ran out of memory, even with its activations recomputed."""


@dataclass(frozen=True)
class Limits:
    """The most that a micro-batch may cost, in padded frames."""

    max_frames: float = math.inf
    max_recomputed_frames: float = math.inf
    # How many frames one element of each array counts as, so that the longest of each costs the
    # same. A batch within the limit then has no more of any array, or of a product of two, than
    # the worst case that the limit was found on. If there are none, the audio's length counts.
    frames_per_element: Mapping[str, float] = field(default_factory=dict)
    efficient_rows: int = 1  # Recomputing is preferred to micro-batches of fewer rows than this.
    max_rows: float = math.inf

    def cost(self, items: Sequence[Item]) -> float:
        """Of these as one padded micro-batch."""
        return len(items) * (max(map(self._frames, items)) + _ROW_FRAMES)

    def _frames(self, item: Item) -> float:
        rates = self.frames_per_element.items()
        counted = [item.lengths[name] * rate for name, rate in rates if name in item.lengths]
        return max(counted, default=0) if len(counted) == len(rates) > 0 else item.num_frames

    def split(self, items: Sequence[I]) -> list[tuple[list[I], bool]]:
        """Micro-batches of even sizes, longest first, each with whether to recompute.

        Planned parts are kept as they are.
        """
        if items and items[0].part is not None:
            parts = (list(part) for _, part in groupby(items, attrgetter("part")))
            return [(part, self.cost(part) > self.max_frames) for part in parts]
        rest = sorted(items, key=lambda item: -self._frames(item))
        micro_batches = []
        while rest:
            plain, recomputed = (
                int(min(limit / self.cost(rest[:1]) + 1e-9, len(rest), self.max_rows))
                for limit in (self.max_frames, self.max_recomputed_frames)
            )
            recomputed = min(recomputed, _MAX_RECOMPUTED_ROWS)
            recompute = plain == 0 or plain < min(recomputed, self.efficient_rows)
            count = math.ceil(len(rest) / max(recomputed if recompute else plain, 1))
            rows = math.ceil(len(rest) / count)
            micro_batches.append((rest[:rows], recompute))
            rest = rest[rows:]
        return micro_batches


def _warn(event: str, cause: str) -> None:
    warn(cause)


class MicroBatcher:
    """Keeps one device's limits. `report(event, cause)` is told of every change."""

    def __init__(
        self, limits: Limits = Limits(), report: Callable[[str, str], None] = _warn
    ) -> None:
        self.limits = self.ceiling = limits
        self.report = report
        self._first_failure = math.inf
        self._updates_since_change, self._backoff, self._was_raised = 0, _FIRST_BACKOFF, False

    def run(
        self,
        items: Sequence[I],
        work: Callable[[list[I], bool], T],
        begin: Callable[[], None] = lambda: None,
    ) -> list[T]:
        """`work(micro_batch, recompute)` over all items; returns one result per micro-batch.

        A failed backward leaves half its gradients behind, so after a failure everything is done
        again, starting with `begin`.
        """
        waits, shrink = list(_WAITS_SECONDS), _SHRINK
        while True:
            begin()
            results = []
            for micro_batch, recompute in self.limits.split(items):
                try:
                    results.append(work(micro_batch, recompute))
                except Exception as error:
                    cause, advice = first_line(error), give_up_cudnn(error)
                    if not advice and not is_out_of_memory(error):
                        raise
                    break
            else:
                return results
            # Only here, with the exception gone, are the failed attempt's activations freed.
            release_memory()
            if advice:
                self.report("cudnn", advice)
            elif not recompute or (len(micro_batch) > 1 and micro_batch[0].part is None):
                self._lower(micro_batch, recompute, shrink)
                shrink = max(shrink * _SHRINK, 0.5)
                self.report(
                    "oom", f"out of memory ({cause}); redoing it in {self._describe(items)}"
                )
            elif waits:
                self.report(
                    "oom", f"out of memory ({cause}) on {micro_batch[0].id} alone; trying again"
                )
                time.sleep(waits.pop(0))
            else:
                raise DoesNotFit(
                    f"{micro_batch[0].id} alone does not fit in memory, even with its activations "
                    f"recomputed ({cause}). Close other programs that use the device, or raise "
                    "memory.limit."
                )

    def map(self, items: Sequence[I], work: Callable[[list[I], bool], Sequence[T]]) -> list[T]:
        """As `run`, for work that gives one result an item. They come in the items' order."""
        done = self.run(items, lambda batch, recompute: (batch, work(batch, recompute)))
        results = {id(item): x for batch, xs in done for item, x in zip(batch, xs, strict=True)}
        return [results[id(item)] for item in items]

    def cap_rows(self, max_rows: float) -> None:
        """No micro-batch has more rows from now on."""
        self.limits, self.ceiling = (
            replace(x, max_rows=max_rows) for x in (self.limits, self.ceiling)
        )

    def count_update(self) -> None:
        """Call after each update: after enough without an error, a lowered limit is raised."""
        self._updates_since_change += 1
        if self.limits == self.ceiling:
            if self._updates_since_change >= self._backoff:
                self._backoff, self._was_raised = _FIRST_BACKOFF, False
            return
        # After a successful increase, reset the backoff.
        if self._updates_since_change < (_FIRST_BACKOFF if self._was_raised else self._backoff):
            return
        self._updates_since_change, self._was_raised = 0, True

        def raised(limit: float, ceiling: float) -> float:
            return (
                ceiling if limit / _SHRINK > min(ceiling, self._first_failure) else limit / _SHRINK
            )

        self.limits = replace(
            self.limits,
            max_frames=raised(self.limits.max_frames, self.ceiling.max_frames),
            max_recomputed_frames=raised(
                self.limits.max_recomputed_frames, self.ceiling.max_recomputed_frames
            ),
        )
        self.report("limit", "no memory error for a while; trying larger micro-batches")

    def _lower(self, micro_batch: Sequence[Item], recompute: bool, shrink: float) -> None:
        cost = self.limits.cost(micro_batch)
        if self.limits == self.ceiling:
            self._first_failure = cost * 0.999  # A limit that rises past this is lifted altogether.
        self.limits = replace(self.limits, max_frames=min(self.limits.max_frames, cost * shrink))
        if recompute:
            self.limits = replace(self.limits, max_recomputed_frames=cost * shrink)
        if self._was_raised:
            self._backoff = min(8 * self._backoff, _MAX_BACKOFF)
        self._updates_since_change, self._was_raised = 0, False

    def _describe(self, items: Sequence[Item]) -> str:
        micro_batches = self.limits.split(items)
        text = "1 micro-batch" if len(micro_batches) == 1 else f"{len(micro_batches)} micro-batches"
        if any(recompute for _, recompute in micro_batches):
            text += " with activations recomputed"
        return text
