"""Our phonemes, against those that Piper makes for an exported voice."""

import pytest
from piper.phonemize_espeak import EspeakPhonemizer

from lightning_tts import UserError
from lightning_tts.config.schema import TextConfig
from lightning_tts.text.lexicon import parse_lexicon, respell
from lightning_tts.text.normalization.normalize import prepare_text
from lightning_tts.text.phonemes import to_phonemes


def pipers(text, language="en-us"):
    return "".join(*EspeakPhonemizer().phonemize(language, text))


def ours(text):
    return prepare_text(text, TextConfig(phonemes=True), keep_punctuation=True)


@pytest.mark.parametrize(("text", "language"), [("hello there", "en-us"), ("qué año", "es")])
def test_phonemes_are_espeaks_with_the_punctuation_kept(text, language):
    ipa = pipers(text, language)
    assert to_phonemes(f'¿{text}, "{text}"?', language[:2]) == f'¿{ipa}, "{ipa}"?'


@pytest.mark.parametrize(
    ("written", "spoken"),
    [("the US has $2", "the US has two dollars"), ("IT IS HERE", "it is here")],
)
def test_espeak_sees_the_capitals_unless_all_letters_are_capitals(written, spoken):
    assert pipers(spoken.upper()) != pipers(spoken.lower())
    assert ours(written) == pipers(spoken)


def test_the_stops_between_letters_are_no_pauses():
    assert "." not in ours("The U.S. team lands at 5 a.m. today")
    assert ours("It lands at 5 a.m.").endswith("ˈɛm.")


@pytest.mark.parametrize("entry", ["/ʃɪˈvɔːn/", "/ʃɪ.'vɔ:n/", "[[ʃɪvˈɔːn]]"])
def test_a_lexicons_phonemes_stand_for_the_word_as_espeak_would_write_them(entry):
    lexicon = parse_lexicon(f"Siobhan = {entry}", "x")
    found = ours(respell("Is it Siobhan's, or Siobhan?", lexicon, "en"))
    assert found == f"{pipers('Is it')} ʃɪvˈɔːnz, ɔːɹ ʃɪvˈɔːn?"


def test_a_language_that_espeak_lacks_is_refused():
    with pytest.raises(UserError, match=r"text\.phonemes=false"):
        to_phonemes("a", "other")
