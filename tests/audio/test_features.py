import numpy as np
import pytest
import torch
from support import tone

from lightning_tts.audio.features import LogMel, resample, trim_silence
from lightning_tts.config.schema import FeatureConfig


def hifi_gan_mel(wave):
    """The published recipe in NumPy, with Slaney's filters built from their definition."""
    padded = np.pad(wave, 384, mode="reflect")
    frames = np.stack([padded[i : i + 1024] for i in range(0, len(padded) - 1023, 256)])
    magnitude = np.sqrt(abs(np.fft.rfft(frames * np.hanning(1025)[:-1])) ** 2 + 1e-9)
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    bins = np.fft.rfftfreq(1024, 1 / 22_050)
    bank = [
        np.interp(bins, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(80)
    ]
    return np.log(np.maximum(magnitude @ np.array(bank).T, 1e-5))


def test_the_mel_is_the_one_that_hifi_gan_expects():
    wave = np.concatenate([np.random.default_rng(0).normal(0, 0.1, 9000), np.zeros(3000)])
    mel = LogMel(FeatureConfig())(torch.tensor(wave, dtype=torch.float32))
    assert len(mel) == len(wave) // 256
    np.testing.assert_allclose(mel, hifi_gan_mel(wave), atol=1e-3)


@pytest.mark.parametrize("seconds", [0.001, 1.0])
def test_griffin_lim_gives_back_the_length_and_the_pitch(seconds):
    log_mel = LogMel(FeatureConfig())
    mel = log_mel(torch.tensor(tone(seconds, 22_050), dtype=torch.float32))
    wave = log_mel.invert(mel)
    assert len(wave) == 256 * len(mel)
    if seconds == 1:
        assert torch.fft.rfft(wave, 22_050).abs().argmax() == pytest.approx(440, abs=15)


@pytest.mark.parametrize("rate_hz", [8000, 11_025, 44_101, 96_000])
def test_any_rate_is_resampled(rate_hz):
    wave = resample(torch.tensor(tone(1, rate_hz), dtype=torch.float32), rate_hz, 16_000)
    assert len(wave) == pytest.approx(16_000, rel=0.003)
    assert torch.fft.rfft(wave, 16_000).abs().argmax() == pytest.approx(440, abs=2)


def test_edge_silence_is_trimmed_and_a_pause_is_kept():
    quiet, loud = np.zeros(16_000), tone(0.5)
    wave = torch.tensor(np.concatenate([quiet, loud, quiet, loud, quiet]))
    assert len(trim_silence(wave, 16_000, 40)) / 16_000 == pytest.approx(2.1, abs=0.02)
    assert len(trim_silence(torch.zeros(800), 16_000, 40)) == 800
