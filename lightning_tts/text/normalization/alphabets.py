"""Notices a corpus whose letters do not belong to the language that it is said to be in."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from lightning_tts.text.normalization.numbers import spell_number

_SPANISH = set("áéíóúüñ¿¡")
_OWN_LETTERS = {"en": set(), "es": _SPANISH}  # beyond ASCII, where we know them all
_MAX_FOREIGN_FRACTION = 0.2  # of the texts: any corpus has some names and loanwords
_MIN_CHARACTERS = 2000  # of Spanish, to be sure of meeting an accent


def contradiction(texts: Sequence[str], language: str) -> str | None:
    """Why the texts cannot be in this language, or None. `texts` are in lower case."""
    if language == "other" or not texts:
        return None
    characters = set("".join(texts))
    own = _OWN_LETTERS.get(language.partition("_")[0])
    letters = {c for c in characters if c.isalpha() or c in _SPANISH}
    if own is None:  # Its number words show which script a language is written in.
        scripts = set(map(_script, spell_number("1234567890", language)))
        foreign = {c for c in letters if _script(c) not in scripts}
    else:
        foreign = {c for c in letters - own if not c.isascii()}
    found = [marks for text in texts if (marks := foreign.intersection(text))]
    if len(found) > _MAX_FOREIGN_FRACTION * len(texts):
        common = Counter(c for marks in found for c in sorted(marks)).most_common(8)
        shown = "".join(c for c, _ in common)
        return f"{len(found):,} of {len(texts):,} texts have letters such as {shown!r}"
    if own and not own & characters and sum(map(len, texts)) > _MIN_CHARACTERS:
        return f"no text has any of {''.join(sorted(own))!r}"
    return None


def _script(character: str) -> str:
    name = unicodedata.name(character, "?")
    is_wide = unicodedata.east_asian_width(character) in "WF" and "HANGUL" not in name
    return "CJK" if is_wide else name.split()[0]
