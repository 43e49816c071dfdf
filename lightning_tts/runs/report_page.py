"""A run's report.html: one file, with no script and nothing to fetch."""

import base64
import re
import time
from collections import Counter
from contextlib import suppress
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

from lightning_tts.config.schema import Config
from lightning_tts.config.units import MB, format_seconds
from lightning_tts.data import report
from lightning_tts.data.prepared import PreparedCorpus
from lightning_tts.files import write_text
from lightning_tts.runs.charts import Points, line_chart
from lightning_tts.runs.folder import RunFolder
from lightning_tts.text.alignment import align
from lightning_tts.text.normalize import is_spaced

_MOST_EVENTS = 50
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
figure { margin: 0; align-self: end } figcaption span { display: inline-block; margin-left: .6em }
img, audio, svg { width: 100% } svg text { font-size: 11px; fill: currentColor }
polyline { fill: none; stroke-width: 1.5 } .grid { stroke: #8883 } .mark { stroke: #e0303088; stroke-width: 2 }
pre { background: #8881; padding: .8em; white-space: pre-wrap }
td, th { padding: .2em 1em .2em 0; text-align: left; vertical-align: top }
td:not(:last-child), th { white-space: nowrap }
del { background: #e0303033 } ins { background: #2a9d6a44; text-decoration: none }
</style>
"""  # noqa: E501
Line = dict[str, Any]


class ReportPage:
    def __init__(self, run: RunFolder, config: Config, corpus: PreparedCorpus) -> None:
        self.run, self.config, self.corpus = run, config, corpus

    @cached_property
    def _corpus_summary(self) -> str:
        problems = report.problem_list(self.corpus.problems, in_full=False)
        lines = report.summary(self.corpus, self.config) + problems + report.details(self.corpus)
        return "\n".join(lines)

    def write(self) -> None:
        with suppress(OSError):  # The logs already warn of a full disk.
            write_text(self.run.report_file, self._html())

    def _html(self) -> str:
        lines = self.run.metrics.read()
        train, dev = ([x for x in lines if x["split"] == split] for split in ("train", "dev"))
        faults = [event for event in self.run.events.read() if event["event"] != "limit"]
        step, name = len(train), escape(self.run.path.resolve().name)
        spent = format_seconds(sum(line["step_time"] + line["loader_time"] for line in train))
        again = ["train", self.config.recipe.name, "--config", str(self.run.config_file.resolve())]
        command = report.command_line([*again, f"run.dir={self.run.path.resolve()}-again"])
        sections = {
            "Learning": _learning(train, dev, step),
            "Samples": self._speech() if self.config.is_tts else self._transcripts(),
            "Memory and faults": _memory(train, faults, step) + _event_table(faults),
            "Corpus": f"<pre>{escape(self._corpus_summary)}</pre>",
            "To reproduce this run": f"<pre>{escape(command)}</pre>",
        }
        return (
            f"{_HEAD}<title>{name}</title><h1>{name}</h1><p>Step {step:,} of "
            f"{self.config.trainer.max_steps:,}, after {spent} of training. Written "
            f"{time.strftime('%Y-%m-%d %H:%M:%S')}.</p>\n"
        ) + "".join(f"<h2>{title}</h2>{body}\n" for title, body in sections.items() if body)

    def _speech(self) -> str:
        pictures = sorted(self.run.samples.glob("step-*-1-alignment.png"))
        if not pictures:
            return ""
        stem, figures = pictures[-1].name.removesuffix("-1-alignment.png"), ""
        texts = (self.run.samples / "sentences.txt").read_text("utf-8", "replace").splitlines()
        for number, text in enumerate(texts, 1):
            with suppress(FileNotFoundError):
                picture = _data_url(
                    self.run.samples / f"{stem}-{number}-alignment.png", "image/png"
                )
                sound = _data_url(self.run.samples / f"{stem}-{number}.wav", "audio/wav")
                figures += (
                    f'<figure><figcaption>{escape(text)}</figcaption><audio controls src="{sound}">'
                    f'</audio><img src="{picture}" alt="Attention and spectrogram"></figure>'
                )
        return f'<div class="row">{figures}</div>'

    def _transcripts(self) -> str:
        if not (files := sorted(self.run.samples.glob("step-*.txt"))):
            return ""
        by_words, rows = is_spaced(self.config.text.language), ""
        text = files[-1].read_text("utf-8", "replace")
        for name, said, heard in re.findall(r"(.*)\n  said:  (.*)\n  heard: (.*)\n", text):
            marked = (_marked(*pair) for pair in align(said, heard, by_words=by_words))
            rows += f"<tr><td>{escape(name)}<td>{(' ' * by_words).join(marked)}"
        key = "<del>heard, but wrong</del> <ins>said, but missed</ins>"
        return f"<table><tr><th>Utterance<th>{key}{rows}</table>"


def _points(lines: list[Line], key: str, unit: float = 1) -> Points:
    return [(line["step"], line[key] / unit) for line in lines if line.get(key) is not None]


def _learning(train: list[Line], dev: list[Line], step: int) -> str:
    losses = {"training": _points(train, "loss"), "validation": _points(dev, "loss")}
    names = [key for line in train[-1:] for key in line if key.endswith("_loss")]
    parts = {name.removesuffix("_loss"): _points(train, name) for name in names}
    rates = {"CER": _points(dev, "cer"), "WER": _points(dev, "wer")}
    scores = {"alignment": _points(dev, "alignment"), "stop rate": _points(dev, "stop_rate")}
    charts = [
        line_chart("Loss", losses, step, log=True),
        line_chart("Validation errors, %", rates, step),
        line_chart("Validation scores", scores, step),
        line_chart("Parts of the loss", parts, step, log=True),
        line_chart("Gradient", {"norm": _points(train, "grad_norm")}, step, log=True),
    ]
    return f'<div class="row">{"".join(charts)}</div>'


def _memory(train: list[Line], faults: list[Line], step: int) -> str:
    marks = [(event["step"], f"{event['event']} at step {event['step']}") for event in faults]
    charts = (
        line_chart(title, {name: _points(train, key, unit)}, step, marks=sorted(set(marks))[-500:])
        for title, name, key, unit in [
            ("Memory, MB", "first device", "memory_bytes", MB),
            ("Micro-batches", "busiest device", "micro_batches", 1),
        ]
    )
    return f'<div class="row">{"".join(charts)}</div>'


def _event_table(events: list[Line]) -> str:
    if not events:
        return "<p>No faults.</p>"
    counts = ", ".join(f"{n:,} {kind}" for kind, n in Counter(e["event"] for e in events).items())
    rows = "".join(
        "<tr>" + "".join(
            f"<td>{escape(str(event[key])[:400]) if event[key] is not None else ''}"
            for key in ("step", "rank", "event", "cause")
        )
        for event in events[-_MOST_EVENTS:]
    )  # fmt: skip
    return (
        f"<p>Marked in red: {escape(counts)}. The newest follow; all are in events.jsonl.</p>"
        f"<table><tr><th>Step<th>Rank<th>Event<th>Cause{rows}</table>"
    )


def _marked(said: str, heard: str) -> str:
    if said == heard:
        return escape(said)
    return f"<del>{escape(heard)}</del>" * bool(heard) + f"<ins>{escape(said)}</ins>" * bool(said)


def _data_url(path: Path, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
