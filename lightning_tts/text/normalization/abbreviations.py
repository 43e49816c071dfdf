"""Expands abbreviations and signs, from the tables of each language."""

import re
from collections.abc import Mapping

from lightning_tts.text.normalization.patterns import any_of, full_stop


class Abbreviations:
    """Those that end in a full stop, in any case. Keys are in lower case, without that stop.

    leading: stand before a name or a phrase, so their stop never ends a sentence.
    trailing: may end one.
    numbering: are abbreviations only before a number, as "no." is.
    """

    def __init__(
        self,
        language: str,
        leading: Mapping[str, str],
        trailing: Mapping[str, str],
        numbering: Mapping[str, str],
    ) -> None:
        self._language = language
        self._words = {**leading, **trailing, **numbering}
        self._trailing = trailing
        anywhere = any_of([*leading, *trailing]).replace(r"\.", r"\. ?")
        self._anywhere = rf"(?<![\w'])(?=\w{{1,6}}\.)(?i:({anywhere}))\.(?=(\w)?)"
        self._numbering = rf"(?<![\w'.])(?i:({any_of(numbering)}))\. ?(?=([A-Z]{{0,2}}\d))"

    def expand_numbering(self, text: str) -> str:
        """Call it while the numbers are still digits."""
        return re.sub(self._numbering, self._expand, text)

    def expand(self, text: str) -> str:
        """Call it after units are spelled out, since "6 ft." is not "Ft. Worth"."""
        return re.sub(self._anywhere, self._expand, text) if "." in text else text

    def _expand(self, match: re.Match[str]) -> str:
        key = match[1].lower().replace(" ", "")
        # "D. H." are initials. And to a regular expression, "ſ" is a case of s.
        if re.fullmatch(r"[A-Z]\. ?[A-Z]", match[1]) or key not in self._words:
            return match[0]
        if match[2]:
            return f"{self._words[key]} "
        stop = full_stop(match, self._language) if key in self._trailing else ""
        return self._words[key] + stop


def spell_signs(text: str, words: Mapping[str, str]) -> str:
    """Replace each sign with its word, unless it is quoted, as in "press [+]"."""
    for sign, word in words.items():
        if sign in text:
            unquoted = rf"(?<!\[){re.escape(sign)}"
            text = re.sub(rf"{unquoted}(?=[.,;:!?)])", f" {word}", text)
            text = re.sub(unquoted, f" {word} ", text)
    return text
