"""Tacotron2 and HiFi-GAN as ONNX operators, for one sentence."""

import math

import torch
from torch import Tensor, nn

from lightning_tts.export.piper.builder import FLOAT, INT, Builder, Value
from lightning_tts.models.hifigan.generator import LAST_SLOPE, SLOPE, Generator
from lightning_tts.models.tacotron2.decoder import Decoder, LSTMWeights
from lightning_tts.models.tacotron2.network import (
    WINDOW_AHEAD,
    WINDOW_BEHIND,
    ConvStack,
    Encoder,
    Tacotron2,
)


def tacotron2(g: Builder, network: Tacotron2, tokens: Value, cap: Value, speaker: Value) -> Value:
    """tokens: (tokens,). cap: in frames. speaker: (1,). Returns log-mels, (frames, n_mels)."""
    memory = _encode(g, network.encoder, tokens)
    if network.speaker_embedding is not None:
        memory = g.Add(memory, g.Gather(network.speaker_embedding.weight, speaker))
    frames = _decode(g, network.decoder, memory, cap)
    hidden = _conv_stack(g, network.postnet.stack, frames, "Tanh")
    mel = g.Add(frames, conv_over_rows(g, network.postnet.residual, hidden))
    mel = g.Add(g.Mul(mel, float(network.config.mel_std)), float(network.config.mel_mean))
    return at_power_of(g, g.MatMul(mel, network.sharpener), mel)


def at_power_of(g: Builder, changed: Value, original: Value) -> Value:
    """Both are log amplitudes, (frames, bands). Gives each changed frame its original's power."""
    powers = (g.ReduceLogSumExp(g.Mul(x, 2.0), axes=[1]) for x in (changed, original))
    return g.Sub(changed, g.Mul(g.Sub(*powers), 0.5))


def hifigan(g: Builder, generator: Generator, mel: Value) -> Value:
    """mel: (frames, n_mels). Returns (frames * hop,)."""
    x = _conv(g, generator.conv_pre, g.Unsqueeze(g.Transpose(mel), [0]))
    per_stage = len(generator.resblocks) // len(generator.ups)
    for stage, upsample in enumerate(generator.ups):
        x, outputs = _conv(g, upsample, g.LeakyRelu(x, alpha=SLOPE)), []
        for block in list(generator.resblocks)[stage * per_stage : (stage + 1) * per_stage]:
            y = x
            for convs in zip(*block.children(), strict=True):
                branch = y
                for conv in convs:
                    branch = _conv(g, conv, g.LeakyRelu(branch, alpha=SLOPE))
                y = g.Add(y, branch)
            outputs.append(y)
        x = g.Mean(*outputs)
    return g.Reshape(g.Tanh(_conv(g, generator.conv_post, g.LeakyRelu(x, alpha=LAST_SLOPE))), [-1])


def _encode(g: Builder, encoder: Encoder, tokens: Value) -> Value:
    """Returns (tokens, width)."""

    def both_directions(name: str) -> Tensor:
        gates = (getattr(x, f"{name}_l0").chunk(4) for x in (encoder.rightward, encoder.leftward))
        # torch has the output gate last, and ONNX has it second.
        return torch.stack([torch.cat([i, o, f, c]) for i, f, c, o in gates])

    x = _conv_stack(g, encoder.stack, g.Gather(encoder.embedding.weight, tokens), "Relu")
    hidden = g.LSTM(
        g.Unsqueeze(x, [1]),
        both_directions("weight_ih"),
        both_directions("weight_hh"),
        torch.cat([both_directions("bias_ih"), both_directions("bias_hh")], dim=1),
        direction="bidirectional",
        hidden_size=encoder.rightward.hidden_size,
    )
    return g.Reshape(hidden, [0, -1])


def _decode(g: Builder, decoder: Decoder, memory: Value, cap: Value) -> Value:
    """Steps until the stop token or the cap. Returns (frames, n_mels), before the postnet."""
    r, n_mels = decoder.reduction_factor, decoder.n_mels
    keys, positions = linear(g, decoder.key, memory), g.Range(0, g.length(memory), 1)

    def attend(query: Value, last: Value, total: Value, reached: Value) -> Value:
        """last, total and the result: attention weights, (1, tokens)."""
        history = g.Unsqueeze(g.Concat(last, total, axis=0), [0])
        margin = decoder.location_conv.kernel_size[0] // 2
        filtered = g.Conv(history, decoder.location_conv.weight, pads=[margin, margin])
        location = linear(g, decoder.location_dense, g.Transpose(g.Squeeze(filtered, [0])))
        energies = g.Tanh(g.Sum(keys, location, linear(g, decoder.query, query)))
        scores = g.Transpose(linear(g, decoder.score, energies))
        offsets = g.Sub(positions, reached)
        is_far = g.Or(g.Less(offsets, -WINDOW_BEHIND), g.Greater(offsets, WINDOW_AHEAD))
        return g.Softmax(g.Where(is_far, -math.inf, scores))

    def step(x: Value, *state: Value) -> list[Value]:
        attended, attention_cell, hidden, cell, last, total, reached = state
        for layer in decoder.prenet:
            x = _dropout(g, g.Relu(linear(g, layer, x)), decoder.prenet_dropout)
        query, attention_cell = _lstm_step(g, decoder.attention_lstm, x, attended, attention_cell)
        weights = attend(query, last, total, reached)
        context = g.MatMul(weights, memory)
        attended = g.Concat(query, context, axis=1)
        hidden, cell = _lstm_step(g, decoder.decoder_lstm, attended, hidden, cell)
        x = g.Concat(hidden, context, axis=1)
        frames = g.cut(g.Reshape(linear(g, decoder.frames, x), [-1, n_mels]), 0, r)
        goes_on = g.Squeeze(g.LessOrEqual(linear(g, decoder.stop, x), 0.0))
        reached = g.Max(reached, g.ArgMax(weights, axis=1, keepdims=0))
        state = attended, attention_cell, hidden, cell, weights, g.Add(total, weights), reached
        return [goes_on, g.cut(frames, r - 1), *state, frames]

    widths = n_mels, decoder.stop.in_features, decoder.width, decoder.width, decoder.width
    no_weights = g.ConstantOfShape(g.Concat([1], g.Shape(positions), axis=0))
    first = [(FLOAT, torch.zeros(1, width)) for width in widths]
    history = [(FLOAT, no_weights), (FLOAT, no_weights), (INT, [0])]
    *_, frames = g.loop(g.Div(g.Add(cap, r - 1), r), [*first, *history], step, num_stacked=1)
    return g.Reshape(frames, [-1, n_mels])


def _lstm_step(
    g: Builder, weights: LSTMWeights, x: Value, state: Value, cell: Value
) -> tuple[Value, Value]:
    matrix = torch.cat([weights.input, weights.state], dim=1)
    gates = g.Gemm(g.Concat(x, state, axis=1), matrix, weights.bias, transB=1)
    output, write, forget, candidate = g.node("Split", [gates], 4, axis=1)
    cell = g.Add(g.Mul(g.Sigmoid(forget), cell), g.Mul(g.Sigmoid(write), g.Tanh(candidate)))
    return g.Mul(g.Sigmoid(output), g.Tanh(cell)), cell


def _dropout(g: Builder, x: Value, probability: float) -> Value:
    """Not the Dropout operator, which runtimes remove for inference."""
    if not probability:
        return x
    is_kept = g.GreaterOrEqual(g.RandomUniformLike(x), probability)
    return g.Where(is_kept, g.Div(x, 1 - probability), 0.0)


def linear(g: Builder, layer: nn.Module, x: Value) -> Value:
    """x: (rows, inputs)."""
    return g.Gemm(x, *layer.parameters(), transB=1)


def layer_norm(g: Builder, norm: nn.LayerNorm, x: Value) -> Value:
    """Over the last axis."""
    return g.LayerNormalization(x, norm.weight, norm.bias, epsilon=norm.eps)


def _conv(g: Builder, layer: nn.Module, x: Value) -> Value:
    """x: (1, channels, time)."""
    assert isinstance(layer, (nn.Conv1d, nn.ConvTranspose1d))
    add = g.ConvTranspose if layer.transposed else g.Conv
    shape = {"strides": layer.stride, "dilations": layer.dilation, "pads": [*layer.padding] * 2}
    return add(x, layer.weight, layer.bias, group=layer.groups, **shape)


def conv_over_rows(g: Builder, layer: nn.Module, x: Value) -> Value:
    """x: (time, channels)."""
    return g.Transpose(g.Squeeze(_conv(g, layer, g.Unsqueeze(g.Transpose(x), [0])), [0]))


def _conv_stack(g: Builder, stack: ConvStack, x: Value, activation: str) -> Value:
    for conv, norm in zip(stack.convs, stack.norms, strict=True):
        x = conv_over_rows(g, conv, x)
        if isinstance(norm, nn.LayerNorm):
            x = layer_norm(g, norm, x)
        else:
            x = g.BatchNormalization(x, norm.weight, norm.bias, norm.running_mean, norm.running_var)
        (x,) = g.node(activation, [x], 1)
    return x
