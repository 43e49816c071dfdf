"""Several corpora, a test corpus, and chosen speakers."""

import json
from collections import Counter

import pytest
from support import TINY, invoke, prepared, problems, tiny_config, tone, tone_corpus, write_audio

from lightning_tts.config import load_config
from lightning_tts.config.lists import parse_paths
from lightning_tts.config.loading import config_to_yaml, read_config
from lightning_tts.corpora.preparation.prepare import prepare
from lightning_tts.corpora.preparation.resuming import resume_corpus
from lightning_tts.data.cuts import load_wave
from lightning_tts.data.sampler import make_sampler
from lightning_tts.errors import UserError
from lightning_tts.runs.folder import RunFolder
from lightning_tts.tasks import make_task


def kaldi_corpus(root, speakers_by_split, rate_hz=16_000):
    """One clip for each speaker that is listed."""
    for split, speakers in speakers_by_split.items():
        names = [f"{split}{number}" for number in range(len(speakers))]
        tables = {
            "wav.scp": [f"{name}.wav" for name in names],
            "text": ["abc"] * len(names),
            "utt2spk": speakers,
        }
        for name in names:
            write_audio(root / split / f"{name}.wav", tone(1, rate_hz), rate_hz)
        for table, values in tables.items():
            lines = (f"{name} {value}\n" for name, value in zip(names, values, strict=True))
            (root / split / table).write_text("".join(lines), "utf-8")
    return root


def members(corpus):
    return Counter((utterance.split, utterance.speaker) for utterance in corpus.utterances)


@pytest.mark.parametrize("form", ['[my a,"b,c"]', "[ 'my a' , 'b,c' ]", "yaml"])
def test_a_list_of_corpora_survives_the_runs_config(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("data:\n  root:\n  - my a\n  - b,c\n", "utf-8")
    root = [] if form == "yaml" else [f"data.root={form}"]
    settings = [*root, "data.weights=[1,2]", "data.speakers=[Ann Lee,007,${x}]"]
    config = load_config("an4", [] if root else ["mine.yaml"], settings)
    assert parse_paths(config.data.root) == [str(tmp_path / "my a"), str(tmp_path / "b,c")]
    assert config.data.speakers == ["Ann Lee", "007", "${x}"]
    (tmp_path / "config.yaml").write_text(config_to_yaml(config), "utf-8")
    assert read_config(tmp_path / "config.yaml") == config


@pytest.mark.parametrize("name", ["a,b", "[a,b]"])
def test_a_folder_that_is_named_like_a_list_is_one_corpus(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    tone_corpus(tmp_path / name, 1)
    assert [utterance.id for utterance in prepared(name).train] == ["clip0"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("data.root=[a,b] data.weights=[1]", "one weight for each"),
        ("data.root=[a,b] data.weights=[1,0]", "above 0"),
        ("data.root=[a,./a]", "twice"),
        ("data.root=[]", "names no corpus"),
    ],
)
def test_a_wrong_list_is_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        load_config("an4", [], settings.split())


def test_corpora_with_the_same_ids_and_other_rates_keep_all_their_clips(tmp_path):
    splits = {"train": ["ann"], "test": ["bob"]}
    low, high = (kaldi_corpus(tmp_path / str(hz), splits, hz) for hz in (8000, 44_100))
    corpus = prepared(f"[{low},{high}]", recipe="an4")
    assert {u.id: (u.split, u.audio.rate_hz) for u in corpus.utterances} == {
        "1/train0": ("train", 8000),
        "1/test0": ("test-1", 8000),
        "2/train0": ("train", 44_100),
        "2/test0": ("test-2", 44_100),
    }
    for utterance in corpus.train:
        assert load_wave(utterance, 16_000)[99:-99] == pytest.approx(tone(1)[99:-99], abs=0.01)
    assert "ann, bob" in problems(corpus, "shared speakers")[0].cause


def test_each_corpus_keeps_the_validation_set_that_it_has_alone(tmp_path, tones):
    other = kaldi_corpus(tmp_path, {"train": ["ann"] * 5, "dev": ["bob"]})
    alone, joined = (
        prepared(root, "data.dev_fraction=0.2") for root in (tones, f"[{other},{tones}]")
    )
    assert [u.id for u in joined.dev] == ["1/dev0", *(f"2/{u.id}" for u in alone.dev)]
    assert {u.speaker for u in joined.train} == {"ann", tones.name}


def test_weights_set_how_often_each_corpus_is_drawn_as_check_says(tmp_path):
    roots = [kaldi_corpus(tmp_path / name, {"train": [name] * 4}) for name in ("a", "b")]
    root, settings = f"[{roots[0]},{roots[1]}]", ("data.weights=[1,4]", "data.dev_fraction=0")
    train = prepared(root).train
    sampler = make_sampler(train, tiny_config("an4", root, *settings))
    drawn = [train[i] for epoch in range(4) for u in sampler.epoch(epoch) for i in u.indices]
    assert Counter(utterance.speaker for utterance in drawn) == {"a": 4, "b": 16}
    output = invoke("check", "an4", f"data.root={root}", *settings).stdout
    assert f"corpus 2, {roots[1]}: 4 s in train, 80% of" in output


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        ({"train": ["x"]}, ("test", "x")),
        ({"train": ["x"], "dev": ["y"]}, ("test", "y")),
        ({"train": ["x"], "dev": ["y"], "eval1": ["z"]}, ("eval1", "z")),
    ],
)
def test_a_test_corpus_replaces_the_own_test_set_and_is_never_trained_on(
    tmp_path, splits, expected
):
    root = kaldi_corpus(tmp_path / "root", {"train": ["ann"], "test": ["bob"]})
    corpus = prepared(root, f"data.test={kaldi_corpus(tmp_path / 'other', splits)}")
    assert members(corpus) == {("train", "ann"): 1, ("unused", "bob"): 1, expected: 1}
    assert "data.test replaces" in corpus.reasons["unused"][0]


def test_a_test_corpus_that_has_lost_clips_is_partial_or_refused(tmp_path, tones):
    test = tone_corpus(tmp_path, 2)
    (test / "wavs/clip0.wav").unlink()
    assert prepared(tones, f"data.test={test}").partial_sets == ["test"]
    (test / "wavs/clip1.wav").unlink()
    assert "nothing is left to test on" in prepared(tones, f"data.test={test}").refusal


def test_only_the_chosen_speakers_are_used(tmp_path):
    root = kaldi_corpus(tmp_path / "root", {"train": ["ann", "bob", "cy"], "test": ["bob"]})
    dev = kaldi_corpus(tmp_path / "known", {"dev": ["ann", "bob"]})
    corpus = prepared(root, "data.speakers=[ann,cy]", f"data.dev={dev}")
    assert members(corpus) == {("train", "ann"): 1, ("train", "cy"): 1, ("dev", "ann"): 1}
    assert "leaves out 1 utterance" in corpus.reasons["train"][-1]
    assert "whole test set" in problems(corpus, "other speakers")[0].cause
    unseen = kaldi_corpus(tmp_path / "unseen", {"test": ["di"]})
    corpus = prepared(root, "data.speakers=ann", f"data.test={unseen}")
    assert members(corpus) == {("train", "ann"): 1, ("test", "di"): 1}


def test_the_other_speakers_lost_clips_do_not_refuse_a_chosen_one(tmp_path):
    root = kaldi_corpus(tmp_path, {"train": ["bob"] * 22 + ["ann"] * 2})
    (root / "train/train0.wav").unlink()
    assert prepared(root, "data.speakers=[ann]").refusal is None


def test_an_unknown_speaker_is_refused_with_the_known_ones(tmp_path, tones):
    root = kaldi_corpus(tmp_path, {"train": ["ann", "bob"]})
    result = invoke("check", "an4", f"data.root={root}", "data.speakers=[ann,zed]")
    assert result.exit_code == 2 and "names zed," in result.output and "ann, bob." in result.output
    assert "names no speakers" in prepared(tones, "data.speakers=[ann]").refusal


def test_a_run_on_two_corpora_scores_its_test_corpus_and_resumes_after_a_move(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    tone_corpus(tmp_path / "a", 6)
    kaldi_corpus(tmp_path / "b", {"train": ["ann"] * 3}, 8000)
    kaldi_corpus(tmp_path / "c", {"train": ["bob"] * 4})
    command = ["train", "an4", "--config=small", *TINY["an4"].split(), "run.dir=run"]
    command += ["data.test=c", "data.max_duration=3", "trainer.max_steps=2"]

    def scored(*flags):
        sets = json.loads(invoke("evaluate", "run", "--json", *flags).stdout)["sets"]
        return {name: metrics["utterances"] for name, metrics in sets.items()}

    result = invoke(*command, "data.root=[a,b]", "data.weights=[1,2]")
    assert result.exit_code == 0, result.output
    assert scored() == {"test": 4}
    (tmp_path / "b").rename("moved")
    assert scored("--data", "[a,moved]") == {"dev": 2}
    assert (
        "data.weights was" in invoke(*command, "data.root=[a,moved]", "data.weights=[1,3]").output
    )
    assert "cannot go on" in invoke(*command, "data.root=[moved,a]").output
    result = invoke(*command, "data.root=[a,moved]", "trainer.max_steps=3")
    assert result.exit_code == 0, result.output
    assert [e["step"] for e in RunFolder("run").events.read() if e["event"] == "resume"] == [2]


def test_a_resumed_run_does_not_keep_a_corpus_that_was_taken_off_the_list(tmp_path):
    a, b = (tone_corpus(tmp_path / name, 2) for name in "ab")
    earlier = load_config("an4", [], [f"data.root=[{a},{b}]"])
    now = make_task(load_config("an4", [], [f"data.root={a}"]))
    assert "2 gone" in resume_corpus(prepare(make_task(earlier)), earlier, now)[1]


def test_a_speakers_name_is_the_same_however_its_accent_is_encoded(tmp_path):
    root = kaldi_corpus(tmp_path, {"train": ["Zoe\u0308", "Zo\xeb", "ann", "ANN"]})
    assert len(prepared(root, "data.speakers=[Zoe\u0308]").train) == 2
    (problem,) = problems(prepared(root), "similar speakers")
    assert "'ANN', 'ann'" in problem.cause
