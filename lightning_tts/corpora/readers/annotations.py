"""Removes the annotations that recognition corpora put among their words."""

import re

from lightning_tts.corpora.corpus import Corpus, Place

# CSJ's words carry "+part of speech", which unlike the end of "C++" is never ASCII.
_PART_OF_SPEECH = re.compile(r"(?<=\S)\+[^\x00-\x7f]\S*")
_NON_SPEECH = re.compile(r"(?<!\S)(<[^\s<>]+>|\[[^\s\[\]]+\])(?!\S)")


class AnnotationRemover:
    """Cleans the texts of one file, and reports the marks once."""

    def __init__(self) -> None:
        self._count = 0

    def clean(self, text: str) -> str:
        text, count = _NON_SPEECH.subn("", _PART_OF_SPEECH.sub("", text))
        self._count += count
        return text

    def report(self, corpus: Corpus, file: object) -> None:
        if self._count:
            cause = f"{self._count} marks such as <sp> or [noise] are not speech"
            corpus.note(Place(str(file)), "non-speech marks", cause, "removed")
