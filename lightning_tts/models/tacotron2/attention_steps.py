"""Tacotron2's attention LSTM and location-sensitive attention over a run of steps.

The backward is written by hand for the reason given in `lstm_steps`, and so that the energies,
which outweigh everything else that a step makes, are recomputed and never stored.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_tts.models.tacotron2 import lstm_steps

# Steps x batch whose energies a GPU recomputes at once. A CPU takes one step, which stays in cache.
_GROUP_POSITIONS, _MAX_GROUP_STEPS = 128, 8
_softmax_backward = torch.ops.aten._softmax_backward_data.out


class Source(NamedTuple):
    """What attention reads. Scores are `score @ sigmoid(keys + query + location)`."""

    memory: Tensor  # (batch, tokens, memory width)
    keys: Tensor  # (batch, energies, tokens)
    blocked: Tensor  # (batch, 1, tokens): -inf on padding, else 0
    query: Tensor  # (energies, LSTM width)
    location: Tensor  # (energies, 2 * kernel), over the last weights and their running sum
    score: Tensor  # (energies,)

    @property
    def margin(self) -> int:
        """Tokens that the location kernel reaches to either side."""
        return self.location.shape[1] // 4

    def select(self, rows: Tensor) -> "Source":
        return Source(self.memory[rows], self.keys[rows], self.blocked[rows], *self[3:])

    def around(self, centres: Tensor, behind: int, ahead: int) -> "Source":
        """With every token hidden but those near each row's centre."""
        offsets = (
            torch.arange(self.blocked.shape[2], device=centres.device) - centres[:, None, None]
        )
        is_far = (offsets < -behind) | (offsets > ahead)
        return self._replace(blocked=self.blocked.masked_fill(is_far, -torch.inf))

    def windows(self, padded_history: Tensor) -> Tensor:
        """What the location kernel sees: (rows, 2 * kernel, tokens)."""
        return padded_history.unfold(2, self.keys.shape[2], 1).flatten(1, 2)

    def energies(self, windows: Tensor, query: Tensor) -> Tensor:
        """(batch, energies, tokens). If `query` has steps, their rows follow each other."""
        energies = (self.keys + query.unsqueeze(-1)).flatten(0, -3)
        return energies.baddbmm_(self.location.expand(len(windows), -1, -1), windows).sigmoid_()

    def weights(self, padded_history: Tensor, query: Tensor) -> Tensor:
        """(batch, 1, tokens), which sum to 1."""
        energies = self.energies(self.windows(padded_history), query)
        score = self.score.expand(len(query), 1, -1)
        return torch.baddbmm(self.blocked, score, energies).softmax(dim=2)


def _is_sum(like: Tensor) -> Tensor:
    """(2, 1): 0 for a history's last weights, and 1 for their running sum."""
    return torch.arange(2, dtype=like.dtype, device=like.device)[:, None]


class AttentionSteps(torch.autograd.Function):
    """Takes the arguments of `lstm_steps.Forward`, a history, then the fields of a `Source`.

    A state is the hidden vector, then the context. A history is (batch, 2, tokens): the last
    attention weights and their running sum. Returns each step's state and history, and the last
    cell.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        state, cell, keep, history, *fields = rest
        source, lstm = Source(*fields), lstm_steps.Forward(inputs, weight, state, cell, keep)
        padded = history.new_zeros(
            len(inputs) + 1, len(state), 2, history.shape[2] + 2 * source.margin
        )
        histories = padded[..., source.margin : -source.margin]
        histories[0] = history
        contexts, to_query = lstm.states[1:, :, None, lstm.width :], source.query.T
        history, is_sum = histories[0], _is_sum(cell)
        steps = zip(lstm, padded[:-1], histories[1:], contexts, strict=True)
        for hidden, padded_history, next_history, context in steps:
            weights = source.weights(padded_history, hidden @ to_query)
            history = torch.addcmul(weights, history, is_sum, out=next_history)
            context.copy_(torch.bmm(weights, source.memory))
        ctx.save_for_backward(weight, padded, *source, *lstm.saved())
        ctx.dtype = inputs.dtype
        return lstm.states[1:], histories[1:], lstm.cells[-1].clone()

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, d_states: Tensor, d_histories: Tensor, d_cell: Tensor
    ) -> tuple[Tensor | None, ...]:
        weight, padded, *saved = ctx.saved_tensors
        source = Source(*saved[:6])
        lstm = lstm_steps.Backward(saved[6:], weight, ctx.dtype, d_states, d_cell)
        _, batch, _, tokens = d_histories.shape
        margin, score = source.margin, source.score[:, None]
        weights = padded[1:, :, :1, margin:-margin].contiguous()
        hiddens = lstm.states[1:, :, : lstm.width]
        d_contexts = lstm.d_states[1:, :, None, lstm.width :]
        energies = _EnergyGradients(source, padded[:-1], hiddens @ source.query.T)
        # `d_sums` below lacks the factor `score`. It is put into the small matrices that d_sums
        # meets, and into the gradients at the end, which saves a pass over the energies per step.
        to_hidden = source.query * score
        to_windows = (source.location * score).T.expand(batch, -1, -1)
        to_weights, is_sum = source.memory.mT, _is_sum(score)[..., None]
        d_queries = torch.empty_like(energies.queries)
        d_history = padded.new_zeros(batch, 2, tokens)
        d_image = d_history[:, :, None]  # as `fold` gives it
        steps = lstm_steps.backwards(d_histories, d_contexts, weights, d_queries)
        for d_hidden, (slopes, d_logits), step in zip(lstm, energies, steps, strict=True):
            d_own_history, d_context, own_weights, d_query = step
            d_weights = d_history.add_(d_own_history).sum(dim=1, keepdim=True)
            d_weights.baddbmm_(d_context, to_weights)
            _softmax_backward(d_weights, own_weights, 2, weights.dtype, grad_input=d_logits)
            d_sums = slopes.mul_(d_logits)
            d_hidden.addmm_(torch.sum(d_sums, dim=2, out=d_query), to_hidden)
            d_windows = torch.bmm(to_windows, d_sums)
            by_location = F.fold(d_windows, (1, tokens), (1, 2 * margin + 1), 1, (0, margin))
            torch.addcmul(by_location, d_image, is_sum, out=d_image)
        d_memory = weights[:, :, 0].permute(1, 2, 0) @ d_contexts[:, :, 0].transpose(0, 1)
        d_query = d_queries.flatten(0, 1).T @ hiddens.flatten(0, 1)
        d_location, d_score = energies.d_location.sum(dim=0), energies.d_score.sum(dim=(0, 1))
        d_source = d_memory, energies.d_keys * score, None, d_query * score, d_location * score
        return *lstm.gradients(), d_history, *d_source, d_score


class _EnergyGradients:
    """Recomputes the energies, and sums the gradients that no earlier step needs.

    Neither depends on the step before, so a group of steps shares each operator.
    """

    def __init__(self, source: Source, padded_histories: Tensor, queries: Tensor) -> None:
        self.source, self.padded_histories, self.queries = source, padded_histories, queries
        batch = len(source.keys)
        wanted = min(_GROUP_POSITIONS // batch, _MAX_GROUP_STEPS) if queries.is_cuda else 1
        self.group_steps = max(wanted, 1)
        self.d_keys = torch.zeros_like(source.keys)
        self.d_location = queries.new_zeros(self.group_steps * batch, *source.location.shape)
        self.d_score = queries.new_zeros(self.group_steps * batch, 1, len(source.score))

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        """From the last step: the sigmoid's slopes, and a buffer for the logits' gradient.

        The caller fills the buffer, and multiplies the slopes by it in place.
        """
        groups = (x.split(self.group_steps) for x in (self.padded_histories, self.queries))
        for padded, queries in reversed(list(zip(*groups, strict=True))):
            windows = self.source.windows(padded.flatten(0, 1))
            energies, rows = self.source.energies(windows, queries), len(windows)
            d_sums = torch.addcmul(energies, energies, energies, value=-1)
            d_logits = energies.new_empty(rows, 1, energies.shape[2])
            by_step = [x.unflatten(0, (len(queries), -1)) for x in (d_sums, d_logits)]
            yield from lstm_steps.backwards(*by_step)
            self.d_score[:rows].baddbmm_(d_logits, energies.mT)
            self.d_location[:rows].baddbmm_(d_sums, windows.mT)
            self.d_keys += by_step[0].sum(dim=0) if len(queries) > 1 else d_sums
