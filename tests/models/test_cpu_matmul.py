"""The faster kernels against torch's own, whichever this CPU would choose."""

import pytest
import torch
import torch.nn.functional as F

from lightning_tts.memory.meter import peak_bytes
from lightning_tts.models import cpu_matmul
from lightning_tts.models.ctc import conformer
from lightning_tts.models.tacotron2.lstm_steps import LSTMSteps

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def onednn_everywhere(monkeypatch):
    monkeypatch.setattr(cpu_matmul, "PREFERS_ONEDNN", True)
    monkeypatch.setattr(cpu_matmul, "_MIN_MULTIPLICATIONS", 1)
    torch.manual_seed(0)


def with_gradients(outputs, inputs):
    weights = torch.linspace(-1, 1, outputs.numel()).view(outputs.shape)
    return outputs, *torch.autograd.grad((outputs * weights).sum(), inputs)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_linear_layer_equals_torchs(is_frozen):
    layer, x = cpu_matmul.Linear(7, 5), torch.randn(3, 7, 4).requires_grad_()
    layer.requires_grad_(not is_frozen)
    inputs = [x] if is_frozen else [x, *layer.parameters()]
    ours = with_gradients(layer(x.mT).relu_(), inputs)  # transformers changes outputs in place
    assert "_Linear" in layer(x.mT).grad_fn.next_functions[0][0].name()
    torch.testing.assert_close(
        ours, with_gradients(F.linear(x.mT, *layer.parameters()).relu(), inputs)
    )


def test_steps_with_a_packed_weight_equal_plain_ones_and_can_be_metered(monkeypatch):
    inputs = [torch.randn(x).requires_grad_() for x in [(9, 2, 24), (24, 6), (2, 6), (2, 6)]]

    def run():
        return with_gradients(LSTMSteps.apply(*inputs, torch.ones(9, 2, 6))[0], inputs)

    ours = run()
    assert 0 < peak_bytes(run, torch.device("cpu")) < 1e5
    monkeypatch.setattr(cpu_matmul, "PREFERS_ONEDNN", False)
    torch.testing.assert_close(ours, run())


def test_subsampling_in_parts_equals_two_plain_convolutions(monkeypatch):
    monkeypatch.setattr(conformer, "_CPU_IMAGE_SIZE", 900)
    layer, mels = conformer.Subsampling(12, 4, 6), torch.randn(3, 30, 12)
    image = layer.second(layer.first(F.pad(mels, (0, 0, 3, 3))[:, None]).relu()).relu()
    plain = F.linear(image.permute(0, 2, 3, 1).flatten(2), *layer.merge.parameters())
    weights = list(layer.parameters())
    torch.testing.assert_close(with_gradients(layer(mels), weights), with_gradients(plain, weights))
