"""Timed words as SubRip (.srt) subtitles."""

from lightning_tts.decoding.words import Word
from lightning_tts.inference.recognizer import Transcript

_MAX_CUE_CHARACTERS, _MAX_GAP_SECONDS = 42, 0.8


def to_srt(transcript: Transcript) -> str:
    cues: list[Word] = []
    for word in transcript.words:
        is_near = cues and word.start - cues[-1].end <= _MAX_GAP_SECONDS
        if is_near and len(text := cues[-1].text + word.space + word.text) <= _MAX_CUE_CHARACTERS:
            cues[-1] = Word(text, cues[-1].start, word.end)
        else:
            cues.append(word)
    return "\n".join(
        f"{number}\n{_clock(cue.start)} --> {_clock(cue.end)}\n{cue.text}\n"
        for number, cue in enumerate(cues, 1)
    )


def _clock(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d},{milliseconds:03d}"
