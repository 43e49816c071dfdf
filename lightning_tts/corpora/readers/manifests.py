"""lhotse manifests: cuts, or recordings with supervisions, as JSON lines or JSON, zipped or not."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import soundfile

from lightning_tts.audio.files import match_polarity
from lightning_tts.corpora.corpus import TRAIN, Corpus, CorpusError, Place, Span
from lightning_tts.corpora.readers.annotations import AnnotationRemover
from lightning_tts.corpora.readers.commands import audio_from_command, catted_file
from lightning_tts.corpora.readers.shar import unpack_shard
from lightning_tts.corpora.readers.splits import assign_splits, may_be_trained_on, split_named
from lightning_tts.corpora.readers.text_files import require_size_limit
from lightning_tts.files import atomic_write, cache_dir, digest

MAX_MANIFEST_LINE_BYTES = 64 * 1024**2  # a cut of a whole talk holds all its supervisions
_SUFFIX = re.compile(r"\.jsonl?(\.gz)?$")
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError, AssertionError)

Entry = dict[str, Any]


def _manifests(root: Path) -> list[Path]:
    if root.is_file():
        return [root] if _SUFFIX.search(root.name) else []
    files = sorted(path for path in root.glob("[!.]*") if _SUFFIX.search(path.name))
    cuts = [path for path in files if "cuts" in path.name]
    if any(split_named(path.name) or may_be_trained_on(path.name) for path in cuts):
        return cuts
    return cuts + [path for path in files if "supervisions" in path.name]


def is_manifests(root: Path) -> bool:
    return bool(_manifests(root))


def read_manifests(root: Path, corpus: Corpus) -> None:
    splits = {root: TRAIN} if root.is_file() else assign_splits(corpus, _manifests(root))
    for path, split in splits.items():
        reader = _Reader(corpus, path, split)
        for place, entry in _entries(corpus, path):
            try:
                reader.add(place, entry)
            except _MALFORMED as error:
                cause = f"not a cut or supervision that lhotse wrote ({error!r}); write it again"
                corpus.skip(place, "bad row", cause, split)
        reader.marks.report(corpus, path)


def _entries(corpus: Corpus, path: Path) -> Iterator[tuple[Place, Any]]:
    corpus.watch(path)
    place = Place(str(path))
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            if ".jsonl" not in path.name:
                require_size_limit(path)
                yield from ((place, entry) for entry in json.load(file))
                return
            lines = iter(lambda: file.readline(MAX_MANIFEST_LINE_BYTES), b"")
            for number, line in enumerate(lines, 1):
                place = Place(place.file, number)
                if len(line) == MAX_MANIFEST_LINE_BYTES:
                    raise ValueError(f"the line is over the limit of {len(line):,} bytes")
                if line.strip():
                    yield place, json.loads(line)
    except (OSError, EOFError, ValueError, TypeError, RecursionError, zlib.error) as error:
        raise CorpusError(
            place, f"not a whole lhotse manifest ({error}). Write it again with lhotse."
        ) from None


def _sources(node: Any) -> Iterator[Entry]:
    """Every audio source in an entry, including those of mixed tracks and impulse responses."""
    if isinstance(node, dict):
        if "source" in node and "type" in node:
            yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else []:
        yield from _sources(child)


class _Reader:
    def __init__(self, corpus: Corpus, path: Path, split: str) -> None:
        self.corpus = corpus
        self.folder = path.parent
        self.path = path
        self.split = split
        self.marks = AnnotationRemover()
        self.recordings: dict[str, Entry] = {}
        self.files: dict[str, str] = {}
        if "supervisions" in path.name:
            beside = path.with_name(path.name.replace("supervisions", "recordings"))
            entries = (entry for _, entry in _entries(corpus, beside) if isinstance(entry, dict))
            self.recordings = {entry.get("id", ""): entry for entry in entries}

    @cached_property
    def _shard(self) -> dict[str, Path]:
        return unpack_shard(self.corpus, self.path)

    def add(self, place: Place, entry: Entry) -> None:
        if "recording_id" in entry:
            recording = self.recordings[entry["recording_id"]]
            return self._add_supervision(place, entry, recording, 0.0)
        if "tracks" in entry:
            return self._add_mixture(place, entry)
        source = entry["recording"]["sources"][0]
        if source["type"] == "shar":
            source.update(type="file", source=str(self._shard[entry["id"]]))
        # A cut trimmed to one supervision may also list the neighbours that overlap it.
        inside = [
            part
            for part in entry["supervisions"]
            if part["start"] > -0.01 and part["start"] + part["duration"] < entry["duration"] + 0.01
        ]
        if not inside and not self.corpus.needs_text:
            inside = [entry | {"start": 0.0}]
        if not inside:
            cause = f"{entry['id']}: no supervision lies wholly inside the cut"
            self.corpus.skip(place, "audio with no text", cause, self.split)
        for part in inside:
            self._add_supervision(place, part, entry["recording"], entry["start"])

    def _add_supervision(
        self, place: Place, supervision: Entry, recording: Entry, offset: float
    ) -> None:
        name = str(supervision["id"])
        wanted = supervision.get("channel", 0)
        wanted = wanted if isinstance(wanted, list) else [wanted]
        source = {channel: s for s in recording["sources"] for channel in s["channels"]}[wanted[0]]
        start = max(float(offset + supervision["start"]), 0.0)
        is_plain = all(step["name"] == "Resample" for step in recording.get("transforms") or [])
        if is_plain and (len(wanted) == 1 or wanted == source["channels"]):
            path = self._file(place, source)
            mixes = wanted == source["channels"]
            channel = None if mixes else source["channels"].index(wanted[0])
        else:
            cut = {"id": name, "start": start, "duration": supervision["duration"]}
            cut |= {"channel": wanted, "recording": recording, "type": "MultiCut"}
            path, start, channel = self._render(place, cut), 0.0, None
        self._add_span(place, name, supervision, path, start, channel)

    def _add_mixture(self, place: Place, entry: Entry) -> None:
        path = self._render(place, entry)
        for track in entry["tracks"]:
            for part in track["cut"].get("supervisions", []):
                start = max(track.get("offset", 0.0) + part["start"], 0.0)
                self._add_span(place, f"{entry['id']}-{part['id']}", part, path, start, None)

    def _add_span(
        self, place: Place, name: str, part: Entry, path: str, start: float, channel: int | None
    ) -> None:
        # lhotse's LJSpeech recipe keeps the spelled-out column aside.
        text = (part.get("custom") or {}).get("normalized_text") or part.get("text") or ""
        text = self.marks.clean(str(text))
        speaker = str(part.get("speaker") or "")
        span = Span(start, start + part["duration"], channel)
        self.corpus.add(place, name, path, text, split=self.split, speaker=speaker, span=span)

    def _file(self, place: Place, source: Entry) -> str:
        kind, where = source["type"], source["source"]
        if kind == "command" and (file := catted_file(where)):
            kind, where = "file", file
        if where not in self.files:
            if kind == "command":
                path = audio_from_command(self.corpus, place, where, Path.cwd())
            elif kind == "file":
                bases = [self.folder, Path.cwd(), self.folder.parent, self.folder.parent.parent]
                path = next((b for b in bases if os.path.isfile(b / where)), self.folder) / where
            else:
                cause = f"its audio is of the type {kind!r}. Save it to files."
                raise CorpusError(place, cause)
            self.files[where] = str(path)
        return self.files[where]

    def _render(self, place: Place, entry: Entry) -> str:
        """Let lhotse mix or perturb the audio, once, into the cache."""
        from lhotse.cut.set import deserialize_cut  # slow to import, and seldom needed

        entry = json.loads(json.dumps(entry))  # lhotse modifies its input
        for source in _sources(entry):
            source.update(type="file", source=self._file(place, source))
            self.corpus.watch(source["source"])
        path = cache_dir("audio") / f"{digest(entry)}.wav"
        try:
            cut = deserialize_cut(entry)
            samples = match_polarity(cut.load_audio().T).T.mean(axis=0)
        except Exception as error:  # lhotse's audio errors share no base class
            raise ValueError(str(error).partition("\n")[0]) from None
        with atomic_write(path) as file:
            soundfile.write(file, samples, cut.sampling_rate, format="WAV", subtype="FLOAT")
        return str(path)
