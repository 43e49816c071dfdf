"""lhotse's cuts, from manifests and from a program."""

import io
import json
import pickle
import sys

import lhotse
import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from lhotse import CutSet, Recording, SupervisionSegment
from lhotse.features.io import NumpyFilesWriter
from support import ROOT, invoke, prepared, problems, texts, write_audio

from lightning_tts.config import load_config
from lightning_tts.corpora.preparation.prepare import prepare_cuts
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.cuts import load_wave
from lightning_tts.data.sampler import make_sampler
from lightning_tts.errors import UserError
from lightning_tts.tasks import make_task


def noise(seconds, seed=0):
    return np.random.default_rng(seed).integers(-9000, 9000, seconds * 16_000) / 2**15


@pytest.fixture
def talk(tmp_path):
    """One cut of a whole recording, with two supervisions."""
    cut = Recording.from_file(write_audio(tmp_path / "talk.wav", noise(4))).to_cut()
    cut.supervisions = [
        SupervisionSegment("a", "talk", 0.5, 1.0, text="One"),
        SupervisionSegment("b", "talk", 2.0, 1.5, text="Two"),
    ]
    return cut


def in_memory(name):
    soundfile.write(wav := io.BytesIO(), noise(1, ord(name)), 16_000, format="WAV")
    cut = Recording.from_bytes(wav.getvalue(), name).to_cut()
    cut.supervisions = [SupervisionSegment(name, name, 0, 1, text=name)]
    return cut


def from_cuts(*sets, settings=()):
    config = load_config("an4", [], ["data.root=nowhere", "data.dev_fraction=0", *settings])
    return prepare_cuts(make_task(config), *sets)


def stored_and_loaded(corpus, folder):
    (folder / "corpus.json").write_bytes(corpus.to_json())
    return PreparedCorpus.load(folder / "corpus.json")


@pytest.mark.parametrize(
    "perturb",
    [
        lambda cuts: cuts.perturb_speed(0.9),
        lambda cuts: cuts.perturb_volume(0.5),
        lambda cuts: cuts.perturb_speed(1.1).perturb_volume(2),
    ],
)
def test_perturbed_cuts_have_lhotses_samples_and_no_copy_in_the_cache(
    tmp_path, monkeypatch, talk, perturb
):
    monkeypatch.setenv("LIGHTNING_TTS_CACHE", str(tmp_path / ".cache"))
    cuts = perturb(talk.trim_to_supervisions()).to_eager()
    cuts.to_file(tmp_path / "cuts.jsonl.gz")
    assert invoke("check", "an4", f"data.root={tmp_path}", f"--export={tmp_path / 'out'}").stdout
    for root in (tmp_path, tmp_path / "out"):
        corpus = stored_and_loaded(prepared(root, recipe="an4"), tmp_path / ".cache")
        for utterance, cut in zip(corpus.utterances, cuts, strict=True):
            assert utterance.duration == pytest.approx(cut.duration, abs=1e-4)
            np.testing.assert_allclose(load_wave(utterance, 16_000), cut.load_audio()[0], atol=1e-6)
    assert not list(tmp_path.glob(".cache/audio/*"))


@pytest.mark.parametrize("form", ["cuts", "unnamed", "mixed", "kaldi"])
def test_clips_that_come_at_several_speeds_are_not_perturbed_again(tmp_path, talk, form):
    first, second = talk.trim_to_supervisions()
    copy = first.perturb_speed(0.9, affix_id=form != "unnamed")
    if form == "kaldi":
        for seed, name in enumerate(["a", "sp0.9-a", "b"]):
            write_audio(tmp_path / f"kaldi/{name}.wav", noise(1, seed))
        (tmp_path / "kaldi/wav.scp").write_text("a a.wav\nsp0.9-a sp0.9-a.wav\nb b.wav", "utf-8")
        (tmp_path / "kaldi/text").write_text("a One\nsp0.9-a One\nb Two", "utf-8")
        corpus = prepared(tmp_path / "kaldi", recipe="an4")
    else:
        copies = {"cuts": [first, copy], "unnamed": [copy], "mixed": [copy.pad(duration=2)]}
        corpus = from_cuts(CutSet([*copies[form], second]))
    train = stored_and_loaded(corpus, tmp_path).train
    sampler = make_sampler(train, load_config("an4", [], ["augment.speeds=[1.1]"]))
    speeds = {(u.text, speed) for u, speed in zip(train, sampler.groups(0)[1], strict=True)}
    assert speeds == {("one", 1.0), ("two", 1.1)}


def test_a_change_of_tempo_is_applied_or_else_refused_with_its_cause(talk):
    corpus = from_cuts(CutSet([talk.perturb_tempo(1.25)]))
    if hasattr(torchaudio, "sox_effects"):
        assert len(load_wave(corpus.train[0], 16_000)) == 12_800
    else:
        assert "cannot change the tempo" in corpus.refusal


def test_a_reverberated_cut_has_lhotses_samples(tmp_path, talk):
    response = Recording.from_file(write_audio(tmp_path / "room.wav", noise(1, 1)[:400]))
    cut = talk.trim_to_supervisions()[0].reverb_rir(response)
    (utterance,) = from_cuts(CutSet([cut])).train
    np.testing.assert_allclose(load_wave(utterance, 16_000), cut.load_audio()[0], atol=1e-6)


@pytest.mark.parametrize("is_padded", [False, True])
def test_cuts_with_features_and_no_audio_are_refused_as_such(tmp_path, talk, is_padded):
    with NumpyFilesWriter(tmp_path / "features") as storage:
        cut = talk.compute_and_store_features(lhotse.Fbank(), storage).drop_recording()
    CutSet([cut.pad(duration=5) if is_padded else cut]).to_file(tmp_path / "cuts.jsonl")
    refusal = prepared(tmp_path).refusal
    assert "cuts.jsonl:1" in refusal and "stored features and no audio" in refusal


def test_an_entry_that_lhotse_cannot_parse_is_skipped_with_its_line(tmp_path, talk):
    rows = [{"id": "x", "type": "OddCut"}, talk.to_dict(), talk.to_dict() | {"start": "soon"}, [1]]
    (tmp_path / "cuts.jsonl").write_text("\n".join(map(json.dumps, rows)), "utf-8")
    corpus = prepared(tmp_path)
    assert [problem.place.line for problem in problems(corpus, "bad row")] == [1, 3, 4]
    assert texts(corpus) == {"a": "one", "b": "two"}


@pytest.mark.parametrize("where", ["recording", "mix", "custom field"])
def test_no_command_in_a_cut_runs_unasked(tmp_path, monkeypatch, talk, where):
    monkeypatch.chdir(tmp_path)
    source = lhotse.AudioSource("command", [0], f"\"{sys.executable}\" -c \"open('ran', 'w')\"")
    piped = Recording("piped", [source], 16_000, 64_000, 4.0)
    if where == "mix":
        talk = talk.mix(piped.to_cut())
    else:
        setattr(talk, "recording" if where == "recording" else "target", piped)
    assert "data.allow_commands=true" in from_cuts(CutSet([talk])).refusal
    assert not (tmp_path / "ran").exists()


def test_custom_fields_of_a_cut_and_its_supervision_are_stored_and_exported(tmp_path, talk):
    talk.custom = {"room": "hall", "mood": "any", "tags": [1, {"x": None}]}
    talk.supervisions[0].custom = {"mood": "glad"}
    CutSet([talk]).to_file(tmp_path / "cuts.jsonl")
    invoke("check", "an4", f"data.root={tmp_path}", f"--export={tmp_path / 'out'}")
    for root in (tmp_path, tmp_path / "out"):
        first, second = stored_and_loaded(prepared(root), tmp_path / "out").utterances
        assert first.custom == talk.custom | {"mood": "glad"} and second.custom == talk.custom


@pytest.mark.parametrize("storage", ["files", "memory", "shar"])
def test_arrays_reach_the_task_as_arrays_cut_to_the_utterance(tmp_path, talk, storage):
    vector, frames = np.arange(3, dtype=np.float32), np.arange(40)
    with NumpyFilesWriter(tmp_path / "arrays") as writer:
        talk.vector = writer.store_array("vector", vector)
        talk.frames = writer.store_array("frames", frames, frame_shift=0.1, temporal_dim=0)
    talk.label = "x"
    cuts = talk.trim_to_supervisions()
    if storage == "shar":
        (tmp_path / "shar").mkdir()
        fields = {"recording": "wav", "vector": "numpy", "frames": "numpy", "label": "jsonl"}
        cuts.to_shar(tmp_path / "shar", fields, shard_size=1)
        corpus = prepared(tmp_path / "shar")
    else:
        corpus = from_cuts(CutSet([talk.move_to_memory()]) if storage == "memory" else cuts)
    second = pickle.loads(pickle.dumps(stored_and_loaded(corpus, tmp_path).train[1]))
    assert sorted(second.custom) == ["frames", "label", "vector"]
    np.testing.assert_array_equal(second.custom["vector"], vector)
    np.testing.assert_array_equal(second.custom["frames"], frames[20:35])


@pytest.mark.parametrize("value", [np.ones((2, 3)), torch.ones(2, 3), np.float32(1)])
def test_a_bare_array_in_a_custom_field_survives_storing(tmp_path, value):
    cut = in_memory("a")
    cut.supervisions[0].custom = {"value": value}
    (utterance,) = stored_and_loaded(from_cuts(CutSet([cut])), tmp_path).train
    np.testing.assert_array_equal(utterance.custom["value"], value)


def test_an_array_whose_file_is_gone_names_its_field(tmp_path, talk):
    talk.vector = lhotse.array.Array("numpy_files", str(tmp_path), "gone.npy", [3])
    with pytest.raises(UserError, match=r"'vector' cannot be read .*gone\.npy"):
        from_cuts(CutSet([talk])).train[0].custom["vector"]


def test_lazy_eager_and_in_memory_cut_sets_are_filtered_like_any_corpus(tmp_path, talk):
    talk.supervisions.append(SupervisionSegment("short", "talk", 3.6, 0.02, text="x"))
    CutSet([talk]).to_file(tmp_path / "cuts.jsonl")
    sets = CutSet.from_file(tmp_path / "cuts.jsonl"), *(CutSet([in_memory(x)]) for x in "de")
    corpus = from_cuts(*sets)
    assert [u.split for u in corpus.utterances] == ["train", "train", "dev", "test"]
    assert str(problems(corpus, "too short")[0].place) == "the train cuts:1"
    assert corpus.refusal.startswith("the cuts: ")
    np.testing.assert_array_equal(load_wave(corpus.test[0], 16_000), noise(1, ord("e")))
    assert len(from_cuts(sets[0], settings=["data.dev_fraction=0.5"]).dev) == 1


@pytest.mark.parametrize("version", [1, 2])
def test_a_corpus_of_an_earlier_format_has_no_custom_fields_and_is_stored_anew(tmp_path, version):
    corpus = PreparedCorpus.load(ROOT / f"tests/fixtures/format-{version}/an4/corpus.json")
    assert len(corpus.utterances) == 25
    assert all(u.custom == {} and u.transforms == () for u in corpus.utterances)
    assert json.loads(corpus.to_json())["format_version"] == 3
    assert stored_and_loaded(corpus, tmp_path) == corpus
