"""Written text as the sentences that a voice is given."""

import re
import textwrap
from typing import NamedTuple

from lightning_tts.config.schema import TextConfig
from lightning_tts.errors import UserError, warn
from lightning_tts.text.normalize import normalize
from lightning_tts.text.phonemes import to_phonemes
from lightning_tts.text.symbols import Symbols, plain_letter

_MAX_CHARACTERS = 200  # attention loses its way in texts longer than it was trained on
_SENTENCE_END = re.compile(r"(?<=[.!?]) |(?<=[.!?][\"')»]) |(?<=[。！？])")


class Sentence(NamedTuple):
    text: str
    opens_paragraph: bool


def split_sentences(text: str, config: TextConfig, symbols: Symbols) -> list[Sentence]:
    """Normalised, and in known symbols. Warns of every character that it changes or leaves out."""
    sentences, unknown = [], {}
    for paragraph in re.split(r"\n\s*\n", text):
        # Only after normalisation is a full stop the end of a sentence, and not part of "Dr.".
        parts = _SENTENCE_END.split(normalize(paragraph, config.language, keep_punctuation=True))
        lines = []
        for line in (line for part in parts for line in _shorten(part)):
            line = to_phonemes(line, config.language) if config.phonemes else line
            for character in symbols.unknown(line):
                plain = plain_letter(character)
                unknown[character] = "" if symbols.unknown(plain) else plain
            lines.append(" ".join(line.translate({ord(c): x for c, x in unknown.items()}).split()))
        lines = [line for line in lines if any(map(str.isalnum, line))]
        sentences += [Sentence(line, number == 0) for number, line in enumerate(lines)]
    if not sentences:
        known = "".join(name for name in symbols.names if len(name) == 1)
        raise UserError(
            f"there is nothing to say in {text[:80]!r}. This voice knows {known[:100]!r}."
        )
    if left_out := "".join(sorted(c for c, stand_in in unknown.items() if not stand_in)):
        warn(f"this voice was not trained on {left_out!r}, which it leaves out.")
    if changed := "".join(sorted(c for c, stand_in in unknown.items() if stand_in)):
        warn(f"this voice was not trained on {changed!r}, which it speaks without the accent.")
    return sentences


def _shorten(sentence: str) -> list[str]:
    """A long sentence is cut between its clauses, and a long clause between its words."""
    lines = [""]
    for clause in re.split(r"(?<=[,;:] )|(?<=、)", sentence):
        if len(lines[-1] + clause) > _MAX_CHARACTERS:
            lines.append("")
        lines[-1] += clause
    return [part for line in lines for part in textwrap.wrap(line, _MAX_CHARACTERS)]
