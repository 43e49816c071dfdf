"""Muon's cheaper iteration for large matrices, against the polynomial on their singular values."""

import pytest
import torch

from lightning_tts.config.schema import OptimConfig
from lightning_tts.optim.optimizers import make_optimizer

SPECTRA = {"flat": lambda i: i**0, "falling": lambda i: i**-2, "rank 3": lambda i: 1.0 * (i <= 3)}


def step(gradient, in_bf16=False):
    """A weight that was zero, after one step at a rate of 1."""
    layer = torch.nn.Linear(*reversed(gradient.shape), bias=False)
    torch.nn.init.zeros_(layer.weight).grad = gradient.contiguous()
    optimizer = make_optimizer(layer, OptimConfig("muon", learning_rate=1.0))
    optimizer.in_bf16 = in_bf16
    optimizer.step()
    return layer.weight


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize(("rows", "columns"), [(600, 260), (129, 400), (256, 256), (100, 300)])
def test_a_step_maps_each_singular_value_through_the_five_rounds(rows, columns, spectrum):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(rows, columns).double(), full_matrices=False)
    values = SPECTRA[spectrum](torch.arange(1.0, len(right) + 1)).double()
    taken = step((left * values @ right).float())
    values /= values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    expected = -0.2 * max(rows, columns) ** 0.5 * (left * values @ right)
    assert (taken - expected).norm() < 2e-4 * expected.norm()


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_in_bf16_a_step_errs_by_at_most_4_percent_more_than_five_plain_rounds(spectrum):
    """The rounds themselves leave a singular value anywhere from 0.7 to 1.2."""
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(200, 500), full_matrices=False)
    gradient = left * SPECTRA[spectrum](torch.arange(1.0, 201)) @ right
    size = -0.2 * 500**0.5
    plain = (gradient / gradient.norm()).bfloat16()
    for _ in range(5):
        gram = plain @ plain.T
        factor = torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        plain = torch.addmm(plain, factor, plain, beta=3.4445)
    exact, taken = (step(gradient, in_bf16) / size for in_bf16 in (False, True))
    assert 0 < (taken - exact).norm() < (plain - exact).norm() + 0.04 * exact.norm()


@pytest.mark.parametrize("is_tall", [True, False])
def test_a_large_matrix_takes_the_steps_of_its_two_halves(is_tall):
    torch.manual_seed(0)
    halves = [scale * torch.randn((800, 390) if is_tall else (390, 800)) for scale in (1, 100)]
    expected = torch.cat([step(half) for half in halves], dim=int(is_tall))
    assert (step(torch.cat(halves, dim=int(is_tall))) - expected).norm() < 2e-4 * expected.norm()
