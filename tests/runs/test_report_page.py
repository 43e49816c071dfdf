import base64
import shlex
import shutil
from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st
from support import with_calm_asr, with_calm_tts

from lightning_tts.config import load_config
from lightning_tts.config.loading import read_config
from lightning_tts.data.prepared import PreparedCorpus
from lightning_tts.runs.charts import line_chart
from lightning_tts.runs.folder import RunFolder
from lightning_tts.runs.report_page import ReportPage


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


@with_calm_tts
def test_a_voices_page_holds_its_newest_audio_and_a_command_that_repeats_it(calm_tts):
    page = Page.of(calm_tts.folder)
    sound = base64.b64decode(page.find("audio")[0]["src"].partition(",")[2])
    assert sound == (calm_tts.folder / "samples/step-00000008-1.wav").read_bytes()
    assert all(a.get("src", "data:").startswith("data:") and "href" not in a for _, a in page.tags)
    assert len(page.find("polyline")[0]["points"].split()) == 8

    command = next(text for text in page.texts if text.startswith("lightning-tts train"))
    _, _, recipe, _, file, override = shlex.split(command.replace("\\", "/"))
    again, first = (
        load_config(recipe, [file], [override]),
        read_config(calm_tts.folder / "config.yaml"),
    )
    assert again.run.dir != first.run.dir
    again.run.dir = first.run.dir
    assert again == first


@with_calm_asr
def test_text_stays_text_and_errors_are_marked(calm_asr, tmp_path):
    run, markup = (
        RunFolder(shutil.copytree(calm_asr.folder, tmp_path / "a&b")),
        "<script>x</script>",
    )
    corpus = PreparedCorpus.load(run.corpus_file)
    corpus.utterances = [u._replace(text=markup) for u in corpus.utterances]
    run.events.record("skip", 3, 0, markup)
    sample = f"{markup}\n  said:  a {markup} c\n  heard: a <u> c\n"
    (run.samples / "step-00000009.txt").write_text(sample, encoding="utf-8")
    ReportPage(run, read_config(run.config_file), corpus).write()
    page = Page.of(run.path)
    assert not page.find("script") and not page.find("u") and page.texts.count(markup) == 3
    assert len(page.find("del")) == len(page.find("ins")) == 2  # with the key
    assert page.texts.count("skip at step 3") == 2


@given(st.lists(st.just(0.0) | st.floats(1e-12, 1e12), min_size=1, max_size=400), st.booleans())
def test_every_point_lies_inside_its_chart(values, log):
    chart = line_chart("t", {"s": list(enumerate(values, 1))}, len(values), log=log)
    assert bool(chart) == (any(values) or not log)
    for line in Page(chart).find("polyline"):
        for x, y in (map(float, point.split(",")) for point in line["points"].split()):
            assert 52 <= x <= 440 and 10 <= y <= 196


def test_a_chart_draws_every_series_however_many():
    chart = line_chart("t", {f"loss {index}": [(1, index)] for index in range(25)}, 1)
    assert len(Page(chart).find("polyline")) == 25
