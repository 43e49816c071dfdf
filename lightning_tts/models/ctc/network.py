"""A recogniser: subsampling, a stack of blocks, and a CTC head."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lightning_tts.models.batch import Batch
from lightning_tts.models.ctc import conformer, deepspeech2
from lightning_tts.models.ctc.settings import CTCConfig
from lightning_tts.models.dropout import number_dropout_layers, position_keys
from lightning_tts.models.layers import at_least_float32, in_slices, length_mask

FRAMES_PER_STEP = 4
_SLICE_STEPS = 1024  # recomputed at once


class Encoding(NamedTuple):
    states: Tensor  # (batch, steps, dim)
    halfway: Tensor  # the same, from the middle of the stack
    num_steps: Tensor  # (batch,)


class CTCNetwork(nn.Module):
    """An encoder under a linear head. `forward(batch, recompute)` returns an `Encoding`."""

    head: nn.Linear
    intermediate_weight = 0.0

    def compute_losses(
        self, encoding: Encoding, batch: Batch, recompute: bool
    ) -> dict[str, Tensor]:
        """`loss` and its parts, each of shape (batch,)."""

        def ctc(states: Tensor) -> Tensor:
            inputs = states, batch.tokens, encoding.num_steps, batch.num_tokens
            return in_slices(self._ctc, *inputs, positions=_SLICE_STEPS // 2 if recompute else None)

        final, weight = ctc(encoding.states), self.intermediate_weight
        if not weight:
            return {"loss": final}
        middle = ctc(encoding.halfway)  # intermediate CTC (Lee and Watanabe, 2021)
        loss = (1 - weight) * final + weight * middle
        return {"loss": loss, "final_loss": final, "intermediate_loss": middle}

    def log_probs(self, states: Tensor) -> Tensor:
        """(..., dim) to (..., symbols), with the blank at index 0."""
        return at_least_float32(self.head(states)).log_softmax(dim=-1)

    def _ctc(self, states: Tensor, *targets: Tensor) -> Tensor:
        # Training holds only texts that fit their audio; validation holds the others too.
        return _ctc_losses(self.log_probs(states), *targets, zero_infinity=not self.training)


class CTCModel(CTCNetwork):
    def __init__(self, config: CTCConfig, n_mels: int, num_symbols: int) -> None:
        super().__init__()
        self.config = config
        self.intermediate_weight = config.intermediate_weight
        encoder = conformer if config.encoder == "conformer" else deepspeech2
        self.subsampling = encoder.Subsampling(n_mels, config.subsampling_channels, config.dim)
        self.blocks = nn.ModuleList(encoder.Block(config) for _ in range(config.layers))
        self.head = nn.Linear(config.dim, num_symbols)
        number_dropout_layers(self)

    def forward(self, batch: Batch, recompute: bool = False) -> Encoding:
        positions = _SLICE_STEPS if recompute else None
        mels = batch.features * length_mask(batch.num_frames, batch.features.shape[1])[..., None]
        halfway = x = in_slices(self.subsampling, mels, positions=positions)
        num_steps = (batch.num_frames + FRAMES_PER_STEP - 1) // FRAMES_PER_STEP
        mask = length_mask(num_steps, x.shape[1])
        keys = position_keys(batch.seeds, x) if self.training else None
        for depth, block in enumerate(self.blocks, 1):
            x = in_slices(block, x, mask, keys, positions=positions)
            if depth == len(self.blocks) // 2:
                halfway = x
        return Encoding(x, halfway, num_steps)


def greedy_path(log_probs: Tensor) -> list[int]:
    """The likeliest symbol at each step of (steps, symbols)."""
    return log_probs.argmax(dim=1).tolist()


def collapse(path: list[int]) -> list[int]:
    """What a path spells: merge repeats, then drop blanks."""
    return [token for token, _ in groupby(path) if token]


def is_alignable(tokens: Sequence[int], num_steps: int) -> bool:
    """CTC merges equal neighbours, so a doubled symbol needs a blank step between its copies."""
    return num_steps >= len(tokens) + sum(a == b for a, b in pairwise(tokens))


def text_log_probs(log_probs: Sequence[Tensor], texts: Sequence[Sequence[int]]) -> Tensor:
    """For each (steps, symbols) and its tokens, their log-probability over all paths."""
    tokens = pad_sequence([torch.tensor(text, dtype=torch.int64) for text in texts], True)
    lengths = (torch.tensor([len(x) for x in rows]) for rows in (log_probs, texts))
    return -_ctc_losses(pad_sequence(list(log_probs), True), tokens, *lengths, zero_infinity=False)


def _ctc_losses(log_probs: Tensor, *tokens_and_lengths: Tensor, zero_infinity: bool) -> Tensor:
    """One loss a row of (batch, steps, symbols). The other arguments are `F.ctc_loss`'s."""
    # CTC's backward has no deterministic CUDA kernel.
    device = "cpu" if torch.are_deterministic_algorithms_enabled() else log_probs.device
    tokens, *lengths = tokens_and_lengths
    num_steps, num_tokens = torch.stack(lengths).tolist()  # As tensors, they cost more waits.
    losses = F.ctc_loss(
        log_probs.transpose(0, 1).to(device),
        tokens.to(device),
        num_steps,
        num_tokens,
        reduction="none",
        zero_infinity=zero_infinity,
    )
    return losses.to(log_probs.device)
