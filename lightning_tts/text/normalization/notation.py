"""The grouping and decimal marks that each language writes between digits."""

import re
from decimal import Decimal
from typing import NamedTuple

from babel.numbers import get_decimal_symbol

_ARABIC_DECIMAL_MARK = "\u066b"
# No-break spaces, thin spaces and the Arabic separator group thousands in any language.
_GROUPED = re.compile(r"(?<!\d)\d{1,3}(?:[\xa0\u2009\u202f\u066c]\d{3})+(?!\d)")


class Number(NamedTuple):
    whole: str  # digits only; empty in ".5"
    decimals: tuple[str, ...] = ()  # several in a version, such as 1.2.3
    decimal_mark: str = ""

    @property
    def value(self) -> Decimal:
        """Exact enough to choose a plural, and to compare the ends of a range."""
        return Decimal(f"0{self.whole[:15]}.{''.join(self.decimals)[:6]}")


class Notation:
    """How a language writes a number. `pattern` matches one, and has no capturing group."""

    def __init__(self, language: str) -> None:
        self._decimal_mark = get_decimal_symbol(language)
        # The other mark parts the decimals only where it cannot be parting thousands.
        if self._decimal_mark == ".":
            self._other_mark = ","
            lakhs = r"(?!0)\d\d?(?:,\d\d){1,6},\d{3}(?!\d)"
            # Spaces may as well part a list of numbers here, but none of those is 000.
            spaced = r"(?=\d{1,3}(?:[ ]\d{3}){0,4}[ ]000)" + _grouped("[ ]")
            wholes = [_grouped(","), _grouped("'"), lakhs, spaced]
            foreign = r"(?!0)\d{1,3}(?:\.\d{3}){1,6},\d\d?"
        else:
            self._other_mark = "."
            wholes = [_grouped(r"\."), _grouped("'"), _grouped("[ ]")]
            foreign = r"(?!0)\d{1,3}(?:,\d{3}){1,6}\.\d+|0\.\d+|\d+\.(?:\d\d?|\d{4,})"
        self._foreign = re.compile(rf"(?<!\d\.)(?:{foreign})(?![.,]?\d)")
        decimals = rf"(?:[{self._decimal_mark}{_ARABIC_DECIMAL_MARK}]\d+)"
        own = rf"(?:{'|'.join(wholes)}|\d+){decimals}*|(?<![^\s(\-−$£€]){decimals}"
        self.pattern = f"(?:{self._foreign.pattern}|{own})"

    def parse(self, written: str) -> Number:
        mark = self._other_mark if self._foreign.fullmatch(written) else self._decimal_mark
        parts = written.replace(_ARABIC_DECIMAL_MARK, mark).split(mark)
        whole, *decimals = (re.sub(r"\D", "", part) for part in parts)
        return Number(whole, tuple(decimals), mark)


def join_digit_groups(text: str) -> str:
    """Remove the grouping marks that every language shares, before spaces are collapsed."""
    return _GROUPED.sub(lambda match: re.sub(r"\D", "", match[0]), text)


def _grouped(mark: str) -> str:
    return rf"(?!0)\d{{1,3}}(?:{mark}\d{{3}})+(?!\d)"
