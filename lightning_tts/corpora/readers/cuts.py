"""lhotse's cuts and supervisions, as utterances."""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lhotse
import numpy as np
import soundfile
import torch
import torchaudio
from lhotse.array import Array, TemporalArray

from lightning_tts.audio.files import to_mono
from lightning_tts.corpora.corpus import Corpus, CorpusError, Place, Span, speed_of
from lightning_tts.corpora.custom_fields import NO_FIELDS, CustomFields
from lightning_tts.corpora.readers.annotations import remove_annotations
from lightning_tts.corpora.readers.commands import audio_from_command, catted_file
from lightning_tts.corpora.readers.csj_manifests import CUTS_LAYOUT, cut_text, is_csj_supervision
from lightning_tts.errors import first_line
from lightning_tts.files import atomic_write, cache_dir, digest, write_bytes

_ON_THE_FLY = {"Speed", "Tempo", "Volume", "Resample"}  # other transforms are rendered once
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, AssertionError)
_TOLERANCE_SECONDS = 0.01


class CutReader:
    """Adds to one split of a corpus. Relative paths are looked for from `folder`."""

    def __init__(self, corpus: Corpus, folder: Path, split: str) -> None:
        self.corpus, self.folder, self.split = corpus, folder, split
        self._files: dict[str, str] = {}

    @contextmanager
    def skipping(self, place: Place) -> Iterator[None]:
        """An entry that lhotse cannot use costs only itself."""
        try:
            yield
        except _MALFORMED as error:
            cause = f"not a cut or supervision that lhotse can use ({error!r}); write it again"
            self.corpus.skip(place, "bad row", cause, self.split)

    def add_cut(self, place: Place, cut: Any) -> None:
        """Each supervision that lies inside the cut becomes an utterance."""
        if not cut.has_recording:
            raise CorpusError(
                place,
                f"the cut {cut.id} has {'stored features and ' * cut.has_features}no audio, which "
                "training makes its features from. Make the cuts again with their recordings.",
            )
        if isinstance(cut, lhotse.cut.MixedCut):
            mix = self._rendered(place, cut)
            for track in cut.tracks:
                for part in [] if track.mute else track.cut.supervisions:
                    part = lhotse.utils.fastcopy(part, id=f"{cut.id}-{part.id}", channel=0)
                    self.add_supervision(place, part, mix, track.offset, track.cut)
            return
        # A cut trimmed to one supervision may also list the neighbours that overlap it.
        end = cut.duration + _TOLERANCE_SECONDS
        inside = [s for s in cut.supervisions if s.start > -_TOLERANCE_SECONDS and s.end < end]
        if not inside and not self.corpus.needs_text:
            inside = [
                lhotse.SupervisionSegment(cut.id, cut.recording_id, 0.0, cut.duration, cut.channel)
            ]
        if not inside:
            cause = f"{cut.id}: no supervision lies wholly inside the cut"
            self.corpus.skip(place, "audio with no text", cause, self.split)
        for part in inside:
            self.add_supervision(place, part, cut.recording, cut.start, cut)

    def add_supervision(
        self, place: Place, part: Any, recording: Any, offset_seconds: float = 0.0, cut: Any = None
    ) -> None:
        """`part`'s times count from `offset_seconds`. It also gets the custom fields of `cut`."""
        start, channels = max(offset_seconds + part.start, 0.0), lhotse.utils.to_list(part.channel)
        source = {c: source for source in recording.sources for c in source.channels}[channels[0]]
        steps = [(type(step).__name__, step) for step in recording.transforms or []]
        is_mix = channels == source.channels
        if any(name not in _ON_THE_FLY for name, _ in steps) or not (is_mix or len(channels) == 1):
            whole = lhotse.MultiCut(part.id, start, part.duration, channels, recording=recording)
            source, start, steps, is_mix = self._rendered(place, whole).sources[0], 0.0, [], True
        if "Tempo" in dict(steps) and not hasattr(torchaudio, "sox_effects"):
            raise CorpusError(
                place,
                "lhotse cannot change the tempo with torchaudio 2.9 or later, which lacks sox's "
                "effects. Make the cuts with perturb_speed.",
            )
        transforms = tuple((name, step.factor) for name, step in steps if name != "Resample")
        speed = speed_of(transforms)
        channel = None if is_mix else source.channels.index(channels[0])
        # lhotse's LJSpeech recipe keeps the spelled-out column aside.
        text = (part.custom or {}).get("normalized_text") or part.text or ""
        if is_csj_supervision(part):
            self.corpus.layout, self.corpus.hold_out_speakers = CUTS_LAYOUT, True
            text = cut_text(part, self.corpus.config.csj.text)
        self.corpus.add(
            place,
            str(part.id),
            self.local_file(place, source.type, source.source),
            remove_annotations(self.corpus, place, str(text)),
            split=self.split,
            speaker=str(part.speaker or ""),
            span=Span(start * speed, (start + part.duration) * speed, channel),
            transforms=transforms,
            custom=self._custom_fields(place, part, cut),
        )

    def _custom_fields(self, place: Place, part: Any, cut: Any) -> CustomFields:
        plain = (getattr(cut, "custom", None) or {}) | (part.custom or {})
        arrays = {}
        for name, value in plain.items():
            if isinstance(value, (np.ndarray, torch.Tensor)):
                value = lhotse.features.io.MemoryRawWriter().store_array(name, np.asarray(value))
            if isinstance(value, (Array, TemporalArray, lhotse.Recording)):
                # As in lhotse, a cut's array is on the time axis of its recording.
                start = max(part.start, 0.0) + (0 if name in (part.custom or {}) else cut.start)
                arrays[name] = self._on_disk(place, value.to_dict()), start, part.duration
        plain = {name: value for name, value in plain.items() if name not in arrays}
        return CustomFields(plain, arrays) if plain or arrays else NO_FIELDS

    def _on_disk(self, place: Place, node: Any) -> Any:
        """The manifest with a local file for each source and array, so lhotse runs no command."""
        if isinstance(node, list):
            return [self._on_disk(place, child) for child in node]
        if not isinstance(node, dict):
            return node
        if "source" in node:
            path = self.local_file(place, node["type"], node["source"])
            self.corpus.watch(path)
            return node | {"type": "file", "source": path}
        if "storage_key" not in node or "shape" not in node:
            return {key: self._on_disk(place, child) for key, child in node.items()}
        if isinstance(node["storage_key"], bytes):
            np.save(saved := io.BytesIO(), Array(**node).load())
            file = _cached(saved.getvalue())
            return Array("numpy_files", str(file.parent), file.name, node["shape"]).to_dict()
        if node["storage_type"] == "kaldiio" and not self.corpus.config.allow_commands:
            cause = "a Kaldi archive may name commands. To trust it, set data.allow_commands=true."
            raise CorpusError(place, cause)
        return node | {"storage_path": self.local_file(place, "file", node["storage_path"] or "")}

    def local_file(self, place: Place, kind: str, where: Any) -> str:
        """The path of a file that holds what a lhotse source of this type names."""
        if kind == "memory":
            return str(_cached(where))
        if kind == "command" and (file := catted_file(where)):
            kind, where = "file", file
        if kind not in ("file", "command"):
            remedy = "Copy its `recording` shard here" if kind == "shar" else "Save it to files"
            raise CorpusError(place, f"its audio is of the type {kind!r}. {remedy}.")
        if where not in self._files:
            bases = [self.folder, Path.cwd(), self.folder.parent, self.folder.parent.parent]
            self._files[where] = os.path.abspath(
                audio_from_command(self.corpus, place, where, Path.cwd())
                if kind == "command"
                else next((b for b in bases if os.path.exists(b / where)), self.folder) / where
            )
        return self._files[where]

    def _rendered(self, place: Place, cut: Any) -> Any:
        """A recording in the cache of what lhotse has mixed or reverberated."""
        entry = self._on_disk(place, cut.to_dict())
        path = cache_dir("audio") / f"{digest(entry)}.wav"
        try:
            samples = to_mono(lhotse.serialization.deserialize_item(entry).load_audio().T)
        except Exception as error:  # lhotse's audio errors share no base class
            raise ValueError(first_line(error)) from None
        with atomic_write(path) as file:
            soundfile.write(file, samples, cut.sampling_rate, format="WAV", subtype="FLOAT")
        return lhotse.Recording.from_file(path)


def _cached(content: bytes) -> Path:
    """Training reads in its own order and in other processes, so it needs a file."""
    path = cache_dir("audio") / hashlib.sha256(content).hexdigest()[:32]
    if not path.exists():
        write_bytes(path, content)
    return path
