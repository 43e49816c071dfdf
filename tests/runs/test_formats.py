"""Every later release must open these runs. Add a folder for a new version; never remake one."""

import json
import shutil

import pytest
from support import ROOT, invoke, tone_corpus

from lightning_tts.runs.folder import RunFolder

RUNS = sorted((ROOT / "tests/fixtures").glob("format-*/*"))


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_run_scores_as_it_did_and_resumes(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tone_corpus(tmp_path / "tones", 25)
    run = RunFolder(shutil.copytree(stored, tmp_path / "run"))
    validation = run.metrics.read()[-1]
    for checkpoint in ("last", "best"):  # the saved model, and the checkpoint
        scores = json.loads(invoke("evaluate", "run", "--json", "--checkpoint", checkpoint).stdout)
        assert scores["loss"] == pytest.approx(validation["loss"], rel=1e-3)
    result = invoke("train", stored.name, "--config", run.config_file, "trainer.max_steps=9")
    assert result.exit_code == 0, result.output
    assert [event["step"] for event in run.events.read() if event["event"] == "resume"] == [8]
