"""What every network is trained on."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor


class Batch(dict[str, Tensor]):
    """The arrays of `Task.make_example` by name, each padded with zeros after its first axis ends.

    Attributes:
        lengths: For each array that has an axis, its rows' lengths before padding: (batch,).
        host_lengths: The same on the CPU, where reading them does not make a GPU wait.
        ids: The utterances' ids.
        texts: Their normalised transcripts.
        seeds: (batch,), for random draws that follow from the seed, the step and the utterance.
    """

    def __init__(
        self,
        arrays: Mapping[str, Tensor],
        lengths: Mapping[str, Tensor] = {},
        ids: Sequence[str] = (),
        texts: Sequence[str] = (),
        seeds: Tensor | None = None,
    ) -> None:
        super().__init__(arrays)
        self.lengths = self.host_lengths = dict(lengths)
        self.ids, self.texts, self.seeds = list(ids), list(texts), seeds

    @property
    def features(self) -> Tensor:
        return self["features"]

    @property
    def tokens(self) -> Tensor:
        return self["tokens"]

    @property
    def num_frames(self) -> Tensor:
        return self.lengths["features"]

    @property
    def num_tokens(self) -> Tensor:
        return self.lengths["tokens"]

    def to(self, device: torch.device | str, **_: Any) -> "Batch":
        """A copy on that device."""

        def moved(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return {name: x.to(device, non_blocking=x.is_cpu) for name, x in tensors.items()}

        batch = self.replace(**moved(self))
        batch.lengths = moved(self.lengths)
        if self.seeds is not None:
            batch.seeds = self.seeds.to(device, non_blocking=self.seeds.is_cpu)
        return batch

    def replace(self, **arrays: Tensor) -> "Batch":
        """A copy with other arrays of the same lengths."""
        batch = Batch(self | arrays)
        vars(batch).update(vars(self))
        return batch
