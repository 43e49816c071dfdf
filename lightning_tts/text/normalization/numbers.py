"""Digits to words, in the languages of the Unicode number rules (RBNF)."""

from functools import cache, lru_cache

from unicode_rbnf import FormatPurpose, RbnfEngine

Form = FormatPurpose | str  # a purpose, or the name of one of the language's RBNF rule sets
MASCULINE = "spellout-cardinal-masculine"
FEMININE = "spellout-cardinal-feminine"

_MAX_DIGITS = 15  # beyond trillions, a number is a code
# With more digits, unicode-rbnf fails or says another number: Slovene 3000 becomes "dva tisoč".
_MAX_CORRECT_DIGITS = {"ak": 8, "ff": 4, "ga": 7, "km": 12, "lt": 5, "sl": 3, "su": 12}
# Where the word cannot be cut out of unicode-rbnf's own decimals, which are inflected or wrong.
_DECIMAL_WORDS = {
    "kk": "үтір",
    "ky": "үтүр",
    "lt": "kablelis",
    "lv": "komats",
    "mt": "punt",
    "pl": "przecinek",
    "ru": "запятая",
}


@cache
def _engine(language: str) -> RbnfEngine:
    return RbnfEngine.for_language(language)


@cache
def _rule_set(language: str, purpose: FormatPurpose) -> str:
    """Asked for a purpose, the engine runs every rule set that serves it. Finnish has dozens."""
    return _engine(language).format_number(21, purpose).text_ruleset


def _format(number: int, language: str, form: Form = FormatPurpose.CARDINAL) -> str:
    rule_set = form if isinstance(form, str) else _rule_set(language, form)
    words = _engine(language).format_number(number, ruleset_names=[rule_set]).text
    return words.replace("oh-", "oh ")  # "nineteen oh-five"


@lru_cache(maxsize=4096)
def spell_number(digits: str, language: str, form: Form = FormatPurpose.CARDINAL) -> str:
    """A whole number. One that is too long, or has a leading zero, is read digit by digit."""
    is_padded = len(digits) > 1 and int(digits[0]) == 0
    if is_padded or len(digits) > _MAX_CORRECT_DIGITS.get(language, _MAX_DIGITS):
        return spell_digits(digits, language)
    return _format(int(digits), language, form)


def spell_digits(digits: str, language: str) -> str:
    return " ".join(spell_number(digit, language) for digit in digits)


@cache
def decimal_word(language: str) -> str:
    """What is said between a number and its decimals."""
    if language in _DECIMAL_WORDS:
        return _DECIMAL_WORDS[language]
    words = _engine(language).format_number("7.7").text
    return words.replace(_format(7, language), "").strip()


def negate(words: str, language: str) -> str:
    """Add the language's "minus", which may come before or after."""
    return _format(-7, language).replace(_format(7, language), words)
