"""Cuts work into micro-batches that fit, and cuts again when one turns out not to."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from lightning_tts.errors import RunError, first_line, warn
from lightning_tts.memory.failures import give_up_cudnn, is_out_of_memory, release_memory

_FALL = 0.8  # of the cost that failed; each further failure in one update falls further
_FIRST_PATIENCE, _MOST_PATIENCE = 50, 3200  # calm updates before a limit rises again
_ROW_FRAMES = 16  # what a row costs whatever its length
# A recomputed decoder keeps every row's state between runs that shorten as rows are added, so its
# memory would grow with their square. More rows than this are no faster, either.
_MOST_RECOMPUTED_ROWS = 32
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

    def cut(self, items: Sequence[I]) -> list[tuple[list[I], bool]]:
        """Micro-batches of even sizes, longest first, each with whether to recompute."""
        rest = sorted(items, key=lambda item: -self.cost([item]))
        pieces = []
        while rest:
            plain, lean = (
                int(min(limit / self.cost(rest[:1]) + 1e-9, len(rest)))
                for limit in (self.plain, self.recomputed)
            )
            lean = min(lean, _MOST_RECOMPUTED_ROWS)
            recompute = plain == 0 or plain < min(lean, self.efficient_rows)
            num_pieces = math.ceil(len(rest) / max(lean if recompute else plain, 1))
            rows = math.ceil(len(rest) / num_pieces)
            pieces.append((rest[:rows], recompute))
            rest = rest[rows:]
        return pieces


def _warn(event: str, cause: str) -> None:
    warn(cause)


class Governor:
    """Keeps one device's limits. `report(event, cause)` hears of every change."""

    def __init__(
        self, limits: Limits = Limits(), report: Callable[[str, str], None] = _warn
    ) -> None:
        self.limits = self.ceiling = limits
        self.report = report
        self._first_failure = math.inf
        self._calm, self._patience, self._has_risen = 0, _FIRST_PATIENCE, False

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
        waits, fall = list(_WAITS_SECONDS), _FALL
        while True:
            begin()
            results = []
            for piece, recompute in self.limits.cut(items):
                try:
                    results.append(work(piece, recompute))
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
            elif len(piece) > 1 or not recompute:
                self._lower(piece, recompute, fall)
                fall = max(fall * _FALL, 0.5)
                self.report(
                    "oom", f"out of memory ({cause}); redoing it in {self._describe(items)}"
                )
            elif waits:
                self.report("oom", f"out of memory ({cause}) on {piece[0].id} alone; trying again")
                time.sleep(waits.pop(0))
            else:
                raise DoesNotFit(
                    f"{piece[0].id} alone does not fit in memory, even with its activations "
                    f"recomputed ({cause}). Close other programs that use the device, or raise "
                    "memory.limit."
                )

    def note_update(self) -> None:
        """Call after each update: after enough calm ones, a lowered limit rises."""
        self._calm += 1
        if self.limits == self.ceiling:
            if self._calm >= self._patience:
                self._patience, self._has_risen = _FIRST_PATIENCE, False
            return
        # While rises hold, memory has come back, and the next need not wait as long.
        if self._calm < (_FIRST_PATIENCE if self._has_risen else self._patience):
            return
        self._calm, self._has_risen = 0, True

        def risen(limit: float, ceiling: float) -> float:
            return ceiling if limit / _FALL > min(ceiling, self._first_failure) else limit / _FALL

        self.limits = replace(
            self.limits,
            plain=risen(self.limits.plain, self.ceiling.plain),
            recomputed=risen(self.limits.recomputed, self.ceiling.recomputed),
        )
        self.report("limit", "no memory error for a while; trying larger micro-batches")

    def _lower(self, piece: Sequence[Item], recompute: bool, fall: float) -> None:
        cost = self.limits.cost(piece)
        if self.limits == self.ceiling:
            self._first_failure = cost * 0.999  # A limit that rises past this is lifted altogether.
        self.limits = replace(self.limits, plain=min(self.limits.plain, cost * fall))
        if recompute:
            self.limits = replace(self.limits, recomputed=cost * fall)
        if self._has_risen:
            self._patience = min(8 * self._patience, _MOST_PATIENCE)
        self._calm, self._has_risen = 0, False

    def _describe(self, items: Sequence[Item]) -> str:
        pieces = self.limits.cut(items)
        how = " with activations recomputed" * any(recompute for _, recompute in pieces)
        return f"{len(pieces)} micro-batch{'es' * (len(pieces) > 1)}{how}"
