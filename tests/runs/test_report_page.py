import base64
import io
import json
import shlex
import shutil
from html.parser import HTMLParser
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch
from support import with_baseline_asr, with_baseline_tts

from lightning_tts.config import load_config
from lightning_tts.config.loading import read_config
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.models.tacotron2.network import Speech
from lightning_tts.report.charts import line_chart
from lightning_tts.report.page import ReportPage
from lightning_tts.runs import logs
from lightning_tts.runs.folder import RunFolder
from lightning_tts.synthesis.plots import draw_speech


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    @classmethod
    def of(cls, folder):
        return cls((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def find(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


@with_baseline_tts
def test_a_voices_page_holds_its_newest_audio_and_a_command_that_repeats_it(baseline_tts):
    page = Page.of(baseline_tts.folder)
    sound = base64.b64decode(page.find("audio")[0]["src"].partition(",")[2])
    assert sound == (baseline_tts.folder / "samples/step-00000008-1.wav").read_bytes()
    assert all(a.get("src", "data:").startswith("data:") and "href" not in a for _, a in page.tags)
    assert {"Loss", "Validation scores", "Memory, MB"} < {
        image["alt"] for image in page.find("img")
    }

    command = next(text for text in page.texts if text.startswith("lightning-tts train"))
    _, _, recipe, _, file, override = shlex.split(command.replace("\\", "/"))
    again, first = (
        load_config(recipe, [file], [override]),
        read_config(baseline_tts.folder / "config.yaml"),
    )
    assert again.run.dir != first.run.dir
    again.run.dir = first.run.dir
    assert again == first


@with_baseline_tts
def test_the_recording_and_earlier_steps_are_played_beside_the_newest_sample(baseline_tts):
    page = Page.of(baseline_tts.folder)
    _, recording, earlier = (
        base64.b64decode(x["src"].partition(",")[2]) for x in page.find("audio")
    )
    assert "|Step 8|Recording|Step 4|" in "|".join(page.texts)
    assert earlier == (baseline_tts.folder / "samples/step-00000004-1.wav").read_bytes()
    (utterance,) = PreparedCorpus.load(baseline_tts.folder / "corpus.json").dev
    samples, rate_hz = soundfile.read(io.BytesIO(recording))
    assert len(samples) / rate_hz == pytest.approx(utterance.duration, abs=1e-3)
    first_pitch_hz = np.abs(np.fft.rfft(samples[: rate_hz // 10])).argmax() * 10
    assert first_pitch_hz == 300 * (ord(utterance.text[0]) - 96)


@with_baseline_tts
def test_a_long_run_shows_a_few_earlier_steps_and_a_speakers_name_as_text(baseline_tts, tmp_path):
    run = RunFolder(shutil.copytree(baseline_tts.folder, tmp_path / "run"))
    (sample,) = json.loads((run.samples / "step-00000008.json").read_bytes())
    for step in range(4, 204, 4):
        take = sample | {"speaker": "<u>"} | ({"audio": "deleted.wav"} if step == 44 else {})
        (run.samples / f"step-{step:08d}.json").write_text(json.dumps([take]), encoding="utf-8")
    ReportPage(run, read_config(run.config_file), PreparedCorpus.load(run.corpus_file), []).write()
    page = Page.of(run.path)
    expected = f"<u>: {sample['text']}|Step 200|Recording|Step 164|Step 124|Step 84|Step 4|"
    assert expected in "|".join(page.texts) and not page.find("u")


@pytest.mark.parametrize(("word", "count"), [("ñ", 2), ("$ab$", 50)])
def test_letters_or_else_words_stand_at_their_rows_of_the_alignment(word, count):
    text = f"x {word}."
    speech = Speech(torch.zeros(9, 80), torch.eye(len(text) + 1), stopped=True)
    top, _ = draw_speech([text] * count, [speech] * count, 86, "title").axes
    labels = {label.get_position()[1]: label.get_text() for label in top.get_yticklabels()}
    if count == 2:
        assert labels == {0.5: "x", 2.5: "ñ", 3.5: ".", 5.5: "x", 7.5: "ñ", 8.5: "."}
    else:
        assert (labels[0.5], labels[4.5], labels[8.5], len(labels)) == ("x", "$ab$.", "x", 100)
    assert top.images[0].origin == "upper" and top.get_ylim() == (count * (len(text) + 1), 0)


@with_baseline_asr
def test_text_stays_text_and_errors_are_marked(baseline_asr, tmp_path):
    run, markup = (
        RunFolder(shutil.copytree(baseline_asr.folder, tmp_path / "a&b")),
        "<script>x</script>",
    )
    corpus = PreparedCorpus.load(run.corpus_file)
    corpus.utterances = [u._replace(text=markup) for u in corpus.utterances]
    run.events.record("skip", 3, 0, markup)
    sample = {"id": markup, "text": f"a {markup} c", "hypothesis": "a <u> c"}
    (run.samples / "step-00000009.json").write_text(json.dumps([sample]), encoding="utf-8")
    ReportPage(run, read_config(run.config_file), corpus, ["train"]).write()
    page = Page.of(run.path)
    assert not page.find("script") and not page.find("u") and page.texts.count(markup) == 3
    assert len(page.find("del")) == len(page.find("ins")) == 2  # with the key


@pytest.mark.parametrize(
    "values", [[0.0], [1e-12, 1e12], [0.0, 5.0, 900.0], [-0.2, 0.4], list(range(4000))]
)
def test_a_chart_shows_every_series_whole(values):
    points = list(enumerate(values, 1))
    (axes,) = line_chart("$", {"a": points, "b": points, "empty": []}, log=True, marks=[1]).axes
    assert len(axes.lines) == 2
    (low, high), drawn = axes.get_ylim(), axes.lines[0].get_ydata()
    assert low <= min(drawn) and max(drawn) <= high and len(drawn) == min(len(values), 300)


@with_baseline_asr
def test_reporting_pruning_and_resuming_read_no_more_of_a_longer_run(
    baseline_asr, tmp_path, monkeypatch
):
    run = RunFolder(shutil.copytree(baseline_asr.folder, tmp_path / "run"))
    config, corpus = read_config(run.config_file), PreparedCorpus.load(run.corpus_file)
    update, validation = (json.dumps(line | {"step": 0}) for line in run.metrics.read()[-2:])
    config.trainer.validate_every_n_steps = 1000

    def lines_parsed(steps):
        with run.metrics.path.open("w", encoding="utf-8") as file:
            for step in range(1, steps + 1):
                for line in (update, validation)[: 1 + (step % 1000 == 0)]:
                    print(line.replace('"step": 0', f'"step": {step}'), file=file)
        monkeypatch.setattr(logs, "json", parser := mock.Mock(wraps=json))
        run.metrics.forget_after(steps - 1)
        run.checkpoints.prune(config.checkpoint.keep, "cer", "min")
        ReportPage(run, config, corpus, ["train"]).write()
        assert f"Step {steps - 1:,} of" in run.report_file.read_text(encoding="utf-8")
        return parser.loads.call_count

    assert lines_parsed(150_000) < 2 * lines_parsed(10_000) < 15_000
