"""Whisper's encoder and decoder, under the names that transformers gives their weights.

The library's own encoder takes exactly 30 s, and its decoder cannot mask the encoder's padding.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_tts.errors import UserError
from lightning_tts.models.batch import Batch
from lightning_tts.models.layers import at_least_float32, recomputed
from lightning_tts.models.lora import add_adapters
from lightning_tts.models.whisper.settings import WhisperConfig

FRAMES_PER_STEP = 2


class Cache:
    """What the decoder keeps from one token to the next.

    Attributes:
        attention: For each call, the summed weights of the alignment heads: (batch, steps).
    """

    def __init__(self, alignment_heads: Sequence[Sequence[int]] = ()) -> None:
        self.alignment_heads = alignment_heads
        self.keys_and_values: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self.attention: list[Tensor] = []
        self.num_tokens = 0


class _Attention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.k_proj = nn.Linear(dim, dim, bias=False)
        self.v_proj, self.q_proj, self.out_proj = (nn.Linear(dim, dim) for _ in range(3))

    def forward(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        bias: Tensor | None = None,
        cache: Cache | None = None,
        is_causal: bool = False,
        watched: Sequence[int] = (),
    ) -> Tensor:
        """Attends to `memory`, or else to `x`. `watched` heads add their weights to the cache."""
        past = cache.keys_and_values.get(self) if cache else None
        if past and memory is not None:
            keys, values = past
        else:
            source = x if memory is None else memory
            keys, values = self._split(self.k_proj(source)), self._split(self.v_proj(source))
            if past:
                keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        queries = self._split(self.q_proj(x))
        if cache:
            cache.keys_and_values[self] = keys, values = keys.contiguous(), values.contiguous()
            for head in watched:
                scores = (keys[:, head] @ queries[:, head, -1, :, None])[..., 0]
                cache.attention[-1] += (scores / math.sqrt(keys.shape[-1])).softmax(dim=1)
        bias = bias if bias is None else bias.to(queries.dtype)
        x = F.scaled_dot_product_attention(queries, keys, values, bias, is_causal=is_causal)
        return self.out_proj(x.transpose(1, 2).flatten(2))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class _EncoderLayer(nn.Module):
    def __init__(self, dim: int, heads: int, feedforward_dim: int) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = _Attention(dim, heads), nn.LayerNorm(dim)
        self.fc1, self.fc2 = nn.Linear(dim, feedforward_dim), nn.Linear(feedforward_dim, dim)
        self.final_layer_norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return self._feedforward(x + self.self_attn(self.self_attn_layer_norm(x), bias=bias))

    def _feedforward(self, x: Tensor) -> Tensor:
        return x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))


class _DecoderLayer(_EncoderLayer):
    def __init__(self, dim: int, heads: int, feedforward_dim: int, number: int) -> None:
        super().__init__(dim, heads, feedforward_dim)
        self.encoder_attn, self.encoder_attn_layer_norm = _Attention(dim, heads), nn.LayerNorm(dim)
        self.number = number

    def forward(  # type: ignore[override]
        self, x: Tensor, memory: Tensor, bias: Tensor | None, cache: Cache | None
    ) -> Tensor:
        heads = [head for n, head in cache.alignment_heads if n == self.number] if cache else []
        x = x + self.self_attn(self.self_attn_layer_norm(x), cache=cache, is_causal=x.shape[1] > 1)
        normed = self.encoder_attn_layer_norm(x)
        return self._feedforward(x + self.encoder_attn(normed, memory, bias, cache, watched=heads))


class _Encoder(nn.Module):
    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        dim, heads = sizes["d_model"], sizes["encoder_attention_heads"]
        self.conv1 = nn.Conv1d(sizes["num_mel_bins"], dim, 3, padding=1)
        self.conv2 = nn.Conv1d(dim, dim, 3, stride=FRAMES_PER_STEP, padding=1)
        self.embed_positions = nn.Embedding(sizes["max_source_positions"], dim)
        self.layers = nn.ModuleList(
            _EncoderLayer(dim, heads, sizes["encoder_ffn_dim"])
            for _ in range(sizes["encoder_layers"])
        )
        self.layer_norm = nn.LayerNorm(dim)

    def forward(self, mels: Tensor, places: Tensor, bias: Tensor | None, recompute: bool) -> Tensor:
        # A row has an even number of frames, so its last step reads nothing of `conv1` past them.
        x = F.gelu(self.conv2(F.gelu(self.conv1(mels.mT)))).mT
        x = self.embed_positions(places) + x
        for layer in self.layers:
            x = recomputed(layer, x, bias) if recompute else layer(x, bias)
        return self.layer_norm(x)


class _Decoder(nn.Module):
    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        dim, heads = sizes["d_model"], sizes["decoder_attention_heads"]
        self.embed_tokens = nn.Embedding(sizes["vocab_size"], dim)
        self.embed_positions = nn.Embedding(sizes["max_target_positions"], dim)
        self.layers = nn.ModuleList(
            _DecoderLayer(dim, heads, sizes["decoder_ffn_dim"], number)
            for number in range(sizes["decoder_layers"])
        )
        self.layer_norm = nn.LayerNorm(dim)

    def forward(
        self,
        tokens: Tensor,
        memory: Tensor,
        bias: Tensor | None = None,
        cache: Cache | None = None,
        recompute: bool = False,
    ) -> Tensor:
        """(batch, tokens) to (batch, tokens, dim). With a `cache`, give one token at a time."""
        places = torch.arange(tokens.shape[1], device=tokens.device)
        if cache:
            places, cache.num_tokens = places + cache.num_tokens, cache.num_tokens + 1
            cache.attention.append(memory.new_zeros(memory.shape[:2]))
        x = self.embed_tokens(tokens) + self.embed_positions(places)
        for layer in self.layers:
            inputs = x, memory, bias, cache
            x = recomputed(layer, *inputs) if recompute else layer(*inputs)
        return self.layer_norm(x)


class WhisperNetwork(nn.Module):
    """In its batches, each pair of `features` frames is one encoder step.

    A step has its place in the 30 s in `places`, and in `counts` the number of steps that it
    stands for. Attention weighs it by that number, so a sample of the padding acts as all of it.
    """

    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        if not config.architecture:
            raise UserError("a Whisper model starts from pretrained weights. Set model.init_from.")
        sizes = json.loads(config.architecture)
        with torch.device("meta"):  # Pretrained or saved weights always follow.
            self.encoder, self.decoder = _Encoder(sizes), _Decoder(sizes)
        self.to_empty(device="cpu").requires_grad_(not config.lora_rank)
        self.encoder.embed_positions.requires_grad_(False)  # sinusoids
        self.decoder.embed_tokens.requires_grad_(config.train_embedding)
        for layer in (*self.encoder.layers, *self.decoder.layers) if config.lora_rank else ():
            add_adapters(layer, config.lora_rank)

    def forward(self, batch: Batch, recompute: bool = False) -> tuple[Tensor, Tensor | None]:
        """The encoder's states, (batch, steps, dim), and what attention adds to their scores."""
        bias, counts = None, batch["counts"]
        if batch.host_lengths["counts"].min() < self.encoder.embed_positions.num_embeddings:
            bias = counts.log()[:, None, None]  # A batch's own padding has a count of 0.
        return self.encoder(batch.features, batch["places"], bias, recompute), bias

    def logits(self, states: Tensor) -> Tensor:
        """From the decoder's states. The output layer is the embedding."""
        return at_least_float32(F.linear(states, self.decoder.embed_tokens.weight))
