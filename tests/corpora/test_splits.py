import json

import lhotse
import pytest
from support import invoke, prepared, problems, tone, write_audio


def write_parts(root, names):
    """Each part has one utterance. A name that is no manifest's is a Kaldi folder's."""
    for number, name in enumerate(names):
        audio = write_audio(root / f"talk{number}.wav", tone(1))
        recording = lhotse.Recording.from_file(audio)
        supervision = lhotse.SupervisionSegment(f"u{number}", audio.stem, 0, 1, text="hello")
        if "cuts" in name:
            cut = recording.to_cut()
            cut.supervisions = [] if "musan" in name else [supervision]
            lhotse.CutSet([cut]).to_file(root / f"{name}.jsonl.gz")
        elif "supervisions" in name:
            lhotse.SupervisionSet([supervision]).to_file(root / f"{name}.jsonl.gz")
            beside = name.replace("supervisions", "recordings")
            lhotse.RecordingSet([recording]).to_file(root / f"{beside}.jsonl.gz")
        else:
            (root / name).mkdir()
            (root / name / "wav.scp").write_text(f"u{number} {audio.name}\n", "utf-8")
            (root / name / "text").write_text(f"u{number} hello\n", "utf-8")


def assert_splits(root, expected, *overrides):
    write_parts(root, expected)
    corpus = prepared(root, *overrides, recipe="an4")
    found = {utterance.id: utterance.split for utterance in corpus.utterances}
    assert {name: found.get(f"u{i}") for i, name in enumerate(expected)} == expected
    assert len(problems(corpus, "unknown split")) == list(expected.values()).count(None)


@pytest.mark.parametrize(
    "expected",
    [
        {"my_cuts_train": "train", "my_cuts_devset": "dev", "my_cuts_testset": "testset"},
        {"tr_no_dev": "train", "train": None, "dev": "dev", "eval1": "eval1"},
        {"train_nodev": "train", "train_nodev_sp": None, "train_dev": "dev"},
        {
            "cv-tr_supervisions_train": "train",
            "cv-tr_supervisions_dev": "dev",
            "cv-tr_supervisions_invalidated": None,
            "cv-tr_supervisions_other": None,
        },
        {"cuts_train-clean-100": "train", "cuts_train-other-500": "train", "musan_cuts": None},
        {"speech_cuts": "train", "musan_cuts": None},
        {"my_supervisions_train": "train", "musan_cuts": None},
        {"my_cuts": "train", "my_cuts_dev": "dev", "my_cuts_extra": None},
        {"cuts_ann": "train", "cuts_bob": "train"},
        {"cuts_XL": None, "cuts_DEV": "dev"},
        {"cuts_trn": "train", "cuts_tst": "tst"},
        {"cuts_si84": "train", "cuts_testA": None, "cuts_et05": None},
        {"cuts_trainSet": "train", "cuts_devSet": "dev", "cuts_TestClean": "test_clean"},
        {"cuts_train_without_test": "train", "cuts_test": "test"},
        {"cuts_train-no-dev-or-test": "train", "cuts_dev_not_in_train": "dev"},
        {"cuts_train_and_test": None},
        {"cuts_trainwavs": None, "cuts_devwavs": None},
    ],
    ids=lambda expected: "+".join(expected),
)
def test_a_part_that_is_not_understood_is_set_aside_and_named(tmp_path, expected):
    assert_splits(tmp_path, expected)


def test_settings_name_each_split(tmp_path):
    expected = {"si84": "train", "si284": "train", "train": None, "dt05": "dev", "et05": "test"}
    settings = "data.splits.train=si*", "data.splits.dev=dt05", "data.splits.test=[et05]"
    assert_splits(tmp_path, expected, *settings)


def test_a_setting_that_names_no_part_is_refused(tmp_path):
    write_parts(tmp_path, ["cuts_a", "cuts_b"])
    refusal = prepared(tmp_path, "data.splits.test=b,c").refusal
    assert "c in data.splits.test matches none of cuts_a, cuts_b" in refusal


def test_naming_a_part_of_a_corpus_that_has_none_is_refused(tones):
    assert "no folders or manifests" in prepared(tones, "data.splits.test=eval").refusal


def test_an_id_that_is_also_held_out_stays_out_of_training(tmp_path):
    write_parts(tmp_path, ["train", "valid"])
    for name in ("wav.scp", "text"):
        (tmp_path / "train" / name).write_bytes((tmp_path / "valid" / name).read_bytes())
    corpus = prepared(tmp_path)
    assert [utterance.split for utterance in corpus.utterances] == ["dev"]
    assert "u1: is in train, and also in dev" in problems(corpus, "in two splits")[0].cause


def test_splits_that_count_their_ids_alike_lose_nothing(tmp_path):
    for split in ("train", "test"):
        write_audio(tmp_path / split / "talk.wav", tone(1))
        (tmp_path / split / "wav.scp").write_text("0 talk.wav\n", "utf-8")
        (tmp_path / split / "text").write_text(f"0 to {split}\n", "utf-8")
    corpus = prepared(tmp_path)
    assert {u.split: u.text for u in corpus.utterances} == {"train": "to train", "test": "to test"}


@pytest.mark.parametrize(
    ("transcript", "line"), [("ann/{}/1-2-3.txt", "hello"), ("{}/1-2.trans.txt", "1-2-3 hello")]
)
def test_a_test_folder_is_held_out_at_any_depth(tmp_path, transcript, line):
    for split in ("train", "test"):
        path = tmp_path / transcript.format(split)
        write_audio(path.with_name("1-2-3.wav"), tone(1))
        path.write_text(f"{line} {split}", "utf-8")
    found = {u.split: u.text for u in prepared(tmp_path).utterances}
    assert found == {"train": "hello train", "test": "hello test"}


def perturbed_cuts(root):
    """Twelve utterances, each also at two other speeds, one of them at another volume too."""
    recording = lhotse.Recording.from_file(write_audio(root / "talk.wav", tone(6)))
    supervisions = lhotse.SupervisionSet(
        [
            lhotse.SupervisionSegment(f"u{i}", "talk", i / 2, 0.5, text=text)
            for i, text in enumerate("abcdefghijkl")
        ]
    )
    cuts = lhotse.CutSet.from_manifests(lhotse.RecordingSet([recording]), supervisions)
    cuts = cuts.trim_to_supervisions().to_eager()
    return cuts, cuts.perturb_speed(0.9) + cuts.perturb_speed(1.1).perturb_volume(0.5)


def assert_twins_are_together(corpus):
    assert len(corpus.train) == 27 and len(corpus.dev) == 9
    assert {u.text for u in corpus.train}.isdisjoint(u.text for u in corpus.dev)


def test_cuts_that_lhotse_perturbed_stay_on_one_side(tmp_path):
    plain, perturbed = perturbed_cuts(tmp_path)
    (plain + perturbed).to_file(tmp_path / "cuts.jsonl")
    assert_twins_are_together(prepared(tmp_path, "data.dev_fraction=0.25"))


def test_copies_with_kaldis_affixes_stay_on_one_side(tmp_path):
    rows = {form.format(c): c for c in "abcdefghijkl" for form in ("{}", "sp0.9-{}", "{}-reverb")}
    for name in rows:
        write_audio(tmp_path / f"{name}.wav", tone(0.5))
    (tmp_path / "wav.scp").write_text("".join(f"{name} {name}.wav\n" for name in rows), "utf-8")
    (tmp_path / "text").write_text("".join(f"{k} {text}\n" for k, text in rows.items()), "utf-8")
    assert_twins_are_together(prepared(tmp_path, "data.dev_fraction=0.25"))


def test_twins_of_the_corpuss_own_validation_set_are_not_trained_on(tmp_path):
    plain, perturbed = perturbed_cuts(tmp_path)
    plain.subset(first=1).to_file(tmp_path / "cuts_dev.jsonl")
    perturbed.to_file(tmp_path / "cuts_train.jsonl")
    named = [u.id for u in prepared(tmp_path).utterances if u.split == "unused"]
    assert named == ["u0_sp0.9", "u0_sp1.1_vp0.5"]


def test_check_says_how_much_went_to_each_split_and_why(tmp_path):
    write_parts(tmp_path, ["cuts_train-a", "cuts_train-b", "cuts_train-c", "cuts_x"])
    arguments = "check", "an4", f"data.root={tmp_path}", "data.splits.test=x"
    splits = json.loads(invoke(*arguments, "--json").stdout)["splits"]
    assert {name: (s["hours"] * 3600, *s["reasons"]) for name, s in splits.items()} == {
        "train": (2, "cuts_train-a, cuts_train-b, cuts_train-c, by name"),
        "dev": (1, "drawn from train by data.dev_fraction=0.05"),
        "test": (1, "cuts_x, by data.splits.test"),
    }
    assert "1 utterance, 1 s\n    cuts_x, by data.splits.test\n" in invoke(*arguments).stdout
