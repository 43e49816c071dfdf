"""Spells out Spanish numbers, money and abbreviations."""

import re

from lightning_tts.text.numbers import set_numbers_apart, spell_number, spell_signs

_ABBREVIATIONS = {
    "aprox": "aproximadamente", "av": "avenida", "avda": "avenida", "dña": "doña", "dr": "doctor",
    "dra": "doctora", "dpto": "departamento", "etc": "etcétera", "gral": "general",
    "ing": "ingeniero", "lic": "licenciado", "núm": "número", "pág": "página", "prof": "profesor",
    "sr": "señor", "sra": "señora", "sres": "señores", "srta": "señorita", "sta": "santa",
    "tel": "teléfono", "ud": "usted", "uds": "ustedes", "vd": "usted",
}  # fmt: skip
_CURRENCIES = {
    "€": (("euro", "euros"), ("céntimo", "céntimos")),
    "$": (("dólar", "dólares"), ("centavo", "centavos")),
    "£": (("libra", "libras"), ("penique", "peniques")),
}
_MASCULINE, _FEMININE = "spellout-cardinal-masculine", "spellout-cardinal-feminine"
_ORDINALS = {
    "º": "spellout-ordinal-masculine", "ª": "spellout-ordinal-feminine",
    "er": "spellout-ordinal-masculine-adjective",
}  # fmt: skip
# Points part thousands. A comma starts decimals, and so does a point before other than 3 digits.
_NUMBER = r"(\d+(?:\.\d{3}(?!\d))*)(?:([.,])(\d+))?"
_SIGNS = {"%": "por ciento", "&": "y"}


def spell_out(text: str) -> str:
    """`text` must be in lower case."""
    text = re.sub(r"\bn\.?º ?", "número ", text)
    text = re.sub(r"\bee\. ?uu\.", "estados unidos", text)
    text = re.sub(r"([$£€]) ?(\d+(?:[.,]\d+)*)", r"\2\1", text)
    text = re.sub(rf"(?<!\d){_NUMBER} ?([$£€])", _money, text)
    text = re.sub(r"(?<!\d)(\d+)\.?(º|ª|er\b)", lambda m: _spell(m[1], _ORDINALS[m[2]]), text)
    text = re.sub(r"\b(\d{1,2}):([0-5]\d)\b", _time, text)
    text = set_numbers_apart(text, "menos")
    text = re.sub(_NUMBER, _number, text)
    text = spell_signs(text, _SIGNS)
    abbreviation = rf"\b({'|'.join(_ABBREVIATIONS)})\.(\w?)"
    return re.sub(abbreviation, lambda m: f"{_ABBREVIATIONS[m[1]]} {m[2]}".rstrip(), text)


def _spell(digits: str, rules: str = "spellout-numbering") -> str:
    return spell_number(digits.replace(".", ""), "es", rules)


def _number(match: re.Match[str]) -> str:
    if not match[2]:
        return _spell(match[1])
    return f"{_spell(match[1])} {'coma' if match[2] == ',' else 'punto'} {_spell(match[3])}"


def _time(match: re.Match[str]) -> str:
    hours, minutes = _spell(str(int(match[1])), _FEMININE), _spell(str(int(match[2])))
    return f"{hours} en punto" if match[2] == "00" else f"{hours} y {minutes}"


def _money(match: re.Match[str]) -> str:
    whole, cents, (unit, cent) = match[1], match[3] or "", _CURRENCIES[match[4]]
    if len(cents) > 2:
        return f"{_number(match)} {unit[1]}"
    amounts = [(whole.lstrip("0."), unit), (cents.ljust(2, "0").lstrip("0"), cent)]
    parts = [_counted(amount, names) for amount, names in amounts if amount]
    return " con ".join(parts) or f"cero {unit[1]}"


def _counted(digits: str, names: tuple[str, str]) -> str:
    words = _spell(digits, _FEMININE if names[0].endswith("a") else _MASCULINE)
    return f"{words}{' de' * words.endswith(('llón', 'llones'))} {names[digits != '1']}"
