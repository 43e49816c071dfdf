from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
import torchaudio
from hypothesis import given
from hypothesis import strategies as st

from lightning_tts.config.schema import ConformerConfig, Tacotron2Config
from lightning_tts.models import conformer, tacotron2
from lightning_tts.models.batch import Batch
from lightning_tts.models.conformer import ConformerCTC, fits_ctc
from lightning_tts.models.tacotron2 import Tacotron2
from lightning_tts.models.tacotron2_losses import alignment_score, tacotron2_losses


def tiny_tacotron(r=3, **more):
    sizes = dict.fromkeys(["encoder_dim", "prenet_dim", "decoder_dim", "postnet_dim"], 8)
    return Tacotron2(Tacotron2Config(use_dropout=False, reduction_factor=r, **sizes | more), 10, 6)


def tiny_conformer(use_dropout=False):
    config = ConformerConfig(
        use_dropout, dim=16, layers=2, feedforward_dim=8, subsampling_channels=3
    )
    return ConformerCTC(config, 10, 6)


def loss_of(model, batch, recompute=False):
    if isinstance(model, Tacotron2):
        return tacotron2_losses(model(batch, recompute), batch, model.config)["loss"]
    return model.ctc_loss(*model(batch.mels, batch.num_frames, recompute), batch, recompute)


def random_batch():
    """Its padding is noise, not zeros."""
    frames, tokens = torch.tensor([41, 23, 30, 1]), torch.tensor([3, 2, 4, 1])
    return Batch(torch.randn(4, 47, 10).double(), frames, torch.randint(1, 6, (4, 7)), tokens)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize(
    "make", [tiny_tacotron, lambda: tiny_tacotron(1, norm="frozen_batch"), tiny_conformer]
)
def test_an_utterance_learns_the_same_in_any_batch(make, recompute, monkeypatch):
    monkeypatch.setattr(tacotron2, "_SLICE_POSITIONS", 14)
    monkeypatch.setattr(conformer, "_SLICE_STEPS", 30)
    torch.manual_seed(0)
    model, batch = make().double(), random_batch()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    together = loss_of(model, batch, recompute)
    together.sum().backward()
    gradients = [weight.grad for weight in weights]
    model.zero_grad()
    for row, (mel, frames, tokens, count) in enumerate(zip(*batch, strict=True)):
        alone = loss_of(
            model, Batch(mel[None, :frames], frames[None], tokens[None, :count], count[None])
        )
        alone.backward()
        torch.testing.assert_close(alone[0], together[row], rtol=1e-6, atol=1e-9)
    torch.testing.assert_close([weight.grad for weight in weights], gradients, rtol=1e-5, atol=1e-7)


def test_recomputing_a_conformer_draws_the_same_dropout(monkeypatch):
    model, batch, gradients = tiny_conformer(use_dropout=True).double(), random_batch(), []
    for recompute in (False, True):
        torch.manual_seed(0)
        model.zero_grad()
        loss_of(model, batch, recompute).sum().backward()
        gradients.append([weight.grad for weight in model.parameters()])
    torch.testing.assert_close(*gradients)


def weights_from_torchaudio(peer):
    theirs, ours = peer.state_dict(), {}

    def gates(x):  # torch's order is input, forget, candidate, output
        return x.roll(len(x) // 4, dims=0)

    ours["encoder.embedding.weight"] = theirs["embedding.weight"]
    for name, value in theirs.items():
        part, kind, *rest = name.split(".")
        if kind == "convolutions" and "num_batches" not in name:
            ours[f"{part}.stack.{['convs', 'norms'][int(rest[1])]}.{rest[0]}.{rest[2]}"] = value
        elif kind == "lstm":
            side = "leftward" if name.endswith("_reverse") else "rightward"
            ours[f"encoder.{side}.{rest[0].removesuffix('_reverse')}"] = value
    # The postnet's last layer has no norm of its own here, so theirs is folded into it.
    conv, norm = peer.postnet.convolutions[4]
    folded = torch.nn.utils.fuse_conv_bn_eval(conv, norm).state_dict()
    ours = {
        name: x for name, x in ours.items() if not (name.startswith("postnet") and ".4." in name)
    }
    ours |= {f"postnet.residual.{name}": x for name, x in folded.items()}

    decoder, attention = peer.decoder, peer.decoder.attention_layer
    first, second = decoder.attention_rnn, decoder.decoder_rnn
    named = {
        "attention_lstm.input": gates(first.weight_ih[:, :256]),
        "attention_lstm.state": gates(torch.cat([first.weight_hh, first.weight_ih[:, 256:]], 1)),
        "attention_lstm.bias": gates(first.bias_ih + first.bias_hh),
        "decoder_lstm.input": gates(second.weight_ih),
        "decoder_lstm.state": gates(second.weight_hh),
        "decoder_lstm.bias": gates(second.bias_ih + second.bias_hh),
    }
    layers = {
        "prenet.0": decoder.prenet.layers[0], "prenet.1": decoder.prenet.layers[1],
        "query": attention.query_layer, "key": attention.memory_layer, "score": attention.v,
        "location_conv": attention.location_layer.location_conv,
        "location_dense": attention.location_layer.location_dense,
        "frames": decoder.linear_projection, "stop": decoder.gate_layer,
    }  # fmt: skip
    named |= {f"{a}.{b}": x for a, layer in layers.items() for b, x in layer.state_dict().items()}
    return ours | {f"decoder.{name}": x for name, x in named.items()}


def test_the_full_tacotron2_equals_torchaudios_with_the_same_weights(monkeypatch):
    monkeypatch.setattr(F, "dropout", lambda x, *_, **__: x)  # Their prenet's is always on.
    torch.manual_seed(0)
    peer = torchaudio.models.Tacotron2(decoder_max_step=12, decoder_early_stopping=False).eval()
    for layer in peer.modules():
        if isinstance(layer, torch.nn.BatchNorm1d):
            for x in (layer.running_mean, layer.running_var, layer.weight.data, layer.bias.data):
                x.uniform_(0.5, 1.0)
    peer.decoder.gate_layer.bias.data.fill_(-5)
    config = Tacotron2Config(use_dropout=False, norm="frozen_batch", mel_mean=0, mel_std=1)
    model = Tacotron2(config, 80, 148).eval()
    model.load_state_dict(weights_from_torchaudio(peer))
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 1) == 28.2

    batch = Batch(
        torch.randn(1, 60, 80), torch.tensor([60]), torch.randint(148, (1, 40)), torch.tensor([40])
    )
    with torch.no_grad():
        ours = model(batch)
        theirs = peer(batch.tokens, batch.num_tokens, batch.mels.mT, batch.num_frames)
        free_mel, _, _ = peer.infer(batch.tokens, batch.num_tokens)
    ours = ours.coarse.mT, ours.mels.mT, ours.stop_logits, ours.attention
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-4)
    (speech,) = model.generate(batch.tokens, batch.num_tokens, torch.tensor([12]))
    torch.testing.assert_close(speech.mel, free_mel[0].T, atol=2e-4, rtol=1e-4)


def test_texts_are_generated_the_same_together_and_alone():
    torch.manual_seed(0)
    model, batch = tiny_tacotron().double().eval(), random_batch()
    model.decoder.stop.bias.data.fill_(-9)
    together = model.generate(batch.tokens, batch.num_tokens, batch.num_frames)
    for speech, (_, frames, tokens, count) in zip(together, zip(*batch, strict=True), strict=True):
        (alone,) = model.generate(tokens[None, :count], count[None], frames[None])
        assert not speech.stopped and len(speech.mel) == -(-frames // 3) * 3
        torch.testing.assert_close(speech.mel, alone.mel)


def test_each_text_ends_at_its_own_stop_token():
    model, batch = tiny_tacotron().double().eval(), random_batch()
    logits = iter([[-1, -1, -1, -1], [-1, 1, -1], [-1, -1], [1, -1], [1]])
    model.decoder.stop.register_forward_hook(lambda *_: torch.tensor(next(logits))[None, :, None])
    speech = model.generate(batch.tokens, batch.num_tokens, batch.num_frames)
    assert [(len(s.mel), s.stopped) for s in speech] == [
        (12, True),
        (6, True),
        (15, True),
        (3, False),
    ]


def test_the_training_step_never_waits_for_the_device(monkeypatch):
    """A meta tensor has no values, so any read by the host would raise."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    batch = Batch(*(x.to("meta") for x in random_batch()))
    model = tiny_tacotron().to("meta", torch.float64)
    loss_of(model, batch).sum().backward()
    assert all(weight.grad.is_meta for weight in model.parameters())


def test_a_clean_diagonal_scores_nothing_if_the_text_is_not_used():
    model = tiny_tacotron(r=1).eval()
    model.encoder.embedding.weight.data.zero_()
    batch = Batch(
        torch.randn(1, 20, 10), torch.tensor([20]), torch.randint(1, 6, (1, 20)), torch.tensor([20])
    )
    diagonal = model(batch)._replace(attention=torch.eye(20)[None])
    assert alignment_score(model, diagonal, batch).item() == pytest.approx(0, abs=1e-4)
    perfect = diagonal._replace(mels=batch.mels + 0.01)
    assert alignment_score(model, perfect, batch).item() == pytest.approx(1)


@given(text=st.text("abc", min_size=1, max_size=8), num_frames=st.integers(1, 60))
def test_a_text_fits_exactly_when_ctc_can_align_it(text, num_frames):
    with torch.no_grad():
        states, steps = tiny_conformer()(torch.zeros(1, num_frames, 10), torch.tensor([num_frames]))
    assert states.shape[1] == steps.item()
    tokens = torch.tensor([[ord(c) - 96 for c in text]])
    loss = F.ctc_loss(
        states.log_softmax(2).transpose(0, 1), tokens, steps, torch.tensor([len(text)])
    )
    assert fits_ctc(text, num_frames) == loss.isfinite().item()
