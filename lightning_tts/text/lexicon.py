"""A user's respellings of names and other words that a voice says wrongly."""

import re
import unicodedata
from collections.abc import Mapping

from lightning_tts.errors import UserError
from lightning_tts.text.normalization.normalize import is_spaced

_SEPARATOR = re.compile(r"\s*(?:[\t=|]|:\s)\s*")


def parse_lexicon(content: str, source: object) -> dict[str, str]:
    """Lines of `written = spoken`. A tab, `|` or `: ` may stand for `=`; failing those, a space."""
    entries: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, content.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        fields = _SEPARATOR.split(line, maxsplit=1)
        fields = fields if len(fields) == 2 else line.split(maxsplit=1)
        if len(fields) != 2 or not all(fields):
            raise UserError(
                f"{source}:{number}: expected a word and how to say it, as in `Siobhan = shiv awn`."
            )
        written, spoken = fields
        if entries.setdefault(_key(written), spoken) != spoken:
            raise UserError(f"{source}:{number}: {written!r} is given twice. Delete one line.")
    return entries


def respell(text: str, lexicon: Mapping[str, str], language: str) -> str:
    """Replace whole words, the longest entry first, and never what an entry has put there.

    An entry in capitals matches only capitals, so that `US` leaves `us` alone.
    """
    entries = {_key(written): spoken for written, spoken in lexicon.items()}
    if "" in entries:
        raise UserError("the lexicon has an entry for an empty word. Delete it.")
    if not entries:
        return text
    keys = sorted(entries, key=lambda key: (-len(key), not key.isupper()))
    pattern = "|".join(f"({_pattern(key)})" for key in keys)
    if is_spaced(language):
        pattern = rf"(?<!\w)(?:{pattern})(?!\w)"
    text = unicodedata.normalize("NFC", text)
    return re.sub(pattern, lambda match: entries[keys[(match.lastindex or 1) - 1]], text)


def _key(written: str) -> str:
    written = " ".join(unicodedata.normalize("NFC", written).replace("’", "'").split())
    return written if written.isupper() else written.lower()


def _pattern(key: str) -> str:
    words = r"\s+".join(map(re.escape, key.split())).replace("'", "['’]")
    return words if key.isupper() else f"(?i:{words})"
