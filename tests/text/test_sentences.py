import string

import pytest

from lightning_tts import UserError
from lightning_tts.config.schema import TextConfig
from lightning_tts.text.sentences import split_sentences
from lightning_tts.text.symbols import Symbols

LETTERS = string.ascii_lowercase + ' .,?"'


def split(text, alphabet=LETTERS, **settings):
    symbols = Symbols.from_texts([alphabet], with_end=True)
    return [sentence.text for sentence in split_sentences(text, TextConfig(**settings), symbols)]


def test_sentences_end_at_stops_and_paragraphs_and_long_ones_at_commas():
    symbols = Symbols.from_texts([LETTERS], with_end=True)
    clause = "word " * 29 + "end,"
    text = f'Dr. Lee paid $1.50. "Why?" A\nline\n \n{clause} {clause}'
    assert split_sentences(text, TextConfig(), symbols) == [
        ("doctor lee paid one dollar fifty cents.", True),
        ('"why?"', False),
        ("a line", False),
        (clause, True),
        (clause, False),
    ]


@pytest.mark.parametrize(
    ("language", "text", "num_sentences"),
    [
        ("en", "James T. Kirk of the U.S. Army is No. 1.", 1),
        ("en", "Dr. Who is on Oak St. He is 6 ft. tall. It is 5 p.m. We go.", 4),
        ("de", "Der 2. Platz ist z. B. hier. Gut.", 2),
        ("fr", "M. Dupont est ici. Oui.", 2),
    ],
)
def test_a_stop_ends_a_sentence_only_where_a_reader_would_end_it(language, text, num_sentences):
    assert len(split(text, language=language)) == num_sentences


def test_a_long_quotation_is_cut_between_its_sentences():
    sentence = "so, " * 30 + "so."
    assert split(f'"{sentence} {sentence}"') == [f'"{sentence}', f'{sentence}"']


def test_text_without_spaces_is_cut_at_its_own_marks_and_loses_nothing():
    clause = "好" * 150 + "，"
    text = f"你好。{clause}{clause}" + "你" * 300
    lines = split(text, "你好。，", language="zh")
    assert lines == ["你好。", clause, clause, "你" * 200, "你" * 100]


def test_a_very_long_number_is_spoken_whole_in_short_lines():
    lines = split("7" * 20_000)
    assert max(map(len, lines)) <= 200
    assert " ".join(lines) == " ".join(["seven"] * 20_000)


def test_a_symbol_that_is_left_out_is_named_and_never_joins_two_words(capsys):
    assert split("and/or (well-known), it's café") == ["and or well known, its cafe"]
    warnings = capsys.readouterr().err
    assert """"'()-/", which it leaves out""" in warnings
    assert "'é', which it speaks without the accent" in warnings


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("ﬁrst oﬃce, Straße, Søren", "first office, strasse, soren"),
        ("Łódź, Æsop, œuvre, ＧＰＵ", "lodz, aesop, oeuvre, gpu"),
        ("Call 911.", "call nine one one."),
        ("Dial 112 now, or a 911 operator", "dial one one two now, or a nine one one operator"),
        ("We called 250 people", "we called two hundred fifty people"),
        ("www.example.com.", "double you double you double you dot example dot com."),
        ("ann.lee@my-site.org", "ann dot lee at my dash site dot org"),
        ("bbc.co.uk/news, if a < b", "bbc dot co dot uk slash news, if a b"),
    ],
)
def test_a_voice_is_given_what_a_person_would_say(written, spoken):
    assert split(written) == [spoken]


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("Steps\n1. Mix it\nwell.\n2. Bake", ["steps", "one, mix it well.", "two, bake"]),
        ("# Steps\nDo this\n- Mix\n* Bake", ["steps", "do this", "mix", "bake"]),
        ("Steps\n1. Mix it.", ["steps", "one, mix it."]),
        ("He was\n12. Then he left.", ["he was twelve.", "then he left."]),
    ],
)
def test_a_heading_and_each_item_of_a_list_are_spoken_apart(text, sentences):
    assert split(text) == sentences


@pytest.mark.parametrize("markup", ['<break time="1s"/>', "</p>", "&nbsp;", "[a](https://a.org)"])
def test_markup_is_refused_with_its_line(markup):
    with pytest.raises(UserError, match="line 2 of the text has the markup"):
        split(f"Wait.\nGo {markup} on.")


def test_phones_reach_the_voice_as_written():
    assert split("a: tS 2", "a: tS2", normalize=False) == ["a: tS 2"]


def test_a_text_with_no_known_letter_is_refused():
    with pytest.raises(UserError, match="nothing to say"):
        split("это")
