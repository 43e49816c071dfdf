"""Finds the utterances that hold the same audio as others, whatever their ids and texts."""

import filecmp
import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial

from lightning_tts.audio.files import AudioError, read_samples
from lightning_tts.corpora.checks.fingerprints import fingerprint
from lightning_tts.corpora.corpus import Utterance, stamp

_PROBE_SECONDS, _COMPARED_SECONDS = 0.1, 60


def find_same_audio(
    utterances: Sequence[Utterance], others: Sequence[Utterance], earlier: Mapping[str, str] = {}
) -> dict[str, Utterance]:
    """By id, one of `others` for each utterance that shares most of its audio with it.

    That is a span of the same file or of a copy, or the same samples in any other file.

    Args:
        earlier: The fingerprints of the files of `others`, if those may have moved or changed.
    """
    now = cache(partial(fingerprint, is_audio=True))
    found = _in_same_file(utterances, others, now, earlier)
    rest = [u for u in utterances if u.id not in found]
    paths = {u.id: u.audio.path for u in rest}  # Spans of one file were compared by their times.
    for name, other in _with_same_samples(rest, others).items():
        path = other.audio.path
        if path != paths[name] and earlier.get(path) in (None, now(path)):
            found[name] = other
    return found


def shared_seconds(first: Utterance, second: Utterance) -> float:
    """For two spans of one recording. It is negative if they lie apart."""
    end = min(first.start + first.file_seconds, second.start + second.file_seconds)
    return end - max(first.start, second.start)


def _in_same_file(
    utterances: Sequence[Utterance],
    others: Sequence[Utterance],
    now: Callable[[str], str | None],
    earlier: Mapping[str, str],
) -> dict[str, Utterance]:
    ours, theirs = ({u.audio.num_samples for u in side} for side in (utterances, others))
    by_minute = defaultdict(list)  # of a recording, which may hold thousands of utterances
    for other in others:
        if other.audio.num_samples in ours:
            content = earlier.get(other.audio.path) or now(other.audio.path)
            for minute in _minutes(other):
                by_minute[content, minute].append(other)
    return {
        u.id: other
        for u in utterances
        if u.audio.num_samples in theirs and now(u.audio.path)
        for minute in _minutes(u)
        for other in by_minute.get((now(u.audio.path), minute), ())
        if 2 * shared_seconds(u, other) > min(u.file_seconds, other.file_seconds)
        and (u.channel == other.channel or None in (u.channel, other.channel))
        and _may_be_copy(u.audio.path, other.audio.path)
    }


def _minutes(utterance: Utterance) -> range:
    return range(
        int(utterance.start / 60), int((utterance.start + utterance.file_seconds) / 60) + 1
    )


def _may_be_copy(path: str, other: str) -> bool:
    """A fingerprint covers few bytes, and in clips that are padded those may all be zeros."""
    return path == other or not stamp(other) or filecmp.cmp(path, other, shallow=False)


def _with_same_samples(
    utterances: Sequence[Utterance], others: Sequence[Utterance]
) -> dict[str, Utterance]:
    """Each key is dearer than the one before, and is taken of those that are still alike."""
    keys: list[Callable[[Utterance], Hashable]] = [
        lambda u: round(u.file_seconds * u.audio.rate_hz),
        partial(_hash_of_middle, seconds=_PROBE_SECONDS),
        partial(_hash_of_middle, seconds=_COMPARED_SECONDS),
    ]
    for key in keys:
        ours, theirs = ([(key(u), u) for u in side] for side in (utterances, others))
        shared = {value for value, _ in ours} & {value for value, _ in theirs} - {None}
        utterances, others = ([u for x, u in side if x in shared] for side in (ours, theirs))
    by_key = dict(theirs)
    return {u.id: by_key[value] for value, u in ours if value in shared}


def _hash_of_middle(u: Utterance, seconds: float) -> bytes | None:
    """None for audio that cannot be read, and for a clip that is silent throughout."""
    count = round(u.file_seconds * u.audio.rate_hz)
    skipped_seconds = max(count - round(seconds * u.audio.rate_hz), 0) // 2 / u.audio.rate_hz
    try:
        samples = read_samples(
            u.audio.path, u.start + skipped_seconds, min(seconds, u.file_seconds)
        )
    except AudioError:
        return None
    samples = samples if u.channel is None else samples[:, u.channel]
    return hashlib.sha256(samples.tobytes()).digest() if skipped_seconds or samples.any() else None
