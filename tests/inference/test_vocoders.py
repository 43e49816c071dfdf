import json
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import soundfile
import torch
from peers import peer_hifigan, write_hifigan_file, write_random_voice
from support import ROOT, invoke

from lightning_tts import UserError, Voice
from lightning_tts.audio.features import LogMel
from lightning_tts.config.schema import FeatureConfig
from lightning_tts.errors import RunError
from lightning_tts.models.hifigan.generator import Generator, GeneratorSizes
from lightning_tts.vocoders import downloads as named_vocoders
from lightning_tts.vocoders.loading import load_vocoder

CPU = torch.device("cpu")


@pytest.mark.parametrize("frames", [1, 600])
def test_hifigan_in_pieces_equals_transformers_at_once(tmp_path, frames):
    peer, mel = peer_hifigan(), torch.randn(frames, 80)
    vocoder = load_vocoder(write_hifigan_file(peer, tmp_path / "g_0250"), FeatureConfig(), CPU)
    with torch.no_grad():
        expected = peer(mel)
    assert len(expected) == 256 * frames and 0.02 < expected.std() < 0.8
    torch.testing.assert_close(vocoder(mel), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("sizes", "millions"),
    [
        ((512, [8, 8, 2, 2], [16, 16, 4, 4], [3, 7, 11], [[1, 3, 5]] * 3, True), 13.926017),
        ((256, [8, 8, 4], [16, 16, 8], [3, 5, 7], [[1, 2], [2, 6], [3, 12]], False), 1.46),
    ],
    ids=["V1", "V3"],
)
def test_the_published_sizes_are_told_from_the_weights(tmp_path, sizes, millions):
    generator, mel = Generator(GeneratorSizes(80, *sizes)), torch.randn(3, 80)
    assert sum(x.numel() for x in generator.parameters()) / 1e6 == pytest.approx(
        millions, rel=0.002
    )
    torch.save({"generator": generator.state_dict()}, tmp_path / "g")
    torch.testing.assert_close(
        load_vocoder(tmp_path / "g", FeatureConfig(), CPU)(mel), generator(mel)
    )


def test_another_spectrogram_is_refused_by_name(tmp_path):
    path = write_hifigan_file(peer_hifigan(), tmp_path / "generator")
    for name, value in [("n_mels", 40), ("hop_samples", 200), ("sample_rate_hz", 16_000)]:
        with pytest.raises(UserError, match=f"features.{name}: .* {value} for the voice"):
            load_vocoder(path, FeatureConfig(**{name: value}), CPU)
    (tmp_path / "config.json").write_text(json.dumps({"fmax": None}), encoding="utf-8")
    with pytest.raises(UserError, match="max_frequency_hz: 11025"):
        load_vocoder(path, FeatureConfig(), CPU)
    torch.save({"mpd": {}}, path)
    with pytest.raises(UserError, match="generator"):
        load_vocoder(path, FeatureConfig(), CPU)


def test_tensors_that_do_not_match_are_one_line_with_the_path(tmp_path):
    path = write_hifigan_file(peer_hifigan(), tmp_path / "generator")
    stored = torch.load(path)
    stored["generator"]["conv_pre.weight_g"] = torch.ones(5, 1, 1)
    torch.save(stored, path)
    with pytest.raises(UserError, match=r"^.*generator: is not a HiFi-GAN.*$"):
        load_vocoder(path, FeatureConfig(), CPU)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that is served on loopback, in place of every named vocoder's address."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    (folder := tmp_path / "served").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
    for name in named_vocoders.URLS:
        monkeypatch.setitem(
            named_vocoders.URLS, name, f"http://127.0.0.1:{server.server_port}/{name}"
        )
    monkeypatch.setenv("LIGHTNING_TTS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the wait between retries
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield folder
    server.shutdown()
    server.server_close()


def test_a_named_vocoder_is_downloaded_once_and_a_wrong_download_is_not_kept(served):
    load = partial(load_vocoder, "hifigan-universal", FeatureConfig(), CPU)
    with pytest.raises(RunError, match=r"404.*fetch the file yourself"):
        load()
    peer, path, mel = peer_hifigan(), served / "hifigan-universal", torch.randn(4, 80)
    stored = torch.load(write_hifigan_file(peer, path))
    del stored["generator"]["resblocks.7.convs2.1.bias"]
    torch.save(stored, path)
    with pytest.raises(RunError, match="is not a HiFi-GAN generator"):
        load()
    write_hifigan_file(peer, path)
    load()
    path.unlink()
    torch.testing.assert_close(load()(mel), peer(mel).detach(), atol=1e-4, rtol=1e-4)


def test_a_published_generator_by_name_gives_back_a_recordings_mel(served, real_speech):
    if not (published := real_speech / "hifigan-v2/generator_v2").exists():
        pytest.skip("needs hifigan-v2/")
    shutil.copyfile(published, served / "hifigan-ljspeech")
    samples, _ = soundfile.read(real_speech / "ljspeech-sample/wavs/LJ001-0002.wav", dtype="f4")
    log_mel = LogMel(FeatureConfig())
    mel = log_mel(torch.from_numpy(samples))
    again = log_mel(load_vocoder("hifigan-ljspeech", FeatureConfig(), CPU)(mel))
    assert (again - mel).abs().mean() < 0.5


def test_features_that_no_named_vocoder_fits_are_named_before_training_or_download(served, tones):
    assert "vocoder" not in invoke("check", "ljspeech", f"data.root={tones}").stderr
    warning = invoke("check", "ljspeech", f"data.root={tones}", "features.n_mels=40").stderr
    assert "no named vocoder" in warning and warning.endswith("They need features.n_mels=80.\n")
    with pytest.raises(UserError, match=r"trained with features\.n_mels=80\."):
        load_vocoder("hifigan-ljspeech", FeatureConfig(n_mels=40), CPU)
    with pytest.raises(UserError, match=r"no such file.*hifigan-ljspeech, hifigan-universal"):
        load_vocoder("hifigan", FeatureConfig(), CPU)


def test_an_exported_folder_speaks_alone_with_its_bundled_vocoder(tmp_path):
    run = ROOT / "tests/fixtures/format-1/ljspeech"
    vocoder = write_hifigan_file(peer_hifigan(), tmp_path / "generator")
    # Dilations are the one thing that the weights do not show.
    settings = json.dumps({"resblock_dilation_sizes": [[1, 2, 4]] * 3})
    (tmp_path / "config.json").write_text(settings, encoding="utf-8")
    voice = Voice.load(run, vocoder=vocoder)
    folder = voice.export(tmp_path / "voice")
    vocoder.unlink()
    np.testing.assert_array_equal(Voice.load(folder).synthesize("ab"), voice.synthesize("ab"))
    plain = Voice.load(folder, vocoder="source-filter").synthesize("ab")
    np.testing.assert_array_equal(plain, Voice.load(run).synthesize("ab"))

    card = (folder / "README.md").read_text(encoding="utf-8")
    for fact in ("Symbols: abcde", "bundled, from generator", "Updates: 8", "24 utterances"):
        assert fact in card
    assert "Validation: loss" in card and str(tmp_path) not in card and str(ROOT) not in card
    with pytest.raises(UserError, match="is not empty"):
        voice.export(folder)


def test_a_speakers_name_stays_text_in_the_card(tmp_path):
    voice = Voice.load(write_random_voice(tmp_path / "a", speakers=["x\n\n<script>", "y"]))
    card = (voice.export(tmp_path / "b") / "README.md").read_text(encoding="utf-8")
    lines = [line for line in card.splitlines() if "<script>" in line]
    assert len(lines) == 2 and all(line.startswith("    ") for line in lines)
