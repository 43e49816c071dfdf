"""Keeps held-out speech out of training, and names the segments that overlap."""

from collections import defaultdict
from collections.abc import Container
from itertools import pairwise

from lightning_tts.corpora.checks.perturbed_copies import copy_groups
from lightning_tts.corpora.checks.same_audio import find_same_audio, shared_seconds
from lightning_tts.corpora.corpus import IN_TWO_SPLITS, TRAIN, UNUSED, Corpus, Utterance

_MIN_OVERLAP_SECONDS = 0.01


def leave_out_copies(
    corpus: Corpus, utterances: list[Utterance], settled: Container[str]
) -> list[Utterance]:
    """Training gives up what a held-out set also has. Two `settled` ids are not compared."""
    train = [u for u in utterances if u.split == TRAIN]
    held_out = [u for u in utterances if u.split not in (TRAIN, UNUSED)]
    groups = copy_groups(utterances)
    originals = {(groups[u.id], u.text): u for u in held_out if u.id in groups}
    copies = find_same_audio([u for u in train if u.id not in settled], held_out)
    new = [u for u in held_out if u.id not in settled]
    copies |= find_same_audio([u for u in train if u.id in settled], new)
    left_out = set()
    for u in train:
        twin = None if u.id in settled else originals.get((groups.get(u.id, ""), u.text))
        if other := copies.get(u.id, twin):
            cause = f"{u.id}: is the same speech as {other.id} in {other.split} ({other.place})"
            corpus.note(u.place, IN_TWO_SPLITS, cause, "left out of training")
            corpus.explain(UNUSED, "copies of held-out speech")
            left_out.add(u.id)
    return [u._replace(split=UNUSED) if u.id in left_out else u for u in utterances]


def note_overlaps(corpus: Corpus, utterances: list[Utterance]) -> None:
    tracks = defaultdict(list)
    for utterance in utterances:
        tracks[utterance.audio.path, utterance.channel, utterance.transforms].append(utterance)
    for track in tracks.values():
        for first, second in pairwise(sorted(track, key=lambda utterance: utterance.start)):
            if (seconds := shared_seconds(first, second)) > _MIN_OVERLAP_SECONDS:
                cause = f"{second.id}: overlaps {first.id} by {seconds:.2f} s"
                corpus.note(second.place, "overlap", cause, "kept, each with its own text")
