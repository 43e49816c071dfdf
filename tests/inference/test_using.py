import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import jiwer
import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
from support import (
    invoke,
    prepared,
    problems,
    texts,
    tone,
    tone_corpus,
    with_baseline_asr,
    with_baseline_tts,
    write_audio,
)

from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.examples import Example
from lightning_tts.decoding.words import find_words
from lightning_tts.evaluation.free_running import FreeRunningScorer
from lightning_tts.evaluation.whisper_judge import WhisperRecognizer, has_digit_or_sign
from lightning_tts.inference import Recognizer, Voice
from lightning_tts.inference.loading import load_model
from lightning_tts.models.ctc.network import CTCModel
from lightning_tts.models.tacotron2.network import Postnet, Tacotron2
from lightning_tts.tasks import CTCTask
from lightning_tts.text.symbols import Symbols


@with_baseline_tts
def test_synthesize_writes_audio_and_names_what_it_cannot_say(baseline_tts, tmp_path):
    result = invoke(
        "synthesize", baseline_tts.folder / "model", "abz", "-o", tmp_path / "new/out.wav"
    )
    assert result.exit_code == 0 and "'z'" in result.stderr
    assert soundfile.info(tmp_path / "new/out.wav").samplerate == 22_050
    for arguments in (
        ["synthesize", baseline_tts.folder, "zz"],
        ["transcribe", baseline_tts.folder, "a.wav"],
        ["evaluate", tmp_path],
    ):
        assert invoke(*arguments).exit_code == 2


@with_baseline_tts
def test_a_seed_repeats_and_a_voice_that_never_stops_is_cut(baseline_tts, capsys):
    voice = Voice.load(baseline_tts.folder)
    voice._network.decoder.stop.bias.data.fill_(-99)
    short, long = voice.synthesize("abc"), voice.synthesize("abc" * 9)
    assert np.array_equal(short, voice.synthesize("abc "))
    assert not np.array_equal(short, voice.synthesize("abc", seed=1))
    assert 2 * len(short) < len(long) < 8 * voice.sample_rate_hz
    assert "did not stop on 'abc'" in capsys.readouterr().err


@with_baseline_tts
def test_a_file_and_standard_input_are_spoken_as_the_same_text_is(baseline_tts, tmp_path):
    text, file = "Abc. Dé!\n\nBad", tmp_path / "text.txt"
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    ways = [([text, "--plot", tmp_path / "a.png"], None), (["-f", file], None), ([], text.encode())]
    waves = []
    for arguments, stdin in ways:
        out = tmp_path / "out.wav"
        result = invoke("synthesize", baseline_tts.folder, *arguments, "-o", out, stdin=stdin)
        assert "'é', which it speaks without the accent" in result.stderr
        waves.append(out.read_bytes())
    assert waves[0] == waves[1] == waves[2] and (tmp_path / "a.png").read_bytes()[1:4] == b"PNG"
    file.write_bytes("abc\nñ".encode("cp1252"))
    result = invoke("synthesize", baseline_tts.folder, "-f", file, "-o", out)
    assert result.exit_code == 2 and "text.txt:2" in result.stderr and out.read_bytes() == waves[0]


@with_baseline_tts
def test_a_long_text_is_spoken_a_few_sentences_at_a_time(baseline_tts, monkeypatch):
    voice, real, sizes = Voice.load(baseline_tts.folder), Tacotron2.generate, []
    voice._network.decoder.stop.bias.data.fill_(99)

    def counting(self, batch, *rest, **options):
        sizes.append(len(batch.tokens))
        return real(self, batch, *rest, **options)

    monkeypatch.setattr(Tacotron2, "generate", counting)
    chunks = voice.stream("Abc. " * 40)
    next(chunks)
    assert not sizes and len(list(chunks)) == 78 and sizes == [2, 4, 8, 16, 8]


@with_baseline_tts
def test_whispers_words_are_scored_for_the_voice_and_for_the_recordings(baseline_tts, monkeypatch):
    reference = PreparedCorpus.load(baseline_tts.folder / "corpus.json").dev[0].text
    answers = iter([f"{reference} oh oh", reference])
    monkeypatch.setattr(WhisperRecognizer, "__init__", lambda *_: None)
    monkeypatch.setattr(WhisperRecognizer, "transcribe", lambda *_: next(answers))
    scores = json.loads(invoke("evaluate", baseline_tts.folder, "--json", "--whisper").stdout)
    assert (scores["wer"], scores["recording_wer"]) == (200, 0)


def test_whisper_may_write_words_and_its_own_marks_but_no_figures():
    tokens = [" 12", "3rd", " $", "£", "%.", " dollars", "ção", "<|0.02|>"]
    assert [token for token in tokens if not has_digit_or_sign(token)] == [
        " dollars",
        "ção",
        "<|0.02|>",
    ]


@with_baseline_tts
@pytest.mark.parametrize(("stop_bias", "stop_rate"), [(99, 1), (-99, 0)])
def test_evaluate_repeats_a_voices_validation_and_sees_whether_it_stops(
    baseline_tts, tmp_path, stop_bias, stop_rate
):
    run, weights = shutil.copytree(baseline_tts.folder, tmp_path / "run"), baseline_tts.weights
    weights["decoder.stop.bias"] = torch.tensor([float(stop_bias)])
    safetensors.torch.save_file(weights, run / "model/model.safetensors")
    scores = json.loads(invoke("evaluate", run, "--json").stdout)
    assert scores["postnet_loss"] == pytest.approx(
        baseline_tts.validations[-1]["postnet_loss"], rel=1e-4
    )
    assert scores["sets"]["dev"]["stop_rate"] == stop_rate


def fail_once(monkeypatch, owner, name):
    real = getattr(owner, name)

    def failing(*_, **__):
        monkeypatch.setattr(owner, name, real)
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr(owner, name, failing)


@with_baseline_tts
def test_synthesis_survives_lack_of_memory(baseline_tts, monkeypatch, capsys):
    voice = Voice.load(baseline_tts.folder)
    undisturbed = voice.synthesize("Abc. " * 4)
    fail_once(monkeypatch, Postnet, "forward")  # late in a streamed sentence's steps
    fail_once(monkeypatch, Tacotron2, "generate")
    assert len(voice.synthesize("Abc. " * 4)) == len(undisturbed)
    assert capsys.readouterr().err.count("out of memory") == 2


@with_baseline_asr
def test_evaluate_equals_jiwer_on_the_transcripts_on_any_devices(baseline_asr, tones, monkeypatch):
    fail_once(monkeypatch, CTCModel, "forward")
    lines = invoke("transcribe", baseline_asr.folder, tones, "--format=json").stdout.splitlines()
    hypothesis = {result["audio"]: result["text"] for result in map(json.loads, lines)}
    reference = {utterance.audio.path: utterance.text for utterance in prepared(tones).train}
    cer = 100 * jiwer.cer(list(reference.values()), [hypothesis[path] for path in reference])
    fail_once(monkeypatch, CTCModel, "forward")
    for devices in (1, 2)[: torch.cuda.device_count() or 2]:
        result = invoke(
            "evaluate",
            baseline_asr.folder / "model",
            "--data",
            tones,
            "--json",
            "--devices",
            devices,
        )
        scores = json.loads(result.stdout)
        assert (scores["utterances"], scores["cer"]) == (25, pytest.approx(cer))


@with_baseline_asr
def test_each_choice_of_checkpoint(baseline_asr):
    def loss(which):
        return json.loads(
            invoke("evaluate", baseline_asr.folder, "--json", "--checkpoint", which).stdout
        )["loss"]

    best = min(baseline_asr.validations, key=lambda line: (line["cer"], line["loss"]))
    assert loss("best") == pytest.approx(best["loss"], rel=1e-4)
    assert loss("last") == pytest.approx(baseline_asr.validations[-1]["loss"], rel=1e-4)
    assert loss("average") == loss("last")  # Step 4 is too early in a run of 8.


@with_baseline_asr
def test_training_skips_what_scoring_counts(baseline_asr, tmp_path):
    root = tone_corpus(tmp_path, 1)
    write_audio(root / "wavs/clip0.wav", tone(0.11))
    (root / "metadata.csv").write_text("clip0|abcdea", encoding="utf-8")
    corpus = prepared(root, recipe="csj")
    assert not texts(corpus) and len(problems(corpus, "text too long for CTC")) == 1
    scores = json.loads(invoke("evaluate", baseline_asr.folder, "--data", root, "--json").stdout)
    assert scores["utterances"] == 1 and scores["cer"] >= 50  # three steps hold three characters


@with_baseline_asr
def test_a_bad_file_among_many_is_named_and_the_rest_go_on(baseline_asr, tones, tmp_path):
    result = invoke(
        "transcribe", baseline_asr.folder, tmp_path / "gone.wav", tones / "wavs/clip0.wav"
    )
    assert result.exit_code == 2 and "gone.wav" in result.stderr and "clip0.wav\t" in result.stdout


@with_baseline_asr
def test_words_get_times_and_subtitles(baseline_asr, tones, monkeypatch):
    path = [0, 2, 2, 0, 2, 3, 1] + [0] * 43 + [4]
    monkeypatch.setattr(CTCTask, "decode", lambda *_: path)
    result = invoke("transcribe", baseline_asr.folder, tones / "wavs/clip0.wav", "--format=srt")
    assert (
        result.stdout.split()
        == "1 00:00:00,040 --> 00:00:00,240 aab 2 00:00:02,000 --> 00:00:02,040 c".split()
    )


@with_baseline_asr
def test_subwords_begin_and_continue_words(baseline_asr):
    recognizer = Recognizer.load(baseline_asr.folder)
    recognizer._model.task.symbols = Symbols(["<blank>", " ", " ab", "c"])
    words = find_words(recognizer._model.task, torch.zeros(7, 4), [2, 0, 3, 2, 2, 1, 3], offset=1.0)
    assert words == [("abc", 1.0, 1.12), ("ab", 1.12, 1.2), ("c", 1.24, 1.28)]


@with_baseline_asr
def test_a_damaged_model_is_refused(baseline_asr, tmp_path):
    folder = shutil.copytree(baseline_asr.folder / "model", tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"cut")
    result = invoke("transcribe", folder, "a.wav")
    assert result.exit_code == 2 and "damaged" in result.output


def test_inference_does_not_import_lightning():
    code = "import sys, lightning_tts.inference; sys.exit('pytorch_lightning' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@with_baseline_asr
def test_a_folders_audio_is_transcribed_whatever_its_format_but_not_its_side_files(
    baseline_asr, tmp_path
):
    write_audio(tmp_path / "1.aiff", tone(1))
    (tmp_path / "._1.wav").write_bytes(b"macOS")
    result = invoke("transcribe", baseline_asr.folder, tmp_path, "--format=json")
    assert (result.exit_code, json.loads(result.stdout)["audio"]) == (0, str(tmp_path / "1.aiff"))


@with_baseline_tts
def test_a_perfect_japanese_transcript_has_no_errors(baseline_tts, monkeypatch):
    model = load_model(baseline_tts.folder, language="ja")
    monkeypatch.setattr(WhisperRecognizer, "__init__", lambda *_: None)
    monkeypatch.setattr(WhisperRecognizer, "transcribe", lambda *_: "今日は晴れです")
    arrays = {
        "features": np.zeros((9, 80), "float32"),
        "tokens": np.ones(3, int),
        "speaker": np.array(0),
    }
    example = Example("a", "今日は、晴れです。", arrays, 9)
    monkeypatch.setattr("lightning_tts.evaluation.free_running.load_wave", lambda *_: None)
    utterances = [SimpleNamespace(id="a", text=example.text, written="")]
    scorer = FreeRunningScorer(model, baseline_tts.folder, utterances, {"whisper": "any"})
    (record,) = scorer([example])
    assert record["hypothesis"] == record["text"] == "今日は晴れです"
