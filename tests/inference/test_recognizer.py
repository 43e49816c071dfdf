import json
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from support import ROOT, invoke, tiny_config, tone, write_audio
from tiny_wav2vec2 import write_model

from lightning_tts import Recognizer, UserError
from lightning_tts.config.schema import Config
from lightning_tts.decoding.words import find_words
from lightning_tts.saved_models.folder import save_model
from lightning_tts.tasks import CTCTask, make_task
from lightning_tts.text.symbols import Symbols

RELEASED = ROOT / "tests/fixtures/format-1/an4"
LETTERS = Symbols(["<blank>", " ", "a", "b"])


def hiss(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.001, round(16_000 * seconds))


def phrase(seed=0):
    """Tones, with half a second of a quiet room on each side."""
    pitches = np.random.default_rng(seed).integers(500, 3000, 6)
    wave = np.concatenate(
        [np.zeros(8000), *(tone(0.2, pitch_hz=x) for x in pitches), np.zeros(8000)]
    )
    return (wave + hiss(2.2, seed)).astype(np.float32)


def random_model(folder, *settings):
    task = make_task(tiny_config("an4", folder, *settings), LETTERS)
    torch.manual_seed(0)
    save_model(folder, task.config, task.symbols.names, task.build_network().state_dict(), 0)
    return folder


def test_arrays_in_any_form_and_many_at_once_give_the_files_transcript(tmp_path):
    recognizer = Recognizer.load(random_model(tmp_path / "model"))
    pcm = [np.rint(phrase(seed)[: 35_000 - 900 * seed] * 2**15).astype(np.int16) for seed in (0, 1)]
    stereo = np.stack([pcm[0][: len(pcm[1])], pcm[1]], axis=1)
    expected = [recognizer.transcribe(write_audio(tmp_path / "a.wav", wave)) for wave in pcm]
    assert expected[0] != expected[1]
    for form in (pcm[1], pcm[1] / 2**15, torch.tensor(pcm[1] / 2**15)[None]):
        assert recognizer.transcribe(form, 16_000) == expected[1]
    assert recognizer.transcribe(stereo.T, 16_000, channel=1) == expected[1]
    many = recognizer.transcribe_many([pcm[1], pcm[0][:0], pcm[0], tmp_path / "a.wav"], 16_000)
    assert many == [expected[1], ("", []), *expected]
    path = write_audio(tmp_path / "two.wav", stereo)
    assert (
        invoke("transcribe", tmp_path / "model", path, "--channel=1").stdout.strip() == many[0].text
    )
    assert (
        "has no channel 2" in invoke("transcribe", tmp_path / "model", path, "--channel=2").stderr
    )
    with pytest.raises(UserError, match="needs its rate"):
        recognizer.transcribe(pcm[0])


@pytest.mark.parametrize("added", [np.zeros(32_000), hiss(2, 9)], ids=["zeros", "room noise"])
def test_silence_around_speech_only_shifts_a_released_models_scores(added):
    recognizer, speech = Recognizer.load(RELEASED), phrase()
    alone = recognizer.log_probs(speech, 16_000)
    padded = recognizer.log_probs(np.concatenate([added, speech, added]), 16_000)
    np.testing.assert_allclose(padded[50 : 50 + len(alone)], alone, atol=1e-4)
    assert not padded[:50].argmax(axis=1).any() and len(padded) == len(alone) + 100


def test_a_words_confidence_is_the_chance_of_its_spelling_over_all_paths():
    chances = [[0.1, 0, 0.9, 0], [0.5, 0, 0.5, 0], [0.3, 0.7, 0, 0], [0, 0, 0.4, 0.6]]
    log_probs = (torch.tensor(chances) + 1e-9).log()
    first, second = find_words(CTCTask(Config(), LETTERS), log_probs, [2, 0, 1, 3], 10)
    assert (first.confidence, second.confidence) == (1 - 0.1 * 0.5, 0.6)
    text, start, end = pickle.loads(pickle.dumps(second))  # as programs of the first release do
    assert text == "b" and 10 < start < end


@pytest.mark.parametrize("kind", ["conformer", "deepspeech2", "base", "wavlm"])
def test_onnxruntime_alone_gives_our_scores_at_any_length(tmp_path, kind):
    if kind in ("base", "wavlm"):
        write_model(tmp_path / "model", kind)
    else:
        random_model(tmp_path / "model", f"model.encoder={kind}")
    assert invoke("export", tmp_path / "model", tmp_path / "a.onnx").exit_code == 0
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    recognizer, metadata = Recognizer.load(tmp_path / "model"), session.get_modelmeta()
    assert json.loads(metadata.custom_metadata_map["symbols"]) == recognizer.symbols
    assert metadata.custom_metadata_map["sample_rate_hz"] == "16000"
    gapped = np.concatenate([np.zeros(999), phrase(), hiss(2), phrase(1)])
    for wave in (gapped, phrase()[9000:9777], phrase()[9000:9001], hiss(3), np.zeros(5000)):
        (found,) = session.run(None, {"samples": np.float32(wave)[None]})
        expected = recognizer.log_probs(wave, 16_000)
        assert abs(len(found[0]) - len(expected)) <= (len(wave) == 48_000)
        np.testing.assert_allclose(found[0], expected[: len(found[0])], atol=5e-3)


def test_space_separated_phones_are_units(tmp_path):
    for name in "ab":
        write_audio(tmp_path / f"wavs/{name}.wav", tone(1))
    (tmp_path / "metadata.csv").write_text("a|AH0 A: sh\nb|sh  A\n", encoding="utf-8")
    settings = f"data.root={tmp_path}", "text.spaced_units=true", "data.dev_fraction=0"
    report = json.loads(invoke("check", "an4", *settings, "--json").stdout)
    assert report["symbols"] == ["<blank>", " A", " A:", " AH0", " sh"]
    symbols = Symbols(report["symbols"])
    assert symbols.encode("A: A AH0") == [2, 1, 3] and symbols.decode([4, 4, 1]) == "sh sh A"
    assert symbols.unknown("A AH1") == [" AH1"]
