"""Tacotron2's decoder: prenet, attention LSTM, decoder LSTM, and the frame and stop layers."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_tts.models import cpu_matmul, layers
from lightning_tts.models.dropout import Dropout
from lightning_tts.models.tacotron2.attention_steps import AttentionSteps, Source
from lightning_tts.models.tacotron2.lstm_steps import LSTMSteps
from lightning_tts.models.tacotron2.settings import Tacotron2Config

# Steps x batch in one run of steps: enough for efficient products, few enough for small buffers.
_RUN_POSITIONS = 2048
_RECOMPUTED_RUN_POSITIONS = 512


class State(NamedTuple):
    attention: Tensor  # the attention LSTM's hidden vector, then the context
    attention_cell: Tensor
    history: Tensor  # (batch, 2, tokens): the last attention weights and their running sum
    hidden: Tensor
    cell: Tensor


class LSTMWeights(nn.Module):
    def __init__(self, input_dim: int, state_dim: int, width: int) -> None:
        super().__init__()

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-(width**-0.5), width**-0.5))

        self.input, self.state = uniform(4 * width, input_dim), uniform(4 * width, state_dim)
        self.bias = uniform(4 * width)
        self.int8: tuple[nn.Module, nn.Module] | None = None  # in place of `input` and `state`

    def step(self, x: Tensor, state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """One step with no gradient or dropout, on (batch, width). Returns hidden and cell."""
        if self.int8:
            gates = self.int8[0](x).add_(self.int8[1](state))
        else:
            gates = _product(x, self.input).add_(_product(state, self.state))
        gates, width = gates.add_(self.bias), cell.shape[1]
        output, write, forget = gates[:, : 3 * width].sigmoid().chunk(3, dim=1)
        cell = (forget * cell).addcmul_(write, gates[:, 3 * width :].tanh())
        return cell.tanh().mul_(output), cell


def _product(x: Tensor, weight: Tensor) -> Tensor:
    if cpu_matmul.has_few_rows(len(x), weight):
        return cpu_matmul.few_rows_product(x, weight).flatten(1).contiguous()
    return F.linear(x, weight)


class Decoder(nn.Module):
    def __init__(self, config: Tacotron2Config, n_mels: int, reduction_factor: int) -> None:
        super().__init__()
        self.width, self.n_mels = config.decoder_dim, n_mels
        self.reduction_factor = reduction_factor  # may be lowered later
        self.prenet_dropout = config.prenet_dropout * config.use_dropout
        self.prenet_dropouts = nn.ModuleList(Dropout(self.prenet_dropout) for _ in range(2))
        self.attention_dropout = Dropout(config.decoder_dropout * config.use_dropout)
        self.decoder_dropout = Dropout(config.decoder_dropout * config.use_dropout)
        state_dim, energies = self.width + config.encoder_dim, config.attention_dim
        self.prenet = nn.ModuleList(
            nn.Linear(size, config.prenet_dim, bias=False) for size in (n_mels, config.prenet_dim)
        )
        self.attention_lstm = LSTMWeights(config.prenet_dim, state_dim, self.width)
        self.query = nn.Linear(self.width, energies, bias=False)
        self.key = nn.Linear(config.encoder_dim, energies, bias=False)
        self.location_conv = nn.Conv1d(
            2, config.location_filters, config.location_kernel, bias=False
        )
        self.location_dense = nn.Linear(config.location_filters, energies, bias=False)
        self.score = nn.Linear(energies, 1, bias=False)
        self.decoder_lstm = LSTMWeights(state_dim, self.width, self.width)
        self.frames = nn.Linear(state_dim, reduction_factor * n_mels)
        self.stop = nn.Linear(state_dim, 1)
        for layer in (self.query, self.key, self.location_dense):
            nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("tanh"))
        for other in (*self.prenet, self.location_conv, self.score):
            nn.init.xavier_uniform_(other.get_parameter("weight"))

    def start(self, memory: Tensor, mask: Tensor) -> tuple[Source, State]:
        """memory: (batch, tokens, width). mask: (batch, tokens), false on padding."""
        # Attention stays out of half precision: its running sum would stop growing.
        with torch.autocast(memory.device.type, enabled=False):
            memory = memory.to(self.key.weight.dtype).contiguous()
            blocked = memory.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)[:, None]
            location = self.location_dense.weight @ self.location_conv.weight.flatten(1)
            # tanh(x) = 2 sigmoid(2x) - 1, the softmax ignores the 1, and sigmoid is much cheaper.
            keys = (2 * self.key(memory)).mT.contiguous()
            weights = 2 * self.query.weight, 2 * location, 2 * self.score.weight[0]
        batch, tokens, memory_dim = memory.shape
        zeros = memory.new_zeros(batch, self.width)
        first = memory.new_zeros(batch, self.width + memory_dim)
        state = State(first, zeros, memory.new_zeros(batch, 2, tokens), zeros, zeros)
        return Source(memory, keys, blocked, *weights), state

    def forward(
        self, previous: Tensor, keys: Tensor, source: Source, state: State, recompute: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, State]:
        """Take a step for each of `previous`: (batch, steps, n_mels), the frame before the step.

        keys: (batch, steps), for dropout.
        Returns frames (batch, steps * reduction factor, n_mels), stop logits (batch, steps),
        attention weights (batch, steps, tokens), and the state to go on from.
        """
        batch, _, n_mels = previous.shape
        positions = _RECOMPUTED_RUN_POSITIONS if recompute else _RUN_POSITIONS
        runs = []
        steps = max(positions // batch, 1)
        for part in zip(previous.transpose(0, 1).split(steps), keys.T.split(steps), strict=True):
            inputs = *part, *source, *state
            outputs = layers.recomputed(self._run, *inputs) if recompute else self._run(*inputs)
            runs.append(outputs[:3])
            state = State(*outputs[3:])
        frames, stop, attention = (torch.cat(x).transpose(0, 1) for x in zip(*runs, strict=True))
        return frames.reshape(batch, -1, n_mels), stop, attention, state

    @torch.inference_mode()
    def step(
        self, previous: Tensor, source: Source, state: State
    ) -> tuple[Tensor, Tensor, Tensor, State]:
        """`forward` for one step of synthesis, which keeps nothing for a backward.

        previous: (batch, n_mels). The stop logits and attention weights have no axis of steps.
        """
        with torch.autocast(previous.device.type, enabled=False):
            for layer in self.prenet:
                previous = F.dropout(F.relu(layer(previous)), self.prenet_dropout)
            hidden, attention_cell = self.attention_lstm.step(
                previous, state.attention, state.attention_cell
            )
            padded = F.pad(state.history, (source.margin, source.margin))
            weights = source.weights(padded, F.linear(hidden, source.query))
            history = torch.cat([weights, state.history[:, 1:] + weights], dim=1)
            context = torch.bmm(weights, source.memory)[:, 0]
            attended = torch.cat([hidden, context], dim=1)
            hidden, cell = self.decoder_lstm.step(attended, state.hidden, state.cell)
            x = torch.cat([hidden, context], dim=1)
            frames = self.frames(x).view(len(x), -1, self.n_mels)[:, : self.reduction_factor]
            state = State(attended, attention_cell, history, hidden, cell)
            return frames, self.stop(x)[:, 0], weights[:, 0], state

    def _run(self, x: Tensor, keys: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Time-major. Source and state come as bare tensors, which recomputation needs."""
        source, state = Source(*tensors[:6]), State(*tensors[6:])
        first, second = self.attention_lstm, self.decoder_lstm
        for layer, dropout in zip(self.prenet, self.prenet_dropouts, strict=True):
            x = dropout(F.relu(layer(x)), keys)
        lstm_keys = keys if self.training else None
        x = cpu_matmul.linear(x, first.input, first.bias)
        with torch.autocast(x.device.type, enabled=False):
            attended, histories, attention_cell = AttentionSteps.apply(
                x,
                first.state,
                state.attention,
                state.attention_cell,
                self.attention_dropout.mask(lstm_keys, state.cell),
                state.history,
                *source,
            )
        # The decoder LSTM does not feed the attention, so it can run after it.
        x = cpu_matmul.linear(attended, second.input, second.bias)
        with torch.autocast(x.device.type, enabled=False):
            keep = self.decoder_dropout.mask(lstm_keys, state.cell)
            hidden, cell = LSTMSteps.apply(x, second.state, state.hidden, state.cell, keep)

        x = torch.cat([hidden, attended[..., self.width :]], dim=2)
        frames = self.frames(x)[..., : self.reduction_factor * self.n_mels].contiguous()
        # Detached, so that the stop loss trains its own layer and leaves the speech alone.
        outputs = frames, self.stop(x.detach())[..., 0], histories[:, :, 0].clone()
        # Copies: a view would keep the whole run's buffer alive.
        last = attended[-1].clone(), attention_cell, histories[-1].clone(), hidden[-1].clone(), cell
        return *outputs, *last
