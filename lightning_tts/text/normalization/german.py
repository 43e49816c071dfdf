"""Spells out German text: abbreviations, ordinals, dates, times and amounts."""

import re

from lightning_tts.text.normalization.abbreviations import Abbreviations, spell_signs
from lightning_tts.text.normalization.amounts import Grammar, spell_amounts
from lightning_tts.text.normalization.numbers import FEMININE, MASCULINE, spell_number
from lightning_tts.text.normalization.patterns import substitute

_MONTHS = (
    "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
).split()
_ABBREVIATIONS = Abbreviations(
    "de",
    leading={
        "bzw": "beziehungsweise",
        "ca": "circa",
        "d.h": "das heißt",
        "dr": "Doktor",
        "evtl": "eventuell",
        "ggf": "gegebenenfalls",
        "inkl": "inklusive",
        "nr": "Nummer",
        "prof": "Professor",
        "u.a": "unter anderem",
        "vgl": "vergleiche",
        "z.b": "zum Beispiel",
    },
    trailing={"etc": "et cetera", "str": "Straße", "usw": "und so weiter"},
    numbering={"abs": "Absatz", "art": "Artikel", "nr": "Nummer", "s": "Seite", "tel": "Telefon"},
)
_SCALES = {"Tsd": "tausend", "Mio": "Million/Millionen", "Mrd": "Milliarde/Milliarden"}
_SIGNS = {"%": "Prozent", "&": "und", "+": "plus", "§": "Paragraf"}
_BEFORE_DATIVE = {"ab", "aus", "bei", "in", "mit", "nach", "seit", "von", "vor", "zu"}
_BEFORE_LABEL = {"nummer", "seite", "absatz", "artikel", "kapitel", "platz", "gleis"}
_FEMININE_NOUN = re.compile(r"\w*(?:e|ung|heit|keit|schaft|ion|tät)|Person|Frau|Nacht|Stadt|Mark")
_ARTICLE = r"(?:(?:an|auf|aus|bei|in|mit|nach|seit|von|vor|zu) der|am|im|vom|beim|zu[mr]|de[mns])"


def _agree(digits: str, before: str, after: str) -> str | None:
    """Only "eins" changes before a noun, which its capital shows."""
    if digits != "1" or not after[:1].isupper() or before in _BEFORE_LABEL:
        return None
    if after == "Uhr":
        return MASCULINE
    is_feminine = _FEMININE_NOUN.fullmatch(after.split()[0])
    if before in _BEFORE_DATIVE:
        return "spellout-cardinal-r" if is_feminine else "spellout-cardinal-m"
    return FEMININE if is_feminine else MASCULINE


_GRAMMAR = Grammar(
    agree=_agree,
    currencies={"€": ("Euro", "Cent"), "$": ("Dollar", "Cent"), "£": ("Pfund", "Penny/Pence")},
    scales={word: name for name in _SCALES.values() for word in name.split("/")},
    years=range(1100, 2000),
    range_word=" bis ",
    cents_word=" und ",
    point_word="Punkt",
)


def spell_out(text: str, language: str) -> str:
    if re.search(r"\d", text):
        text = _ABBREVIATIONS.expand_numbering(text)
        text = re.sub(r"(?:(?<![\d.,])(1)|(\d)) ?(Tsd|Mio|Mrd)\b\.?", _scale, text)
        text = re.sub(r"(?<=\d)[.,]--?(?![\w-])", "", text)  # a whole price: 5,- €
        text = re.sub(r"\b(3[01]|[12]\d|0?[1-9])\.(1[0-2]|0?[1-9])\.(?=\d{4}\b)", _date, text)
        text = substitute(r"\b(\d\d?)(?::|\.(?=\d\d Uhr))([0-5]\d)\b(?: Uhr\b)?", _time, text)
        text = re.sub(
            rf"\b(?:(?i:({_ARTICLE})|(der|die|das)) (\d{{1,3}})\.(?= \w)"
            rf"|(?<![.,])(\d\d?)\.(?= (?:{'|'.join(_MONTHS)})\b))",
            _ordinal,
            text,
        )
        text = spell_amounts(text, language, _GRAMMAR)
    return spell_signs(_ABBREVIATIONS.expand(text), _SIGNS)


def _scale(match: re.Match[str]) -> str:
    one, other_digit, scale = match.groups()
    names = _SCALES[scale].split("/")
    return f"1 {names[0]}" if one else f"{other_digit} {names[-1]}"


def _date(match: re.Match[str]) -> str:
    return f"{match[1]}. {_MONTHS[int(match[2]) - 1]} "


def _time(match: re.Match[str]) -> str:
    hours = spell_number(str(int(match[1])), "de", MASCULINE)
    minutes = spell_number(str(int(match[2])), "de")
    return f"{hours} Uhr {minutes}" if int(match[2]) else f"{hours} Uhr"


def _ordinal(match: re.Match[str]) -> str:
    """A full stop after digits makes an ordinal, whose ending follows from the article."""
    oblique, nominative, digits, day = match.groups()
    if day:
        return spell_number(str(int(day)), "de", "spellout-ordinal-r")
    form = "spellout-ordinal-n" if oblique else "spellout-ordinal"
    return f"{oblique or nominative} {spell_number(str(int(digits)), 'de', form)}"
