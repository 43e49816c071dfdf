import numpy as np
import pytest
import torch
from support import tone, write_audio

from lightning_tts.audio.windows import Pause, is_background, read_windows


@pytest.mark.parametrize(
    ("gap_seconds", "repeats", "counts"),
    [(0.6, 20, [20]), (0.15, 20, range(5, 15)), (0.6, 3, [1])],
    ids=["at every pause", "at a short gap when it must be", "not at all when it fits"],
)
def test_a_recording_is_cut_with_nothing_lost_or_doubled(tmp_path, gap_seconds, repeats, counts):
    phrase = np.concatenate([tone(3.3, 8000), np.zeros(round(8000 * gap_seconds))])
    wave = np.tile(phrase, repeats)
    windows = list(read_windows(write_audio(tmp_path / "long.wav", wave, 8000), 15))
    np.testing.assert_allclose(torch.cat([part for _, part, _ in windows]), wave, atol=1e-4)
    assert len(windows) in counts and max(len(part) for _, part, _ in windows) <= 15 * 8000
    assert all(start % (3.3 + gap_seconds) > 3.3 for start, _, _ in windows[1:])


@pytest.mark.parametrize("level", [0, 0.1])
@pytest.mark.parametrize("samples", [16_001, 16_003, 50_000])
def test_silence_and_noise_have_no_pause_but_are_read_whole(tmp_path, level, samples):
    wave = level * np.random.default_rng(0).normal(size=samples)
    parts = [part for _, part, _ in read_windows(write_audio(tmp_path / "a.wav", wave, 8000), 2)]
    assert sum(map(len, parts)) == samples and max(map(len, parts)) <= 16_000


def test_steady_noise_is_background_until_one_faint_word_is_in_it():
    wave = np.random.default_rng(0).normal(0, 0.01, 16_000 * 7)
    assert is_background(torch.from_numpy(wave), 16_000)
    wave[50_000:53_200] += 0.3 * tone(0.2, pitch_hz=1500)
    assert not is_background(torch.from_numpy(wave), 16_000)


def test_a_span_of_one_channel_is_read_sample_for_sample(tmp_path):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (160_000, 2)).astype(np.float32)
    path = write_audio(tmp_path / "a.wav", samples, subtype="FLOAT")
    windows = [wave.numpy() for _, wave, _ in read_windows(path, 2, 2.5, 5.25, 1)]
    np.testing.assert_array_equal(np.concatenate(windows), samples[40_000:124_000, 1])


@pytest.mark.parametrize(("before", "after"), [(0.8, 2.5), (5, 10), (50, 50)])
def test_pauses_around_an_utterance_neither_cut_it_nor_are_listened_to(tmp_path, before, after):
    words = [tone(1.5, 8000, 1000), np.zeros(4800), tone(2.5, 8000, 1000)]
    wave = np.concatenate([np.zeros(round(8000 * before)), *words, np.zeros(round(8000 * after))])
    # A room's noise, which swells by 5 dB and so is not steady.
    swell = 1 + 0.3 * np.sin(np.arange(len(wave)) / 1000)
    wave += swell * np.random.default_rng(0).normal(0, 0.002, len(wave))
    windows = list(read_windows(write_audio(tmp_path / "a.wav", wave, 8000), 7))
    assert sum(len(part) for _, part, _ in windows) == len(wave)
    heard = [x for x in windows if not isinstance(x, Pause) and x.start_seconds > before - 30]
    ((start, part, _),) = heard
    assert start < before and start + len(part) / 8000 > before + 4.6


def test_a_quiet_speaker_after_a_loud_one_is_no_pause(tmp_path):
    phrase = np.concatenate([tone(3, 8000, 1000), np.zeros(8000)])
    wave = np.concatenate([phrase, phrase, phrase / 50, phrase / 50])
    wave += np.random.default_rng(0).normal(0, 0.0005, len(wave))
    windows = read_windows(write_audio(tmp_path / "a.wav", wave, 8000), 7)
    assert sum(not isinstance(window, Pause) for window in windows) == 4
