"""Spells out English numbers, money and abbreviations."""

import re

from unicode_rbnf import FormatPurpose

from lightning_tts.text.numbers import set_numbers_apart, spell_digits, spell_number, spell_signs

_ABBREVIATIONS = {
    "capt": "captain", "co": "company", "col": "colonel", "dr": "doctor", "drs": "doctors",
    "esq": "esquire", "etc": "et cetera", "ft": "fort", "gen": "general", "hon": "honorable",
    "jr": "junior", "lt": "lieutenant", "ltd": "limited", "maj": "major", "mr": "mister",
    "mrs": "missus", "prof": "professor", "rev": "reverend", "sgt": "sergeant", "st": "saint",
    "vs": "versus",
}  # fmt: skip
_CURRENCIES = {
    "$": (("dollar", "dollars"), ("cent", "cents")),
    "£": (("pound", "pounds"), ("penny", "pence")),
    "€": (("euro", "euros"), ("cent", "cents")),
}
_WHOLE = r"\d+(?:,\d{3}(?!\d))*"  # with or without commas between thousands
_SIGNS = {"%": "percent", "&": "and"}


def spell_out(text: str) -> str:
    """`text` must be in lower case."""
    text = re.sub(
        rf"([$£€])({_WHOLE}(?:\.\d+)?)( (?:thousand|[mb]illion|trillion)\b)?", _money, text
    )
    text = re.sub(rf"({_WHOLE})(?:st|nd|rd|th)\b", _ordinal, text)
    text = re.sub(r"\b(\d{1,2}):([0-5]\d)\b", _time, text)
    text = re.sub(r"\b(\d{1,3}0)'?s\b", _decade, text)
    text = set_numbers_apart(text, "minus")
    text = re.sub(rf"{_WHOLE}(?:\.\d+)*", lambda match: _number(match[0]), text)
    text = spell_signs(text, _SIGNS)
    abbreviation = rf"(?<![\w'])({'|'.join(_ABBREVIATIONS)})\.(\w?)"
    return re.sub(abbreviation, lambda m: f"{_ABBREVIATIONS[m[1]]} {m[2]}".rstrip(), text)


def _amount(text: str) -> str:
    whole, *decimals = text.replace(",", "").split(".")
    return " point ".join([spell_number(whole, "en"), *(spell_digits(d, "en") for d in decimals)])


def _number(text: str) -> str:
    if len(text) == 4 and text.isdecimal() and 1100 <= int(text) < 2100:
        return spell_number(text, "en", FormatPurpose.YEAR).replace("oh-", "oh ")
    return _amount(text)


def _ordinal(match: re.Match[str]) -> str:
    return spell_number(match[1].replace(",", ""), "en", FormatPurpose.ORDINAL)


def _decade(match: re.Match[str]) -> str:
    return re.sub("y$", "ie", _number(match[1])) + "s"


def _time(match: re.Match[str]) -> str:
    hours, minutes = (_amount(str(int(part))) for part in match.groups())
    if match[2] == "00":
        return f"{hours} o'clock"
    return f"{hours} oh {minutes}" if match[2].startswith("0") else f"{hours} {minutes}"


def _money(match: re.Match[str]) -> str:
    units = _CURRENCIES[match[1]]
    whole, _, cents = match[2].replace(",", "").partition(".")
    if match[3] or len(cents) not in (0, 2):
        return f"{_amount(match[2])}{match[3] or ''} {units[0][1]}"
    amounts = zip((whole.lstrip("0"), cents.lstrip("0")), units, strict=True)
    parts = [f"{_amount(amount)} {unit[amount != '1']}" for amount, unit in amounts if amount]
    return " ".join(parts) or f"zero {units[0][1]}"
