"""Iterables over a rank's shards. Lightning adds no distributed sampler to them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from lightning_tts.data.dataset import Shard

T = TypeVar("T")


class Reiterable(Generic[T]):
    """Calls `make` for each pass."""

    def __init__(self, make: Callable[[], Iterable[T]]) -> None:
        self.make = make

    def __iter__(self) -> Iterator[T]:
        return iter(self.make())


class Sized(Reiterable[T]):
    """For a fixed number of shards."""

    def __init__(self, make: Callable[[], Iterable[T]], length: int) -> None:
        super().__init__(make)
        self.length = length

    def __len__(self) -> int:
        return self.length


class Epochs:
    """Each pass is the rest of one epoch. It has no length, since epochs differ in theirs.

    One stream of shards runs through all epochs, so the workers do not pause between them.

    Args:
        stream: The shards after that many updates.
        count_done: The updates so far, or None to go on from the last pass.
        present: Makes an item of a shard.
    """

    def __init__(
        self,
        stream: Callable[[int], Iterator[Shard]],
        count_done: Callable[[], int | None],
        present: Callable[[Shard], Any],
    ) -> None:
        self.stream = stream
        self.count_done = count_done
        self.present = present
        self._shards: Iterator[Shard] = iter(())
        self._next: Shard | None = None

    def __iter__(self) -> Iterator[Any]:
        done, ahead = self.count_done(), self._next and self._next.update
        if not ahead or done not in (None, ahead.step - 1):
            self._shards = self.stream(done or 0)
            self._next = next(self._shards, None)
        first = self._next and self._next.update
        while (shard := self._next) and shard.update and first:
            if shard.update.epoch_start != first.epoch_start:
                return
            yield self.present(shard)
            self._next = next(self._shards, None)
