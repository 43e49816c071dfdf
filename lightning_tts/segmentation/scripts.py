"""Finds a recording's script, and reads it without the marks of print that nobody says."""

import re
import unicodedata
from pathlib import Path

from lightning_tts.alignment.script import ALWAYS, Line
from lightning_tts.audio.files import AUDIO_SUFFIXES
from lightning_tts.corpora.readers.sidecars import LANGUAGE_TAG, SUBTITLE_SUFFIXES
from lightning_tts.corpora.readers.subtitles import BAD_CUE, parse_subtitles
from lightning_tts.errors import UserError, warn
from lightning_tts.log import logger
from lightning_tts.reading import TextError, read_text

_SUFFIXES = (*SUBTITLE_SUFFIXES, ".txt")  # in order of preference
_NUMBERING = "apt art ch ext fig no nos op pp sec ver vol".split()  # as in No.3
_NOT_NUMBERING = "".join(rf"(?<!\b{word}\.)" for word in _NUMBERING)
_UNSPOKEN = re.compile(
    rf"""\[(?:\d+(?:[,–-]\ ?\d+)*|[a-z*]|(?:note|page|pg|p)\.?\ ?\d+|[a-z\ ]+\ needed|edit|sic)\]
    | (?<=[^\W\d]{{2}}[.,;:!?]){_NOT_NUMBERING}\d{{1,3}}(?!\S)  # a footnote's number: modern.3
    | (?<=[^\W\d][.,;:!?]["”’)]|[^\W\d]["”)][.,;:!?])\d{{1,3}}(?!\S)
    | (?:(?<=[^\W\d]{{3}})|(?<=[.,;:!?"”’)]))[⁰¹²³⁴-⁹]+  # raised, but not the power in km²
    | (?<![^\W_])_+ | _+(?![^\W_]) | \*+(?=\w) | (?<=[^\s*])\*+ | [†‡]  # emphasis, and daggers""",
    re.IGNORECASE | re.VERBOSE,
)
_BROKEN_WORD = re.compile(r"\b([^\W\d]+)[-‐¬\xad] *(\n+) *([^\W\d]+)(\S*) *")


def find_script(audio: Path) -> Path:
    """The text of the same name, with or without a language; or else the folder's one book."""
    if not audio.is_file():
        raise UserError(f"{audio}: there is no such file.")
    files = sorted(x for x in audio.parent.iterdir() if x.is_file() and x.name[0] != ".")
    taken = {_name(x) for x in files if x.suffix.lower() in AUDIO_SUFFIXES}
    texts = [x for suffix in _SUFFIXES for x in files if x.suffix.lower() == suffix]
    if found := [x for x in texts if _name(x) == _name(audio)]:
        found = [x for x in found if x.stem == audio.stem] or found
    else:
        spare = [x for x in texts if _name(x) not in taken]
        found = [x for x in spare if LANGUAGE_TAG.sub("", _name(x)) == _name(audio)]
        found = found or [x for x in spare if x.suffix.lower() == ".txt"]
    if len({LANGUAGE_TAG.sub(r".\1", _name(x)) for x in found}) != 1:
        choices = f" It could be {found[0].name} or {found[-1].name}." if found else ""
        raise UserError(
            f"{audio}: has no text of its name beside it.{choices} Save that as {audio.stem}.txt, "
            ".srt or .vtt, or name it with --text."
        )
    if len(found) > 1:
        warn(f"{found[0].name} is used as the text, and {found[1].name} is not.")
    elif found[0].stem != audio.stem:
        logger.info(f"The text of {audio.name} is {found[0].name}.")
    return found[0]


def _name(path: Path) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize("NFC", path.stem).casefold()


def read_script_lines(path: Path) -> list[Line]:
    """The lines of a text, or the cues of subtitles in the order of their times."""
    text = read_text(path)
    if path.suffix.lower() not in SUBTITLE_SUFFIXES:
        lines = _join_broken_words(_UNSPOKEN.sub("", text)).split("\n")
        return [Line(number, line, ALWAYS) for number, line in enumerate(lines, 1)]
    cues, bad_blocks, _ = parse_subtitles(text, path)
    if bad_blocks:
        raise TextError(path, bad_blocks[0].line, f"{BAD_CUE}.")
    return [
        Line(x.place.line or 0, _UNSPOKEN.sub("", x.text), (x.start_ms / 1000, x.end_ms / 1000))
        for x in sorted(cues, key=lambda cue: cue.start_ms)
    ]


def _join_broken_words(text: str) -> str:
    """A word that a line's end divides goes on its first line. Lines keep their numbers."""
    words = set(re.findall(r"\w+", _BROKEN_WORD.sub(" ", text).lower()))

    def join(match: re.Match[str]) -> str:
        first, line_ends, second, rest = match.groups()
        # "well-known" keeps its hyphen, since the text has both parts elsewhere as words.
        is_compound = {first.lower(), second.lower()} <= words or second.istitle()
        hyphen = "-" if is_compound and (first + second).lower() not in words else ""
        return f"{first}{hyphen}{second}{rest}{line_ends}"

    return _BROKEN_WORD.sub(join, text)
