"""A run that the first release stopped goes on, whatever has changed since.

That release wrote the fixture, by `COMMAND` and a SIGTERM, and the same run unbroken.
"""

import json
import shutil

import pytest
import yaml
from support import ROOT, TINY, invoke, prepared, texts, tone, tone_corpus, write_audio

from lightning_tts.config import loading
from lightning_tts.corpora.preparation import hold_out
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.runs.folder import RunFolder

FIXTURE = ROOT / "tests/fixtures/stopped-by-format-1"
COMMAND = [
    "train",
    "an4",
    "--config=small",
    "--config=exact",
    *TINY["an4"].split(),
    "data.max_duration=5",
    "data.root=tones",
    "trainer.max_steps=40",
    "data.max_lost_fraction=0.2",
    "run.dir=run",
]


@pytest.fixture
def metadata(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    shutil.copytree(FIXTURE, "run")
    path = tone_corpus(tmp_path / "tones", 25) / "metadata.csv"
    rows = ["clip0|bad $.75", "clip1|a 6 ft.", *path.read_text(encoding="utf-8").splitlines()[2:]]
    path.write_bytes("".join(f"{row}\n" for row in rows).encode())
    return path


def test_it_takes_the_same_updates_under_other_defaults_splits_and_spelling(
    metadata, tmp_path, monkeypatch
):
    configs = shutil.copytree(loading.CONFIG_DIR, tmp_path / "configs")
    recipe = yaml.safe_load((configs / "an4.yaml").read_bytes())
    recipe["optim"]["learning_rate"], recipe["data"]["dev_fraction"] = 0.1, 0.3
    recipe["presets"]["small"]["augment"]["speeds"] = [1.0]
    (configs / "an4.yaml").write_text(yaml.safe_dump(recipe), encoding="utf-8")
    monkeypatch.setattr(loading, "CONFIG_DIR", configs)
    monkeypatch.setattr(hold_out, "digest", lambda name: name[::-1])  # which draws the dev set
    assert (
        texts(prepared("tones", recipe="an4"))["clip1"]
        != texts(PreparedCorpus.load(FIXTURE / "corpus.json"))["clip1"]
    )

    result = invoke(*COMMAND)
    assert result.exit_code == 0 and "keeps its own" in result.output, result.output
    found = RunFolder("run").metrics.read()
    unbroken = map(json.loads, (FIXTURE / "unbroken-metrics.jsonl").read_bytes().splitlines())
    for ours, theirs in zip(found, unbroken, strict=True):
        assert ours.get("update_id") == theirs.get("update_id")
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-3)
    assert [
        event["step"] for event in RunFolder("run").events.read() if event["event"] == "resume"
    ] == RunFolder(FIXTURE).checkpoints.steps()


@pytest.mark.parametrize(
    ("old", "new"), [("bad $", "cab $"), ("bad $", "a bad $"), ("clip7|", "clip7|e")]
)
def test_it_is_refused_if_a_transcript_was_edited(metadata, old, new):
    metadata.write_bytes(metadata.read_bytes().replace(old.encode(), new.encode()))
    result = invoke(*COMMAND)
    assert result.exit_code == 2 and "altered (clip" in result.output


def test_it_is_refused_if_a_clip_or_a_setting_was_changed(metadata):
    assert "seed was 0 and is now 1" in invoke(*COMMAND, "seed=1").output
    write_audio(metadata.parent / "wavs/clip3.wav", tone(2))
    assert "other or missing audio (clip3)" in invoke(*COMMAND).output
