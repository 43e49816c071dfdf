"""A user's respellings of names and other words that a voice says wrongly."""

import re
import unicodedata
from collections.abc import Mapping

from lightning_tts.errors import UserError
from lightning_tts.reading import TextError
from lightning_tts.text.normalization.normalize import is_spaced

# The first that fits a line splits it.
_FORMS = [
    r'"([^"]+)"\s*[,;\t=|: ]\s*(.*)',
    r"(.*?)\s*(?:[\t=|]|:\s)\s*(.*)",
    r'([^\s,;]+) *[,;](?!\d)\s*([^,]*?|".*")[,;]*',  # a spreadsheet's row
    r"((?:[^\s,;:]|[,:](?=\d))+)\s+((?:[^,]|,(?=\d))*)",
]
_NOTE = re.compile(r"\s+#\s.*")
_QUOTED = re.compile(r"""["'“‘]([^"“”]*)["'”’]""")
_UNCLEAR_WRITTEN = re.compile(r'^["“]|\s#\s')
_PHONEMES = re.compile(r"/([^/]+)/|\[\[([^\[\]]+)\]\]")
# Another column, a note, the rest of an arrow or of a quotation, or ARPAbet.
_UNCLEAR_SPOKEN = re.compile(r'[\t=|;#]|:\s|//|^[-–—>→:/,]|^[^"]*"[^"]*$|","|\b[AEIOU][A-Z][012]\b')
_HEADER = re.compile(
    r"(word|written|term|name|text|grapheme|spelling|original)[\w ]*\t"
    r"(pronunciation|spoken|respelling|say|sounds|phone|alias|replacement|reading)[\w ]*",
    re.IGNORECASE,
)


def parse_lexicon(content: str, source: object) -> dict[str, str]:
    """Lines of `written = spoken`. One that could mean two things is refused."""
    entries: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, content.split("\n")), 1):
        if not line.strip(",;") or line.startswith("#"):
            continue
        if not (fields := _split(line)):
            cause = "expected a word and how to say it, as in `Siobhan = shiv awn`, and no more"
            raise TextError(source, number, f"{cause}, but found {line[:80]!r}.")
        written, spoken = fields
        if not entries and _HEADER.fullmatch(f"{written}\t{spoken}"):
            continue
        if entries.setdefault(_key(written), spoken) != spoken:
            raise TextError(source, number, f"{written!r} is given twice. Delete one line.")
    return entries


def _split(line: str) -> tuple[str, str] | None:
    if not (match := next(filter(None, (re.fullmatch(form, line) for form in _FORMS)), None)):
        return None
    written, spoken = match[1], _NOTE.sub("", match[2])
    if _QUOTED.fullmatch(spoken):  # Otherwise apostrophes may be spelling, as in 'n'.
        written, spoken = (x[1:-1] if _QUOTED.fullmatch(x) else x for x in (written, spoken))
    is_clear = _PHONEMES.fullmatch(spoken) or (spoken and not _UNCLEAR_SPOKEN.search(spoken))
    return (
        (written, spoken) if written and is_clear and not _UNCLEAR_WRITTEN.search(written) else None
    )


def respell(text: str, lexicon: Mapping[str, str], language: str) -> str:
    """Replace whole words, the longest entry first, and never what an entry has put there.

    An entry in capitals matches only capitals, so that `US` leaves `us` alone.
    """
    entries = {_key(written): _marked(spoken) for written, spoken in lexicon.items()}
    if "" in entries:
        raise UserError("the lexicon has an entry for an empty word. Delete it.")
    if not entries:
        return text
    # In a language with spaces, an entry can begin or end only where a piece does.
    piece = re.compile(r"\w+|\s+|." if is_spaced(language) else r"\s+|.")
    lengths = sorted({len(piece.findall(key)) for key in entries}, reverse=True)
    pieces = piece.findall(unicodedata.normalize("NFC", text))
    plain = [" " if x.isspace() else x.replace("’", "'") for x in pieces]
    is_word = [is_spaced(language) and x[0].isalnum() for x in pieces] + [False]
    parts, start = [], 0
    while start < len(pieces):
        spoken, end = pieces[start], start + 1
        for stop in (start + n for n in lengths if start + n <= len(pieces)):
            written = "".join(plain[start:stop])
            found = entries.get(written, entries.get(written.lower()))
            if found is not None and not is_word[start - 1] and not is_word[stop]:
                spoken, end = found, stop
                break
        parts.append(spoken)
        start = end
    return "".join(parts)


def _marked(spoken: str) -> str:
    """Phonemes as they would stand in a text."""
    return f"[[{ipa[1] or ipa[2]}]]" if (ipa := _PHONEMES.fullmatch(spoken)) else spoken


def _key(written: str) -> str:
    written = " ".join(unicodedata.normalize("NFC", written).replace("’", "'").split())
    return written if written.isupper() else written.lower()
