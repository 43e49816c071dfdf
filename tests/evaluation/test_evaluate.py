import json
import os
import shutil
import subprocess
import sys

import jiwer
import numpy as np
import pytest
import safetensors.torch
import soundfile
from support import invoke, with_baseline_asr, with_baseline_tts, write_audio
from tiny_whisper import write_whisper

from lightning_tts.evaluation.error_rates import compare_errors, count_errors
from lightning_tts.evaluation.scorers import summarize
from lightning_tts.inference.loading import load_task
from lightning_tts.models.ctc.network import CTCModel
from lightning_tts.runs.checkpoints import Checkpoints
from lightning_tts.saved_models import weights as saved_model


def scores(*arguments):
    result = invoke("evaluate", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), result.stderr


@with_baseline_asr
@pytest.mark.parametrize("flags", [[], ["--split=dev"]])
def test_a_moved_corpus_is_scored_on_the_same_held_out_clips(baseline_asr, tones, tmp_path, flags):
    moved = shutil.copytree(tones, tmp_path / "moved")
    result, warnings = scores(baseline_asr.folder, "--data", moved, *flags)
    assert list(result["sets"]) == ["dev"] and not warnings
    assert result["loss"] == pytest.approx(baseline_asr.validations[-1]["loss"], rel=1e-4)


@with_baseline_asr
def test_scoring_what_was_trained_on_is_said(baseline_asr, tones, tmp_path):
    assert (
        "24 of the 24 utterances were trained on" in scores(baseline_asr.folder, "--split=train")[1]
    )
    assert "does not know its corpus" in scores(baseline_asr.folder / "model", "--data", tones)[1]
    shutil.copy(tones / "wavs/clip0.wav", tmp_path / "renamed.wav")
    row = (tones / "metadata.csv").read_text("utf-8").split()[0].replace("clip0", "renamed")
    (tmp_path / "metadata.csv").write_text(row, "utf-8")
    assert "1 of the 1 utterances" in scores(baseline_asr.folder, "--data", tmp_path)[1]


@with_baseline_asr
def test_two_recognisers_are_compared_on_the_same_utterances(baseline_asr, tones, tmp_path):
    write_whisper(tmp_path)
    ours = baseline_asr.folder, "--split=train"
    result, _ = scores(*ours, "--against", tmp_path)
    texts, own, others = (
        [r[key] for r in result["records"]] for key in ("text", "hypothesis", "other_hypothesis")
    )
    expected = 100 * jiwer.cer(texts, own), 100 * jiwer.cer(texts, others)
    assert (result["cer"], result["against"]["cer"]["other"]) == pytest.approx(expected)
    assert result["against"]["cer"]["difference"] == pytest.approx(expected[0] - expected[1])
    alone, _ = scores(tmp_path, "--data", tones, "--language=en")
    by_id = {record["id"]: record["hypothesis"] for record in alone["records"]}
    assert others == [by_id[record["id"]] for record in result["records"]]
    table = invoke("evaluate", *ours, "--against", baseline_asr.folder / "model").stdout
    assert table.count("+0.00 to +0.00") == 2


def test_a_paired_interval_sees_a_small_gain_that_two_separate_ones_hide():
    records = [
        {"text": "a " * 10, "hypothesis": "a " * n, "other_hypothesis": "a " * (n - 1)}
        for n in range(1, 11)
    ]
    low, high = count_errors(records, by_words=True)["interval"]
    assert high - low > 30
    expected = {"other": 55, "difference": -10, "interval": [-10, -10]}
    assert compare_errors(records, by_words=True) == expected


@with_baseline_asr
def test_json_has_each_utterance_and_speaker_and_the_commonest_confusions(baseline_asr):
    rows = [("x", "a b", "a c"), ("y", "b d", "c"), ("x", "a", "a"), ("y", "b", "c")]
    records = [
        {"id": str(n), "speaker": speaker, "text": text, "hypothesis": hypothesis}
        for n, (speaker, text, hypothesis) in enumerate(rows)
    ]
    result = summarize(load_task(baseline_asr.folder), {"test": records}, {})
    assert [record["wer"] for record in result["records"]] == [50, 100, 0, 100]
    assert [round(x["wer"]) for x in result["speakers"].values()] == [33, 100]
    assert result["confusions"][0] == {"reference": "b", "hypothesis": "c", "count": 3}


@pytest.fixture
def long_clip(tones, tmp_path):
    clip = np.concatenate(
        [soundfile.read(os.fsencode(tones / "wavs/clip0.wav"))[0], np.zeros(9000)]
    )
    write_audio(tmp_path / "wavs/long.wav", np.tile(clip, 60))
    (tmp_path / "metadata.csv").write_text("long|" + "ab " * 60, "utf-8")
    return tmp_path


@with_baseline_asr
def test_a_long_clip_is_scored_in_windows_as_it_is_transcribed(
    baseline_asr, long_clip, monkeypatch
):
    real, frames = CTCModel.forward, []

    def spied(self, batch, *rest):
        frames.extend(batch.num_frames.tolist())
        return real(self, batch, *rest)

    monkeypatch.setattr(CTCModel, "forward", spied)
    result, _ = scores(baseline_asr.folder, "--data", long_clip, "--trn", long_clip)
    assert result["words"]["count"] == 60 and max(frames) <= 700 and sum(frames) > 5000
    hypothesis = (long_clip / "test.hyp.trn").read_text("utf-8").rpartition("(")[0]
    assert (
        hypothesis.split()
        == invoke("transcribe", baseline_asr.folder, long_clip / "wavs/long.wav").stdout.split()
    )


@with_baseline_tts
def test_a_voice_names_a_clip_that_is_too_long_to_score(baseline_tts, long_clip):
    result = invoke("evaluate", baseline_tts.folder, "--data", long_clip)
    assert result.exit_code == 2 and "long is not scored" in result.stderr


@with_baseline_asr
def test_averaging_works_while_training_prunes(baseline_asr, tmp_path, monkeypatch):
    run, real = shutil.copytree(baseline_asr.folder, tmp_path / "run"), Checkpoints.averaged_steps
    expected, _ = scores(run, "--checkpoint=average")

    def then_pruned(self, config):
        monkeypatch.setattr(Checkpoints, "averaged_steps", real)
        return [7, *real(self, config)]  # which is gone by the time that it is opened

    def pruned_while_read(file, real=saved_model.is_whole):
        if os.name != "nt":
            os.unlink(file.name)
        return real(file)

    monkeypatch.setattr(Checkpoints, "averaged_steps", then_pruned)
    monkeypatch.setattr(saved_model, "is_whole", pruned_while_read)
    assert scores(run, "--checkpoint=average")[0] == expected


@with_baseline_asr
def test_redirected_output_is_utf_8_whatever_the_code_page(baseline_asr, tones, tmp_path):
    model = shutil.copytree(baseline_asr.folder / "model", tmp_path / "model")
    description = json.loads((model / "model.json").read_bytes())
    description["symbols"][1:] = "今日明朝昼夜"
    (model / "model.json").write_text(json.dumps(description), "utf-8")
    arguments = ["transcribe", model, tones / "wavs/clip0.wav", "--format=srt"]
    weights = baseline_asr.weights
    weights["head.bias"][1] = 99
    safetensors.torch.save_file(weights, model / "model.safetensors")
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output([sys.executable, "-m", "lightning_tts", *arguments], env=env)
    assert invoke(*arguments, "-o", tmp_path / "a.srt").stdout == ""
    assert (
        "今" in printed.decode().split()
        and printed.split() == (tmp_path / "a.srt").read_bytes().split()
    )


@with_baseline_tts
@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
def test_a_full_disk_is_one_line_with_the_path(baseline_tts, tmp_path):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, before[1]))
    try:
        spoken = invoke("synthesize", baseline_tts.folder, "abc", "-o", tmp_path / "a.wav")
        exported = invoke("export", baseline_tts.folder, tmp_path / "model")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    for result, path in [(spoken, "a.wav"), (exported, "model/model.safetensors")]:
        assert result.stderr.splitlines()[-1] == f"error: {tmp_path / path}: File too large."
        assert result.exit_code and "Traceback" not in result.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
