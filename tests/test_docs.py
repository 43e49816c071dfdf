import re
import runpy

import pytest
import yaml
from support import ROOT

import lightning_tts
from lightning_tts.config import load_config
from lightning_tts.config.loading import SAMPLE_DIR
from lightning_tts.config.merging import CONFIG_DIR
from lightning_tts.config.rules import settings_of
from lightning_tts.corpora.preparation.prepare import prepare
from lightning_tts.models.wav2vec2.settings import Wav2Vec2Config
from lightning_tts.tasks import make_task

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*/README.md")]


def test_the_settings_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts/write_config_docs.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()


def test_the_settings_page_lists_every_preset():
    presets = {path.stem for path in CONFIG_DIR.glob("presets/*.yaml")}
    for recipe in CONFIG_DIR.glob("*.yaml"):
        presets |= set(yaml.safe_load(recipe.read_bytes())["presets"])
    page = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    assert {name for name in presets if f"\n| `{name}` |" not in page} == set()


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page}: {target}"


def test_every_setting_that_a_page_or_a_message_names_exists():
    keys = {key for recipe in ("ljspeech", "csj") for key, _, _ in settings_of(load_config(recipe))}
    keys |= {key for key, _, _ in settings_of(Wav2Vec2Config(), "model.")}
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    for path in [*PAGES, *ROOT.glob("lightning_tts/**/*.py")]:
        text = path.read_text(encoding="utf-8")
        assert set(re.findall(rf"(?<=[ `])((?:{sections})\.[a-z_.]+)=", text)) <= keys, path


@pytest.mark.parametrize(
    ("recipe", "layout"), [("ljspeech", "LJSpeech"), ("csj", "CSJ"), ("an4", "AN4")]
)
def test_each_sample_is_read_whole_by_its_real_reader(recipe, layout):
    corpus = prepare(make_task(load_config(recipe, [], [f"data.root={SAMPLE_DIR / recipe}"])))
    assert (corpus.layout, corpus.problems, corpus.refusal) == (layout, [], None)


def test_the_samples_take_5_mb_at_most():
    assert sum(path.stat().st_size for path in SAMPLE_DIR.rglob("*.*")) <= 5_000_000


def test_every_public_name_is_importable_and_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    for name in lightning_tts.__all__:
        assert getattr(lightning_tts, name) and re.search(
            rf"`(lightning_tts\.)?{name}\b", manual
        ), name
