"""A corpus's text files: their limits, their encoding, and their place in its cache."""

from pathlib import Path

from lightning_tts.corpora.corpus import Corpus, CorpusError, Place
from lightning_tts.reading import TextError, read_text, require_size

MAX_LINE_CHARACTERS = 20_000
MAX_FILE_BYTES = 2 * 10**9
_NAME_THE_ENCODING = (
    ", or name its encoding, as in data.encoding=cp1252 (Western Windows), data.encoding=cp932 "
    "(Japanese Windows) or data.encoding=utf-16-le"
)


def read_corpus_text(corpus: Corpus, path: Path, usual_encoding: str | None = None) -> str:
    """The whole text. A file that cannot be read refuses the corpus."""
    corpus.watch(path)
    try:
        return read_text(
            path,
            max_bytes=MAX_FILE_BYTES,
            max_line_characters=MAX_LINE_CHARACTERS,
            encoding=corpus.config.encoding or usual_encoding,
            encoding_advice=_NAME_THE_ENCODING,
        )
    except TextError as error:
        raise CorpusError(Place(str(path), error.line), error.cause) from None


def read_lines(
    corpus: Corpus, path: Path, usual_encoding: str | None = None
) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    lines = read_corpus_text(corpus, path, usual_encoding).split("\n")
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip()]


def read_transcript(corpus: Corpus, path: Path) -> str:
    """The text of one utterance that has a file to itself."""
    return " ".join(line.strip() for _, line in read_lines(corpus, path))


def require_size_limit(path: Path) -> None:
    """For a file that another library reads at once."""
    try:
        require_size(path, path.stat().st_size, MAX_FILE_BYTES)
    except TextError as error:
        raise CorpusError(Place(str(path)), error.cause) from None
