"""VCTK: `txt/p225/p225_001.txt`, and its audio under `wav48` or `wav48_silence_trimmed`."""

from collections import Counter
from pathlib import Path

from lightning_tts.corpora.corpus import Corpus, Place
from lightning_tts.corpora.readers.clips import Clips
from lightning_tts.corpora.readers.text_files import read_transcript

_AUDIO_FOLDERS = ("wav48_silence_trimmed", "wav48")


def is_vctk(root: Path) -> bool:
    return (root / "txt").is_dir() and any((root / name).is_dir() for name in _AUDIO_FOLDERS)


def read_vctk(root: Path, corpus: Corpus) -> None:
    folder = next(root / name for name in _AUDIO_FOLDERS if (root / name).is_dir())
    clips = Clips(corpus, folder)
    unused = dict(clips.paths)
    for path in corpus.walk(root / "txt"):
        if path.suffix.lower() != ".txt":
            continue
        place = Place(str(path))
        # Release 0.92 has two microphones, and some speakers lack the second.
        found = (clips.find(path.stem + ending) for ending in ("", "_mic1", "_mic2"))
        if clip := next(filter(None, found), None):
            unused.pop(clip.id, None)
            text = read_transcript(corpus, path)
            corpus.add(place, path.stem, clip.path, text, speaker=path.parent.name)
        else:
            cause = f"{path.stem}: the audio file is missing from {folder}; add it"
            corpus.skip(place, "unreadable audio", cause)
    for speaker, count in Counter(path.parent for path in unused.values()).items():
        cause = f"{count} files have no text, or are a second microphone's"
        corpus.note(Place(str(speaker)), "audio with no text", cause, "not used")
