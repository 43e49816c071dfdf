"""Turns written text into the characters that a model learns."""

import re
import unicodedata
from typing import TYPE_CHECKING

from lightning_tts.text.normalization import english, french, german, spanish
from lightning_tts.text.normalization.amounts import spell_amounts
from lightning_tts.text.normalization.notation import join_digit_groups
from lightning_tts.text.phonemes import to_phonemes

if TYPE_CHECKING:  # The config package would double the time that this module takes to import.
    from lightning_tts.config.schema import TextConfig

_SPELLERS = {
    "de": german.spell_out,
    "en": english.spell_out,
    "es": spanish.spell_out,
    "fr": french.spell_out,
}
_CJK_LANGUAGES = ("ja", "zh", "yue")
_UNSPACED_LANGUAGES = (*_CJK_LANGUAGES, "km", "lo", "my", "th")
_LANGUAGES_THAT_KEEP_DIGITS = ("other", "zu")  # unicode-rbnf's Zulu says other numbers
_TYPOGRAPHY = str.maketrans(
    {"“": '"', "”": '"', "„": '"', "‘": "'", "’": "'", "–": "-", "—": " - ", "…": "..."}
    | dict.fromkeys("\ufeff\u200b\N{SOFT HYPHEN}", "")
    | {ligature: unicodedata.normalize("NFKC", ligature) for ligature in "ﬀﬁﬂﬃﬄﬅﬆ"}
)
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f]")  # colour codes, and an export's padding
# What may be punctuation. An apostrophe inside a word is spelling, and % and & are words.
_MARK = re.compile(r"[^\w\s'%&]|_|(?<!\w)'|'(?!\w)")
# Digits stay digits here, so their marks stay too. CSJ's references hold ・－／＃＆％＠ and ．.
_CJK_MARK = re.compile(
    rf"(?=[\W_])(?![・－／＃＆％＠]|(?<![ぁ-ん])．\w|(?<=\d)[.,:/〜-]\d)(?:{_MARK.pattern})"
)
_SPACE_BY_WIDE_CHARACTER = re.compile(r"(?<=[^\x00-\x7f]) | (?=[^\x00-\x7f])")


def is_spaced(language: str) -> bool:
    """Whether spaces stand between its words."""
    return _base(language) not in _UNSPACED_LANGUAGES


def has_spaced_words(config: "TextConfig") -> bool:
    """Whether a recogniser's words are what spaces separate. Phones are, in any language."""
    return is_spaced(config.language) or config.spaced_units


def prepare_text(text: str, config: "TextConfig", *, keep_punctuation: bool) -> str:
    """The text as the model reads or writes it: all that `config` asks for, in one call."""
    language = config.language
    if not config.normalize:
        text = " ".join(text.split())
    elif not config.phonemes or (text.isupper() and " " in text):
        text = normalize(text, language, keep_punctuation=keep_punctuation)
    else:  # espeak tells "US" from "us" by its case, which says nothing in a text of capitals.
        text = spell_out(text, language)
        text = text if keep_punctuation else _remove_punctuation(text, language)
    return to_phonemes(text, language) if config.phonemes else text


def normalize(text: str, language: str, *, keep_punctuation: bool) -> str:
    """A voice needs punctuation for its pauses; a recogniser is not asked to write it."""
    text = _lower(spell_out(text, language), language)
    return text if keep_punctuation else _remove_punctuation(text, language)


def spell_out(text: str, language: str) -> str:
    """Numbers, signs and abbreviations as words. Case and punctuation stay."""
    text = unicodedata.normalize("NFC", _CONTROLS.sub(" ", text)).translate(_TYPOGRAPHY)
    base = _base(language)
    if base in _CJK_LANGUAGES:
        # The same Shift_JIS bytes decode to either character, depending on the converter.
        text = text.replace("\N{MINUS SIGN}", "\N{FULLWIDTH HYPHEN-MINUS}")
        return _SPACE_BY_WIDE_CHARACTER.sub("", " ".join(text.split()))
    if base not in _LANGUAGES_THAT_KEEP_DIGITS:
        text = " ".join((text if text.isascii() else join_digit_groups(text)).split())
        text = _SPELLERS.get(base, spell_amounts)(text, language)
    return " ".join(text.split())


def _base(language: str) -> str:
    return language.partition("_")[0]


def _lower(text: str, language: str) -> str:
    if _base(language) in _CJK_LANGUAGES:
        return text  # CSJ's references spell letters in capitals.
    if language in ("tr", "az"):
        text = text.replace("I", "ı")
    return text.replace("İ", "i").lower()


def _remove_punctuation(text: str, language: str) -> str:
    marks = _CJK_MARK if _base(language) in _CJK_LANGUAGES else _MARK
    text = " ".join(marks.sub(_space_if_punctuation, text).split())
    return text if is_spaced(language) else _SPACE_BY_WIDE_CHARACTER.sub("", text)


def _space_if_punctuation(match: re.Match[str]) -> str:
    return " " if unicodedata.category(match[0]).startswith("P") else match[0]
