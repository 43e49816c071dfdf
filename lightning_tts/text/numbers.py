"""Digits to words, in the languages of the Unicode number rules."""

import re
from functools import cache

from unicode_rbnf import FormatPurpose, RbnfEngine

_MAX_DIGITS = 15  # beyond trillions, a number is a code


@cache
def _engine(language: str) -> RbnfEngine:
    return RbnfEngine.for_language(language)


def spell_digits(digits: str, language: str) -> str:
    return " ".join(spell_number(digit, language) for digit in digits)


def spell_number(
    digits: str, language: str, form: FormatPurpose | str = FormatPurpose.CARDINAL
) -> str:
    """form: a purpose, or the name of one of the language's rule sets."""
    if len(digits) > _MAX_DIGITS or (len(digits) > 1 and int(digits[0]) == 0):
        return spell_digits(digits, language)
    purpose, rules = (None, [form]) if isinstance(form, str) else (form, None)
    words = _engine(language).format_number(int(digits), purpose, rules).text
    return words.replace("\N{SOFT HYPHEN}", "")


def set_numbers_apart(text: str, minus: str) -> str:
    """Spell a number's minus sign, and make digits that touch a letter, as in "mp3", a word."""
    text = re.sub(r"(?<![^\s(])-(?=\d)", f"{minus} ", text)
    return re.sub(r"(?<=[^\W\d])(?=\d)|(?<=\d)(?=[^\W\d])", " ", text)


def spell_signs(text: str, words: dict[str, str]) -> str:
    """words: how the language says % and &."""
    text = re.sub(r"[%&]", lambda match: f" {words[match[0]]} ", text)
    return re.sub(rf"(?<= {words['%']}) (?=[.,;:!?])", "", text)
