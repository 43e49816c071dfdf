"""Spells out numbers with their sign, range, currency or unit, in any language."""

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache

from babel import Locale
from babel.numbers import get_currency_name
from unicode_rbnf import FormatPurpose

from lightning_tts.text.normalization.notation import Notation, Number
from lightning_tts.text.normalization.numbers import (
    Form,
    decimal_word,
    negate,
    spell_digits,
    spell_number,
)
from lightning_tts.text.normalization.patterns import any_of, substitute, word_after, word_before
from lightning_tts.text.normalization.units import CURRENCIES, UNITS, unit_phrase


@dataclass(frozen=True, eq=False)
class Grammar:
    """What CLDR does not say about a language's amounts. A name is written "singular/plural".

    agree: the form of a whole number, from its digits and the words before and after it.
    currencies: a symbol's everyday name, and that of its hundredth if it has one.
    scales: the name of each multiplier that an amount of money may have, as in $5M.
    join: puts a number's words before a noun.
    """

    agree: Callable[[str, str, str], Form | None] = lambda digits, before, after: None
    currencies: Mapping[str, tuple[str, str | None]] = field(default_factory=dict)
    scales: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=lambda: UNITS)
    join: Callable[[str, str], str] = "{} {}".format
    singular_after: Container[str] = ()  # "a five dollar bill"
    years: range = range(0)  # bare numbers that are read as years
    range_word: str = "-"
    cents_word: str = " "
    point_word: str | None = None  # for a decimal point, where the language's own mark is a comma
    spell_decimals: Callable[[str, str], str] = spell_digits


_CLDR_ONLY = Grammar()


def spell_amounts(text: str, language: str, grammar: Grammar = _CLDR_ONLY) -> str:
    """No digit is left."""
    return _speller(language, grammar).spell_out(text) if re.search(r"\d", text) else text


class _AmountSpeller:
    def __init__(self, language: str, grammar: Grammar) -> None:
        self.language = language
        self.grammar = grammar
        self.notation = Notation(language)
        self.plural_form = Locale.parse(language).plural_form
        number = self.notation.pattern
        currency = any_of(CURRENCIES)
        # All that follows the first number is optional. A match never fails after reading digits,
        # so the time is linear in the text.
        self.pattern = re.compile(
            rf"""
            (?P<minus>(?<![^\s(\[=])-|−)?
            (?:(?P<prefix>(?:\b|(?!\w)){currency})\s?(?P<inner_minus>[-−])?|(?P<percent>\B%))?
            (?P<numbers>{number}(?:-(?P=prefix)?{number})*)
            (?:
                (?!\s\w[-&'])  # A $10 T-shirt does not cost trillions.
                \s?(?P<scale>{any_of(grammar.scales)})(?(prefix)\b|(?=\s?{currency}(?!\w)))
            )?
            (?(prefix)|(?:
                \s?(?P<suffix>{currency})(?!\w)
                # These letters are as often a label when they touch a number: 5m people, row 4L.
                |(?:\s|(?![mLVW]\b))(?P<unit>{any_of(grammar.units)})(?!(?<=\w)'?\w)
            )?)
            """,
            re.VERBOSE,
        )

    def spell_out(self, text: str) -> str:
        # CLDR parts the words of Thai, Lao and Khmer with a character that a corpus lacks.
        return substitute(self.pattern, self._amount, text).replace("\N{ZERO WIDTH SPACE}", "")

    def _amount(self, match: re.Match[str]) -> str:
        currency = match["prefix"] or match["suffix"]
        unit = match["unit"] or match["percent"]
        is_negative = match["minus"] or match["inner_minus"]
        is_bare = not (currency or unit or is_negative)
        written = [part.removeprefix(currency or "") for part in match["numbers"].split("-")]
        may_be_year = is_bare and all(map(str.isdecimal, written))
        *firsts, last = map(self.notation.parse, written)
        before = word_before(match).lower()

        words = [self._number(number, may_be_year=may_be_year) for number in firsts]
        if currency and (match["scale"] or firsts):
            words.append(self._money(last, currency, before, match["scale"]))
        elif currency:
            words.append(self._price(last, currency, before))
        elif unit:
            words.append(self._measure(last, self.grammar.units[unit], before))
        else:
            words.append(self._number(last, before, word_after(match), may_be_year=may_be_year))
        if is_negative:
            words[0] = negate(words[0], self.language)
        is_range = len(firsts) == 1 and (not is_bare or _is_range(firsts[0], last))
        return (self.grammar.range_word if is_range else "-").join(words)

    def _number(
        self, number: Number, before: str = "", after: str = "", *, may_be_year: bool = False
    ) -> str:
        grammar, language, whole = self.grammar, self.language, number.whole
        if may_be_year and len(whole) == 4 and int(whole) in grammar.years:
            return spell_number(whole, language, FormatPurpose.YEAR)
        if not number.decimals:
            form = grammar.agree(whole, before, after) or FormatPurpose.CARDINAL
            return spell_number(whole, language, form)
        point = (number.decimal_mark == "." and grammar.point_word) or decimal_word(language)
        decimals = [grammar.spell_decimals(digits, language) for digits in number.decimals]
        return f" {point} ".join([whole and spell_number(whole, language), *decimals]).lstrip()

    def _count(self, number: Number, noun: str, before: str = "") -> str:
        return self.grammar.join(self._number(number, before, noun), noun)

    def _inflect(self, name: str, count: Decimal) -> str:
        return name.split("/")[0 if self.plural_form(count) == "one" else -1]

    def _grammatical_count(self, value: Decimal, before: str) -> Decimal:
        return Decimal(1) if before in self.grammar.singular_after else value

    def _measure(self, number: Number, unit: str, before: str) -> str:
        phrase = unit_phrase(unit, self._grammatical_count(number.value, before), self.language)
        if phrase.startswith("{}"):
            return self._count(number, phrase.removeprefix("{}").strip(), before)
        return phrase.format(self._number(number))

    def _money(self, number: Number, currency: str, before: str, scale: str | None = None) -> str:
        count = self._grammatical_count(Decimal(10**6) if scale else number.value, before)
        if currency in self.grammar.currencies:
            noun = self._inflect(self.grammar.currencies[currency][0], count)
        else:
            noun = get_currency_name(CURRENCIES[currency], count, self.language)
        if not scale:
            return self._count(number, noun, before)
        multiplier = self._inflect(self.grammar.scales[scale], number.value)
        return self.grammar.join(self._count(number, multiplier, before), noun)

    def _price(self, number: Number, currency: str, before: str) -> str:
        """Up to two decimals are cents, where the language has a word for them."""
        _, cent = self.grammar.currencies.get(currency, ("", None))
        if not cent or len(number.decimals) != 1 or len(number.decimals[0]) > 2:
            return self._money(number, currency, before)
        whole = Number(number.whole or "0")
        cents = Number(str(int(number.decimals[0].ljust(2, "0"))))
        words = []
        if whole.value or not cents.value:
            words.append(self._money(whole, currency, before))
        if cents.value:
            noun = self._inflect(cent, self._grammatical_count(cents.value, before))
            words.append(self._count(cents, noun))
        return self.grammar.cents_word.join(words)


_speller = cache(_AmountSpeller)


def _is_range(first: Number, last: Number) -> bool:
    """3-5 and 1914-18 are, but not 50-50 or 12-01."""
    is_years = len(first.whole) == 4 and len(last.whole) == 2 and first.whole[2:] < last.whole
    return is_years or first.value < last.value
