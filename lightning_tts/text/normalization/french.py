"""Spells out French text: abbreviations, ordinals, times and amounts."""

import re
from functools import partial

from lightning_tts.text.normalization.abbreviations import Abbreviations, spell_signs
from lightning_tts.text.normalization.amounts import Grammar, spell_amounts
from lightning_tts.text.normalization.numbers import FEMININE, spell_number
from lightning_tts.text.normalization.patterns import substitute
from lightning_tts.text.normalization.units import UNITS

_TITLES = {
    "M": "monsieur",
    "MM": "messieurs",
    "Mme": "madame",
    "Mmes": "mesdames",
    "Mlle": "mademoiselle",
    "Dr": "docteur",
    "Pr": "professeur",
    "St": "saint",
    "Ste": "sainte",
}
_ABBREVIATIONS = Abbreviations(
    "fr",
    leading={"av": "avenue", "env": "environ", "p.ex": "par exemple", "tél": "téléphone"},
    trailing={"etc": "et cetera"},
    numbering={"art": "article", "chap": "chapitre", "p": "page", "vol": "volume"},
)
_SIGNS = {"%": "pour cent", "&": "et", "+": "plus"}
_BEFORE_LABEL = {"le", "du", "au", "numéro", "page", "chapitre", "article"}
_FEMININE_NOUN = re.compile(
    r"(?!(?:été|côté|comité|traité|député|musée|lycée|trophée|silence|incendie)s?$)"
    r"(?:\w*(?:tion|sion|té|ette|elle|ance|ence|ure|ie|ée|ière|ine|ise)|minute|seconde|personne"
    r"|fois|page|tonne|femme|fille|nuit|chambre|place|maison|chose|ville|table|porte|voix|classe"
    r"|langue|ligne|pièce|pomme|tasse|bouteille|carte|lettre|rue|main)s?"
)


def _agree(digits: str, before: str, after: str) -> str | None:
    """Only "un" changes, before a feminine noun."""
    is_label = before in _BEFORE_LABEL or (before == "en" and len(digits) == 4)
    is_feminine = after.endswith("sterling") or _FEMININE_NOUN.fullmatch(after.partition(" ")[0])
    return FEMININE if is_feminine and not is_label else None


def _join(words: str, noun: str) -> str:
    if not re.search(r"lli(on|ard)s?$", words) or noun.startswith("pour "):
        return f"{words} {noun}"
    return f"{words} d'{noun}" if noun[0] in "aeéiouh" else f"{words} de {noun}"


_GRAMMAR = Grammar(
    agree=_agree,
    currencies={
        "€": ("euro/euros", "centime/centimes"),
        "$": ("dollar/dollars", "cent/cents"),
        "£": ("livre sterling/livres sterling", "penny/pence"),
    },
    scales={"k": "mille"}
    | dict.fromkeys(["M", "million", "millions", "millions de", "millions d'"], "million/millions")
    | dict.fromkeys(["Md", "Mds", "milliard", "milliards", "milliards de"], "milliard/milliards"),
    units=UNITS | {"ko": "digital-kilobyte", "Mo": "digital-megabyte", "Go": "digital-gigabyte"},
    join=_join,
    range_word=" à ",
    cents_word=" et ",
    point_word="point",
    spell_decimals=spell_number,
)


def spell_out(text: str, language: str) -> str:
    text = re.sub(rf"\b({'|'.join(_TITLES)})\.?(?=[ -][A-ZÀ-Ý])", lambda m: _TITLES[m[1]], text)
    text = re.sub(r"\b[nN][°º] ?", "numéro ", text)
    if re.search(r"\d", text):
        text = _ABBREVIATIONS.expand_numbering(text)
        text = substitute(
            r"\b(?<!\d[.,])(\d{1,6})(ers?|è?res?|(?:è|e|iè)mes?|es?)\b",
            partial(_ordinal, language=language),
            text,
        )
        text = substitute(
            r"\b(?<!\d[.,])(\d\d?)(?::| ?h ?)([0-5]\d)\b", partial(_time, language=language), text
        )
        text = spell_amounts(text, language, _GRAMMAR)
    return spell_signs(_ABBREVIATIONS.expand(text), _SIGNS)


def _ordinal(match: re.Match[str], language: str) -> str:
    digits, ending = match.groups()
    form = "spellout-ordinal-feminine" if "re" in ending else "spellout-ordinal-masculine"
    words = spell_number(digits, language, form)
    return f"{words}s" if ending.endswith("s") else words


def _time(match: re.Match[str], language: str) -> str:
    hours, minutes = (spell_number(str(int(part)), language, FEMININE) for part in match.groups())
    words = f"{hours} heures" if int(match[1]) > 1 else f"{hours} heure"
    return f"{words} {minutes}" if int(match[2]) else words
