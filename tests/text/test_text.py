import random
import shutil
import string
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_tts import UserError
from lightning_tts.config.schema import TextConfig
from lightning_tts.text.alphabets import contradiction
from lightning_tts.text.normalize import normalize
from lightning_tts.text.phonemes import to_phonemes
from lightning_tts.text.sentences import split_sentences
from lightning_tts.text.subwords import learn_subwords
from lightning_tts.text.symbols import Symbols


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("Dr. Müller paid $3.50.", "doctor müller paid three dollars fifty cents."),
        ("£1 or $2 million", "one pound or two million dollars"),
        ("In 1905, 12,000 men", "in nineteen oh five, twelve thousand men"),
        ("the 21st of the 1980s", "the twenty-first of the nineteen eighties"),
        ("3.14 is 5%.", "three point one four is five percent."),
        ("at 9:05 dial 007", "at nine oh five dial zero zero seven"),
        ("-4 on an MP3", "minus four on an mp three"),
        ("\x1b[32mgreen\x1b[0m text\0\0", "green text"),
        ("1,500 men", "one thousand five hundred men"),
        ("“It’s  Mr.Lee”\n", '"it\'s mister lee"'),
    ],
)
def test_english_is_spelled_out(written, spoken):
    assert normalize(written, "en", keep_punctuation=True) == spoken


def test_other_languages():
    assert normalize("¿Año 21?", "es", keep_punctuation=True) == "¿año veintiuno?"
    assert normalize("今日 は、ＧＰＵ です。", "ja", keep_punctuation=False) == "今日はＧＰＵです"
    assert normalize("one two", "ja", keep_punctuation=False) == "one two"
    assert normalize("Well, it's 'ok'.", "en", keep_punctuation=False) == "well it's ok"


@given(
    st.text("0123456789$£€ºª.,:-%'stndher ٣１", max_size=30),
    st.sampled_from(["en", "es", "de", "ru"]),
)
def test_no_digit_is_left_and_nothing_crashes(text, language):
    assert not any(c.isdecimal() for c in normalize(text, language, keep_punctuation=True))


def test_symbols_round_trip_and_name_what_they_lack():
    symbols = Symbols.from_texts(["ab c"], with_end=False)
    assert symbols.decode(symbols.encode("ca b")) == "ca b"
    assert symbols.unknown("abz!") == ["!", "z"]


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        (
            "¡El Sr. Muñoz pagó 21,50 €!",
            "¡el señor muñoz pagó veintiún euros con cincuenta céntimos!",
        ),
        ("$1 y £21, o 2.000.000€", "un dólar y veintiuna libras, o dos millones de euros"),
        ("el 1er piso, 3.ª puerta, 2º", "el primer piso, tercera puerta, segundo"),
        ("1.234 es el 3,5 %.", "mil doscientos treinta y cuatro es el tres coma cinco por ciento."),
        ("a la 1:05, Ud. y el n.º 7", "a la una y cinco, usted y el número siete"),
    ],
)
def test_spanish_is_spelled_out(written, spoken):
    assert normalize(written, "es", keep_punctuation=True) == spoken


@pytest.mark.parametrize(
    ("text", "fits", "contradicts"),
    [
        ("the cafe is open", ["en", "de"], ["es", "ru", "ja"]),
        ("¿qué año es?", ["es"], ["en", "ru"]),
        ("это дом", ["ru", "uk"], ["en", "de"]),
        ("今日はＧＰＵのテーマ", ["ja", "other"], ["en", "ru"]),
    ],
)
def test_letters_that_contradict_the_language(text, fits, contradicts):
    texts = [text] * 200 + ["señor"] * ("es" not in contradicts)
    assert not any(contradiction(texts, language) for language in fits)
    assert all(contradiction(texts, language) for language in contradicts)


def test_sentences_end_at_stops_and_paragraphs_and_long_ones_at_commas():
    symbols = Symbols.from_texts([string.ascii_lowercase + ' .,?"'], with_end=True)
    clause = "word " * 29 + "end,"
    text = f'Dr. Lee paid $1.50. "Why?" A\nline\n \n{clause} {clause}'
    assert split_sentences(text, TextConfig(), symbols) == [
        ("doctor lee paid one dollar fifty cents.", True), ('"why?"', False), ("a line", False),
        (clause, True), (clause, False),
    ]  # fmt: skip


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
@pytest.mark.parametrize(("text", "language"), [("hello there", "en-us"), ("qué año", "es")])
def test_phonemes_are_espeaks_with_the_punctuation_kept(text, language):
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    ipa = subprocess.check_output(command, input=text, encoding="utf-8").strip()
    assert to_phonemes(f'¿{text}, "{text}"?', language[:2]) == f'¿{ipa}, "{ipa}"?'


@pytest.mark.parametrize("is_spaced", [True, False])
def test_subwords_shorten_texts_and_lose_nothing(is_spaced):
    draw, words = random.Random(0), ["seven", "seventy", "it's", "<blank>", "宇宙", "です"]
    texts = [(" " * is_spaced).join(draw.choices(words, k=5)) for _ in range(60)]
    subwords = learn_subwords(texts, 50, is_spaced=is_spaced)
    symbols = Symbols.from_texts(texts, with_end=False, subwords=subwords)
    assert len(symbols) <= 51 and len(symbols.encode("seventy")) <= 2
    for text in [*texts, "yes宙<"]:
        assert 0 not in symbols.encode(text) and symbols.decode(symbols.encode(text)) == text
    with pytest.raises(UserError, match="characters"):
        learn_subwords(texts, 8, is_spaced=is_spaced)
