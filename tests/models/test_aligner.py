from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_tts.models.tacotron2.aligner import monotonic_posteriors, squared_errors


def by_enumeration(errors):
    """Every way to give each token a run of frames, weighed by its likelihood."""
    frames, tokens = errors.shape
    shares = torch.zeros_like(errors)
    for starts in combinations(range(1, frames), tokens - 1):
        path = range(frames), [sum(start <= frame for start in starts) for frame in range(frames)]
        shares[path] += (-10 * errors[path].sum()).exp()
    return shares / shares.sum(dim=1, keepdim=True)


@given(tokens=st.integers(1, 5), spare_frames=st.integers(0, 4), seed=st.integers(0, 99))
def test_the_posteriors_are_those_of_all_monotonic_matchings(tokens, spare_frames, seed):
    frames, draw = tokens + spare_frames, torch.Generator().manual_seed(seed)
    errors = 0.3 * torch.rand(1, 10, 6, dtype=torch.float64, generator=draw)  # with padding
    expected = torch.zeros_like(errors)
    expected[0, :frames, :tokens] = by_enumeration(errors[0, :frames, :tokens])
    shares = monotonic_posteriors(errors, torch.tensor([frames]), torch.tensor([tokens]))
    torch.testing.assert_close(shares, expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_planted_durations_are_found_in_validation_too(mode):
    torch.manual_seed(0)
    with mode():
        sounds = 3 * torch.randn(1, 3, 20)[:, [0, 1, 2, 1, 0]]  # Only order tells twins apart.
        owners = torch.arange(5).repeat_interleave(torch.tensor([300, 1, 700, 2, 40]))
        errors = squared_errors(sounds[:, owners] + torch.randn(1, len(owners), 20), sounds)
        shares = monotonic_posteriors(errors, torch.tensor([len(owners)]), torch.tensor([5]))
    torch.testing.assert_close(shares[0], torch.eye(5)[owners], atol=1e-2, rtol=0)


def test_a_text_longer_than_its_audio_still_gives_each_frame_away_once():
    shares = monotonic_posteriors(torch.rand(1, 2, 5), torch.tensor([2]), torch.tensor([5]))
    torch.testing.assert_close(shares.sum(dim=2), torch.ones(1, 2))


def test_a_long_clip_in_fp32_has_the_same_posteriors_beside_a_longer_one():
    errors = torch.rand(2, 900, 150, generator=torch.Generator().manual_seed(0))
    alone = monotonic_posteriors(errors[:1, :700, :120], torch.tensor([700]), torch.tensor([120]))
    both = monotonic_posteriors(errors, torch.tensor([700, 900]), torch.tensor([120, 150]))
    torch.testing.assert_close(both[:1, :700, :120], alone)
    torch.testing.assert_close(alone.sum(dim=2), torch.ones(1, 700))
