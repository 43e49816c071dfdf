"""Notices a corpus that is not in the language whose words its numbers would be spelled in."""

import re
from collections.abc import Sequence

from unicode_rbnf import RbnfEngine

_SAMPLE_TEXTS = 200
_MIN_LETTERS = 7  # distinct ones; words of fewer ASCII letters are labels
_MIN_MARGIN = 10  # nats; short English texts and names are seldom this much likelier in another
_WORD = re.compile(r"(?:[a-z]|[^\x00-\x7f]){2,}")  # a lone letter belongs to no language
_ENGLISH_WORDS = {"the", "and", "you", "that", "with", "this"}


def other_language(texts: Sequence[str], language: str) -> str | None:
    """The `text.language` that suits most of the texts far better than `language`, if any does."""
    language = language.partition("_")[0]
    sample = (text.lower() for text in texts[:: len(texts) // _SAMPLE_TEXTS + 1])
    # Each word counts once, so that a repeated one does not add up to evidence.
    sentences = [list(dict.fromkeys(words)) for words in map(_WORD.findall, sample) if words]
    vocabulary = " ".join(dict.fromkeys(word for words in sentences for word in words))
    if language == "other" or (vocabulary.isascii() and len({*vocabulary} - {" "}) < _MIN_LETTERS):
        return None
    num_english = sum(not _ENGLISH_WORDS.isdisjoint(words) for words in sentences)
    if language == "en" and 2 * num_english > len(sentences):
        return None  # which spares loading the identifier

    import py3langid

    ranking = dict(py3langid.rank(vocabulary))
    if language not in ranking:
        return None
    best = max(ranking, key=ranking.__getitem__)
    scores = (dict(py3langid.rank(" ".join(words))) for words in sentences)
    if 2 * sum(score[best] - score[language] > _MIN_MARGIN for score in scores) <= len(sentences):
        return None
    return best if best in RbnfEngine.get_supported_languages() else "other"
