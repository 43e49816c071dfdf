import sys
import unicodedata

import pytest

from lightning_tts.config.schema import TextConfig
from lightning_tts.text.normalization.normalize import is_spaced, normalize, prepare_text


def test_typography_and_control_codes_are_made_plain():
    written = "\x1b[32m“It’s\x1b[0m  so…”\n\0"
    assert normalize(written, "en", keep_punctuation=True) == '"it\'s so..."'


def test_each_language_has_its_own_lower_case():
    assert normalize("Irmak İki", "tr", keep_punctuation=True) == "ırmak iki"
    assert normalize("In İzmir", "en", keep_punctuation=True) == "in izmir"


def test_a_recogniser_loses_all_punctuation_but_apostrophes_and_signs_for_words():
    characters = map(chr, range(sys.maxunicode + 1))
    marks = {c for c in characters if unicodedata.category(c)[0] == "P"} - set("'‘’%&")
    assert {normalize(f"a{mark}b", "other", keep_punctuation=False) for mark in marks} == {"a b"}
    assert normalize("Well, it's 'ok': 5%", "other", keep_punctuation=False) == "well it's ok 5%"
    assert normalize("यह है।", "hi", keep_punctuation=False) == "यह है"


@pytest.mark.parametrize(
    ("language", "reference", "transcript", "expected"),
    [
        ("ja", "今日 は、ＧＰＵ です。", "「今日はＧＰＵです」…?", "今日はＧＰＵです"),
        ("ja", "はい，そうです．ええ．", "はい, そうです. ええ", "はいそうですええ"),
        ("ja", "ア・イ－３．５％。", "ア・イ−３．５％", "ア・イ－３．５％"),
        ("zh", "他说：《好》；3.5。", "他说 好 3.5", "他说好3.5"),
        ("ja", "one, two", "one two", "one two"),
        ("th", "มี 2 คน", "มีสองคน", "มีสองคน"),
    ],
)
def test_without_spaces_a_perfect_transcript_equals_its_reference(
    language, reference, transcript, expected
):
    assert not is_spaced(language)
    for text in (reference, normalize(reference, language, keep_punctuation=True), transcript):
        assert normalize(text, language, keep_punctuation=False) == expected


@pytest.mark.parametrize("keep_punctuation", [True, False])
def test_text_is_left_as_written_when_normalisation_is_off(keep_punctuation):
    config, phones = TextConfig(normalize=False), "a: tS N n E e 2: @"
    assert prepare_text(f" {phones}\n", config, keep_punctuation=keep_punctuation) == phones


def test_by_default_a_text_is_normalised():
    assert prepare_text("No. 1!", TextConfig(), keep_punctuation=False) == "number one"
