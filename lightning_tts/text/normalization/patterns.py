"""Helpers for the regular expressions that spell text out."""

import re
from collections.abc import Callable, Iterable

import sentencex

_CONTEXT_CHARACTERS = 30  # enough for a word; a longer look would make long lines slow


def any_of(symbols: Iterable[str]) -> str:
    """A pattern that prefers the longest symbol, and matches nothing if there is none."""
    escaped = map(re.escape, sorted(symbols, key=len, reverse=True))
    return f"(?:{'|'.join(escaped) or '(?!)'})"


def substitute(
    pattern: str | re.Pattern[str], spell: Callable[[re.Match[str]], str], text: str
) -> str:
    """Like re.sub, but the new words are set apart from letters that touch them, as in "mp3"."""

    def set_apart(match: re.Match[str]) -> str:
        start, end = match.span()
        left = " " if text[start - 1 : start].isalnum() else ""
        right = " " if text[end : end + 1].isalnum() else ""
        return left + spell(match) + right

    return re.sub(pattern, set_apart, text)


def word_before(match: re.Match[str]) -> str:
    """Empty if anything but a space is between."""
    start = match.start()
    found = re.search(r"\b(\w+) $", match.string[max(start - _CONTEXT_CHARACTERS, 0) : start])
    return found[1] if found else ""


def word_after(match: re.Match[str]) -> str:
    """Empty if anything but a space is between."""
    found = re.match(r" (\w+)", _text_after(match))
    return found[1] if found else ""


def full_stop(match: re.Match[str], language: str) -> str:
    """The stop that ends a matched abbreviation if it also ends the sentence, or else nothing."""
    if not match[0].endswith("."):
        return ""
    if not _text_after(match).strip("\"')]» "):
        return "."
    # After an abbreviation that it knows, sentencex asks whether the next word opens sentences.
    word = word_after(match)
    is_last = word[:1].isupper() and len(sentencex.segment(language, f"etc. {word} x")) > 1
    return "." if is_last else ""


def _text_after(match: re.Match[str]) -> str:
    return match.string[match.end() : match.end() + _CONTEXT_CHARACTERS]
