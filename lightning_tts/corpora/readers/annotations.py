"""Removes the annotations that recognition corpora put among their words."""

import re

from lightning_tts.corpora.corpus import Corpus, Place

# CSJ's words carry "+part of speech", which unlike the end of "C++" is never ASCII.
_PART_OF_SPEECH = re.compile(r"(?<=\S)\+[^\x00-\x7f]\S*")
_NON_SPEECH = re.compile(r"(?<!\S)(<[^\s<>]+>|\[[^\s\[\]]+\])(?!\S)")


def remove_annotations(corpus: Corpus, place: Place, text: str) -> str:
    """The text without `<sp>`, `[noise]` and the like. Each file that has any is reported once."""
    text, count = _NON_SPEECH.subn("", _PART_OF_SPEECH.sub("", text))
    if count and place.file not in corpus.annotated_files:
        corpus.annotated_files.add(place.file)
        corpus.note(place, "annotations", "those such as <sp> or [noise] are not speech", "removed")
    return text
