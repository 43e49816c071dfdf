"""Checks the speakers' names, and keeps the utterances of those in `data.speakers`."""

import math
import unicodedata
from collections import Counter, defaultdict
from difflib import get_close_matches

from lightning_tts.config.units import format_seconds
from lightning_tts.corpora.corpus import TEST, Corpus, CorpusError, Place, kind_of, speaker_name
from lightning_tts.log import counted, listed, printable

_MAX_NAMES_SHOWN = 120  # all of VCTK's


def speakers_of(corpus: Corpus) -> set[str]:
    return {utterance.speaker for utterance in corpus.utterances.values()} - {""}


def chosen_speakers(corpus: Corpus) -> set[str]:
    return set(map(speaker_name, corpus.config.speakers))


def note_similar_speakers(corpus: Corpus) -> None:
    spellings = defaultdict(list)
    for name in sorted(speakers_of(corpus)):
        spellings[unicodedata.normalize("NFKC", name).casefold().strip(".")].append(repr(name))
    for names in spellings.values():
        if len(names) > 1:
            cause = f"{listed(names)}: if they are one speaker, spell the name one way"
            corpus.note(Place(corpus.config.root or ""), "similar speakers", cause, "kept apart")


def require_speakers(corpora: list[Corpus]) -> None:
    config = corpora[0].config
    known = sorted(set().union(*map(speakers_of, corpora)))
    if not (unknown := sorted(chosen_speakers(corpora[0]).difference(known))):
        return
    if known:
        # The likeliest first, since a long list is cut short.
        names = dict.fromkeys([*get_close_matches(unknown[0], known), *known])
        remedy = f"The speakers are {listed(list(names), _MAX_NAMES_SHOWN)}."
    else:
        remedy = "It names no speakers, so remove the setting."
    cause = f"data.speakers names {listed(unknown)}, which the corpus does not have. {remedy}"
    raise CorpusError(Place(config.root or ""), printable(cause))


def keep_speakers(corpus: Corpus) -> None:
    wanted = chosen_speakers(corpus)
    before = Counter(utterance.split for utterance in corpus.utterances.values())
    others = [u for u in corpus.utterances.values() if u.speaker not in wanted]
    for utterance in others:
        del corpus.utterances[utterance.id]
    for split, count in Counter(utterance.split for utterance in others).items():
        length = format_seconds(sum(u.duration for u in others if u.split == split))
        cause = f"data.speakers leaves out {counted(count, 'utterance')} ({length})"
        if count < before[split]:
            corpus.explain(split, cause)
        else:
            corpus.reasons.pop(split, None)
            place = Place(corpus.config.root or "")
            corpus.note(place, "other speakers", f"{cause}: the whole {split} set", "not used")
        # A skipped row's speaker is not known, so the chosen ones are charged their share.
        # A test set is rather called partial than whole.
        rounded = math.ceil if kind_of(split) == TEST else round
        share = rounded(corpus.lost.count(split) * (1 - count / before[split]))
        corpus.lost = [name for name in corpus.lost if name != split] + [split] * share
