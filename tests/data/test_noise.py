import random

import numpy as np
import pytest
import torch
from support import invoke, tiny_config, tone, write_audio

from lightning_tts import SpeechDataModule
from lightning_tts.config.schema import AugmentConfig
from lightning_tts.data.dataset import ShardDataset
from lightning_tts.data.noise import RoomAndNoise
from lightning_tts.data.sampler import Sharding, make_sampler
from lightning_tts.tasks import make_task


@pytest.fixture
def noises(tmp_path):
    write_audio(
        tmp_path / "noise/fan.flac", np.random.default_rng(0).normal(0, 0.1, (4000, 2)), 8000
    )
    return tmp_path / "noise"


def test_noise_shorter_than_the_speech_and_at_another_rate_is_added_at_the_ratio(noises):
    config = AugmentConfig(noise=str(noises), noise_probability=1, noise_snr_db=[10, 10])
    speech = torch.tensor(tone(2)).float()
    added = RoomAndNoise(config, 16_000)(speech, random.Random(0)) - speech
    for half in added.chunk(2):
        assert speech.square().mean() / half.square().mean() == pytest.approx(10, rel=0.02)


def test_reverberation_is_a_convolution_that_keeps_the_time_and_the_level(tmp_path):
    response = np.zeros(900)
    response[[100, 800]] = -0.8, -0.4
    write_audio(tmp_path / "room.wav", response, subtype="FLOAT")
    speech = np.random.default_rng(0).normal(0, 0.1, 5000).astype(np.float32)
    room = RoomAndNoise(AugmentConfig(reverb=str(tmp_path), reverb_probability=1), 16_000)
    expected = np.convolve(speech, -response[100:])[:5000]
    expected *= np.linalg.norm(speech) / np.linalg.norm(expected)
    np.testing.assert_allclose(room(torch.tensor(speech), random.Random(0)), expected, atol=1e-4)


def test_noise_does_not_depend_on_the_rank_and_stays_out_of_validation(tones, noises):
    def features(num_ranks, *settings):
        config = tiny_config("an4", tones, *settings)
        data = SpeechDataModule(config)
        train, dataset = (
            data.corpus.train,
            ShardDataset(config, make_task(config, data.symbols).make_example),
        )
        update = make_sampler(train, config).epoch(0)[0]
        specs = [
            Sharding(rank, num_ranks).training_shard(update, train) for rank in range(num_ranks)
        ]
        specs += Sharding().scoring_shards(data.corpus.dev, config)
        found = {
            x.id: x.arrays["features"].tobytes() for spec in specs for x in dataset[spec].examples
        }
        return found, {utterance.id for utterance in data.corpus.dev}

    settings = f"augment.noise={noises}", "augment.noise_probability=1"
    (clean, dev), (noisy, _) = features(1), features(1, *settings)
    assert features(3, *settings)[0] == noisy
    assert {name for name in clean if clean[name] == noisy[name]} == dev


def test_a_bad_folder_is_named_before_a_run_begins(tones, noises, tmp_path):
    (noises / "broken.wav").write_bytes(b"not audio")
    for folder, cause in ((noises, "broken.wav"), (tmp_path / "none", "no folder with audio")):
        settings = f"data.root={tones}", f"augment.noise={folder}", f"run.dir={tmp_path / 'run'}"
        result = invoke("train", "an4", *settings)
        assert result.exit_code == 2 and cause in result.stderr and not (tmp_path / "run").exists()
