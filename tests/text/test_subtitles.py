import unicodedata

import pysubs2
import pytest

from lightning_tts.decoding.words import Word
from lightning_tts.inference.recognizer import Transcript
from lightning_tts.inference.subtitles import to_srt


@pytest.mark.parametrize(
    ("text", "max_letters"), [("音声認識" * 27 + "だ", 21), ("น้ำที่นี่" * 40, 42), ("a{b}" * 30, 42)]
)
def test_text_without_spaces_is_cut_into_lines_that_fit(text, max_letters):
    cues = pysubs2.SSAFile.from_string(to_srt(Transcript(text, [Word(text, 1.0, 21.0)])))
    assert "".join(cue.text for cue in cues) == text
    for cue in cues:
        is_letter = [unicodedata.category(character) != "Mn" for character in cue.text]
        assert is_letter[0] and sum(is_letter) <= max_letters and cue.duration > 1000
    assert [1000, *(cue.end for cue in cues)] == [*(cue.start for cue in cues), 21_000]


def test_a_text_that_came_with_no_times_is_cut_between_its_words():
    text = " ".join(["comparatively"] * 10)
    cues = pysubs2.SSAFile.from_string(to_srt(Transcript(text, [Word(text, 0.0, 9.0)])))
    assert [cue.text.split() for cue in cues] == [["comparatively"] * n for n in (3, 3, 3, 1)]
