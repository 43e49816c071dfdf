"""What the other GPU tests rely on. A real card passes these too."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: torch.nn.Linear(3, 3)(x), "same device"),
        (lambda x: torch.cat([x, x.cpu()]), "same device"),
        (lambda x: x.cpu()[x[0].long()], "same device"),
        (lambda x: x.numpy(), "can't convert cuda"),
        (lambda x: pack_padded_sequence(x, x[0].long()), "1D CPU int64"),
        (lambda x: x.normal_(generator=torch.Generator()), "device type for generator"),
        (lambda x: x.half() @ x.T, "dtype"),
        (lambda x: x.new_empty(2**38), "CUDA out of memory"),
    ],
)
def test_a_card_refuses(mistake, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        mistake(torch.ones(2, 3, device="cuda"))


def test_a_number_and_indices_may_be_on_the_host():
    x = torch.arange(6.0, device="cuda").view(2, 3)
    assert (x * torch.tensor(2.0))[torch.tensor([1])].tolist() == [[6, 8, 10]]


def test_autocast_is_cudas():
    x = torch.ones(3, 3, device="cuda")
    with torch.autocast("cuda"):
        assert ((x @ x).dtype, (x @ x).softmax(1).dtype) == (torch.float16, torch.float32)


@pytest.mark.parametrize("kind", [torch.nn.LSTMCell, torch.nn.LSTM, torch.nn.GRU, None])
def test_the_operators_that_only_cuda_has_give_the_cpus_gradients(kind):
    torch.manual_seed(0)
    layer, x, gradients = kind and kind(8, 8), torch.randn(5, 8, requires_grad=True), []
    for device in ("cpu", "cuda"):
        y = x.to(device)
        if kind:
            first = layer.to(device)(y)
            y = layer(y, first if kind is torch.nn.LSTMCell else first[1])[0]
        else:
            y = F.scaled_dot_product_attention(*[y[None, None]] * 3)
        gradients += torch.autograd.grad(y.square().sum(), x)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
