"""The words and the language model that a search uses: from files, or from the training text."""

import re
from pathlib import Path

from lightning_tts.corpora.prepared import CORPUS_FILE, PreparedCorpus
from lightning_tts.decoding.arpa import clean_arpa, unigrams
from lightning_tts.decoding.ngrams import estimate_arpa
from lightning_tts.errors import UserError, warn
from lightning_tts.files import cache_dir, digest, write_text
from lightning_tts.reading import TextError, read_text
from lightning_tts.tasks.base import Task
from lightning_tts.text.normalization.normalize import has_spaced_words

TRAINING_TEXT = "train"  # in place of a file
_NO_WORD = re.compile(r"[#<\[!]|;;;|[,;]*$")  # a comment, or a symbol such as Kaldi's <eps>
# A word, perhaps in quotes or with CMUdict's (2). Counts may follow, or after a space anything.
_LISTED = re.compile(r'"?([^\s,;|/="():]+)"?(?:\(\d\))?(?:(?:[,;|:=] ?"?[\d.]*"?)*|\s+(.+))')
_NUMBER_FIRST = re.compile(r"\d+(?:[.)]?\s+[^\W\d]\S*|[,;:].+)")  # a rank or a count, or a word?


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
        texts = _text_lines(Path(lm)).values()
        arpa = _estimated([_words(written(text), is_spaced) for text in texts])

    # A language model may be in capitals, say.
    vocabulary = {written(word): word for word in (unigrams(arpa) if arpa else [])}
    if words is not None:
        lines = sentences if words == TRAINING_TEXT else [_listed(Path(words))]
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


def _text_lines(path: Path) -> dict[int, str]:
    """Those that are not blank, by their numbers."""
    text = read_text(path)
    if "\\1-grams:" in text:
        raise UserError(f"{path}: is neither plain text nor an ARPA file in UTF-8. Save it so.")
    if not text.strip():
        raise UserError(f"{path}: is empty.")
    return {number: x.strip() for number, x in enumerate(text.split("\n"), 1) if x.strip()}


def _listed(path: Path) -> list[str]:
    """The first field of each line. One line of several words alone is a list of them."""
    lines = {number: x for number, x in _text_lines(path).items() if not _NO_WORD.match(x)}
    first = next(iter(lines.values()), "")
    if len(lines) == 1 and not re.search(r"[\d/]", first):
        return re.split(r"[,;\s]+", first)
    if first.isdigit() and (path.suffix == ".dic" or any("/" in x for x in lines.values())):
        # Hunspell: the number of words, then each with its flags.
        return [line.split()[0].partition("/")[0] for line in list(lines.values())[1:]]
    words, longer = [], None
    for number, line in lines.items():
        if _NUMBER_FIRST.fullmatch(line) or not (match := _LISTED.fullmatch(line)):
            cause = f"expected a word and at most its count or phones, but found {line[:60]!r}"
            raise TextError(path, number, f"{cause}. Write one word a line.")
        words.append(match[1])
        longer = longer or (line if any(map(str.isalpha, match[2] or "")) else None)
    if longer:
        warn(f"{path}: only a line's first word is used, so of {longer[:60]!r} too.")
    return words
