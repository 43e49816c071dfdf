"""A run's report.html: one file, with no script and nothing to fetch."""

import base64
import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any

from lightning_tts.config.schema import Config
from lightning_tts.config.units import MB, format_seconds
from lightning_tts.corpora.checks import summary
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.files import write_text
from lightning_tts.log import command_line
from lightning_tts.report.charts import Points, line_chart, to_png
from lightning_tts.runs.folder import RunFolder
from lightning_tts.runs.logs import Line
from lightning_tts.scoring.edit_distance import align
from lightning_tts.scoring.titles import metric_cells
from lightning_tts.text.normalization.normalize import has_spaced_words

_MAX_EVENTS = 50
_MAX_EARLIER_STEPS = 5  # whose audio the page holds
_WHOLE_LOG_BYTES = 2**20
_NUM_PLACES = 300
_LINES_A_PLACE = 8
_NOT_SCORES = ("step", "epoch", "split", "utterances", "scheduled", "dev_set")
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:">
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 1000px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2 { margin: 1.6em 0 .5em; border-bottom: 1px solid #8884 }
.row { display: grid; gap: 1.5em; grid-template-columns: repeat(auto-fit, minmax(min(400px, 100%), 1fr)) }
figure { margin: 0 }
img, audio { width: 100% }
.player { display: grid; grid-template-columns: 7.5em 1fr; align-items: center; margin: .4em 0 }
.player audio { height: 2.2em }
pre { background: #8881; padding: .8em; white-space: pre-wrap }
td, th { padding: .2em 1em .2em 0; text-align: left; vertical-align: top }
td:not(:last-child), th { white-space: nowrap }
del { background: #e0303033 } ins { background: #2a9d6a44; text-decoration: none }
</style>
"""  # noqa: E501


class ReportPage:
    def __init__(
        self, run: RunFolder, config: Config, corpus: PreparedCorpus, train_command: Sequence[str]
    ) -> None:
        self.run = run
        self.config = config
        lines = summary.summary(corpus, config) + summary.problem_list(
            corpus.problems, in_full=False
        )
        self.corpus_summary = "\n".join(lines + summary.details(corpus))
        again = ["--config", str(run.config_file.resolve()), f"run.dir={run.path.resolve()}-again"]
        self.command = command_line([*train_command, *again])

    def write(self) -> None:
        with suppress(OSError, ValueError):  # The logs warn of a full disk. No page is worth a run.
            write_text(self.run.report_file, self._html())

    def _html(self) -> str:
        train, dev = self._curves()
        faults = [e for e in self.run.events.read(_WHOLE_LOG_BYTES) if e["event"] != "limit"]
        step, name = (
            max((line["step"] for line in train), default=0),
            escape(self.run.path.resolve().name),
        )
        seconds = [line["step_time"] + line["loader_time"] for line in train]
        spent = format_seconds(step * sum(seconds) / max(len(seconds), 1))
        sections = {
            "Learning": _gain(dev) + _learning(train, dev),
            "Samples": self._samples(),
            "Memory and faults": _memory(train, faults) + _event_table(faults),
            "Corpus": f"<pre>{escape(self.corpus_summary)}</pre>",
            "To reproduce this run": f"<pre>{escape(self.command)}</pre>",
        }
        return (
            f"{_HEAD}<title>{name}</title><h1>{name}</h1><p>Step {step:,} of "
            f"{self.config.trainer.max_steps:,}, after {spent} of training. Written "
            f"{time.strftime('%Y-%m-%d %H:%M:%S')}.</p>\n"
        ) + "".join(f"<h2>{title}</h2>{body}\n" for title, body in sections.items() if body)

    def _curves(self) -> tuple[list[Line], list[Line]]:
        """Training and validation lines. Of a long run, a sample, so that the cost is bounded."""
        metrics = self.run.metrics
        lines = metrics.read(_WHOLE_LOG_BYTES)
        if metrics.size > _WHOLE_LOG_BYTES:
            last, every = lines[-1]["step"], self.config.trainer.validate_every_n_steps
            stride = every * (1 + last // (every * _NUM_PLACES))
            lines = (
                metrics.sample(_NUM_PLACES, _LINES_A_PLACE)
                + metrics.validations(range(0, last, stride))
                + lines[-2:]
            )
        by_step = sorted({(line["step"], line["split"]): line for line in lines}.items())
        train, dev = ([x for _, x in by_step if x["split"] == split] for split in ("train", "dev"))
        return train, dev

    def _samples(self) -> str:
        """Those of the newest validation. Their fields decide how they are shown."""
        files = sorted(self.run.samples.glob("step-*.json"))
        if not (samples := json.loads(files[-1].read_bytes()) if files else []):
            return ""
        if "audio" in samples[0]:
            # Evenly spaced from the first validation on, so that the page stays small.
            stride = -(-(len(files) - 1) // _MAX_EARLIER_STEPS) or 1
            shown = [files[-1], *reversed(files[:-1:stride])]
            takes = {_step_of(file): json.loads(file.read_bytes()) for file in shown}
            return _row([self._figure(sample, takes) for sample in samples])
        if "hypothesis" in samples[0]:
            by_words = has_spaced_words(self.config.text)
            key = "<del>wrong in the hypothesis</del> <ins>missed from the reference</ins>"
            return _table(
                ["Utterance", key],
                [[escape(s["id"]), _marked_errors(s, by_words)] for s in samples],
            )
        names = [name for name, value in samples[0].items() if value != ""]
        return _table(
            list(map(escape, names)), [[_cell(s[name]) for name in names] for s in samples]
        )

    def _figure(self, sample: Line, takes: dict[int, list[Line]]) -> str:
        """takes: the samples of each step to show, the newest first."""
        caption, place = _caption(sample), next(iter(takes.values())).index(sample)
        players = [
            (f"Step {step:,}", take["audio"])
            for step, samples in takes.items()
            for take in samples[place : place + 1]
            if _caption(take) == caption  # The validation set may have changed.
        ]
        if "recording" in sample:
            players.insert(1, ("Recording", sample["recording"]))
        html = "".join(self._player(*player) for player in players)
        image = _data_url((self.run.samples / sample["image"]).read_bytes(), "image/png")
        return (
            f"<figure><figcaption>{escape(caption)}</figcaption>{html}"
            f'<img src="{image}" alt="Attention and mels"></figure>'
        )

    def _player(self, label: str, name: str) -> str:
        if not (path := self.run.samples / name).is_file():  # Users delete old samples.
            return ""
        source = _data_url(path.read_bytes(), "audio/wav")
        return f'<div class="player">{label}<audio controls src="{source}"></audio></div>'


def _step_of(samples_file: Path) -> int:
    return int(samples_file.stem.removeprefix("step-"))


def _caption(sample: Line) -> str:
    return f"{sample['speaker']}: {sample['text']}" if "speaker" in sample else sample["text"]


def _points(lines: list[Line], key: str, unit: float = 1) -> Points:
    return [(line["step"], line[key] / unit) for line in lines if line.get(key) is not None]


def _gain(dev: list[Line]) -> str:
    """Of a run that scored its starting model, on the validation set that it still has."""
    if len(dev) < 2 or dev[0]["step"] or dev[0].get("dev_set") != dev[-1].get("dev_set"):
        return ""
    titles = [title for title, _ in metric_cells(dev[0])]
    names = {"Starting model": dev[0], f"Step {dev[-1]['step']:,}": dev[-1]}
    rows = [[name, *(cell for _, cell in metric_cells(line))] for name, line in names.items()]
    return _table(["Validation", *map(escape, titles)], rows)


def _learning(train: list[Line], dev: list[Line]) -> str:
    losses = {"training": _points(train, "loss"), "validation": _points(dev, "loss")}
    parts = [key for line in train[-1:] for key in line if key.endswith("_loss")]
    scores = [
        key
        for line in dev[-1:]
        for key in line
        if key not in _NOT_SCORES and not key.endswith("loss")
    ]
    return _row(
        [
            _chart("Loss", losses, log=True),
            _chart("Validation scores", {name: _points(dev, name) for name in scores}),
            _chart(
                "Parts of the loss",
                {x.removesuffix("_loss"): _points(train, x) for x in parts},
                log=True,
            ),
            _chart("Gradient", {"norm": _points(train, "grad_norm")}, log=True),
        ]
    )


def _memory(train: list[Line], faults: list[Line]) -> str:
    marks = sorted({event["step"] for event in faults})
    memory = {"first device": _points(train, "memory_bytes", MB)}
    counts = {"busiest device": _points(train, "micro_batches")}
    return _row(
        [_chart("Memory, MB", memory, marks=marks), _chart("Micro-batches", counts, marks=marks)]
    )


def _chart(title: str, series: Mapping[str, Points], **options: Any) -> str:
    figure = line_chart(title, series, **options)
    return f'<img src="{_data_url(to_png(figure), "image/png")}" alt="{title}">' if figure else ""


def _event_table(events: list[Line]) -> str:
    if not events:
        return "<p>No faults.</p>"
    counts = ", ".join(f"{n:,} {kind}" for kind, n in Counter(e["event"] for e in events).items())
    keys = "step", "rank", "event", "cause"
    rows = [[_cell(event[key]) for key in keys] for event in events[-_MAX_EVENTS:]]
    return (
        f"<p>Marked in red: {escape(counts)}. The newest follow; all are in events.jsonl.</p>"
        + _table([key.title() for key in keys], rows)
    )


def _marked_errors(sample: Line, by_words: bool) -> str:
    units = []
    for reference, hypothesis in align(sample["text"], sample["hypothesis"], by_words=by_words):
        if reference == hypothesis:
            units.append(escape(reference))
        else:
            units.append(f"<del>{escape(hypothesis)}</del><ins>{escape(reference)}</ins>")
    return (" " if by_words else "").join(units)


def _row(items: list[str]) -> str:
    return f'<div class="row">{"".join(items)}</div>'


def _table(titles: list[str], rows: list[list[str]]) -> str:
    """Titles and cells are HTML."""
    body = "".join("<tr><td>" + "<td>".join(row) for row in rows)
    return f"<table><tr><th>{'<th>'.join(titles)}{body}</table>"


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else escape(str(value)[:400])


def _data_url(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
