"""The source-filter vocoder as ONNX operators. Its Fourier transforms are matrix products."""

import math

import torch
from torch import Tensor

from lightning_tts.export.piper.builder import DOUBLE, FLOAT, Builder, Value
from lightning_tts.export.piper.networks import at_power_of, conv_over_rows, layer_norm, linear
from lightning_tts.models.source_filter.frames import LOG_PITCHES, Frames
from lightning_tts.models.source_filter.network import (
    MAX_NOISE_SHARE,
    MIN_CYCLES,
    PITCH_REACH,
    SPOKEN_NOISE_LOGIT,
    Block,
    SourceFilter,
)
from lightning_tts.vocoders.chunks import KNEE, PEAK


def source_filter(g: Builder, network: SourceFilter, mel: Value) -> Value:
    """mel: (frames, n_mels). Returns (frames * hop,), as `SourceFilterVocoder` does."""
    pitch, voicing, envelope, noise = _predict(g, network, mel)
    plain, sharp = (g.MatMul(envelope, x) for x in (network.envelope_bins, network.sharp_bins))
    amplitude = g.Exp(at_power_of(g, sharp, plain))
    noise = g.Add(noise, SPOKEN_NOISE_LOGIT)
    share = g.Mul(g.Sigmoid(g.MatMul(noise, network.noise_bins)), MAX_NOISE_SHARE)
    voiced = g.Mul(g.Sub(1.0, share), g.Sigmoid(g.Mul(voicing, 2.0)))

    pulses, hop = _pulses(g, network.frames, pitch), network.frames.hop
    basis = _basis(network.frames.size)
    forward = g.constant(
        basis[:, network.lead :][:, : 2 * hop] * torch.hann_window(2 * hop)[:, None]
    )
    sources = [(pulses, voiced), (g.RandomNormalLike(pulses), g.Sub(1.0, voiced))]
    source = g.Sum(*(g.Mul(g.MatMul(_pieces(g, x, hop), forward), g.Sqrt(y)) for x, y in sources))
    real, imaginary = g.node("Split", [g.Mul(source, amplitude)], 2)
    phase = g.MatMul(envelope, network.phase_bins)
    turned = g.Mul(g.Concat(g.Neg(imaginary), real, axis=0), g.Sin(phase))
    spectra = g.Add(g.Mul(g.Concat(real, imaginary, axis=0), g.Cos(phase)), turned)
    wave = g.cut(_overlap_add(g, network, spectra, basis), 0, g.Size(pulses))

    clipped = g.Clip(wave, -KNEE, KNEE)
    return g.Add(clipped, g.Mul(g.Tanh(g.Div(g.Sub(wave, clipped), PEAK - KNEE)), PEAK - KNEE))


def _predict(g: Builder, network: SourceFilter, mel: Value) -> list[Value]:
    smooth = g.MatMul(mel, network.smoothing)
    ripple = g.Sub(mel, smooth)
    x = g.Concat(g.Div(g.Add(smooth, 5.0), 2.0), g.Mul(ripple, 2.0), axis=1)
    x = linear(g, network.input, x)
    for block in network.blocks:
        assert isinstance(block, Block)
        y = linear(g, block.up, layer_norm(g, block.norm, conv_over_rows(g, block.conv, x)))
        gelu = g.Mul(g.Mul(y, g.Add(g.Erf(g.Div(y, math.sqrt(2))), 1.0)), 0.5)
        x = g.Add(x, linear(g, block.down, gelu))
    x = linear(g, network.head, g.Concat(layer_norm(g, network.norm, x), ripple, axis=1))
    pitch, voicing, envelope, noise = g.node("Split", [x, network.sizes], 4, axis=1)
    first_guess = g.MatMul(smooth, network.mel_points)
    return [g.Mul(pitch, 3.0), voicing, g.Add(envelope, first_guess), noise]


def _pulses(g: Builder, frames: Frames, logits: Value) -> Value:
    """Returns (frames * hop,)."""
    offsets = g.Abs(g.Sub(torch.arange(len(LOG_PITCHES)), g.ArgMax(logits, axis=1)))
    weights = g.Softmax(g.Where(g.Greater(offsets, PITCH_REACH), -math.inf, logits))
    steps = g.Div(g.Exp(g.MatMul(weights, LOG_PITCHES)), float(frames.rate_hz))
    steps = g.Resize(g.Unsqueeze(steps, [0]), "", [1.0, float(frames.hop)], mode="linear")
    steps = g.Reshape(steps, [-1])
    cycles = g.CumSum(g.Cast(steps, to=DOUBLE), 0)
    cycles = g.Cast(g.Sub(cycles, g.Round(cycles)), to=FLOAT)
    angle = g.Mul(g.Max(g.Abs(cycles), MIN_CYCLES), math.pi)
    twice = g.Mul(g.Floor(g.Div(0.5, steps)), 2.0)
    ratio = g.Div(g.Sin(g.Mul(g.Add(twice, 1.0), angle)), g.Sin(angle))
    return g.Div(g.Sub(ratio, 1.0), g.Sqrt(twice))


def _basis(size: int) -> Tensor:
    """The transform's real and imaginary parts, (2, size, bins)."""
    return torch.view_as_real(torch.fft.rfft(torch.eye(size))).permute(2, 0, 1)


def _pieces(g: Builder, source: Value, hop: int) -> Value:
    """Returns (frames, 2 * hop)."""
    rows = g.Reshape(g.Pad(source, [hop // 2, hop // 2]), [-1, hop])
    return g.Concat(g.cut(rows, 0, -1), g.cut(rows, 1), axis=1)


def _overlap_add(g: Builder, network: SourceFilter, spectra: Value, basis: Tensor) -> Value:
    hop, size = network.frames.hop, network.frames.size
    weights = torch.full([size // 2 + 1], 2 / size)
    weights[[0, -1]] = 1 / size
    pieces = g.MatMul(spectra, (basis * weights).mT)
    parts = g.node("Split", [g.ReduceSum(pieces, [0], keepdims=0)], size // hop, axis=1)
    rows = g.Sum(*(g.Pad(x, [n, 0, len(parts) - 1 - n, 0]) for n, x in enumerate(parts)))
    return g.cut(g.Reshape(rows, [-1]), hop // 2 + network.lead)
