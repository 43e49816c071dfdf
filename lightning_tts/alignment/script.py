"""A written text as the words to align."""

import math
import re
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import sentencex

from lightning_tts.corpora.checks.language import other_language
from lightning_tts.errors import UserError, warn
from lightning_tts.tasks import CTCTask
from lightning_tts.text.normalization.normalize import spell_out

ALWAYS = (0.0, math.inf)
_SPACED_WORD = re.compile(r"(?:[^\w\s]+ )*\S+(?: [^\w\s%&$€£]+(?= |$))*")  # with its loose marks
_UNSPACED_WORD = re.compile(r"\W*?(?:[A-Za-z0-9]+|\w)[^\w「『（“]*")
_CLAUSE_END = re.compile(r"[,;:—–、，；：.!?。！？]\W*$")


class Break(IntEnum):
    """What follows a word."""

    NONE = 0
    CLAUSE = 1
    LINE = 2  # in a text that is wrapped, this means nothing
    SENTENCE = 3


class ScriptWord(NamedTuple):
    text: str  # as written
    tokens: list[int]  # none if the recogniser cannot write any of it
    break_after: Break
    line: int
    cue_seconds: tuple[float, float]


class Line(NamedTuple):
    number: int
    text: str
    cue_seconds: tuple[float, float]  # when a subtitle shows it


def read_script(text: str, task: CTCTask) -> list[ScriptWord]:
    lines = [Line(number, line, ALWAYS) for number, line in enumerate(text.split("\n"), 1)]
    return script_of_lines(lines, task, "the text")


def script_of_lines(lines: list[Line], task: CTCTask, source: object) -> list[ScriptWord]:
    """An empty line ends a paragraph."""
    unknown: set[str] = set()
    config, guessed = task.config.text, None
    if config.language == "other" and config.normalize and task.symbols.unknown("1"):
        # The model cannot write digits, so they are spelt in the language that the text is in.
        guessed = other_language([line.text for line in lines], "en") or "en"

    @cache
    def encode(word: str) -> list[int]:
        spoken = task.normalize_text(spell_out(word, guessed) if guessed else word)
        for character in task.symbols.unknown(spoken.replace(" ", "")):
            if plain := task.symbols.stand_in(character):
                spoken = spoken.replace(character, plain)
            else:
                unknown.add(character)
        tokens = task.symbols.encode(spoken)
        is_whole = not any(map(str.isdigit, task.symbols.unknown(spoken)))
        return tokens if is_whole and task.symbols.decode(tokens) else []

    pattern = _SPACED_WORD if task.is_spaced else _UNSPACED_WORD
    words: list[ScriptWord] = []
    paragraph: list[ScriptWord] = []
    for number, line, cue_seconds in [*lines, Line(0, "", ALWAYS)]:
        found = [word.strip() for word in pattern.findall(" ".join(line.split()))]
        for place, word in enumerate(found, 1):
            kind = Break.CLAUSE if _CLAUSE_END.search(word) else Break.NONE
            kind = Break.LINE if place == len(found) else kind
            paragraph.append(ScriptWord(word, encode(word), kind, number, cue_seconds))
        if not line.strip():
            words += _with_sentence_ends(paragraph, task)
            paragraph = []
    if not any(word.tokens for word in words):
        raise UserError(f"{source}: has no word that this recogniser can write.")
    if unknown:
        warn(
            f"this recogniser cannot write {''.join(sorted(unknown))[:80]!r}, which is passed over."
        )
    return words


def _with_sentence_ends(words: list[ScriptWord], task: CTCTask) -> list[ScriptWord]:
    space = " " if task.is_spaced else ""
    language = task.config.text.language.partition("_")[0].replace("other", "en")
    ends, length = set(), 0
    for sentence in sentencex.segment(language, space.join(word.text for word in words)):
        length += len("".join(sentence.split()))
        ends.add(length)
    marked, length = [], 0
    for word in words:
        length += len("".join(word.text.split()))
        marked.append(word._replace(break_after=Break.SENTENCE) if length in ends else word)
    return marked
