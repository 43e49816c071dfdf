"""The voices that ship with the package."""

import json
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
import torch
from piper.phonemize_espeak import EspeakPhonemizer
from support import ROOT, invoke, tone, tone_corpus, write_audio
from tiny_whisper import write_whisper

from lightning_tts import Recognizer, UserError, Voice, load_config
from lightning_tts.evaluation.whisper_judge import WhisperRecognizer
from lightning_tts.inference.loading import load_task
from lightning_tts.runs.folder import RunFolder
from lightning_tts.training import SpeechDataModule, Tacotron2Module

SENTENCE = "Please leave the yellow book on the kitchen table."
for_each_voice = pytest.mark.parametrize("name", ["english", "english-small"])


def test_all_shipped_weights_take_30_mb_at_most():
    assert sum(path.stat().st_size for path in ROOT.glob("lightning_tts/voices/*/*")) <= 30_000_000


def test_they_know_every_common_symbol_and_the_script_to_read_has_every_common_phoneme():
    def phonemes(path):
        sentences = EspeakPhonemizer().phonemize("en-us", (ROOT / path).read_text("utf-8"))
        return "".join(map("".join, sentences))

    marks, script = " !\"'(),-.:;?", phonemes("docs/script.txt")
    assert load_task(Path("english-small")).symbols.unknown(string.ascii_lowercase + marks) == []
    assert set(load_task(Path("english")).symbols.unknown(script)) <= {"ʲ"}
    assert set(phonemes("benchmarks/texts/everyday.txt")) <= set(script)


@for_each_voice
def test_it_speaks_at_a_readers_pace_and_stops_by_itself(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke("synthesize", name, SENTENCE)
    assert result.exit_code == 0 and "arning" not in result.output, result.output
    voice = Voice.load(name)
    samples = voice.synthesize(SENTENCE)
    assert 2 < len(samples) / voice.sample_rate_hz < 5 and np.abs(samples).max() > 0.1


@for_each_voice
def test_a_published_recogniser_understands_it(name, real_speech):
    pytest.importorskip("transformers")
    voice = Voice.load(name)
    recognizer = Recognizer.load("facebook/wav2vec2-base-960h")
    heard = recognizer.transcribe(voice.synthesize(SENTENCE), voice.sample_rate_hz).text
    assert len(set(heard.split()) & set(SENTENCE.lower()[:-1].split())) >= 7, heard


def test_only_a_voice_of_phonemes_takes_them_in_a_lexicon():
    voice, lexicon = Voice.load("english"), {"Xq": "/ˈjɛloʊ/"}
    np.testing.assert_array_equal(
        voice.synthesize("A Xq book.", lexicon=lexicon), voice.synthesize("A yellow book.")
    )
    with pytest.raises(UserError, match="reads letters"):
        Voice.load("english-small").synthesize("A Xq book.", lexicon=lexicon)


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


@for_each_voice
@pytest.mark.parametrize("presets", [[], ["small"], ["tune"], ["small", "tune"]])
def test_fine_tuning_it_needs_no_other_preset(name, presets, tones):
    def settings(names):
        config = load_config("ljspeech", names, [f"data.root={tones}", f"model.init_from={name}"])
        return config.model, config.optim, config.data, config.trainer.max_steps

    assert settings(presets) == settings(["small", "tune"])


def test_a_new_speaker_starts_as_the_mean_of_the_shipped_ones_who_are_not_kept(tones, tmp_path):
    config = load_config("ljspeech", [], [f"data.root={tones}", "model.init_from=english"])
    Tacotron2Module(config, SpeechDataModule(config).symbols).export(tmp_path)
    shipped, own = Voice.load("english"), Voice.load(tmp_path)
    assert len(shipped.speakers) > 20 and own.speakers == ["unnamed"]
    old, new = (voice._network.speaker_embedding.weight for voice in (shipped, own))
    torch.testing.assert_close(new[0], old.mean(dim=0))
    assert len(own.synthesize("Yes.")) > 0


@for_each_voice
def test_a_run_starts_from_it_and_resumes(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["train", "ljspeech", f"model.init_from={name}", "run.dir=run"]
    command += [f"data.root={tone_corpus(tmp_path / 'tones', 4)}", "data.max_duration=2"]
    for steps in (1, 2):
        result = invoke(*command, f"trainer.max_steps={steps}")
        assert result.exit_code == 0, result.output
    assert [
        event["step"] for event in RunFolder("run").events.read() if event["event"] == "resume"
    ] == [1]


def test_a_voice_of_phonemes_is_scored_against_the_written_words(tmp_path, monkeypatch):
    monkeypatch.setattr(WhisperRecognizer, "transcribe", lambda *_: "take two peas")
    write_whisper(tmp_path / "whisper")
    write_audio(tmp_path / "corpus/a.wav", tone(1))
    (tmp_path / "corpus/a.txt").write_text("Take 2, please.", encoding="utf-8")
    command = "evaluate", "english", "--data", tmp_path / "corpus", "--json"
    result = json.loads(invoke(*command, "--whisper", tmp_path / "whisper").stdout)
    assert result["wer"] == pytest.approx(100 / 3)
