"""Streaming, speed, pauses, the lexicon, output formats and warnings."""

import io
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from peers import peer_hifigan, write_hifigan_file, write_random_voice
from support import generate, invoke, tiny_config

from lightning_tts import UserError, Voice
from lightning_tts.audio.features import LogMel
from lightning_tts.audio.speed import change_speed
from lightning_tts.audio.writing import write_audio
from lightning_tts.config.schema import FeatureConfig
from lightning_tts.models.tacotron2.network import Speech
from lightning_tts.synthesis.omissions import describe_omission
from lightning_tts.text.lexicon import parse_lexicon, respell
from lightning_tts.training.callbacks import alignment
from lightning_tts.vocoders.loading import GriffinLim

RATE_HZ = 22_050


@pytest.fixture(scope="module")
def curt_voice(tmp_path_factory):
    """It stops after one step of five frames."""
    return write_random_voice(tmp_path_factory.mktemp("curt"), stop_bias=99)


def hum(seconds):
    """A rising pitch with harmonics, from 180 Hz."""
    time = torch.arange(round(seconds * RATE_HZ)) / RATE_HZ
    return sum(0.2 / k * torch.sin(2 * torch.pi * k * (180 + 3 * time) * time) for k in range(1, 7))


@pytest.mark.parametrize(("r", "window"), [(5, True), (2, False)])
def test_streamed_speech_equals_the_whole_sentence_through_transformers_vocoder(
    tmp_path, r, window
):
    peer, text = peer_hifigan(), "a cab, abc"
    folder = write_random_voice(
        tmp_path / "voice", speakers=["x", "y"], reduction_factor=r, sharpening=0.5
    )
    voice = Voice.load(folder, vocoder=write_hifigan_file(peer, tmp_path / "g"), device="cpu")
    chunks = list(voice.stream(text, speaker="y", attention_window=window))
    tokens = torch.tensor([voice._task.symbols.encode(text)])
    cap = int((1.5 + 0.2 * len(text)) * RATE_HZ / 256)
    (whole,) = generate(
        voice._network,
        tokens,
        torch.tensor([11]),
        torch.tensor([cap]),
        window,
        speaker=torch.tensor([1]),
    )
    assert len(chunks) > 3
    np.testing.assert_allclose(np.concatenate(chunks), peer(whole.mel).detach(), atol=2e-4)


def test_sharpening_deepens_formants_and_keeps_the_slope_the_harmonics_and_the_power(tmp_path):
    network = Voice.load(write_random_voice(tmp_path, sharpening=0.5))._network
    mels, cosines = torch.randn(3, 80), torchaudio.functional.create_dct(80, 80, "ortho")
    sharp = network.sharpen(mels)
    before, after = mels @ cosines, sharp @ cosines
    for orders, gain in ((slice(1, 3), 1), (slice(6, 26), 1.5), (slice(26, 80), 1)):
        torch.testing.assert_close(after[:, orders], gain * before[:, orders], atol=1e-4, rtol=0)
    torch.testing.assert_close(sharp.exp().norm(dim=1), mels.exp().norm(dim=1))


def test_the_first_audio_of_a_long_sentence_comes_after_a_few_steps(tmp_path):
    voice, steps = Voice.load(write_random_voice(tmp_path)), []
    voice._network.decoder.register_forward_hook(lambda *_: steps.append(1))
    first = next(voice.stream("abc " * 49))
    assert len(first) > 0.5 * RATE_HZ and len(steps) <= 16


def test_a_stream_neither_uses_nor_disturbs_the_callers_random_numbers(tmp_path):
    voice, chunks = Voice.load(write_random_voice(tmp_path, use_dropout=True)), []
    for chunk in voice.stream("a"):
        chunks.append(chunk)
        torch.rand(1)
    before = torch.get_rng_state()
    np.testing.assert_array_equal(np.concatenate(chunks), voice.synthesize("a"))
    assert torch.equal(torch.get_rng_state(), before)


def test_griffin_lim_in_chunks_is_nearly_as_good_at_its_seams_as_torchaudios_at_once():
    log_mel, vocoder = LogMel(FeatureConfig()), GriffinLim(FeatureConfig())
    mel = log_mel(hum(2.5))
    chunks = list(vocoder.stream(mel.split(20), seed=0))
    torch.manual_seed(0)
    ours, theirs = (
        (log_mel(wave) - mel)[6:-6].abs().mean(dim=1) for wave in (torch.cat(chunks), vocoder(mel))
    )
    assert len(chunks) > 3 and ours.max() < 2 * theirs.max() and ours.mean() < 1.2 * theirs.mean()
    assert torch.cat(list(vocoder.stream([mel[:9] + 4], seed=0))).abs().max() < 0.96


@pytest.mark.parametrize("speed", [0.5, 1.0, 1.7])
def test_speed_changes_the_length_and_not_the_pitch(speed):
    mel = LogMel(FeatureConfig())(hum(0.5))
    changed = torch.cat(list(change_speed([mel[:0], *mel.split(7)], speed)))
    times = np.arange(np.ceil(len(mel) / speed)) * speed
    expected = [np.interp(times, np.arange(len(mel)), band) for band in mel.T.numpy()]
    np.testing.assert_allclose(changed.T, expected, atol=1e-4)
    wave = torch.cat(list(GriffinLim(FeatureConfig()).stream([changed], seed=0)))
    pitch = torchaudio.functional.detect_pitch_frequency(wave, RATE_HZ, 0.02, 5, freq_high=300)
    assert pitch.median() == pytest.approx(181, rel=0.05)


def test_speed_and_pauses_set_the_length_of_the_file(curt_voice, tmp_path):
    def seconds(*options):
        invoke("synthesize", curt_voice, "A cab. A cab.\n\nA.", "-o", tmp_path / "a.wav", *options)
        return soundfile.info(tmp_path / "a.wav").duration

    speech = 3 * 5 * 256 / RATE_HZ
    assert seconds() == pytest.approx(speech + 0.25 + 0.6, abs=1e-3)
    assert seconds("--speed=0.5") == pytest.approx(2 * (speech + 0.25 + 0.6), abs=1e-3)
    assert seconds("--pause=1") == pytest.approx(speech + 1 + 2.4, abs=1e-3)
    assert seconds("--pause=0") == pytest.approx(speech, abs=1e-3)
    for option in ("--speed=0", "--speed=nan", "--pause=-1"):
        result = invoke("synthesize", curt_voice, "a", "-o", "-", option)
        assert result.exit_code == 2 and "must be from" in result.stderr and not result.stdout


def decoded(file):
    with av.open(file) as container:
        stream = container.streams.audio[0]
        frames = map(av.AudioResampler("flt").resample, container.decode(stream))
        samples = np.concatenate([x.to_ndarray()[0] for parts in frames for x in parts])
        return stream.codec_context.name, stream.rate, samples


@pytest.mark.parametrize(("suffix", "codec"), [("flac", "flac"), ("OGG", "vorbis"), ("mp3", "mp3")])
def test_ffmpeg_decodes_each_format_to_what_was_written(curt_voice, tmp_path, suffix, codec):
    path, wave = tmp_path / f"a.{suffix}", hum(2).numpy()
    assert write_audio(path, [wave[:100], wave[100:]], RATE_HZ) == 2
    name, rate_hz, samples = decoded(path)
    assert name.startswith(codec) and rate_hz == RATE_HZ and abs(len(samples) - len(wave)) < 1200
    assert np.corrcoef(samples[:40_000], wave[:40_000])[0, 1] > 0.98
    assert invoke("synthesize", curt_voice, "a", "-o", path).exit_code == 0
    assert decoded(path)[0] == name and len(decoded(path)[2]) < 4000


def test_a_format_that_cannot_be_written_is_refused_and_leaves_no_file(curt_voice, tmp_path):
    with pytest.raises(UserError, match="MP3 at 20000 Hz"):
        write_audio(tmp_path / "a.mp3", [np.zeros(9, dtype="f4")], 20_000)
    result = invoke("synthesize", curt_voice, "a", "-o", tmp_path / "a.aac")
    assert result.exit_code == 2 and ".flac" in result.stderr and not any(tmp_path.iterdir())


def test_standard_output_gets_the_files_audio_and_nothing_else(curt_voice, tmp_path):
    invoke("synthesize", curt_voice, "A cab. Az.", "-o", tmp_path / "a.wav")
    result = invoke("synthesize", curt_voice, "A cab. Az.", "-o", "-")
    assert "'z'" in result.stderr
    expected = soundfile.read(tmp_path / "a.wav", dtype="f4")[0]
    np.testing.assert_array_equal(decoded(io.BytesIO(result.stdout_bytes))[2], expected)


def test_a_lexicon_respells_whole_words_once_and_the_longest_first():
    lines = "# names\nNew York = nu york\nnew\tknew\nUS | you ess\nC++: see plus\nO'Neil oh kneel"
    text = "NEW  york renews new US ties with us, C++ and O’Neil's."
    assert respell(text, parse_lexicon(lines, "x"), "en") == (
        "nu york renews knew you ess ties with us, see plus and oh kneel's."
    )
    assert respell("東海林さん", {"東海林": "しょうじ"}, "ja") == "しょうじさん"


def test_a_lexicon_file_changes_the_speech_and_a_bad_line_is_named(curt_voice, tmp_path):
    def speak(*arguments):
        return invoke("synthesize", curt_voice, *arguments, "-o", "-")

    path = tmp_path / "names.txt"
    path.write_bytes("Zoë = cab\r\n".encode("utf-8-sig"))
    spoken = speak("a Zoë", "--lexicon", path).stdout_bytes
    assert spoken == speak("a cab").stdout_bytes != speak("a Zoë").stdout_bytes
    for lines, cause in [("a = b\nZoe", "expected a word"), ("Zo = a\nzo = b", "'zo' is given")]:
        path.write_text(lines, encoding="utf-8")
        assert f"names.txt:2: {cause}" in speak("a", "--lexicon", path).stderr


@pytest.mark.parametrize(
    ("path", "finding"),
    [
        (range(28), None),
        (range(0, 28, 2), None),
        (range(13), "ended before 'sleeps all day.'"),
        ([*range(3), *range(10, 28)], "skipped 'small'"),
    ],
)
def test_words_that_attention_leaves_out_are_quoted(path, finding):
    text, attention = "the small dog sleeps all day.", torch.eye(30)[list(path)]
    found = describe_omission(
        text, Speech(torch.zeros(5 * len(attention), 80), attention, True), 86
    )
    assert found is None if finding is None else finding in found


@pytest.mark.parametrize(("num_faulty", "exit_code"), [(0, 0), (1, 0), (3, 0), (4, 1)])
def test_a_faulty_take_is_made_again_and_with_no_sound_one_the_command_fails(
    tmp_path, monkeypatch, num_faulty, exit_code
):
    folder, takes = write_random_voice(tmp_path / "voice", use_dropout=True), {}

    def judge(text, speech, frames_per_second):
        takes.setdefault(key := float(speech.mel.sum()), speech)
        return "it skipped." if list(takes).index(key) < num_faulty else None

    monkeypatch.setattr("lightning_tts.inference.voice.describe_omission", judge)
    result = invoke("synthesize", folder, "a", "-o", tmp_path / "a.wav")
    assert result.exit_code == exit_code and ("it skipped" in result.stderr) == bool(exit_code)
    assert len(takes) == min(num_faulty + 1, 4)
    voice, kept = Voice.load(folder), list(takes.values())[0 if exit_code else -1]
    written = soundfile.read(tmp_path / "a.wav", dtype="f4")[0]
    np.testing.assert_allclose(written, voice._vocoder(kept.mel), atol=1e-4)
    takes.clear()
    np.testing.assert_allclose(written, voice.synthesize("a"), atol=1e-4)
    assert len(voice.faults) == exit_code


def test_a_warning_advises_only_what_is_not_set(curt_voice, tones):
    arguments = "synthesize", curt_voice, "a cab, a cab, a cab, a cab, a cab", "-o", "-"
    warning = invoke(*arguments).stderr
    assert "ended before" in warning and "window" not in warning
    assert "leave out --no-attention-window" in invoke(*arguments, "--no-attention-window").stderr

    def advice(*settings, init_from=None):
        config = tiny_config("ljspeech", tones, *settings)
        config.model.init_from = init_from
        return alignment._advice(config)

    for already_set in ("aligner_weight", "reduction_factor", "learning_rate", "dropout"):
        assert already_set not in advice()
    assert "set model.aligner_weight=0.05;" in advice("model.aligner_weight=0")
    slow = "optim.learning_rate=1e-3", "model.dropout=0.5"
    assert "set optim.learning_rate=0.003; or set model.dropout=0.1;" in advice(*slow)
    tuned = advice(*slow, init_from="x")
    assert "init_from" in advice() and "init_from" not in tuned and "learning_rate" not in tuned


def test_int8_chooses_an_engine_where_torch_has_not(tmp_path, monkeypatch):
    backend = SimpleNamespace(engine="none", supported_engines=["none", "qnnpack"])
    monkeypatch.setattr(torch.backends, "quantized", backend)
    Voice.load(write_random_voice(tmp_path), device="cpu", int8=True)
    assert backend.engine == "qnnpack"


def test_int8_speech_is_near_that_of_the_full_weights_and_is_not_the_same(tmp_path):
    folder, tokens = write_random_voice(tmp_path), torch.tensor([[3, 4, 5, 1]])
    plain, small = (
        generate(
            Voice.load(folder, device="cpu", int8=int8)._network,
            tokens,
            torch.tensor([4]),
            torch.tensor([40]),
        )[0].mel
        for int8 in (False, True)
    )
    assert 0 < (plain - small).abs().max() < 0.1 * plain.std()
    with pytest.raises(UserError, match="int8 runs on the CPU"):
        Voice.load(folder, device="cuda", int8=True)
