"""An utterance as a model takes it in, and the padding of several into a batch."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lightning_tts.config.schema import Config
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.errors import UserError
from lightning_tts.models.batch import Batch

MakeExample = Callable[[Utterance, Tensor, random.Random | None], Mapping[str, Any]]


class Example(NamedTuple):
    """Arrays, not tensors: a worker's tensors travel by shared memory, which Docker keeps small."""

    id: str
    text: str
    arrays: Mapping[str, np.ndarray]  # from `Task.make_example`
    num_frames: int  # the audio's length, in hops
    seed: int = 0  # see `Batch.seeds`
    part: int | None = None  # see `sampler.plan_parts`

    @property
    def lengths(self) -> dict[str, int]:
        return {name: len(x) for name, x in self.arrays.items() if x.ndim}


def build_example(
    make_example: MakeExample,
    utterance: Utterance,
    wave: Tensor,
    rng: random.Random | None,
    config: Config,
) -> Example:
    """`make_example` is the task's, which may give tensors, lists or numbers for arrays."""
    made = make_example(utterance, wave, rng)
    arrays = {name: np.require(x, requirements=["C", "W"]) for name, x in made.items()}
    return Example(utterance.id, utterance.text, arrays, len(wave) // config.features.hop_samples)


def collate(examples: Sequence[Example], device: torch.device | str = "cpu") -> Batch:
    """Pad each named array on its first axis."""
    arrays, lengths = {}, {}
    for name in examples[0].arrays:
        try:
            rows = [torch.from_numpy(example.arrays[name]) for example in examples]
            arrays[name] = pad_sequence(rows, True) if rows[0].ndim else torch.stack(rows)
        except (KeyError, TypeError, RuntimeError) as error:
            if "alloc" in str(error):
                raise
            raise UserError(
                f"make_example must give every utterance an array of numbers named {name!r}, whose "
                f"axes after the first are the same for all ({error})."
            ) from None
        if rows[0].ndim:
            lengths[name] = torch.tensor(list(map(len, rows)))
    ids, texts, _, _, seeds, _ = zip(*examples, strict=True)
    return Batch(arrays, lengths, ids, texts, torch.tensor(seeds)).to(device)
