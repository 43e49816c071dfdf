"""Text to IPA, through espeak."""

import logging
import re
from functools import cache
from typing import Any

from lightning_tts.errors import UserError, needs_extra

GIVEN_PHONEMES = re.compile(r"\[\[([^\[\]]+)\]\]")  # Piper's notation
_ACCENTS = {"en": "en-us", "fr": "fr-fr", "zh": "cmn"}  # where espeak has no plain code
_PUNCTUATION = re.compile(r"(\s*[.,;:!?¿¡\"«»()\[\]]+\s*|\s+-\s+)")
_DOTTED_LETTERS = re.compile(r"\b(?:[^\W\d]\.){2,}")  # as in "U.S.", whose stops are no pauses
# espeak reads this in place of given phonemes, so that "a" before them, or "'s" after, is right.
_PLACEHOLDER = "fufkum"
_AS_TYPED = str.maketrans({"'": "ˈ", ":": "ː", "g": "ɡ", "ʧ": "tʃ", "ʤ": "dʒ", ".": ""})
# Dictionaries mark stress before a syllable, and espeak before its vowel.
_STRESSED_ONSET = re.compile(r"([ˈˌ])([^aeiouyæɐɑɒɔəɘɚɛɜɝɞɤɨɪɯɵøœɶʉʊʌʏᵻ ]+)")


def to_phonemes(text: str, language: str) -> str:
    """Punctuation stays where it was, and so does what stands between `[[` and `]]`."""
    if given := [_as_espeak_writes(x, language) for x in GIVEN_PHONEMES.findall(text)]:
        placeholder = "[ˈˌ]?".join(re.sub("[ˈˌ]", "", to_phonemes(_PLACEHOLDER, language)))
        around = re.split(
            placeholder, to_phonemes(GIVEN_PHONEMES.sub(_PLACEHOLDER, text), language)
        )
        if len(around) != len(given) + 1:
            raise UserError(f"{text[:80]!r}: phonemes in [[ ]] must stand for whole words.")
        return "".join(a + b for a, b in zip(around, [*given, ""], strict=True))
    parts = _PUNCTUATION.split(_DOTTED_LETTERS.sub(_without_stops, " ".join(text.split())))
    for index in range(0, len(parts), 2):
        if parts[index].strip():
            parts[index] = " ".join(_espeak(language).phonemize([parts[index]], strip=True))
    return " ".join("".join(parts).split())


def _without_stops(letters: re.Match[str]) -> str:
    return letters[0][:-1].upper().replace(".", "-") + "." * (letters.end() == len(letters.string))


def _as_espeak_writes(ipa: str, language: str) -> str:
    ipa = ipa.strip().translate(_AS_TYPED)
    if language.partition("_")[0] == "en":
        ipa = ipa.replace("r", "ɹ").replace("ɝ", "ɜː")
    return _STRESSED_ONSET.sub(r"\2\1", ipa)


def espeak_voice(language: str) -> str:
    return _ACCENTS.get(language, language.replace("_", "-").lower())


@cache
def _espeak(language: str) -> Any:
    with needs_extra("phonemes", "a voice that reads phonemes"):
        import espeakng_loader
        from phonemizer.backend import EspeakBackend
        from phonemizer.backend.espeak.wrapper import EspeakWrapper
    EspeakWrapper.set_library(espeakng_loader.get_library_path())
    EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    quiet = logging.Logger("espeak", logging.ERROR)  # It warns whenever two words run together.
    name = espeak_voice(language)
    try:
        return EspeakBackend(name, with_stress=True, language_switch="remove-flags", logger=quiet)
    except RuntimeError as error:
        raise UserError(f"text.language={language}: {error}. Set text.phonemes=false.") from None
