"""The voice that ships with the package."""

import json
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, invoke, tone_corpus

from lightning_tts import Recognizer, Voice, load_config
from lightning_tts.inference.loading import load_task
from lightning_tts.runs.folder import RunFolder

SENTENCE = "Please leave the yellow book on the kitchen table."


def test_it_takes_10_mb_at_most_and_knows_every_letter_and_common_mark():
    files = list((ROOT / "lightning_tts/voices/english-small").iterdir())
    assert sum(path.stat().st_size for path in files) <= 10_000_000
    symbols = load_task(Path("english-small")).symbols
    assert symbols.unknown(string.ascii_lowercase + " !\"'(),-.:;?") == []


def test_it_speaks_at_a_readers_pace_and_stops_by_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke("synthesize", "english-small", SENTENCE)
    assert result.exit_code == 0 and "arning" not in result.output, result.output
    voice = Voice.load("english-small")
    samples = voice.synthesize(SENTENCE)
    assert 2 < len(samples) / voice.sample_rate_hz < 5 and np.abs(samples).max() > 0.1


def test_a_published_recogniser_understands_it(real_speech):
    pytest.importorskip("transformers")
    voice = Voice.load("english-small")
    recognizer = Recognizer.load("facebook/wav2vec2-base-960h")
    heard = recognizer.transcribe(voice.synthesize(SENTENCE), voice.sample_rate_hz).text
    assert len(set(heard.split()) & set(SENTENCE.lower()[:-1].split())) >= 7, heard


def test_a_published_judge_rates_it_far_above_griffin_lim_and_near_the_recordings(
    real_speech, tmp_path
):
    pytest.importorskip("distillmos")
    shutil.copy(real_speech / "ljspeech-sample/wavs/LJ001-0004.wav", tmp_path / "a.wav")
    (tmp_path / "a.txt").write_text(SENTENCE, encoding="utf-8")
    command = ["evaluate", "english-small", "--data", tmp_path, "--json"]
    plain, ours = (
        json.loads(invoke(*command, "--naturalness", *choice).stdout)
        for choice in (["--vocoder=griffin-lim"], [])
    )
    assert plain["naturalness"] + 1 < ours["naturalness"] > ours["recording_naturalness"] - 1


def test_a_folder_of_that_name_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("english-small").mkdir()
    assert "holds no trained model" in invoke("synthesize", "english-small", "Hi.").output


@pytest.mark.parametrize("presets", [[], ["small"], ["tune"], ["small", "tune"]])
def test_fine_tuning_it_needs_no_other_preset(presets, tones):
    def settings(names):
        config = load_config(
            "ljspeech", names, [f"data.root={tones}", "model.init_from=english-small"]
        )
        return config.model, config.optim, config.data, config.trainer.max_steps

    assert settings(presets) == settings(["small", "tune"])


def test_a_run_starts_from_it_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["train", "ljspeech", "model.init_from=english-small", "run.dir=run"]
    command += [f"data.root={tone_corpus(tmp_path / 'tones', 4)}", "data.max_duration=2"]
    for steps in (1, 2):
        result = invoke(*command, f"trainer.max_steps={steps}")
        assert result.exit_code == 0, result.output
    assert [
        event["step"] for event in RunFolder("run").events.read() if event["event"] == "resume"
    ] == [1]
