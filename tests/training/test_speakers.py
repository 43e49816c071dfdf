"""A voice with an embedding for each speaker."""

import json
import random

import numpy as np
import pytest
import pytorch_lightning as pl
import soundfile
import torch
import transformers
from support import ROOT, invoke, tiny_config, tone, write_audio
from tiny_wav2vec2 import SIZES

from lightning_tts import UserError, Voice
from lightning_tts.training import SpeechDataModule, Tacotron2Module

PITCHES_HZ = {"low": 400, "high": 1400, "new": 900}
LIGHT = "features.sample_rate_hz=16000", "features.n_mels=20", "features.max_frequency_hz=2000"
pytestmark = pytest.mark.xdist_group("speakers")


def hummed_corpus(root, speakers, count=24):
    """Whatever the text, each speaker hums one pitch."""
    draw, rows = random.Random(0), ["id|speaker|text"]
    for number in range(count):
        speaker = speakers[number % len(speakers)]
        write_audio(root / f"wavs/{number}.wav", tone(0.4, pitch_hz=PITCHES_HZ[speaker]))
        rows.append(f"{number}|{speaker}|{''.join(draw.choices('abc', k=3))}")
    (root / "metadata.csv").write_text("\n".join(rows), encoding="utf-8")
    return root


@pytest.fixture(scope="module")
def two_speakers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speakers")
    root = hummed_corpus(folder / "corpus", ["low", "high"])
    settings = "model.multispeaker=true", "optim.learning_rate=2e-2", "model.use_dropout=true"
    config = tiny_config("ljspeech", root, *LIGHT, *settings)
    data = SpeechDataModule(config)
    module = Tacotron2Module(config, data.symbols)
    pl.Trainer(
        accelerator="cpu",
        max_steps=60,
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(module, datamodule=data)
    module.export(folder / "model")
    return folder / "model"


@pytest.mark.parametrize("speaker", ["low", "high"])
def test_one_text_is_spoken_at_the_chosen_speakers_pitch(two_speakers, tmp_path, speaker):
    invoke("synthesize", two_speakers, "cab", "--speaker", speaker, "-o", tmp_path / "a.wav")
    wave, rate_hz = soundfile.read(tmp_path / "a.wav")
    peak_hz = np.abs(np.fft.rfft(wave)).argmax() * rate_hz / len(wave)
    assert peak_hz == pytest.approx(PITCHES_HZ[speaker], abs=120)


def test_a_missing_or_wrong_speaker_is_refused_with_the_names(two_speakers, tmp_path):
    out = tmp_path / "a.wav"
    for choice in ([], ["--speaker=Low"]):
        result = invoke("synthesize", two_speakers, "cab", *choice, "-o", out)
        assert result.exit_code == 2 and "one of: high, low." in result.stderr
    single = ROOT / "tests/fixtures/format-1/ljspeech"
    result = invoke("synthesize", single, "cab", "--speaker=low", "-o", out)
    assert result.exit_code == 2 and "Leave --speaker out" in result.stderr and not out.exists()


def test_fine_tuning_adds_a_speaker_and_keeps_the_others(two_speakers, tmp_path):
    root = hummed_corpus(tmp_path / "corpus", ["new", "low"], 6)
    config = tiny_config("ljspeech", root, f"model.init_from={two_speakers}")
    module = Tacotron2Module(config, SpeechDataModule(config).symbols)
    module.export(tmp_path / "start")
    before, after = Voice.load(two_speakers), Voice.load(tmp_path / "start")
    assert after.speakers == ["high", "low", "new"]
    old, new = (voice._network.speaker_embedding.weight for voice in (before, after))
    torch.testing.assert_close(new, torch.stack([*old, old.mean(dim=0)]))


def test_each_new_speaker_of_a_one_speaker_voice_starts_as_that_voice(tmp_path):
    source = ROOT / "tests/fixtures/format-1/ljspeech"
    root = hummed_corpus(tmp_path / "corpus", ["low", "high"], 6)
    config = tiny_config("ljspeech", root, f"model.init_from={source}", "model.multispeaker=true")
    Tacotron2Module(config, SpeechDataModule(config).symbols).export(tmp_path / "start")
    found = Voice.load(tmp_path / "start").synthesize("cab", speaker="high")
    np.testing.assert_array_equal(found, Voice.load(source).synthesize("cab"))


def test_a_speaker_that_was_never_learned_is_scored_with_a_warning(two_speakers, tmp_path):
    result = invoke("evaluate", two_speakers, "--data", hummed_corpus(tmp_path, ["new"], 2))
    assert result.exit_code == 0 and result.stderr.count("mean of its speakers") == 1


def test_several_named_speakers_are_each_learnt_unless_one_voice_is_asked_for(tmp_path):
    root = hummed_corpus(tmp_path / "corpus", ["low", "high"], 4)

    def speakers(*settings):
        return SpeechDataModule(tiny_config("ljspeech", root, *settings)).symbols.speakers

    assert speakers() == ["high", "low"]
    assert not speakers("model.multispeaker=false") and not speakers("data.speakers=[low]")


def test_a_default_speaker_who_is_not_in_the_corpus_is_refused(tmp_path):
    root = hummed_corpus(tmp_path / "corpus", ["low", "high"], 4)
    config = tiny_config("ljspeech", root, "model.default_speaker=Low")
    with pytest.raises(UserError, match="the speakers are high, low"):
        Tacotron2Module(config, SpeechDataModule(config).symbols)


def test_likeness_is_to_the_same_speakers_other_recordings(two_speakers, tmp_path):
    sizes = SIZES | {"tdnn_dim": [16] * 5, "xvector_output_dim": 16}
    torch.manual_seed(0)
    judge = transformers.WavLMForXVector(transformers.WavLMConfig(**sizes))
    judge.save_pretrained(tmp_path / "judge")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path / "judge")
    root = hummed_corpus(tmp_path / "corpus", ["low", "high"], 4)
    command = "evaluate", two_speakers, "--data", root, "--likeness", tmp_path / "judge"
    result = json.loads(invoke(*command, "--json").stdout)
    assert result["likeness"] < result["recording_likeness"] == pytest.approx(1, abs=1e-4)
    write_audio(root / "wavs/0.wav", tone(0.4, pitch_hz=PITCHES_HZ["high"]))
    assert json.loads(invoke(*command, "--json").stdout)["recording_likeness"] < 0.999
    hummed_corpus(root, ["low", "high"], 3)
    assert "two recordings or more" in invoke(*command).stderr
