"""Names the utterances that share speech, above all across two splits."""

from collections import defaultdict

from lightning_tts.corpora.checks.perturbed_copies import copy_groups
from lightning_tts.corpora.corpus import IN_TWO_SPLITS, Corpus, Problem, Utterance

_MIN_OVERLAP_SECONDS = 0.01


def in_two_splits(first: Utterance, second: Utterance, relation: str) -> Problem:
    cause = (
        f"{second.id} in {second.split} {relation} {first.id} in {first.split} ({first.place}); "
        "remove one, or scores will be too good"
    )
    return Problem(second.place, IN_TWO_SPLITS, cause, "kept in both")


def note_overlaps(corpus: Corpus, utterances: list[Utterance]) -> None:
    tracks = defaultdict(list)
    for utterance in utterances:
        tracks[utterance.audio.path, utterance.channel, utterance.transforms].append(utterance)
    for track in tracks.values():
        first, *rest = sorted(track, key=lambda utterance: utterance.start)
        for second in rest:
            seconds = min(_end(first), _end(second)) - second.start
            if first.split != second.split and 2 * seconds > min(first.duration, second.duration):
                corpus.problems.append(in_two_splits(first, second, "is the same audio as"))
            elif seconds > _MIN_OVERLAP_SECONDS:
                cause = f"{second.id}: overlaps {first.id} by {seconds:.2f} s"
                corpus.note(second.place, "overlap", cause, "kept, each with its own text")
            first = max(first, second, key=_end)


def note_perturbed_copies(corpus: Corpus, utterances: list[Utterance]) -> None:
    twins = copy_groups(utterances)
    firsts: dict[tuple[str, str], Utterance] = {}
    for u in utterances:
        if (
            u.id in twins
            and (first := firsts.setdefault((twins[u.id], u.text), u)).split != u.split
        ):
            corpus.problems.append(in_two_splits(first, u, "is a perturbed twin of"))


def _end(utterance: Utterance) -> float:
    return utterance.start + utterance.file_seconds
