"""The one place where transcripts are decoded and split into lines."""

import codecs
import re
from pathlib import Path

from charset_normalizer import from_bytes

from lightning_tts.corpora.corpus import Corpus, CorpusError, Place

MAX_LINE_CHARACTERS = 20_000
MAX_FILE_BYTES = 2 * 10**9
_BLOCK_BYTES = 2**20  # far more than the longest line takes in any encoding
_NAME_THE_ENCODING = (
    ", or name its encoding, as in data.encoding=cp1252 (Western Windows) or data.encoding=cp932 "
    "(Japanese Windows)"
)
# Not `str.splitlines`, which also breaks at characters that a sentence may hold.
_LINE_END = re.compile(r"\r*\n|\r")


def read_lines(
    corpus: Corpus, path: Path, usual_encoding: str | None = None
) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    corpus.watch(path)
    try:
        raw = _read_within_limits(path)
    except OSError as error:
        raise CorpusError(Place(str(path)), f"cannot be read ({error.strerror}).") from None
    text = _decode(raw, path, corpus.config.encoding or usual_encoding, _NAME_THE_ENCODING)
    # Files that were joined keep their byte-order marks.
    lines = list(enumerate(_LINE_END.split(text.replace("\ufeff", "")), 1))
    for number, line in lines:
        if len(line) > MAX_LINE_CHARACTERS:
            raise _line_too_long(path, number)
        if "\0" in line:
            raise CorpusError(
                Place(str(path), number),
                "holds NUL bytes, so it is binary, or UTF-16 with no byte-order mark. "
                "Save it as UTF-8 text, or set data.encoding=utf-16-le.",
            )
    return [(number, line) for number, line in lines if line.strip()]


def read_transcript(corpus: Corpus, path: Path) -> str:
    """The text of one utterance that has a file to itself."""
    return " ".join(line.strip() for _, line in read_lines(corpus, path))


def decode_unicode(raw: bytes, source: object) -> str:
    """For text that is no part of a corpus, where no setting can name another encoding."""
    return _LINE_END.sub("\n", _decode(raw, source, None, ""))


def require_size_limit(path: Path) -> None:
    """For a file that is read at once."""
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        cause = f"has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Use a part of it."
        raise CorpusError(Place(str(path)), cause)


def _read_within_limits(path: Path) -> bytes:
    """In blocks, so that an endless line is refused before it is read."""
    require_size_limit(path)
    blocks: list[bytes] = []
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            if len(block) == _BLOCK_BYTES and b"\n" not in block and b"\r" not in block:
                raise _line_too_long(path, 1 + sum(earlier.count(b"\n") for earlier in blocks))
            blocks.append(block)
    return b"".join(blocks)


def _line_too_long(path: Path, number: int) -> CorpusError:
    return CorpusError(
        Place(str(path), number),
        f"the line has more than the limit of {MAX_LINE_CHARACTERS:,} characters. "
        "Give each utterance a line of its own.",
    )


def _decode(raw: bytes, path: object, named_encoding: str | None, more_advice: str) -> str:
    named = codecs.lookup(named_encoding or "utf-8").name
    match = from_bytes(raw, threshold=100, cp_isolation=["utf_8", "utf_16", "utf_32", named]).best()
    if match is None:
        before_error = raw.decode(named, "replace").partition("\ufffd")[0]
        raise CorpusError(
            Place(str(path), len(_LINE_END.split(before_error))),
            f"is not {named} text. Save the file as UTF-8{more_advice}.",
        )
    return str(match)
