"""All talks here are invented."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lhotse.recipes.csj import CSJSDBParser, _read_one_sdb
from support import invoke, prepared, problems, texts, write_audio

from lightning_tts.corpora.readers.csj_tags import TagError, parse_units
from lightning_tts.corpora.readers.csj_units import Unit, merge_units, resolve_tags


def write_talk(root, talk, units, *, encoding="cp932", dvd=False, channels=1, audio=None):
    """units: (start, end, words split by "/"), with "R:" before the right speaker's."""
    rows = []
    for number, (start, end, words) in enumerate(units, 1):
        side, words = ("R", words[2:]) if words.startswith("R:") else ("L", words)
        for word in words.split("/"):
            unit = f"{number:04d} {start:09.3f}-{end:09.3f} {side}:-001-001"
            rows.append(
                "\t".join(
                    ["1", "2", talk, unit, "", word, "", "", "", "x", "ア", "名詞", *[""] * 5]
                )
            )
    sdb = root / (f"dvd3/{talk}" if dvd else "MORPH/SDB/core") / f"{talk}.sdb"
    sdb.parent.mkdir(parents=True, exist_ok=True)
    sdb.write_bytes(("\r\n" if dvd else "\n").join([*rows, ""]).encode(encoding))
    silence = np.zeros((int(units[-1][1] + 1) * 8000, channels))
    for name in audio or [talk]:
        write_audio((sdb.parent if dvd else root / "WAV/core") / f"{name}.wav", silence, 8000)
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
    segments = _read_one_sdb(write_talk(tmp_path, "A01M9001", units))
    theirs = [(s.start, s.end, CSJSDBParser().parse(s.text, sep="")) for s in segments]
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
        ("S05M0613", "unused"),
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


@given(UNIT_TEXTS, st.booleans())
def test_any_units_are_parsed_or_have_their_line_named(unit_texts, fluent):
    units = [Unit(10 * i, 10 * i + 10, "L", i, text) for i, text in enumerate(unit_texts)]
    resolved = resolve_tags(units, fluent)
    assert sum(unit.end_ms - unit.start_ms for unit in resolved) == 10 * len(units)
    assert all(unit.error or not set(unit.text) & set("()<>;\n") for unit in resolved)


def test_deep_nesting_is_refused_without_recursion():
    with pytest.raises(TagError, match="limit of 16"):
        parse_units(["(F " * 100_000], fluent=False)
