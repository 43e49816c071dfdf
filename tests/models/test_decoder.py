"""The hand-written decoder against a plain loop that leaves its gradients to autograd."""

from functools import partial

import pytest
import simulated_gpu
import torch
import torch.nn.functional as F

from lightning_tts.memory.meter import peak_bytes
from lightning_tts.models import cpu_matmul, layers
from lightning_tts.models.dropout import Dropout, number_dropout_layers, position_keys
from lightning_tts.models.tacotron2 import attention_steps
from lightning_tts.models.tacotron2 import decoder as decoder_module
from lightning_tts.models.tacotron2.decoder import Decoder
from lightning_tts.models.tacotron2.settings import Tacotron2Config

BATCH, TOKENS, STEPS, MELS, RUN_STEPS = 3, 9, 11, 4, 4


def plain_decoder(decoder, previous, memory, mask, masks):
    def lstm(weights, x, state, cell, keep):
        gates = F.linear(x, weights.input, weights.bias) + F.linear(state, weights.state)
        output, write, forget, candidate = gates.chunk(4, dim=1)
        cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return output.sigmoid() * cell.tanh() * keep, cell

    h1 = c1 = h2 = c2 = memory.new_zeros(len(memory), decoder.width)
    context, weights, total, outputs = memory[:, 0] * 0, mask * memory[..., 0] * 0, 0, []
    for t, x in enumerate(previous.unbind(1)):
        for layer, keep in zip(decoder.prenet, masks, strict=False):
            x = layer(x).relu() * keep[t]
        h1, c1 = lstm(decoder.attention_lstm, x, torch.cat([h1, context], 1), c1, masks[2][t])
        total = total + weights
        location = F.conv1d(
            torch.stack([weights, total], 1), decoder.location_conv.weight, padding="same"
        )
        energies = (
            decoder.query(h1)[:, None] + decoder.key(memory) + decoder.location_dense(location.mT)
        )
        weights = decoder.score(energies.tanh())[..., 0].masked_fill(~mask, -torch.inf).softmax(1)
        context = (weights[..., None] * memory).sum(1)
        h2, c2 = lstm(decoder.decoder_lstm, torch.cat([h1, context], 1), h2, c2, masks[3][t])
        x = torch.cat([h2, context], 1)
        outputs.append((decoder.frames(x), decoder.stop(x.detach())[:, 0], weights))
    frames, stop, attention = (torch.stack(parts, 1) for parts in zip(*outputs, strict=True))
    return frames.reshape(len(memory), -1, MELS), stop, attention


def compare(
    monkeypatch,
    *,
    r=1,
    dropout=False,
    recompute=False,
    dtype=torch.float64,
    autocast=None,
    width=6,
    device="cpu",
):
    """The largest relative difference over the outputs and every gradient."""
    torch.manual_seed(0)
    config = Tacotron2Config(
        use_dropout=dropout,
        reduction_factor=r,
        encoder_dim=16,
        prenet_dim=32,
        decoder_dim=width,
        attention_dim=7,
        location_filters=3,
        location_kernel=5,
        decoder_dropout=0.3,
    )
    decoder = Decoder(config, MELS, r).to(device, dtype)
    # Drawn on the CPU, so that every device gets the same case.
    memory = torch.randn(BATCH, TOKENS, 16, dtype=dtype).to(device).requires_grad_()
    previous = torch.randn(BATCH, STEPS, MELS, dtype=dtype).to(device)
    mask = layers.length_mask(torch.tensor([9, 4, 1], device=device), TOKENS)
    for name in ("_RUN_POSITIONS", "_RECOMPUTED_RUN_POSITIONS"):
        monkeypatch.setattr(decoder_module, name, BATCH * RUN_STEPS)
    number_dropout_layers(decoder)
    keys = position_keys(None, previous.cpu()).to(device)

    def with_gradients(outputs):
        torch.manual_seed(1)
        sum(
            (x.to(dtype) * torch.randn(x.shape, dtype=dtype).to(device)).sum() for x in outputs
        ).backward()
        results = [*outputs, memory.grad, *(weight.grad for weight in decoder.parameters())]
        memory.grad = None
        decoder.zero_grad()
        return results

    with torch.autocast(device, autocast, enabled=autocast is not None):
        outputs = decoder(previous, keys, *decoder.start(memory, mask), recompute)[:3]
    sites = *decoder.prenet_dropouts, decoder.attention_dropout, decoder.decoder_dropout
    ones = [previous.new_ones(STEPS, BATCH, size) for size in (32, 32, width, width)]
    masks = [site(x, keys.T) for site, x in zip(sites, ones, strict=True)]
    assert all((keep == 0).any() == dropout for keep in masks)
    ours = with_gradients(outputs)
    theirs = with_gradients(plain_decoder(decoder, previous, memory, mask, masks))
    return max(((a - b).norm() / b.norm()).item() for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("dropout", [False, True])
@pytest.mark.parametrize("r", range(1, 8))
def test_outputs_and_gradients_equal_the_plain_loop(monkeypatch, r, dropout, recompute):
    assert compare(monkeypatch, r=r, dropout=dropout, recompute=recompute) < 1e-10


@pytest.mark.gpu
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize(
    ("r", "dropout", "group_steps"), [(1, True, 8), (2, False, 3), (3, True, 1)]
)
def test_a_gpus_fused_and_grouped_steps_equal_the_plain_loop(
    monkeypatch, r, dropout, group_steps, recompute
):
    monkeypatch.setattr(attention_steps, "_MAX_GROUP_STEPS", group_steps)
    assert compare(monkeypatch, r=r, dropout=dropout, recompute=recompute, device="cuda") < 1e-10


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_width_that_takes_the_products_for_few_rows(monkeypatch, is_transposed):
    monkeypatch.setattr(cpu_matmul, "PREFERS_TRANSPOSED", is_transposed)
    monkeypatch.setattr(cpu_matmul, "_MIN_TRANSPOSED_ROWS", 1)
    monkeypatch.setattr(cpu_matmul, "PREFERS_ONEDNN", False)
    assert compare(monkeypatch, dropout=True, dtype=torch.float32, width=512) < 1e-4


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("recompute", [False, True])
def test_onednns_products_equal_the_plain_loop_and_can_be_metered(monkeypatch, recompute):
    monkeypatch.setattr(cpu_matmul, "PREFERS_ONEDNN", True)
    monkeypatch.setattr(cpu_matmul, "_MIN_ONEDNN_MULTIPLICATIONS", 1)
    work = partial(compare, monkeypatch, dropout=True, dtype=torch.float32, recompute=recompute)
    assert work() < 1e-4
    assert peak_bytes(work, torch.device("cpu")) > 0


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 3, 17])
@torch.no_grad()
def test_steps_of_synthesis_equal_the_plain_loop(monkeypatch, rows, is_transposed):
    monkeypatch.setattr(cpu_matmul, "PREFERS_TRANSPOSED", is_transposed)
    torch.manual_seed(0)
    config = Tacotron2Config(use_dropout=False, encoder_dim=16, decoder_dim=512)
    decoder = Decoder(config, MELS, 2)
    memory, previous = torch.randn(rows, TOKENS, 16), torch.randn(rows, STEPS, MELS)
    mask = layers.length_mask(torch.randint(1, TOKENS + 1, (rows,)), TOKENS)
    (source, state), steps = decoder.start(memory, mask), []
    for frame in previous.unbind(1):
        *outputs, state = decoder.step(frame, source, state)
        steps.append(outputs)
    frames, stop, attention = (torch.stack(parts, 1) for parts in zip(*steps, strict=True))
    plain = plain_decoder(decoder, previous, memory, mask, [torch.ones(STEPS)] * 4)
    torch.testing.assert_close((frames.flatten(1, 2), stop, attention), plain)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize(("autocast", "tolerance"), [(torch.bfloat16, 0.08), (torch.float16, 0.01)])
def test_autocast_stays_close_to_the_plain_loop(
    monkeypatch, autocast, tolerance, recompute, device
):
    options = {
        "dtype": torch.float32,
        "autocast": autocast,
        "recompute": recompute,
        "device": device,
    }
    assert 1e-6 < compare(monkeypatch, dropout=True, **options) < tolerance


@pytest.mark.gpu
@pytest.mark.skipif(not simulated_gpu.IS_ACTIVE, reason="a simulated card does the counting")
@pytest.mark.parametrize(("recompute", "max_kernels", "max_all"), [(False, 45, 75), (True, 65, 99)])
def test_a_frame_asks_little_of_a_gpus_host(recompute, max_kernels, max_all):
    from simulated_gpu.dispatch import counts, waits

    decoder = Decoder(Tacotron2Config(encoder_dim=4, decoder_dim=4), MELS, 1).cuda()
    memory, totals = torch.randn(32, TOKENS, 4, device="cuda"), []
    for frames in (8, 8, 16):  # The first pass also makes what is kept.
        previous = memory.new_zeros(32, frames, MELS)
        counts.clear(), waits.clear()
        with torch.autocast("cuda"):
            start = decoder.start(memory, memory[..., 0].isfinite())
            mels, *_ = decoder(previous, position_keys(None, previous), *start, recompute)
        mels.sum().backward()
        totals.append(torch.tensor([counts["kernels"], counts.total()]))
    kernels, operators = (totals[2] - totals[1]) / 8
    assert kernels <= max_kernels and operators <= max_all and not waits


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(probability):
    torch.manual_seed(0)
    ones = torch.ones(3, 333, 1001)
    keep = Dropout(probability)(ones, position_keys(torch.arange(3), ones))
    assert (keep == 0).float().mean() == pytest.approx(probability, abs=0.004)
    assert keep.mean() == pytest.approx(1, abs=0.008)


def test_layers_positions_and_seeds_draw_unrelated_masks():
    pair, ones = torch.nn.ModuleList([Dropout(0.5), Dropout(0.5)]), torch.ones(2, 400, 256)
    number_dropout_layers(pair)
    keys = position_keys(torch.tensor([7, 123_456_789]), ones)
    first, second = (layer(ones, keys) for layer in pair)
    for a, b in [(first, second), (first[0], first[1]), (first[:, 1:], first[:, :-1])]:
        assert (a == b).float().mean() == pytest.approx(0.5, abs=0.01)
