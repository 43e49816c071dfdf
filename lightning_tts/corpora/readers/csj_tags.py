"""CSJ's transcription tags, which nest and may span several units."""

import re
from collections.abc import Sequence
from typing import NamedTuple

MAX_TAG_DEPTH = 16
MASK = "×"  # stands for a name or slur that was bleeped out
# Left where fluent text deletes a filler, so that both text modes merge units alike.
DELETED = "\x01"
WORD_BREAK = "\t"
_BREAK = "\n"  # between two units that stay apart
_JOIN = "\x02"  # between two units that a tag has joined

_DISFLUENCIES = {"F", "D", "D2"}
# These may run on for sentences and change no word, so the units inside them stay apart.
_LONG_TAGS = {"M", "O", "X", "R", "L", "笑", "泣", "咳"}
_LHOTSE_LONG_TAGS = {"M", "O", "R"}
_DIVIDERS = {"A": ";", "K": ";", "W": ";", "B": ";", "?": ","}
_TAGS = _DISFLUENCIES | _LONG_TAGS | _DIVIDERS.keys()
_TOKEN = re.compile(r"(\((?:[A-Za-z]\d?|[^\s()])? ?|[);,])")
_EVENT = re.compile(r"<[^<>\n]*>")
_NUMERAL = re.compile("ゼロ|[０零〇一二三四五六七八九十百千万．]")
_LHOTSE_NUMERAL = re.compile("[０零一二三四五六七八九十百千．]")


class TagError(ValueError):
    pass


class Parsed(NamedTuple):
    text: str
    num_units: int


def parse_units(units: Sequence[str], fluent: bool, as_lhotse: bool = False) -> list[Parsed]:
    """The spoken text of consecutive units whose brackets balance. Every unit is covered.

    as_lhotse: give lhotse's references, on which icefall's scores are counted.
    """
    text = _EVENT.sub("", _BREAK.join(unit.replace(_JOIN, "") for unit in units))
    if "<" in text or ">" in text:
        raise TagError("a < or > has no partner")
    stack: list[tuple[str, list[str]]] = [("", [""])]  # each open tag, and its sides so far
    for token in _TOKEN.split(text):
        tag, sides = stack[-1]
        if token.startswith("("):
            if token[1:].strip() not in _TAGS:
                raise TagError(f"{token.strip()!r} is not a known tag")
            if len(stack) > MAX_TAG_DEPTH:
                raise TagError(f"tags nest deeper than the limit of {MAX_TAG_DEPTH}")
            stack.append((token[1:].strip(), [""]))
        elif token == ")":
            if len(stack) == 1:
                raise TagError("a ) closes no tag")
            stack.pop()
            stack[-1][1][-1] += _close(tag, sides, fluent, as_lhotse)
        elif token == _DIVIDERS.get(tag):
            sides.append("")
        elif token == ";":
            raise TagError("a ; stands outside any tag that has two sides")
        else:
            sides[-1] += token.replace(" ", "")
    if len(stack) > 1:
        raise TagError(f"the tag ({stack[1][0]} is never closed")
    text = stack[0][1][0].replace(WORD_BREAK, "")
    if as_lhotse and _JOIN in text:  # One tag that joins two of the units joins them all.
        text = text.replace(_BREAK, _JOIN)
    return [Parsed(x.replace(_JOIN, "").strip(), x.count(_JOIN) + 1) for x in text.split(_BREAK)]


def _close(tag: str, sides: list[str], fluent: bool, as_lhotse: bool) -> str:
    if tag == "R" and not as_lhotse:
        return MASK + sides[0].replace(_BREAK, _BREAK + MASK)
    if tag in (_LHOTSE_LONG_TAGS if as_lhotse else _LONG_TAGS):
        return sides[0]
    joins = sum(side.count(_BREAK) + side.count(_JOIN) for side in sides)
    sides = [side.replace(_BREAK, WORD_BREAK).replace(_JOIN, "") for side in sides]
    kept = sides[-1] if _keeps_spelling(tag, sides[0], sides[-1], as_lhotse) else sides[0]
    if fluent and tag in _DISFLUENCIES:
        kept = DELETED * bool(kept.strip())
    if any(MASK in side for side in sides) and MASK not in kept:
        kept += MASK
    return kept + _JOIN * joins


def _keeps_spelling(tag: str, said: str, spelled: str, as_lhotse: bool) -> bool:
    """A number is kept as it was said, in kanji; letters are kept as they are spelled."""
    if tag != "A":
        return tag == "K" or (tag == "W" and as_lhotse)
    if as_lhotse:
        return not _LHOTSE_NUMERAL.match(said.replace(DELETED, ""))
    return not (_NUMERAL.match(said) or re.fullmatch(f"[０-９．{WORD_BREAK}]+", spelled))
