"""The words and the language model that a search uses: from files, or from the training text."""

import re
from pathlib import Path

from lightning_tts.corpora.prepared import CORPUS_FILE, PreparedCorpus
from lightning_tts.corpora.readers.text_files import decode_unicode
from lightning_tts.decoding.arpa import clean_arpa, open_maybe_gzipped, unigrams
from lightning_tts.decoding.ngrams import estimate_arpa
from lightning_tts.errors import UserError, warn
from lightning_tts.files import cache_dir, digest, write_text
from lightning_tts.tasks.base import Task
from lightning_tts.text.normalization.normalize import has_spaced_words

TRAINING_TEXT = "train"  # in place of a file
_MAX_TEXT_BYTES = 50 * 2**20  # Counting n-grams takes about a hundred times that in memory.


def find_vocabulary(
    task: Task, run: Path, words: str | Path | None, lm: str | Path | None
) -> tuple[dict[str, str], Path | None]:
    """Each word as the model writes it and as the language model does, and that model's file."""
    is_spaced = has_spaced_words(task.config.text)
    sentences = _training_sentences(run, is_spaced) if TRAINING_TEXT in (words, lm) else []
    written = task.normalize_text
    arpa = None
    if lm == TRAINING_TEXT:
        arpa = _estimated(sentences)
    elif lm is not None and not (arpa := clean_arpa(Path(lm))):
        arpa = _estimated([_words(written(line), is_spaced) for line in _text_lines(Path(lm))])

    # A language model may be in capitals, say.
    vocabulary = {written(word): word for word in (unigrams(arpa) if arpa else [])}
    if words is not None:
        lines = sentences if words == TRAINING_TEXT else _listed(Path(words))
        listed = sorted(set(map(written, {word for line in lines for word in line})))
        vocabulary = {word: vocabulary.get(word, word) for word in listed}
    vocabulary.pop("", None)
    if lost := [word for word in vocabulary if task.symbols.unknown(word.replace(" ", ""))]:
        warn(f"{len(lost):,} words have symbols that the model lacks, such as {lost[:5]}.")
        vocabulary = {word: vocabulary[word] for word in sorted(vocabulary.keys() - set(lost))}
    if not vocabulary:
        raise UserError(f"{words or lm}: holds no word that this model can write.")
    return vocabulary, arpa


def _training_sentences(run: Path, is_spaced: bool) -> list[list[str]]:
    if not (run / CORPUS_FILE).is_file():
        raise UserError(
            f"{run}: a saved model does not hold its training text. Give the run folder, or a "
            f"file in place of `{TRAINING_TEXT}`."
        )
    return [_words(u.text, is_spaced) for u in PreparedCorpus.load(run / CORPUS_FILE).train]


def _words(text: str, is_spaced: bool) -> list[str]:
    """In a language without spaces, each character counts as a word."""
    return text.split() if is_spaced else list(text.replace(" ", ""))


def _estimated(sentences: list[list[str]]) -> Path:
    arpa = cache_dir("language-models") / f"{digest(sentences)}.arpa"
    if not arpa.exists():
        write_text(arpa, estimate_arpa(sentences))
    return arpa


def _text_lines(path: Path) -> list[str]:
    with open_maybe_gzipped(path) as file:
        raw = file.read(_MAX_TEXT_BYTES + 1)
    if len(raw) > _MAX_TEXT_BYTES:
        raise UserError(f"{path}: is over 50 MB. Use a part, or make an ARPA file with KenLM.")
    text = decode_unicode(raw, path)
    if "\0" in text or "\\1-grams:" in text:
        raise UserError(f"{path}: is neither plain text nor an ARPA file in UTF-8. Save it so.")
    if not text.strip():
        raise UserError(f"{path}: is empty.")
    return [line for line in text.split("\n") if line.strip()]


def _listed(path: Path) -> list[list[str]]:
    """A lexicon's pronunciations, or a count, may follow each word. One line alone is a list."""
    lines = [line.split() for line in _text_lines(path)]
    if len(lines) == 1:
        return [re.split(r"[,;\s]+", " ".join(lines[0]))]
    if long := next((line for line in lines if len(line) > 1 and not line[1].isdigit()), None):
        warn(f"{path}: only a line's first word is used, so of {' '.join(long)[:60]!r} too.")
    return [line[:1] for line in lines]
