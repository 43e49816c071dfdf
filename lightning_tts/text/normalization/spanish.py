"""Spells out Spanish text: abbreviations, ordinals, times and amounts."""

import re

from lightning_tts.text.normalization.abbreviations import Abbreviations, spell_signs
from lightning_tts.text.normalization.amounts import Grammar, spell_amounts
from lightning_tts.text.normalization.numbers import FEMININE, MASCULINE, spell_number
from lightning_tts.text.normalization.patterns import substitute

_ABBREVIATIONS = Abbreviations(
    "es",
    leading={
        "aprox": "aproximadamente",
        "av": "avenida",
        "avda": "avenida",
        "dña": "doña",
        "dpto": "departamento",
        "dr": "doctor",
        "dra": "doctora",
        "gral": "general",
        "ing": "ingeniero",
        "lic": "licenciado",
        "núm": "número",
        "p.ej": "por ejemplo",
        "pág": "página",
        "prof": "profesor",
        "sr": "señor",
        "sra": "señora",
        "sres": "señores",
        "srta": "señorita",
        "sta": "santa",
        "tel": "teléfono",
    },
    trailing={
        "ee.uu": "Estados Unidos",
        "etc": "etcétera",
        "ud": "usted",
        "uds": "ustedes",
        "vd": "usted",
    },
    numbering={"art": "artículo", "cap": "capítulo", "núm": "número", "pág": "página"},
)
_ORDINALS = {
    "º": "spellout-ordinal-masculine",
    "ª": "spellout-ordinal-feminine",
    "er": "spellout-ordinal-masculine-adjective",
}
_SIGNS = {"%": "por ciento", "&": "y", "+": "más"}
_NOT_NOUNS = set(
    "a al antes como con contra de del desde después e el en entre era es está fue ha hasta la "
    "las le les lo los más me menos mis ni no nos o para pero por pues que se si sin sobre son "
    "su sus tras u un una unas unos y ya".split()
)
_BEFORE_LABEL = {"el", "del", "al", "número", "página", "capítulo", "artículo"}
_BEFORE_YEAR = {"en", "desde", "hasta", "año"}
_FEMININE_NOUN = re.compile(
    r"(?!(?:día|mapa|planeta|sofá|idioma|clima|\w*(?:grama|blema|stema)|tema|poema)s?$)"
    r"(?:\w*(?:a|[cs]i[óo]n|dad|tad|tud|umbre)|ve[zc]|mujer|noche|tarde|parte|mano|foto|moto|clase"
    r"|calle|llave|frase|fuente|imagen|imágen|flor|ley|red|lu[zc]|vo[zc]|regi[óo]n|raz[óo]n|serie"
    r"|especie|nave|nube)(?:e?s)?"
)


def _agree(digits: str, before: str, after: str) -> str | None:
    """Before a noun, "uno" is shortened, and it and the hundreds take the noun's gender."""
    noun = after.lower().partition(" ")[0]
    is_label = before in _BEFORE_LABEL or (before in _BEFORE_YEAR and len(digits) == 4)
    is_counted = digits == "1" or noun.endswith("s") or noun == "mil"
    if not noun or noun in _NOT_NOUNS or is_label or not is_counted:
        return None
    return FEMININE if _FEMININE_NOUN.fullmatch(noun) else MASCULINE


def _join(words: str, noun: str) -> str:
    needs_de = words.endswith(("llón", "llones")) and not noun.startswith("por ")
    return f"{words} de {noun}" if needs_de else f"{words} {noun}"


_GRAMMAR = Grammar(
    agree=_agree,
    currencies={
        "€": ("euro/euros", "céntimo/céntimos"),
        "$": ("dólar/dólares", "centavo/centavos"),
        "£": ("libra/libras", "penique/peniques"),
    },
    scales=dict.fromkeys(["k", "mil"], "mil")
    | dict.fromkeys(["M", "millón", "millones", "millón de", "millones de"], "millón/millones")
    | {"mil millones": "mil millones", "billón": "billón", "billones": "billones"},
    join=_join,
    range_word=" a ",
    cents_word=" con ",
    point_word="punto",
    spell_decimals=spell_number,
)


def spell_out(text: str, language: str) -> str:
    text = re.sub(r"\b[nN]\.?[º°] ?", "número ", text)
    if re.search(r"\d", text):
        text = re.sub(r"º(?=[CF]\b)", "°", _ABBREVIATIONS.expand_numbering(text))
        text = substitute(r"(?<!\d)(?<!\d[.,])(\d{1,3})\.?(º|ª|er\b)", _ordinal, text)
        text = substitute(r"\b(\d\d?):([0-5]\d)\b(?: ?h\b)?", _time, text)
        text = spell_amounts(text, "es", _GRAMMAR)
    return spell_signs(_ABBREVIATIONS.expand(text), _SIGNS)


def _ordinal(match: re.Match[str]) -> str:
    return spell_number(match[1], "es", _ORDINALS[match[2]])


def _time(match: re.Match[str]) -> str:
    hours = spell_number(str(int(match[1])), "es", FEMININE)
    minutes = spell_number(str(int(match[2])), "es")
    return f"{hours} y {minutes}" if int(match[2]) else f"{hours} en punto"
