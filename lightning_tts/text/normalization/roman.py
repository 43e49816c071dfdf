"""Spells out Roman numerals in English, where the word before shows that the letters are one."""

import re

from unicode_rbnf import FormatPurpose

from lightning_tts.text.normalization.numbers import spell_number
from lightning_tts.text.normalization.patterns import full_stop

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
_NUMBERED = set(
    "act annex appendix article book bowl canto category chapter class division episode figure "
    "grade level part phase plate psalm scene schedule section stage table tier title type "
    "volume war".split()
)
_MONARCHS = set(
    "alexander alfonso benedict boniface carlos catherine charles christian clement constantine "
    "darius david edward elizabeth ferdinand francis frederick george gregory gustav henry "
    "innocent isabella ivan james john joseph leo leopold louis mary napoleon nebuchadnezzar "
    "nicholas otto paul peter philip pius ptolemy ramses richard robert sargon urban victor "
    "wilhelm william".split()
)
_ENDS_IN_NUMERAL_LETTER = re.compile(r"[IVXLC]\b")
_NUMERAL = re.compile(
    r"\b([A-Za-z]+) (?=[IVX]|[LC][IVXLC])(C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3}))(?<! )"
    r"(?!\w|[-&/]\w|'(?!s\b)\w|\.\w)\.?"
)
_STOP_AND_CAPITAL = re.compile(r"\. [A-Z]")
_AFTER_PRONOUN = re.compile(r" (?!of\b)\w")


def spell_roman_numerals(text: str) -> str:
    return _NUMERAL.sub(_spell, text) if _ENDS_IN_NUMERAL_LETTER.search(text) else text


def _spell(match: re.Match[str]) -> str:
    word, numeral = match.groups()
    digits = str(_value(numeral))
    is_name = word[0].isupper()
    stop_and_capital = _STOP_AND_CAPITAL.match(match.string, match.end(2))
    may_be_initial = len(numeral) == 1 and stop_and_capital
    may_be_pronoun = numeral == "I" and _AFTER_PRONOUN.match(match.string, match.end(2))
    if word.lower() in _NUMBERED and (is_name or not may_be_pronoun):
        words = spell_number(digits, "en")
    elif is_name and word.lower() in _MONARCHS and not (may_be_initial or may_be_pronoun):
        words = "the " + spell_number(digits, "en", FormatPurpose.ORDINAL)
    elif is_name and re.search("II|XIV|XV|XIX", numeral):  # No word or acronym is spelled so.
        words = spell_number(digits, "en")
    else:
        return match[0]
    stop = "." if stop_and_capital else full_stop(match, "en")
    return f"{word} {words}{stop}"


def _value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral]
    return sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True))
