"""Audio files, each beside a transcript or subtitles of the same name.

A subfolder is a speaker, as for the Montreal Forced Aligner, unless it is named for a split.
"""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from lightning_tts.audio.files import AUDIO_SUFFIXES
from lightning_tts.corpora.corpus import Corpus, CorpusError, Place, Span
from lightning_tts.corpora.readers.clips import AUDIO_FOLDERS, Clip, Clips
from lightning_tts.corpora.readers.splits import split_named, splits_by_folder
from lightning_tts.corpora.readers.subtitles import read_cues
from lightning_tts.corpora.readers.text_files import read_transcript
from lightning_tts.log import listed

SUBTITLE_SUFFIXES = (".srt", ".vtt")
_SUFFIXES = (*SUBTITLE_SUFFIXES, ".txt", ".lab")  # in order of preference
LANGUAGE_TAG = re.compile(r"\.([a-z]{2,3})([-_]\w+)*$")  # as in yt-dlp's talk.en-US.vtt
_MAX_SEARCH_DEPTH = 4
_TIMED_LABELS = re.compile(r"(# )?([\d.]+\s+[\d.]+\s+\S+\s*){3}")


def is_sidecars(root: Path) -> bool:
    """Whether some audio file below `root` has a text beside it."""
    for depth in range(_MAX_SEARCH_DEPTH):
        files = root.glob("[!.]*/" * depth + "[!.]*.*")
        names = [os.path.splitext(unicodedata.normalize("NFC", str(x)).casefold()) for x in files]
        stems = {stem for stem, suffix in names if suffix in _SUFFIXES}
        stems |= {LANGUAGE_TAG.sub("", stem) for stem in stems}
        if any(stem in stems for stem, suffix in names if suffix in AUDIO_SUFFIXES):
            return True
    return False


def read_sidecars(root: Path, corpus: Corpus) -> None:
    """Add each clip with its text, or each cue of its subtitles."""
    clips = Clips(corpus, root)
    transcripts = _find_transcripts(corpus, clips)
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


def _find_transcripts(corpus: Corpus, clips: Clips) -> dict[Clip, Path]:
    """A text with the clip's own name is preferred to one that adds a language to it."""
    found: dict[Clip, list[tuple[str, Path]]] = defaultdict(list)
    files = [path for path in corpus.walk(clips.root) if path.suffix.lower() in _SUFFIXES]
    for path in sorted(files, key=lambda path: _SUFFIXES.index(path.suffix.lower())):
        name = clips.id_of(path.with_suffix(""))
        clip, language = clips.find(name), ""
        if clip is None and (tag := LANGUAGE_TAG.search(name)):
            clip, language = clips.find(name[: tag.start()]), tag[1]
        if clip and clip.path.parent == path.parent:
            found[clip].append((language, path))
        else:
            cause = "no audio file beside it has its name"
            corpus.note(Place(str(path)), "text with no audio", cause, "not used")
    for clip, texts in found.items():
        texts.sort(key=lambda text: text[0])
        (language, first), *others = texts
        if language and language != texts[-1][0]:
            raise CorpusError(
                Place(str(clip.path)),
                f"has texts in several languages ({listed([path.name for _, path in texts])}). "
                "For each recording, keep only the one in the language that is spoken.",
            )
        for _, path in others:
            corpus.note(Place(str(path)), "duplicate", f"{first.name} is preferred", "not used")
    return {clip: texts[0][1] for clip, texts in found.items()}


def _speaker(path: Path) -> str:
    names = [name for name in path.parts[:-1] if name.lower() not in ("data", *AUDIO_FOLDERS)]
    return next((name for name in names if not split_named(name)), "")


def _read_pair(corpus: Corpus, clip: Clip, path: Path, split: str, speaker: str) -> None:
    if path.suffix.lower() in SUBTITLE_SUFFIXES:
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
