"""Audio files, each beside a transcript or subtitles of the same name.

A subfolder is a speaker, as for the Montreal Forced Aligner, unless it is named for a split.
"""

import re
from pathlib import Path

from lightning_tts.audio.files import AUDIO_SUFFIXES
from lightning_tts.corpora.corpus import Corpus, Place, Span
from lightning_tts.corpora.readers.clips import AUDIO_FOLDERS, Clip, Clips
from lightning_tts.corpora.readers.splits import split_named, splits_by_folder
from lightning_tts.corpora.readers.subtitles import read_cues
from lightning_tts.corpora.readers.text_files import read_transcript

_SUBTITLE_SUFFIXES = (".srt", ".vtt")
_SUFFIXES = (*_SUBTITLE_SUFFIXES, ".txt", ".lab")  # in order of preference
_MAX_SEARCH_DEPTH = 4
_TIMED_LABELS = re.compile(r"(# )?([\d.]+\s+[\d.]+\s+\S+\s*){3}")


def is_sidecars(root: Path) -> bool:
    for depth in range(_MAX_SEARCH_DEPTH):
        files = list(root.glob("[!.]*/" * depth + "[!.]*.*"))
        stems = {path.with_suffix("") for path in files if path.suffix.lower() in _SUFFIXES}
        if any(f.with_suffix("") in stems for f in files if f.suffix.lower() in AUDIO_SUFFIXES):
            return True
    return False


def read_sidecars(root: Path, corpus: Corpus) -> None:
    clips = Clips(corpus, root)
    transcripts: dict[Clip, Path] = {}
    files = [path for path in corpus.walk(root) if path.suffix.lower() in _SUFFIXES]
    for path in sorted(files, key=lambda path: _SUFFIXES.index(path.suffix.lower())):
        clip = clips.find(clips.id_of(path.with_suffix("")))
        if clip is None or clip.path.parent != path.parent:
            cause = "no audio file beside it has its name"
            corpus.note(Place(str(path)), "text with no audio", cause, "not used")
        elif (first := transcripts.setdefault(clip, path)) is not path:
            corpus.note(Place(str(path)), "duplicate", f"{first.name} is preferred", "not used")
    untranscribed = [
        clip for clip in map(Clip._make, clips.paths.items()) if clip not in transcripts
    ]
    used = list(transcripts)
    if corpus.needs_text:
        for clip in untranscribed:
            cause = f"no {', '.join(_SUFFIXES)} file beside it has its name"
            corpus.note(Place(str(clip.path)), "audio with no text", cause, "not used")
    else:
        used += untranscribed
    splits = splits_by_folder(corpus, root, [clip.path for clip in used])
    for clip in used:
        split = splits.get(clip.path)
        speaker = _speaker(clip.path.relative_to(root))
        if split and clip in transcripts:
            _read_pair(corpus, clip, transcripts[clip], split, speaker)
        elif split:
            corpus.add(Place(str(clip.path)), *clip, "", split=split, speaker=speaker)


def _speaker(path: Path) -> str:
    names = [name for name in path.parts[:-1] if name.lower() not in ("data", *AUDIO_FOLDERS)]
    return next((name for name in names if not split_named(name)), "")


def _read_pair(corpus: Corpus, clip: Clip, path: Path, split: str, speaker: str) -> None:
    if path.suffix.lower() in _SUBTITLE_SUFFIXES:
        for cue in read_cues(corpus, path, split):
            name = f"{clip.id}_{cue.start_ms:08d}_{cue.end_ms:08d}"
            span = Span(cue.start_ms / 1000, cue.end_ms / 1000)
            voice = cue.speaker or speaker
            corpus.add(cue.place, name, clip.path, cue.text, split=split, speaker=voice, span=span)
    elif _TIMED_LABELS.match(text := read_transcript(corpus, path)) and path.suffix == ".lab":
        cause = f"{clip.id}: holds timed labels; write the spoken words alone"
        corpus.skip(Place(str(path), 1), "bad row", cause, split)
    else:
        corpus.add(Place(str(path)), *clip, text, split=split, speaker=speaker)
