"""From a CSJ talk's inter-pausal units to its utterances."""

from collections.abc import Iterator
from typing import NamedTuple

from lightning_tts.corpora.readers.csj_tags import MASK, TagError, parse_units

# How far a tag may stay open. Beyond this, its unit is the broken one and the rest are kept.
MAX_SPAN_UNITS = 40
MAX_SPAN_MS = 60_000


class Unit(NamedTuple):
    start_ms: int
    end_ms: int
    side: str  # L or R
    line: int
    text: str
    error: str = ""  # why the unit cannot be used
    open_tags: int = 0  # opened minus closed in its pronunciation, which lhotse waits for too


def with_mask(written: str, pronounced: str) -> str:
    """The written word, masked if its pronunciation is."""
    return written + MASK if MASK in pronounced and MASK not in written else written


def resolve_tags(units: list[Unit], fluent: bool, as_lhotse: bool = False) -> list[Unit]:
    """Replace tagged text by spoken text, joining the units that a tag binds together."""
    resolved = []
    for side in "LR":
        side_units = [unit for unit in units if unit.side == side]
        first = 0
        while first < len(side_units):
            group = side_units[first : first + _units_until_balanced(side_units, first, as_lhotse)]
            try:
                spans = parse_units([unit.text for unit in group], fluent, as_lhotse)
            except TagError as tag_error:
                resolved.append(
                    side_units[first]._replace(error=side_units[first].error or str(tag_error))
                )
                first += 1
                continue
            for text, count in spans:
                parts = side_units[first : first + count]
                error = next((part.error for part in parts if part.error), "")
                resolved.append(parts[0]._replace(end_ms=parts[-1].end_ms, text=text, error=error))
                first += count
    return sorted(resolved)


def _units_until_balanced(units: list[Unit], first: int, as_lhotse: bool) -> int:
    depth = pronounced_depth = written_count = 0
    for count, unit in enumerate(units[first : first + MAX_SPAN_UNITS], 1):
        if count > 1 and unit.end_ms - units[first].start_ms > MAX_SPAN_MS:
            break
        depth += unit.text.count("(") - unit.text.count(")")
        pronounced_depth += unit.open_tags * as_lhotse
        if depth <= 0:
            if pronounced_depth <= 0:
                return count
            written_count = written_count or count
    return written_count or 1


def merge_units(units: list[Unit], rule: str) -> Iterator[Unit]:
    """Merge neighbours by Kaldi's or icefall's rule. A unit with an error stays alone."""
    continues = _kaldi_continues if rule == "kaldi" else _icefall_continues
    if rule == "icefall":
        units = sorted(units, key=lambda unit: unit.side)
    current = None
    for unit in units:
        if not unit.text and not unit.error:  # only a noise
            continue
        joinable = current and current.side == unit.side and not (current.error or unit.error)
        if current and joinable and continues(current, unit):
            current = current._replace(end_ms=unit.end_ms, text=current.text + unit.text)
            continue
        if current:
            yield current
        current = unit
    if current:
        yield current


def _kaldi_continues(current: Unit, unit: Unit) -> bool:
    return unit.start_ms - current.end_ms <= 500 and current.end_ms - current.start_ms <= 10_000


def _icefall_continues(current: Unit, unit: Unit) -> bool:
    # In floats, as lhotse does: there a gap of exactly 1 s may count as less.
    gap = unit.start_ms / 1000 - current.end_ms / 1000
    seconds = unit.end_ms / 1000 - current.start_ms / 1000
    return gap < 1 and seconds < 10 and MASK not in current.text + unit.text
