"""Written text as the sentences that a voice is given."""

import re
import textwrap
import unicodedata
from typing import NamedTuple

import sentencex

from lightning_tts.config.schema import TextConfig
from lightning_tts.errors import UserError, warn
from lightning_tts.text.normalization.normalize import is_spaced, prepare_text, spell_out
from lightning_tts.text.phonemes import GIVEN_PHONEMES
from lightning_tts.text.symbols import Symbols

MAX_CHARACTERS = 200  # attention loses its way in texts longer than it was trained on
CAP_SECONDS = 1.5  # A sentence that never stops is cut after this, plus its `cap_seconds`.
# Best first. sentencex leaves a quotation whole, however many sentences it holds.
_BREAKS = [r"(?<=[.!?] )|(?<=[。！？])", r"(?<=[,;:،؛] )|(?<=[、，；：])"]
# SSML, HTML, or a link in Markdown.
_MARKUP = re.compile(
    r"</?[A-Za-z][\w:-]*(?:\s+[\w:-]+\s*=[^<>]*)?\s*/?>|<[?!][\w-]+|&(?:[a-z]{2,6}|#\d+);|\]\(http"
)
# What begins an item of a list, or a whole heading in Markdown.
_ITEM = re.compile(r"^[ \t]*(?:(\d\d?)[.)] +|[-*•] +|#+ +(.*))", re.MULTILINE)


class Sentence(NamedTuple):
    text: str
    opens_paragraph: bool


def split_sentences(text: str, config: TextConfig, symbols: Symbols) -> list[Sentence]:
    """Prepared, and in known symbols. Warns of every character that it changes or leaves out."""
    if config.normalize and (markup := _MARKUP.search(text)):
        line = 1 + text.count("\n", 0, markup.start())
        raise UserError(
            f"line {line} of the text has the markup {markup[0][:60]!r}, which a voice does not "
            "follow. Give plain text. A blank line makes a longer pause."
        )
    if not config.phonemes and (given := GIVEN_PHONEMES.search(text)):
        raise UserError(
            f"this voice reads letters, so it cannot say the phonemes {given[1][:60]!r}. Respell "
            "the word in letters, or use a voice that reads phonemes, such as `english`."
        )
    sentences: list[Sentence] = []
    unknown: set[str] = set()
    for paragraph in re.split(r"\n\s*\n", text):
        items = _items(paragraph) if config.normalize else [paragraph]
        lines = [line for item in items for line in _split(item, config)]
        lines = [prepare_text(line, config, keep_punctuation=True) for line in lines]
        unknown.update(symbols.unknown("".join(lines)))
        lines = [_to_known_symbols(line, symbols, config.language) for line in lines]
        lines = [line for line in lines if any(map(str.isalnum, line))]
        sentences += [Sentence(line, number == 0) for number, line in enumerate(lines)]
    if not sentences:
        known = "".join(name for name in symbols.names if len(name) == 1)
        raise UserError(
            f"there is nothing to say in {text[:80]!r}. This voice knows {known[:100]!r}."
        )
    changed = {character for character in unknown if symbols.stand_in(character)}
    if left_out := "".join(sorted(unknown - changed)):
        warn(f"this voice was not trained on {left_out!r}, which it leaves out.")
    if accented := "".join(sorted(changed)):
        warn(f"this voice was not trained on {accented!r}, which it speaks without the accent.")
    return sentences


def _items(paragraph: str) -> list[str]:
    """A heading, and each item of a list, is spoken apart. An item's number stays with it."""
    # A wrapped line may begin with a number or a dash by chance, but hardly two lines.
    numbers = [number for number, _ in _ITEM.findall(paragraph)]
    if len(numbers) < 2 and numbers != ["1"] and not _ITEM.match(paragraph.lstrip()):
        return [paragraph]
    apart = _ITEM.sub(lambda x: f"\n\n{x[1]}, " if x[1] else f"\n\n{x[2] or ''}\n\n", paragraph)
    return apart.split("\n\n")


def _split(paragraph: str, config: TextConfig) -> list[str]:
    # Spelling out comes first: it removes the stops of abbreviations and ordinals that sentencex
    # does not know, and a sentence's length is that of its words.
    if config.normalize:
        paragraph = spell_out(paragraph, config.language)
    sentences = sentencex.segment(config.language.partition("_")[0], " ".join(paragraph.split()))
    return [line for sentence in sentences for line in _shorten(sentence, _BREAKS)]


def _shorten(text: str, breaks: list[str]) -> list[str]:
    """Cut a long text at the first kind of break, what is still long at the next, then anywhere."""
    if not breaks:
        return textwrap.wrap(text, MAX_CHARACTERS, break_on_hyphens=False)
    lines = [""]
    for part in re.split(breaks[0], text):
        if len(lines[-1] + part) > MAX_CHARACTERS:
            lines.append("")
        lines[-1] += part
    return [short for line in lines for short in _shorten(line, breaks[1:])]


def _to_known_symbols(line: str, symbols: Symbols, language: str) -> str:
    """A sign or mark that is left out from between two words leaves a space."""
    stand_ins = {character: symbols.stand_in(character) for character in symbols.unknown(line)}
    signs = [c for c in stand_ins if unicodedata.category(c)[0] in "PS" and c != "'"]
    if signs and is_spaced(language):
        line = re.sub(rf"(?<=\S)[{re.escape(''.join(signs))}]+(?=(\w)?)", _gap, line)
    return " ".join(line.translate({ord(c): new for c, new in stand_ins.items()}).split())


def _gap(match: re.Match[str]) -> str:
    return " " if match[1] else ""


def cap_seconds(character: str) -> float:
    """What a character adds to its sentence's cap. A CJK one stands for a syllable or two."""
    return 0.5 if character >= "\u3000" else 0.2
