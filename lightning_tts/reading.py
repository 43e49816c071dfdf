"""The one way to read a user's text: a transcript, script, lexicon, word list or language model."""

import bz2
import codecs
import gzip
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes

from lightning_tts.errors import UserError

MAX_TEXT_BYTES = 50 * 2**20  # Aligning a text, or counting its n-grams, takes many times its size.
_BLOCK_BYTES = 2**20
_HOLDS_NUL = "holds NUL bytes, so it is binary, or UTF-16 with no byte-order mark"
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# Not `str.splitlines`, which also breaks at characters that a sentence may hold.
_LINE_END = re.compile(r"\r*\n|\r")


class TextError(UserError):
    """A file, or one line of it, is not understood."""

    def __init__(self, source: object, line: int | None, cause: str) -> None:
        super().__init__(f"{source}: {cause}" if line is None else f"{source}:{line}: {cause}")
        self.line, self.cause = line, cause


def is_compressed(path: Path) -> bool:
    """Whether `open_bytes` unpacks it."""
    return path.suffix.lower() in _OPENERS


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked if it is named .gz, .bz2 or .xz."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "filename", None) not in (None, str(path)):
            raise  # about a file that the caller writes
        if cause := getattr(error, "strerror", None):
            raise TextError(path, None, f"cannot be read ({cause}).") from None
        raise TextError(path, None, f"is damaged ({error}). Copy it again.") from None


def require_size(source: object, num_bytes: int, max_bytes: int) -> None:
    """Refuse a file that is too large to be read at once."""
    if num_bytes > max_bytes:
        cause = f"has {num_bytes:,} bytes or more, and the limit is {max_bytes:,} for such a text."
        raise TextError(source, None, f"{cause} Is it the right file? If so, use a part of it.")


def read_text(
    path: Path | None,
    *,
    max_bytes: int = MAX_TEXT_BYTES,
    max_line_characters: int | None = None,
    encoding: str | None = None,
    encoding_advice: str = "",
) -> str:
    """The text of a file, or of standard input for None. Its lines end in line feeds.

    It is UTF-8, UTF-16 or UTF-32 with a byte-order mark, or else in `encoding`: none is guessed.
    `encoding_advice` ends the message for any other, where a setting can name it.
    """
    source, raw = path or "standard input", bytearray()
    too_long = f"the line has more than the limit of {max_line_characters or 0:,} characters."
    too_long += " Give each utterance a line of its own."
    with open_bytes(path) if path else nullcontext(sys.stdin.buffer) as file:
        require_size(source, path.stat().st_size if path else 0, max_bytes)
        # In blocks, since a pipe or a packed file has no size, and a line may be endless.
        while block := file.read(_BLOCK_BYTES):
            is_endless = len(block) == _BLOCK_BYTES and b"\n" not in block and b"\r" not in block
            if max_line_characters and is_endless:
                raise TextError(source, 1 + raw.count(b"\n"), too_long)
            raw += block
            require_size(source, len(raw), max_bytes)
    named = codecs.lookup(encoding or "utf-8").name
    match = from_bytes(raw, threshold=100, cp_isolation=["utf_8", "utf_16", "utf_32", named]).best()
    text = _LINE_END.sub("\n", raw.decode(named, "replace") if match is None else str(match))
    if match is None or "\0" in text:
        cause = _HOLDS_NUL if "\0" in text else f"is not {named} text"
        line = 1 + text.partition("\0" if "\0" in text else "\ufffd")[0].count("\n")
        raise TextError(source, line, f"{cause}. Save the text as UTF-8{encoding_advice}.")
    if max_line_characters and (long := re.search(f"(?m)^.{{{max_line_characters + 1}}}", text)):
        raise TextError(source, 1 + text.count("\n", 0, long.start()), too_long)
    return text.replace("\ufeff", "")  # Files that were joined keep their byte-order marks.
