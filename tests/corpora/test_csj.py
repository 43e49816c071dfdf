"""All talks here are invented."""

import gzip
import json
import random
from itertools import chain

import lhotse
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lhotse.recipes import csj as lhotse_csj
from support import invoke, prepared, problems, texts, train, write_audio

from lightning_tts.config import load_config
from lightning_tts.config.schema import CsjConfig, DataConfig
from lightning_tts.corpora.readers.csj_tags import TagError, parse_units
from lightning_tts.corpora.readers.csj_units import Unit, merge_units, resolve_tags
from lightning_tts.corpora.readers.layouts import read_corpus


def write_talk(root, talk, units, *, encoding="cp932", dvd=False, channels=1, audio=None):
    """units: (start, end, words split by "/"), with "R:" before the right speaker's.

    A word's pronunciation may follow it after "&".
    """
    rows = []
    for number, (start, end, words) in enumerate(units, 1):
        side, words = ("R", words[2:]) if words.startswith("R:") else ("L", words)
        for word in words.split("/"):
            unit = f"{number:04d} {start:09.3f}-{end:09.3f} {side}:-001-001"
            written, _, said = word.partition("&")
            fields = ["1", "2", talk, unit, "", written, "", "", "", "x", said or "ア", "名詞"]
            rows.append("\t".join(fields + [""] * 5))
    sdb = root / (f"dvd3/{talk}" if dvd else "MORPH/SDB/core") / f"{talk}.sdb"
    sdb.parent.mkdir(parents=True, exist_ok=True)
    sdb.write_bytes(("\r\n" if dvd else "\n").join([*rows, ""]).encode(encoding))
    for name in audio or [talk]:
        shape = int(units[-1][1] + 1) * 4000, channels
        noise = np.random.default_rng(list(name.encode())).uniform(-0.1, 0.1, shape)
        write_audio((sdb.parent if dvd else root / "WAV/core") / f"{name}.wav", noise, 4000)
    return sdb


def apart(*words):
    return [(4 * i, 4 * i + 2, unit) for i, unit in enumerate(words)]


def read(root, *overrides):
    return prepared(root, *overrides, recipe="csj")


TAGGED = {
    "(F えっと)/です": ("えっとです", "です"),
    "(D こ)/これ(D2 は)が": ("ここれはが", "これが"),
    "(A ジー/ピーユー;ＧＰＵ)": ("ＧＰＵ", "ＧＰＵ"),
    "(A 二十/三;２３)/個": ("二十三個", "二十三個"),
    "(K ひ(F えー)がし;東)": ("東", "東"),
    "(? 橋,端,箸)/(?)/だ": ("橋だ", "橋だ"),
    "(M は)/と/(O ハロー)": ("はとハロー", "はとハロー"),
    "そう<H>/(F んー)<FV>/ね・": ("そうんね", "そうね"),
}


@pytest.mark.parametrize("mode", ["disfluent", "fluent"])
@pytest.mark.parametrize(("encoding", "dvd"), [("cp932", False), ("utf-8", True)])
def test_tags_in_either_layout_and_encoding(tmp_path, mode, encoding, dvd):
    write_talk(tmp_path, "A01M9001", apart(*TAGGED, "髙①－"), encoding=encoding, dvd=dvd)
    expected = [pair[mode == "fluent"] for pair in TAGGED.values()]
    assert list(texts(read(tmp_path, f"data.csj.text={mode}")).values()) == [*expected, "髙①－"]


def test_texts_and_times_agree_with_lhotses_parser(tmp_path):
    units = apart(*TAGGED, "(A エー", "アイ;ＡＩ)", "(M これ", "それ)")
    segments = lhotse_csj._read_one_sdb(write_talk(tmp_path, "A01M9001", units))
    theirs = [(s.start, s.end, lhotse_csj.CSJSDBParser().parse(s.text, sep="")) for s in segments]
    assert [(u.start, u.start + u.duration, u.text) for u in read(tmp_path).train] == theirs


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("kaldi", [(0, 12), (12.2, 13), (13.7, 15)]), ("icefall", [(0, 9), (9.2, 15)])],
)
def test_units_merge_by_each_recipes_rule(rule, expected):
    times = [(0, 4), (4.3, 9), (9.2, 12), (12.2, 13), (13.7, 15)]
    units = [Unit(round(a * 1000), round(b * 1000), "L", 1, "あ") for a, b in times]
    assert [(u.start_ms / 1000, u.end_ms / 1000) for u in merge_units(units, rule)] == expected


@pytest.mark.parametrize(("rule", "expected"), [("kaldi", ["え"]), ("icefall", ["あ", "う", "え"])])
def test_masked_speech_is_dropped_as_each_recipe_does(tmp_path, rule, expected):
    write_talk(
        tmp_path, "A01M9001", [(0, 1, "あ"), (1.2, 2, "(R ××)"), (2.2, 3, "う"), (5, 6, "え")]
    )
    corpus = read(tmp_path, f"data.csj.merging={rule}")
    assert list(texts(corpus).values()) == expected
    assert corpus.refusal is None and len(problems(corpus, "masked speech")) == 1


@pytest.mark.parametrize(
    "broken", ["(F え", "え)", "(Z え)", "え<H", "え;お", "(F " * 17 + "え" + ")" * 17]
)
def test_a_broken_tag_costs_only_its_own_unit(tmp_path, broken):
    write_talk(tmp_path, "A01M9001", apart("あ", broken, "(F い)", "(A ビー", "シー;ＢＣ)", "う"))
    corpus = read(tmp_path)
    assert list(texts(corpus).values()) == ["あ", "い", "ＢＣ", "う"]
    assert [problem.place.line for problem in problems(corpus, "broken unit")] == [2]


@pytest.mark.parametrize("stereo", [False, True])
def test_each_side_of_a_dialogue_gets_its_own_audio(tmp_path, stereo):
    units = [(0, 1, "(F え"), (0.5, 1.5, "R:はい"), (1.2, 2, "ー)")]
    files = None if stereo else ["D01M9001-L", "D01M9001-R"]
    write_talk(tmp_path, "D01M9001", units, channels=1 + stereo, audio=files)
    left, right = read(tmp_path, "data.csj.talks=icefall").train
    assert (left.text, right.text) == ("えー", "はい")
    if stereo:
        assert (left.channel, right.channel) == (0, 1)
    else:
        assert (left.audio.path[-6:], right.audio.path[-6:]) == ("-L.wav", "-R.wav")


def test_a_dialogue_is_never_read_from_a_mono_mix(tmp_path):
    write_talk(tmp_path, "D01M9001", apart("あ", "R:い"))
    corpus = read(tmp_path, "data.csj.talks=icefall")
    assert not corpus.utterances and "needs stereo" in corpus.problems[0].cause


@pytest.mark.parametrize("talks", ["kaldi", "icefall"])
def test_eval_talks_and_their_speakers_never_reach_training(tmp_path, talks):
    ordinary = ["A01M9001", "A01M9002", "M01F9003", "S01F9004"]
    for talk in [*ordinary, "A01M0097", "A01F0001", "S00F0019", "S05M0613"]:
        write_talk(tmp_path, talk, apart("あ", "い"))
    corpus = read(tmp_path, f"data.csj.talks={talks}", "data.dev_fraction=0.05")
    splits = {(u.speaker, u.split) for u in corpus.utterances}
    assert len(splits) == 8 and len(corpus.dev) == 2  # whole talks
    assert {t for t, s in splits if s in ("train", "dev")} == set(
        ordinary[: 3 + (talks == "icefall")]
    )
    assert {
        ("A01M0097", "eval1"),
        ("A01F0001", "eval2"),
        ("S00F0019", "eval3"),
        ("S05M0613", "excluded" if talks == "icefall" else "unused"),
    } < splits
    output = invoke("check", "csj", f"data.root={tmp_path}", "--headers-only").output
    assert "1 of 10 talks (published: 1,272 utterances), partial" in output


PIECES = [
    "(F ",
    "(A ",
    "(M ",
    "(R ",
    "(? ",
    "(K ",
    "(",
    ")",
    ")",
    ")",
    ";",
    ",",
    "<H>",
    "<",
    "あ",
    "×",
    " ",
]
UNIT_TEXTS = st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), max_size=8)


@given(UNIT_TEXTS, st.booleans(), st.booleans())
def test_any_units_are_parsed_or_have_their_line_named(unit_texts, fluent, as_lhotse):
    units = [Unit(10 * i, 10 * i + 10, "L", i, text) for i, text in enumerate(unit_texts)]
    resolved = resolve_tags(units, fluent, as_lhotse)
    assert sum(unit.end_ms - unit.start_ms for unit in resolved) == 10 * len(units)
    assert all(unit.error or not set(unit.text) & set("()<>;\n") for unit in resolved)


def test_deep_nesting_is_refused_without_recursion():
    with pytest.raises(TagError, match="limit of 16"):
        parse_units(["(F " * 100_000], fluent=False)


# Each is one or more units. The second list's are those that lhotse reads in its own way.
PHRASES = [
    [words] for words in (*TAGGED, "(F えー)", "(D あ)/(F その)", "<雑音>&<雑音>", "(?)")
] + [
    ["(R ××)/さん&サン"],
    ["(A ゼロ;０)/と/(W ギーツ;技術)/(B シブタイ;渋滞)"],
    ["(F んーー)/ジョン・<H>/ん/ー"],
    ["(A (F えー)三;３)/(A (F あ)/四;４)/(A 万;１００００)"],
    ["(A エー", "アイ;ＡＩ)"],
    ["(M これ", "それ)/は"],
    ["(F え", "ー)"],
]
LHOTSE_PHRASES = [
    ["(L 小さい", "声)"],
    ["(X ここ", "<息>&<息>", "そこ)"],
    ["(O ハロー", "(F え", "と)/ワールド)"],
    ["あれ&(笑 アレ", "これ&コレ)/(D し", "ん)"],
    ["(R ××", "様)"],
    ["某&(R ××)"],
]
HELD_OUT_TALKS = [*chain(*lhotse_csj._EVAL), *lhotse_csj._VALID, *lhotse_csj._A01M0056]
TRAINING_TALKS = ["A01M9001", "S01F9002", "D01M9003"]
PARSERS = {
    "disfluent": lhotse_csj.CSJSDBParser(),
    "fluent": lhotse_csj.CSJSDBParser(lhotse_csj.DECISIONS | {"F": 1, "D": 1, "D2": 1}),
}


def random_units(draw, phrases, count, is_dialogue):
    """Pauses of exactly 1 s and lengths that add up to exactly 10 s are common."""
    units, end_ms = [], 0
    for phrase in draw.choices(phrases, k=count):
        side = "R:" if is_dialogue and len(units) % 2 else ""
        for words in phrase:
            start_ms = end_ms + draw.choice([200, 300, 500, 700, 1000, 1000, 1300])
            end_ms = start_ms + draw.choice([700, 1300, 2500, 3000])
            units.append((start_ms / 1000, end_ms / 1000, side + words))
    return units


@pytest.fixture(scope="module")
def lhotse_copy(tmp_path_factory):
    """Three folders: `CSJ`, the `manifests` that lhotse makes of it, and icefall's `fbank`."""
    root, draw = tmp_path_factory.mktemp("csj"), random.Random(0)
    for talk in HELD_OUT_TALKS + TRAINING_TALKS:
        phrases = PHRASES + LHOTSE_PHRASES * (talk not in lhotse_csj._EVAL[0])
        units = [(0, 1, "はい"), (0, 1, "R:ええ")][: 1 + (talk[0] == "D")]
        units += [(a + 1, b + 1, x) for a, b, x in random_units(draw, phrases, 12, talk[0] == "D")]
        sides = [f"{talk}-L", f"{talk}-R"] if talk[0] == "D" else None
        write_talk(root / "CSJ", talk, units, audio=sides)
    for kind, suffix in (("MORPH/SDB", "sdb"), ("WAV", "wav")):
        (root / "CSJ" / kind / "noncore").mkdir()
        (root / f"CSJ/{kind}/core/S01F9002.{suffix}").rename(
            root / f"CSJ/{kind}/noncore/S01F9002.{suffix}"
        )
    with pytest.MonkeyPatch.context() as patch:  # lhotse writes text in the locale's encoding
        patch.setattr(lhotse_csj._CSJSDBSegment, "to_line", lambda _: "")
        parts = lhotse_csj.prepare_csj(root / "CSJ", root / "trans", nj=1)
    (root / "manifests").mkdir()
    for part, manifests in parts.items():
        for kind, items in manifests.items():
            write_manifest(root / f"manifests/csj_{kind}_{part}.jsonl.gz", items)
    core, noncore = parts.pop("core"), parts.pop("noncore")
    parts["train"] = {kind: [*core[kind], *noncore[kind]] for kind in core}
    (root / "fbank").mkdir()
    for part, manifests in parts.items():
        units = sorted(manifests["supervisions"], key=lambda unit: unit.id)
        merged = lhotse_csj.concat_csj_supervisions(units, gap=1.0, maxlen=10.0)
        cuts = lhotse.CutSet.from_manifests(lhotse.RecordingSet(manifests["recordings"]), merged)
        cuts = list(cuts.trim_to_supervisions(keep_overlapping=False))
        if part == "train":
            cuts += [cut.perturb_speed(speed) for speed in (0.9, 1.1) for cut in cuts]
        write_manifest(root / f"fbank/bak.csj_cuts_{part}.jsonl.gz", cuts)
        for (segment,) in (cut.supervisions for cut in cuts):
            segment.text = ""
            segment.custom |= {k: x.parse(segment.custom["raw"]) for k, x in PARSERS.items()}
        write_manifest(root / f"fbank/csj_cuts_{part}.jsonl.gz", cuts)
    return root


def write_manifest(path, items):
    with gzip.open(path, "wt", encoding="ascii") as file:
        file.writelines(json.dumps(item.to_dict()) + "\n" for item in items)


def segments(utterances):
    return sorted(
        (u.split, u.audio.path, round(u.start, 3), round(u.duration, 3), u.text)
        for u in utterances
        if not u.transforms
    )


def icefalls_segments(root, mode):
    """Those with no words left are scored, and not trained on."""
    return sorted(
        (split, cut.recording.sources[0].source, round(cut.start, 3), round(cut.duration, 3), text)
        for part in ("train", "valid", "excluded", "eval1", "eval2", "eval3")
        for cut in lhotse.load_manifest(root / f"fbank/csj_cuts_{part}.jsonl.gz")
        for split, text in [(part.replace("valid", "dev"), cut.supervisions[0].custom[mode])]
        if "_sp" not in cut.id and (text or split != "train")
    )


def read_unfiltered(root, *settings):
    return read_corpus(root, DataConfig(csj=CsjConfig(*settings)))


@pytest.mark.parametrize("mode", PARSERS)
@pytest.mark.parametrize("folder", ["CSJ", "manifests", "fbank"])
def test_every_set_has_icefalls_segments_and_references(lhotse_copy, folder, mode):
    corpus = read_unfiltered(lhotse_copy / folder, "icefall", "icefall", mode)
    theirs = icefalls_segments(lhotse_copy, mode)
    assert segments(corpus.utterances.values()) == theirs and not corpus.lost
    assert any(not text for *_, text in theirs) == (mode == "fluent")


@pytest.mark.parametrize("preset", ["icefall", "large"])
def test_a_preset_gives_icefalls_rules(preset):
    assert load_config("csj", [preset], ["data.root=x"]).data.csj == CsjConfig("icefall", "icefall")


@pytest.mark.parametrize("mode", PARSERS)
def test_lhotses_supervisions_give_the_corpuss_own_segments_by_kaldis_rule(lhotse_copy, mode):
    corpora = (
        read_unfiltered(lhotse_copy / x, "kaldi", "kaldi", mode) for x in ("CSJ", "manifests")
    )
    first, second = (
        segments(u for u in x.utterances.values() if u.split == "eval1") for x in corpora
    )
    assert first == second and len(first) > 60


@pytest.mark.parametrize("folder", ["manifests", "fbank"])
def test_lhotses_and_icefalls_folders_train_with_no_settings(lhotse_copy, folder):
    corpus = read(lhotse_copy / folder)
    assert corpus.refusal is None and not problems(corpus, "unknown split")
    assert {u.id[:8] for u in corpus.train} == set(TRAINING_TALKS)
    assert {u.id[:8] for u in corpus.dev} == set(lhotse_csj._VALID)
    assert all(u.keeps_speed == (folder == "fbank") for u in corpus.train)
    assert len(problems(corpus, "backup")) == (folder == "fbank")


def test_cuts_with_no_fluent_field_get_it_from_their_tagged_words(lhotse_copy):
    first, second = (
        segments(read_unfiltered(path, "kaldi", "kaldi", "fluent").utterances.values())
        for path in lhotse_copy.glob("fbank/*csj_cuts_eval2.jsonl.gz")
    )
    assert first == second


def test_manifests_made_with_no_transcript_folder_get_their_test_sets_and_channels(tmp_path):
    write_talk(tmp_path / "CSJ", "A01M0097", apart("あ"))
    write_talk(tmp_path / "CSJ", "D01M9001", apart("い", "R:う"), channels=2)
    (manifests,) = lhotse_csj.prepare_csj(tmp_path / "CSJ", dataset_parts="core", nj=1).values()
    for kind, items in manifests.items():
        write_manifest(tmp_path / f"csj_{kind}_core.jsonl.gz", items)
    found = [(u.split, u.text, u.channel) for u in read(tmp_path).utterances]
    assert found == [("eval1", "あ", None), ("train", "い", 0), ("train", "う", 1)]


def test_the_default_rule_keeps_what_was_said_and_the_pauses_of_quiet_speech(tmp_path):
    write_talk(tmp_path, "A01M9001", apart("(A ゼロ;０)/(W ギーツ;技術)", "(L 小さい", "声)"))
    assert list(texts(read(tmp_path)).values()) == ["ゼロギーツ", "小さい", "声"]


@pytest.mark.parametrize("spelling", ["ＴＣＰ／ＩＰ", "Ｃ＃", "ＣＤ－Ｒ", "Ｒ＆Ｄ", "Ｈ．Ｍ"])
def test_the_marks_in_a_spelling_stay_in_its_reference(tmp_path, spelling):
    write_talk(tmp_path, "A01M9001", apart(f"(A エー;{spelling})"))
    assert list(texts(read(tmp_path, "data.csj.merging=icefall")).values()) == [spelling]


def test_a_pronunciation_that_is_never_closed_costs_nothing(tmp_path):
    write_talk(tmp_path, "A01M9001", apart("あ&(L ア", "(F い", "う)", "え"))
    assert list(texts(read(tmp_path, "data.csj.merging=icefall")).values()) == ["あ", "いう", "え"]


def test_like_problems_are_counted_and_not_all_listed(lhotse_copy):
    output = invoke("check", "csj", f"data.root={lhotse_copy / 'fbank'}", "--headers-only").output
    assert "the cuts' own merging" in output and "(published: 1,023 utterances)" in output
    assert output.count("is in no training text") == 20 and ", among them" in output


@pytest.fixture(scope="module")
def kaldi_run(tmp_path_factory):
    """A fluent run under the default rules, by which a talk has 3 segments, and by icefall's 2."""
    root = tmp_path_factory.mktemp("talks")
    units = [(0, 1, "(A ゼロ;０)"), (1.7, 2.5, "です"), (4, 5, "(F えー)")]
    for talk in ("A01M9001", "A01M9002", "A01M9003", "A01M0097", "S00F0014", "S05M0613"):
        write_talk(root, talk, units)
    settings = "data.csj.text=fluent", "trainer.max_steps=1"
    return train("csj", root, tmp_path_factory.mktemp("run") / "run", *settings).folder


@pytest.mark.xdist_group("csj")
@pytest.mark.parametrize(
    ("arguments", "name", "rule", "references"),
    [
        ([], "eval1", "kaldi", ["ゼロ", "です", ""]),
        (
            ["data.csj.merging=icefall", "data.csj.talks=icefall"],
            "eval1",
            "icefall",
            ["０です", ""],
        ),
        (["data.csj.text=disfluent"], "eval1", "kaldi", ["ゼロ", "です", "えー"]),
        (["--split=valid", "data.csj.merging=icefall"], "valid", "icefall", ["０です", ""]),
        (["--split=excluded"], "excluded", "kaldi", ["ゼロ", "です", ""]),
        (["--split=dev", "data.csj.merging=icefall"], "dev", "icefall", ["０です"]),
    ],
)
def test_a_run_is_scored_under_either_rule_and_says_which(
    kaldi_run, arguments, name, rule, references
):
    result = invoke("evaluate", kaldi_run, "--json", *arguments)
    scores = json.loads(result.stdout)
    assert list(scores["sets"]) == [name] and "trained on" not in result.stderr
    assert scores["utterances"] == len(references)
    assert scores["characters"]["count"] == len("".join(references))
    assert scores["csj"]["merging"] == rule and f"CSJ with {rule} merging" in scores["notes"][0]


@pytest.mark.xdist_group("csj")
def test_a_rule_that_cannot_be_applied_is_refused(kaldi_run, lhotse_copy):
    cuts = f"--data={lhotse_copy / 'fbank/csj_cuts_eval1.jsonl.gz'}"
    for arguments, cause in [
        ([cuts, "data.csj.merging=kaldi"], "cannot be applied to this layout"),
        (["data.csj.merging=espnet"], "one of kaldi, icefall"),
        (["data.root=elsewhere"], "only data.csj"),
    ]:
        result = invoke("evaluate", kaldi_run, *arguments)
        assert result.exit_code == 2 and cause in result.stderr
