import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_tts.text.normalize import normalize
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
    st.text("0123456789$£.,:-%'stndh ٣１", max_size=30), st.sampled_from(["en", "es", "de", "ru"])
)
def test_no_digit_is_left_and_nothing_crashes(text, language):
    assert not any(c.isdecimal() for c in normalize(text, language, keep_punctuation=True))


def test_symbols_round_trip_and_name_what_they_lack():
    symbols = Symbols.from_texts(["ab c"], with_end=False)
    assert symbols.decode(symbols.encode("ca b")) == "ca b"
    assert symbols.unknown("abz!") == ["!", "z"]
