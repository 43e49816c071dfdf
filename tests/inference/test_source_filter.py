"""The source-filter vocoder: its labels, its training, and the one that ships."""

import math

import numpy as np
import pytest
import soundfile
import torch
from peers import write_random_voice
from support import invoke, write_audio

from lightning_tts import UserError, Voice, load_config
from lightning_tts.audio.features import LogMel
from lightning_tts.config.schema import FeatureConfig
from lightning_tts.models.source_filter.analysis import Analyzer
from lightning_tts.models.source_filter.frames import Frames
from lightning_tts.runs.folder import RunFolder
from lightning_tts.vocoders.loading import GriffinLim, load_vocoder

CPU, DEFAULT = torch.device("cpu"), FeatureConfig()
TELEPHONE = FeatureConfig(8000, 256, 80, 40, 4000.0)


def formants(hz):
    return 0.05 * sum(1 / (1 + ((hz - x) / 250) ** 2) for x in (600, 1700, 2600)) / (1 + hz / 900)


def vowel(pitch_hz, num_frames=60, features=DEFAULT):
    """A sum of sines whose pitch rises by a tenth, and its pitch in each frame."""
    hop, rate_hz = features.hop_samples, features.sample_rate_hz
    pitches = pitch_hz * torch.linspace(1, 1.1, num_frames * hop, dtype=torch.float64)
    harmonics = torch.arange(1, int(0.42 * rate_hz / pitch_hz))[:, None] * pitches
    wave = (formants(harmonics) * (2 * math.pi * harmonics.cumsum(1) / rate_hz).sin()).sum(dim=0)
    return wave.float(), pitches[hop // 2 :: hop].float()


@pytest.mark.parametrize(
    ("pitch_hz", "features"), [(80, DEFAULT), (400, DEFAULT), (190, TELEPHONE)]
)
def test_the_labels_are_the_planted_pitch_and_envelope(pitch_hz, features):
    (wave, planted), analyzer = vowel(pitch_hz, 60, features), Analyzer(Frames(features))
    found, is_voiced = analyzer.pitch(wave)
    assert is_voiced[3:-3].all()
    torch.testing.assert_close(found[3:-3], planted[3:-3], rtol=0.005, atol=0)
    hz = analyzer.frames.bins_hz
    # A sine's power, spread over the band up to the next harmonic.
    expected = formants(hz) * (features.sample_rate_hz / 4 / planted[30]).sqrt()
    error = analyzer.envelope(wave, found, is_voiced)[30] - expected.log()
    assert error[(hz > 500) & (hz < 3000)].abs().mean() < 0.2


def test_noise_and_silence_are_not_voiced():
    noise = torch.randn(50 * 256, generator=torch.Generator().manual_seed(0))
    analyzer = Analyzer(Frames(DEFAULT))
    assert analyzer.pitch(noise)[1].float().mean() < 0.1 and not analyzer.pitch(0 * noise)[1].any()


@pytest.mark.parametrize("pitch_hz", [95, 170, 300])
def test_the_shipped_one_gives_back_a_vowels_pitch_and_level(pitch_hz):
    wave, planted = vowel(pitch_hz)
    again = load_vocoder(None, DEFAULT, CPU)(LogMel(DEFAULT)(wave))
    assert len(again) == len(wave) and 0.7 < again.std() / wave.std() < 1.3
    middle = again[26 * 256 : 34 * 256].numpy()
    lags = np.correlate(middle, middle, "full")[len(middle) - 1 :]
    assert 22_050 / (40 + lags[40:400].argmax()) == pytest.approx(float(planted[30]), rel=0.02)


@pytest.mark.parametrize("frames_at_once", [1, 37, 300])
def test_a_stream_equals_the_whole_sentence_in_one_window(frames_at_once, monkeypatch):
    vocoder, mel = load_vocoder("source-filter", DEFAULT, CPU), LogMel(DEFAULT)(vowel(150, 300)[0])
    chunks = list(vocoder.stream(mel.split(frames_at_once), seed=0))
    monkeypatch.setattr("lightning_tts.vocoders.chunks._FIRST_FRAMES", 999)
    monkeypatch.setattr("lightning_tts.vocoders.chunks._MAX_FRAMES", 999)
    (whole,) = vocoder.stream([mel], seed=0)
    assert len(chunks) > 1
    torch.testing.assert_close(torch.cat(chunks), whole, atol=1e-3, rtol=0)


@pytest.mark.parametrize("level", [-11.5, 0.0, 4.0])
def test_one_frame_of_any_level_gives_samples_in_range(level):
    wave = load_vocoder(None, DEFAULT, CPU)(torch.full((1, 80), level))
    assert len(wave) == 256 and wave.abs().max() < 0.96


def test_it_is_the_default_only_where_it_fits(tmp_path):
    assert isinstance(load_vocoder(None, TELEPHONE, CPU), GriffinLim)
    with pytest.raises(UserError, match=r"train vocoder data.root=CORPUS features.n_mels=40`"):
        load_vocoder("source-filter", FeatureConfig(n_mels=40), CPU)
    with pytest.raises(UserError, match="not a vocoder"):
        load_vocoder(write_random_voice(tmp_path), DEFAULT, CPU)


@pytest.fixture
def recordings(tmp_path):
    """With no transcripts."""
    for number in range(6):
        write_audio(
            tmp_path / f"audio/{number}.wav", vowel(100 + 30 * number, 20 + number)[0], 22_050
        )
    return tmp_path / "audio"


def test_a_tuned_run_is_a_vocoder_and_goes_with_an_exported_voice(recordings, tmp_path):
    run, settings = tmp_path / "run", [f"data.root={recordings}", "model.init_from=source-filter"]
    assert load_config("vocoder", [], settings).trainer.max_steps == 300
    result = invoke("train", "vocoder", *settings, f"run.dir={run}", "trainer.max_steps=2")
    assert result.exit_code == 0, result.output
    assert "invariance" not in [event["event"] for event in RunFolder(run).events.read()]
    folder = write_random_voice(tmp_path / "voice", stop_bias=99)
    voice = Voice.load(folder, vocoder=run)
    samples = Voice.load(voice.export(tmp_path / "exported")).synthesize("a")
    np.testing.assert_array_equal(samples, voice.synthesize("a"))
    assert not np.array_equal(samples, Voice.load(folder).synthesize("a"))
    assert not (Voice.load(folder).export(tmp_path / "plain") / "vocoder").exists()


def test_training_with_no_corpus_asks_for_one(tmp_path):
    result = invoke("train", "vocoder", f"run.dir={tmp_path}/run")
    assert result.exit_code == 2 and "data.root=PATH" in result.stderr


def test_it_learns_other_features_from_nothing(recordings, tmp_path):
    settings = [f"features.{name}={x}" for name, x in vars(TELEPHONE).items()]
    settings += ["model.width=32", "optim.warmup_steps=2", "trainer.max_steps=40"]
    result = invoke(
        "train", "vocoder", f"data.root={recordings}", f"run.dir={tmp_path}/r", *settings
    )
    assert result.exit_code == 0, result.output
    wave, planted = vowel(160, 40, TELEPHONE)
    again = load_vocoder(tmp_path / "r", TELEPHONE, CPU)(LogMel(TELEPHONE)(wave))
    found, _ = Analyzer(Frames(TELEPHONE)).pitch(again)
    assert (found / planted).median() == pytest.approx(1, abs=0.03)


def test_it_gives_back_a_recordings_mel(real_speech):
    samples, _ = soundfile.read(real_speech / "ljspeech-sample/wavs/LJ001-0002.wav", dtype="f4")
    mel = (log_mel := LogMel(DEFAULT))(torch.from_numpy(samples))
    assert (log_mel(load_vocoder(None, DEFAULT, CPU)(mel)) - mel).abs().mean() < 0.5
