"""Cuts work into micro-batches that fit, and cuts again when one turns out not to."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
    @property
    def id(self) -> str: ...
    @property
    def num_frames(self) -> int: ...
    @property
    def num_tokens(self) -> int: ...


I = TypeVar("I", bound=Item)  # noqa: E741
T = TypeVar("T")


class Shape(NamedTuple):
    """An utterance's size, for planning without its audio."""

    id: str
    num_frames: int
    num_tokens: int


class DoesNotFit(RunError):
    """One utterance alone ran out of memory, even with its activations recomputed."""


@dataclass(frozen=True)
class Limits:
    """The most that a micro-batch may cost, in padded frames."""

    plain: float = math.inf
    recomputed: float = math.inf
    # A text counts as at least this many frames a token. A batch within the limit then also has
    # no more tokens, and no more frames x tokens, than the worst case that the limit was found on.
    frames_per_token: float = 0.0
    # Recomputing is preferred to micro-batches of fewer rows than this.
    efficient_rows: int = 1

    def row_cost(self, num_frames: int, num_tokens: int) -> float:
        return max(num_frames, num_tokens * self.frames_per_token) + _ROW_FRAMES

    def cost(self, items: Sequence[Item]) -> float:
        return len(items) * max(self.row_cost(item.num_frames, item.num_tokens) for item in items)

    def split(self, items: Sequence[I]) -> list[tuple[list[I], bool]]:
        """Micro-batches of even sizes, longest first, each with whether to recompute."""
        rest = sorted(items, key=lambda item: -self.cost([item]))
        micro_batches = []
        while rest:
            plain, recomputed = (
                int(min(limit / self.cost(rest[:1]) + 1e-9, len(rest)))
                for limit in (self.plain, self.recomputed)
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
            elif len(micro_batch) > 1 or not recompute:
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

    def run_flat(
        self,
        items: Sequence[I],
        work: Callable[[list[I], bool], list[T]],
        begin: Callable[[], None] = lambda: None,
    ) -> list[T]:
        """As `run`, for work that gives one result an item."""
        return [result for results in self.run(items, work, begin) for result in results]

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
            plain=raised(self.limits.plain, self.ceiling.plain),
            recomputed=raised(self.limits.recomputed, self.ceiling.recomputed),
        )
        self.report("limit", "no memory error for a while; trying larger micro-batches")

    def _lower(self, micro_batch: Sequence[Item], recompute: bool, shrink: float) -> None:
        cost = self.limits.cost(micro_batch)
        if self.limits == self.ceiling:
            self._first_failure = cost * 0.999  # A limit that rises past this is lifted altogether.
        self.limits = replace(self.limits, plain=min(self.limits.plain, cost * shrink))
        if recompute:
            self.limits = replace(self.limits, recomputed=cost * shrink)
        if self._was_raised:
            self._backoff = min(8 * self._backoff, _MAX_BACKOFF)
        self._updates_since_change, self._was_raised = 0, False

    def _describe(self, items: Sequence[Item]) -> str:
        micro_batches = self.limits.split(items)
        text = "1 micro-batch" if len(micro_batches) == 1 else f"{len(micro_batches)} micro-batches"
        if any(recompute for _, recompute in micro_batches):
            text += " with activations recomputed"
        return text
