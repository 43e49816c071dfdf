import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import generate, make_batch
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_tts.models.ctc import conformer
from lightning_tts.models.ctc import network as ctc
from lightning_tts.models.ctc.network import CTCModel, is_alignable
from lightning_tts.models.ctc.settings import CTCConfig
from lightning_tts.models.tacotron2 import network as tacotron2
from lightning_tts.models.tacotron2.losses import alignment_parts, alignment_score, tacotron2_losses
from lightning_tts.models.tacotron2.network import Tacotron2
from lightning_tts.models.tacotron2.settings import Tacotron2Config


def tiny_tacotron(r=3, use_dropout=False, **more):
    sizes = dict.fromkeys(["encoder_dim", "prenet_dim", "decoder_dim", "postnet_dim"], 8)
    return Tacotron2(
        Tacotron2Config(use_dropout=use_dropout, reduction_factor=r, **sizes | more), 10, 6
    )


def tiny_ctc(use_dropout=False, **more):
    sizes = {"dim": 16, "layers": 2, "feedforward_dim": 8, "subsampling_channels": 3}
    return CTCModel(CTCConfig(use_dropout=use_dropout, **sizes | more), 10, 6)


EVERY_AID = {"coarse_reduction_factor": 7, "ssim_weight": 0.5, "differential_weight": 2.0}
MODELS = {
    "tacotron2": tiny_tacotron,
    "frozen_batch": lambda: tiny_tacotron(1, norm="frozen_batch"),
    "every aid": lambda: tiny_tacotron(reduction_schedule="5:2", aligner_weight=0.3, **EVERY_AID),
    "tacotron2 with dropout": lambda: tiny_tacotron(use_dropout=True, coarse_reduction_factor=7),
    "conformer with dropout": lambda: tiny_ctc(use_dropout=True),
    "deepspeech2 with dropout": lambda: tiny_ctc(use_dropout=True, encoder="deepspeech2"),
    "conformer": lambda: tiny_ctc(intermediate_weight=0.3),
    "deepspeech2 lstm": lambda: tiny_ctc(encoder="deepspeech2"),
    "deepspeech2 gru": lambda: tiny_ctc(encoder="deepspeech2", rnn="gru"),
}


def ctc_losses(model, batch, recompute=False):
    return model.compute_losses(model(batch, recompute), batch, recompute)


def loss_of(model, batch, recompute=False):
    if isinstance(model, Tacotron2):
        return tacotron2_losses(model(batch, recompute), batch, model.config)["loss"]
    return ctc_losses(model, batch, recompute)["loss"]


def rows_of(batch):
    return zip(batch.features, batch.num_frames, batch.tokens, batch.num_tokens, strict=True)


def random_batch():
    """Its padding is noise, not zeros."""
    frames, tokens = torch.tensor([41, 23, 30, 1]), torch.tensor([3, 2, 4, 1])
    return make_batch(torch.randn(4, 47, 10).double(), frames, torch.randint(1, 6, (4, 7)), tokens)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_an_utterance_learns_the_same_in_any_batch(make, recompute, monkeypatch):
    monkeypatch.setattr(tacotron2, "_SLICE_POSITIONS", 14)
    monkeypatch.setattr(ctc, "_SLICE_STEPS", 30)
    torch.manual_seed(0)
    model, batch = make().double(), random_batch()
    batch.seeds = torch.randint(2**62, (4,))
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    together = loss_of(model, batch, recompute)
    together.sum().backward()
    gradients = [weight.grad for weight in weights]
    model.zero_grad()
    for row, (mel, frames, tokens, count) in enumerate(rows_of(batch)):
        one = make_batch(mel[None, :frames], frames[None], tokens[None, :count], count[None])
        one.seeds = batch.seeds[row, None]
        alone = loss_of(model, one)
        alone.backward()
        torch.testing.assert_close(alone[0], together[row], rtol=1e-6, atol=1e-9)
    torch.testing.assert_close([weight.grad for weight in weights], gradients, rtol=1e-5, atol=1e-7)


def test_recomputing_a_conformer_draws_the_same_dropout(monkeypatch):
    model, batch, gradients = tiny_ctc(use_dropout=True).double(), random_batch(), []
    for recompute in (False, True):
        torch.manual_seed(0)
        model.zero_grad()
        loss_of(model, batch, recompute).sum().backward()
        gradients.append([weight.grad for weight in model.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("window", [False, True])
def test_texts_are_generated_the_same_together_and_alone(window):
    torch.manual_seed(0)
    model, batch = tiny_tacotron().double().eval(), random_batch()
    model.decoder.stop.bias.data.fill_(-9)
    together = generate(model, batch.tokens, batch.num_tokens, batch.num_frames, window)
    for speech, (_, frames, tokens, count) in zip(together, rows_of(batch), strict=True):
        (alone,) = generate(model, tokens[None, :count], count[None], frames[None], window)
        assert not speech.stopped and len(speech.mel) == -(-frames // 3) * 3
        torch.testing.assert_close(speech.mel, alone.mel)


def test_each_text_ends_at_its_own_stop_token():
    model, batch = tiny_tacotron().double().eval(), random_batch()
    logits = iter([[-1, -1, -1, -1], [-1, 1, -1], [-1, -1], [1, -1], [1]])
    model.decoder.stop.register_forward_hook(lambda *_: torch.tensor(next(logits))[:, None])
    speech = generate(model, batch.tokens, batch.num_tokens, batch.num_frames)
    assert [(len(s.mel), s.stopped) for s in speech] == [
        (12, True),
        (6, True),
        (15, True),
        (3, False),
    ]


class HostReads(TorchDispatchMode):
    """The operators whose result the host would have to wait for, on a GPU."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags):
            masks = (
                [x for x in args[1] if x is not None and x.dtype == torch.bool]
                if "index" in str(func)
                else [1]
            )
            self.names += [str(func)] * bool(masks)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("recompute", [False, True])
def test_a_voices_training_step_never_waits_for_the_device(recompute, monkeypatch):
    aided, aligning = tiny_tacotron(**EVERY_AID), tiny_tacotron(aligner_weight=0.1)

    def reads(model):
        with HostReads() as found:
            loss_of(model.double(), random_batch(), recompute).sum().backward()
        return found.names

    with HostReads() as control:
        torch.ones(()).item()
    assert control.names
    monkeypatch.setattr(torch.Tensor, "tolist", None)  # which on a CPU is no operator
    monkeypatch.setattr(torch.Tensor, "cpu", None)
    assert reads(aided) == reads(aligning) == []


def test_a_clean_diagonal_scores_nothing_if_the_text_is_not_used():
    model = tiny_tacotron(r=1).eval()
    model.encoder.embedding.weight.data.zero_()
    batch = make_batch(
        torch.randn(1, 20, 10), torch.tensor([20]), torch.randint(1, 6, (1, 20)), torch.tensor([20])
    )
    real = model(batch)
    diagonal = real._replace(decoded=real.decoded._replace(attention=torch.eye(20)[None]))
    for prediction, score in [(diagonal, 0), (diagonal._replace(mels=batch.features + 0.01), 1)]:
        parts = [x.item() for x in alignment_parts(model, prediction, batch).values()]
        assert alignment_score(*parts) == pytest.approx(score, abs=1e-4)


def test_the_window_keeps_wandering_attention_from_skips_and_repeats():
    torch.manual_seed(0)
    model, tokens = tiny_tacotron().eval(), torch.randint(1, 6, (1, 60))
    model.decoder.stop.bias.data.fill_(-99)
    for layer in (model.decoder.score, model.decoder.location_dense):
        layer.weight.data *= 30  # sharp, and thrown about by its own history

    def largest_moves(window):
        (speech,) = generate(model, tokens, torch.tensor([60]), torch.tensor([150]), window)
        path = F.pad(speech.attention.argmax(dim=1), (1, 0))
        furthest = path.cummax(dim=0).values
        return furthest.diff().max(), (furthest - path).max()

    assert min(largest_moves(False)) > 10 and 0 < max(largest_moves(True)) <= 4


def test_the_training_aids_equal_their_definitions():
    torch.manual_seed(0)
    model = tiny_tacotron(consistency_weight=1.0, **EVERY_AID).double()
    mel, _, tokens, count = next(rows_of(random_batch()))
    batch = make_batch(mel[None, :42], torch.tensor([42]), tokens[None], count[None])
    prediction = model(batch)
    losses = {
        name: x.item() for name, x in tacotron2_losses(prediction, batch, model.config).items()
    }
    made, real = prediction.mels[0], batch.features[0]

    def ssim(x, y):
        x, y = ((m.flatten() + 11.5) / 14 for m in (x, y))
        (var_x, cov), (_, var_y) = torch.cov(torch.stack([x, y]), correction=0)
        levels = (2 * x.mean() * y.mean() + 1e-4) / (x.mean() ** 2 + y.mean() ** 2 + 1e-4)
        return levels * (2 * cov + 9e-4) / (var_x + var_y + 9e-4)

    windows = [(slice(t, t + 7), slice(b, b + 7)) for t in range(36) for b in range(4)]
    fine, coarse = prediction.decoded.attention[0], prediction.coarse.attention[0]
    by_frame = coarse.repeat_interleave(7, dim=0)
    expected = {
        "ssim_loss": 1 - torch.stack([ssim(made[w], real[w]) for w in windows]).mean(),
        "differential_loss": F.l1_loss(made.diff(dim=0), real.diff(dim=0)) / 2.5,
        "consistency_loss": (1 - fine.minimum(by_frame[::3]).sum(dim=1)).mean(),
    }
    for name, value in expected.items():
        assert losses[name] == pytest.approx(value.item(), rel=1e-6), name
    total = losses.pop("loss") + 0.5 * losses["ssim_loss"] - losses["differential_loss"]
    assert total == pytest.approx(sum(losses.values()))


def test_the_intermediate_loss_is_that_of_the_lower_half_alone():
    whole, half, batch = tiny_ctc(intermediate_weight=0.25), tiny_ctc(layers=1), random_batch()
    half.load_state_dict(whole.state_dict(), strict=False)
    losses = ctc_losses(whole.double(), batch)
    torch.testing.assert_close(
        losses["intermediate_loss"], ctc_losses(half.double(), batch)["loss"]
    )
    mixed = 0.75 * losses["final_loss"] + 0.25 * losses["intermediate_loss"]
    torch.testing.assert_close(losses["loss"], mixed)


@given(
    tokens=st.lists(st.integers(1, 3), min_size=1, max_size=8),
    num_frames=st.integers(1, 60),
    encoder=st.sampled_from(["conformer", "deepspeech2"]),
)
def test_a_text_fits_exactly_when_ctc_can_align_it(tokens, num_frames, encoder):
    lengths = torch.tensor([num_frames]), torch.tensor([len(tokens)])
    batch = make_batch(
        torch.zeros(1, num_frames, 10), lengths[0], torch.tensor([tokens]), lengths[1]
    )
    with torch.no_grad():
        states, _, steps = tiny_ctc(encoder=encoder)(batch)
    assert states.shape[1] == steps.item()
    loss = F.ctc_loss(states.log_softmax(2).transpose(0, 1), batch.tokens, steps, lengths[1])
    assert is_alignable(tokens, -(-num_frames // 4)) == loss.isfinite().item()


def test_subsampling_in_parts_equals_two_plain_convolutions(monkeypatch):
    monkeypatch.setattr(conformer, "_CPU_IMAGE_SIZE", 900)
    torch.manual_seed(0)
    layer, mels = conformer.Subsampling(12, 4, 6), torch.randn(3, 30, 12)
    image = layer.second(layer.first(F.pad(mels, (0, 0, 3, 3))[:, None]).relu()).relu()
    plain = F.linear(image.permute(0, 2, 3, 1).flatten(2), *layer.merge.parameters())
    weights = torch.linspace(-1, 1, plain.numel()).view(plain.shape)
    ours, theirs = (
        (x, *torch.autograd.grad(x, list(layer.parameters()), weights))
        for x in (layer(mels), plain)
    )
    torch.testing.assert_close(ours, theirs)
