"""review.html: the doubtful clips and what was left out, to listen to. It fetches nothing."""

import base64
import io
from collections.abc import Sequence
from html import escape
from pathlib import Path

import soundfile
import torch

from lightning_tts.audio.features import resample
from lightning_tts.audio.files import AudioFile, read_samples, to_mono
from lightning_tts.files import write_text
from lightning_tts.segmentation.recording import Segments, Stretch

MANIFEST = "clips.jsonl"
_MAX_PLAYERS = 150  # of each kind; about 6 MB
_MAX_PLAYED_SECONDS = 15
_MIN_PLAYED_SECONDS = 0.3
_MAX_SHOWN_CHARACTERS = 1000
_RATE_HZ = 16_000
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Clips to review</title>
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; media-src data:">
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 1000px; margin: 2em auto; padding: 0 1em }
td { padding: .3em 1em .3em 0; overflow-wrap: anywhere } td:first-child { white-space: nowrap }
</style><h1>Clips to review</h1>
"""


def describe_left_out(stretch: Stretch) -> str:
    what = f"line {stretch.line}: {stretch.text[:_MAX_SHOWN_CHARACTERS]}"
    if len(stretch.text) > _MAX_SHOWN_CHARACTERS:  # such as the other chapters of a book
        what += f"... ({len(stretch.text):,} characters)"
    what = what if stretch.text else "speech that is not in the text"
    return f"{_clock(stretch.start)}-{_clock(stretch.end)} {what}"


def write_page(path: Path, results: Sequence[Segments]) -> None:
    clips = [(result.audio, clip) for result in results for clip in result.clips]
    doubtful = [(line, *pair) for line, pair in enumerate(clips, 1) if pair[1].doubtful_words]
    doubtful.sort(key=lambda row: -len("".join(row[2].doubtful_words)) / len(row[2].text))
    left_out = [(result.audio, stretch) for result in results for stretch in result.left_out]
    parts = [
        _HEAD,
        f"<h2>Doubtful: {len(doubtful):,} of {len(clips):,} clips</h2>",
        "<p>They are in the corpus, and the recogniser disagrees with the marked words. If one is "
        f"wrong, mend or delete its line in {MANIFEST}.</p><table>",
    ]
    for place, (line, audio, clip) in enumerate(doubtful):
        text = " ".join(
            f"<mark>{escape(word)}</mark>" if word in clip.doubtful_words else escape(word)
            for word in clip.text.split()
        )
        parts.append(_row(audio, clip, f"Line {line}: {text}", place < _MAX_PLAYERS))
    parts.append(f"</table><h2>Left out: {len(left_out):,} stretches</h2><table>")
    for place, (audio, stretch) in enumerate(left_out):
        text = escape(describe_left_out(stretch).partition(" ")[2])
        parts.append(_row(audio, stretch, text, place < _MAX_PLAYERS))
    write_text(path, "\n".join([*parts, "</table></html>\n"]))


def _row(audio: AudioFile, stretch: Stretch, text_html: str, has_player: bool) -> str:
    seconds, player = min(stretch.end - stretch.start, _MAX_PLAYED_SECONDS), ""
    if has_player and seconds >= _MIN_PLAYED_SECONDS:
        wave = torch.from_numpy(to_mono(read_samples(audio.path, stretch.start, seconds)))
        mp3 = io.BytesIO()
        soundfile.write(
            mp3, resample(wave, audio.rate_hz, _RATE_HZ).numpy(), _RATE_HZ, format="MP3"
        )
        source = f"data:audio/mpeg;base64,{base64.b64encode(mp3.getvalue()).decode()}"
        player = f'<audio controls preload="none" src="{source}"></audio>'
    place = f"{escape(Path(audio.path).name)}<br>{_clock(stretch.start)}-{_clock(stretch.end)}"
    return f"<tr><td>{place}</td><td>{player}</td><td>{text_html}</td></tr>"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}"
