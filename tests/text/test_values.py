"""A reading has the value that was written, by a parser that shares nothing with the speller."""

import re
from decimal import Decimal

import pytest
from babel.numbers import format_decimal
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_tts.text.normalization.normalize import normalize, spell_out


def counting(words, start=0, step=1):
    """Spellings of one value are parted by a slash."""
    values = enumerate(words.split())
    return {word: start + step * i for i, spellings in values for word in spellings.split("/")}


ADDED = {
    "en": counting(
        "zero/oh one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
        "fifteen sixteen seventeen eighteen nineteen"
    )
    | counting("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10),
    "de": counting("null eins/ein/eine zwei drei vier fünf sechs/sech sieben/sieb acht neun zehn")
    | counting("elf zwölf", 11)
    | counting("zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig", 20, 10)
    | {"und": 0},
    "fr": counting(
        "zéro/et/de/d un deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze "
        "quinze seize"
    )
    | counting("vingt trente quarante cinquante soixante", 20, 10)
    | {"quatre-vingt": 80, "quatre-vingts": 80},
    "es": counting(
        "cero/y/de uno/un/ún dos/dós tres/trés cuatro cinco seis/séis siete ocho nueve diez/dieci "
        "once doce trece catorce quince"
    )
    | counting("veinte/veinti treinta cuarenta cincuenta sesenta setenta ochenta noventa", 20, 10)
    | {"quinientos": 500, "setecientos": 700, "novecientos": 900},
}
HUNDRED = "hundred hundert cent cents cien ciento cientos".split()
SCALES = (
    dict.fromkeys("thousand tausend mille mil".split(), 10**3)
    | dict.fromkeys("million millionen millions millón millones".split(), 10**6)
    | dict.fromkeys("billion milliarde milliarden milliard milliards".split(), 10**9)
)
POINT = " (?:point|komma|virgule|coma) "
EUROS = r"\beuros?\b"
CENTS = r"\b(?:cents?|centimes?|céntimos?)$|\bcon\b"
LANGUAGES = pytest.mark.parametrize("language", ADDED)


def parse_whole(words, language):
    known = sorted([*ADDED[language], *HUNDRED, *SCALES], key=len, reverse=True)
    pattern = "|".join(known)
    assert not re.sub(f"{pattern}|[ '-]", "", words), words
    terms = []
    for word in re.findall(pattern, words):
        if word in ADDED[language]:
            terms.append(ADDED[language][word])
            continue
        scale, smaller = SCALES.get(word, 100), 0
        while terms and terms[-1] < scale:
            smaller += terms.pop()
        terms.append((smaller or 1) * scale)
    return sum(terms)


def parse(words, language):
    sign, words = re.fullmatch("(minus |moins |menos |)(.*)", words).groups()
    whole, *decimals = re.split(POINT, words)
    digits = "".join(
        str(parse_whole(word, language))
        for part in decimals
        for word in (part.split() if language in ("en", "de") or part[1:4] in "ero éro" else [part])
    )
    return Decimal(f"{'-' if sign else ''}{parse_whole(whole, language)}.{digits}")


def read(text, language):
    return normalize(text, language, keep_punctuation=True)


WHOLES = st.integers(0, 3000) | st.integers(0, 10**12 - 1)


@LANGUAGES
@settings(max_examples=30)
@given(whole=WHOLES, thousandths=st.integers(0, 999), sign=st.sampled_from([1, -1]))
def test_a_number_in_the_languages_own_notation_keeps_its_value(language, whole, thousandths, sign):
    value = sign * (whole + Decimal(thousandths) / 1000)
    assert parse(read(format_decimal(value, locale=language), language), language) == value


@LANGUAGES
@settings(max_examples=30)
@given(euros=WHOLES.filter(bool), cents=st.integers(0, 99))
def test_a_price_keeps_its_value(language, euros, cents):
    written = format_decimal(euros + Decimal(cents) / 100, "#,##0.00", locale=language)
    whole, rest = re.split(EUROS, read(f"{written} €", language))
    assert parse_whole(whole, language) == euros
    assert parse_whole(re.sub(CENTS, "", rest), language) == cents


PIECES = [
    *"0 1 2 5 12 31 000 2026 ٣ １ ½ $ £ € US$ ¢ % ° º ª . , : / - − ' \" # + x".split(),
    *"st th er e h m M k pm in ft km Mio May Dec No St Henry I V ſt İ der".split(),
    *" " * 6,
    "\xa0",
]


@pytest.mark.parametrize("language", ["en", "es", "de", "fr", "ru"])
@settings(max_examples=60)
@given(text=st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_digit_is_left_and_nothing_crashes(language, text):
    assert not any(character.isdecimal() for character in spell_out(text, language))


@pytest.mark.parametrize(
    ("language", "unit"), [("en", "7"), ("en", "777,"), ("es", "7"), ("de", "777."), ("fr", "777 ")]
)
def test_every_digit_of_a_very_long_line_is_read(language, unit):
    line = unit * (20_000 // len(unit))
    assert len(re.findall("seven|sieben|sept|siete", read(line, language))) == line.count("7")
