"""Decides what becomes of each utterance."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol

from lightning_tts.config.schema import Config, CsjConfig
from lightning_tts.corpora.checks.overlaps import leave_out_copies, note_overlaps
from lightning_tts.corpora.checks.signals import is_silent
from lightning_tts.corpora.corpus import DEV, TRAIN, UNUSED, Corpus, Place, Utterance
from lightning_tts.corpora.preparation import notes, refusals
from lightning_tts.corpora.preparation.earlier_runs import trained_on
from lightning_tts.corpora.preparation.hold_out import hold_out
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.corpora.readers.csj_talks import EVAL_TALKS, TALK_ID
from lightning_tts.text.symbols import Symbols

_UNSEGMENTED_SECONDS = 60
_ODD_PACE_FACTOR = 3.5  # characters a second, against the corpus's median
_HOW_TO_SPLIT = (
    "it looks like a whole recording: cut it into sentences, or list their times in a Kaldi "
    "`segments` file"
)


class CorpusRules(Protocol):
    """The part of a `Task` that filtering needs."""

    config: Config
    symbols: Symbols
    needs_text: ClassVar[bool]
    monitor: ClassVar[str]

    def normalize_text(self, text: str) -> str: ...
    def learn_symbols(self, utterances: Sequence[Utterance]) -> list[str]: ...
    def inherited_symbols(self) -> list[str]: ...
    def find_fault(self, utterance: Utterance) -> str | None: ...


def is_recognizer(task: CorpusRules) -> bool:
    """Whether it is judged by its transcripts, as a user's own task may be too."""
    return task.monitor in ("cer", "wer")


def filter_corpus(
    corpus: Corpus, task: CorpusRules, begun: PreparedCorpus | None = None, *, redraw: bool = False
) -> PreparedCorpus:
    """A `task` that has no symbols yet gets those of the training utterances.

    Args:
        begun: The corpus of a run that has begun. What was decided for it stands, whatever this
            release would decide, for each utterance whose text is unchanged.
        redraw: Draw the validation set again even so.
    """
    config = task.config
    settled = {u.id: u for u in begun.utterances if u.split != UNUSED} if begun else {}
    kept = (_filter_one(corpus, u, task, settled) for _, u in sorted(corpus.utterances.items()))
    utterances = [utterance for utterance in kept if utterance]
    # CSJ's talks are taken as published, which spares reading some 400,000 spans.
    trusted = settled.keys() | {u.id for u in utterances if TALK_ID.match(u.id)}
    utterances = [u for u in utterances if u.id in trusted or _has_sound(corpus, u, task)]
    usable = {u.id for u in utterances if u.split != UNUSED}
    seen = trained_on(config.model.init_from, [u for u in utterances if u.id not in settled])
    drawn = {u.id: u.split for u in begun.utterances} if begun and not redraw else None
    utterances = [_left_out_if_seen(corpus, u) if u.id in seen else u for u in utterances]
    utterances = hold_out(
        utterances, corpus, by_speaker=is_recognizer(task), seen=seen, drawn=drawn
    )
    utterances = leave_out_copies(corpus, utterances, trusted)
    if not task.symbols:
        learned = task.learn_symbols([u for u in utterances if u.split == TRAIN])
        task.symbols = Symbols(list(dict.fromkeys([*task.inherited_symbols(), *learned])))
    faulty = {u.id for u in utterances if u.split != UNUSED and _has_fault(corpus, u, task)}
    utterances = [utterance for utterance in utterances if utterance.id not in faulty]
    used = [utterance for utterance in utterances if utterance.split != UNUSED]
    _note_conversions(corpus, used, config)
    note_overlaps(corpus, used)
    if config.data.csj != CsjConfig() and "CSJ" not in corpus.layout:
        cause = "data.csj is for CSJ's own transcripts, which this corpus does not hold"
        corpus.note(Place(config.data.root or ""), "unused setting", cause, "not used")
    if task.needs_text:
        _note_odd_texts(corpus, used, task.symbols)
    refusal = refusals.for_empty_sets(corpus, used)
    if not begun:
        language = refusals.for_language(corpus, config.text) if task.needs_text else None
        refusal = language or refusal or refusals.for_losses(corpus, usable - faulty)
    return PreparedCorpus(
        corpus.layout,
        utterances,
        task.symbols.names,
        corpus.problems,
        _partial_sets(corpus, used),
        refusal,
        corpus.stamps,
        reasons=corpus.reasons,
    )


def _filter_one(
    corpus: Corpus, utterance: Utterance, task: CorpusRules, settled: Mapping[str, Utterance]
) -> Utterance | None:
    data = task.config.data
    name, split, place, seconds = utterance.id, utterance.split, utterance.place, utterance.duration
    if task.needs_text:
        earlier = settled.get(name)
        if task.config.text.phonemes:
            utterance = utterance._replace(written=notes.UNSPOKEN.sub(" ", utterance.text))
        if earlier and earlier.text == task.normalize_text(utterance.text):
            utterance = utterance._replace(text=earlier.text)
        elif (text := _spoken_text(corpus, utterance, task)) is not None:
            utterance = utterance._replace(text=text)
        else:
            return None
    if split == UNUSED:
        return utterance
    # To drop a hard utterance from a test set would flatter the score.
    if seconds < data.min_utterance_seconds and not utterance.is_test:
        cause = f"{name}: {seconds:.3f} s is under data.min_utterance_seconds"
        corpus.skip(place, "too short", cause, split)
        return None
    if seconds > data.max_utterance_seconds and not utterance.is_test:
        cause = f"{name}: {seconds:.1f} s is over data.max_utterance_seconds"
        remedy = _HOW_TO_SPLIT if seconds > _UNSEGMENTED_SECONDS else "raise that, or split it"
        corpus.note(place, "too long", f"{cause}; {remedy}", "left out")
        corpus.lost.append(split)
        corpus.explain(UNUSED, "longer than data.max_utterance_seconds")
        return utterance._replace(split=UNUSED)
    return utterance


def _spoken_text(corpus: Corpus, utterance: Utterance, task: CorpusRules) -> str | None:
    """The text as the model learns it, or None if the utterance is skipped for its text."""
    name, split, place, text = utterance.id, utterance.split, utterance.place, utterance.text
    if task.config.text.normalize and not task.config.text.spaced_units:
        if note := notes.UNSPOKEN.search(text):
            corpus.note(place, "bracketed note", f"{name}: {note[0]} is not speech", "removed")
            text = notes.UNSPOKEN.sub(" ", text)
        if note := notes.DOUBTFUL.search(text):
            cause = f"{name}: delete the brackets of {note[0]} if it is spoken, or else all of it"
            corpus.skip(place, "words in brackets", cause, split)
            return None
    if any(map(str.isalnum, text := task.normalize_text(text))):
        return text
    # CSJ's fluent text leaves some references empty, in validation too.
    if (utterance.is_test or (split == DEV and TALK_ID.search(name))) and is_recognizer(task):
        cause = f"{name}: the text has no words"
        corpus.note(place, "empty reference", cause, "scored; any word heard is an insertion")
        return ""
    corpus.skip(place, "empty text", f"{name}: the text is empty or has no words", split)
    return None


def _has_sound(corpus: Corpus, u: Utterance, task: CorpusRules) -> bool:
    """Silence is skipped only where a text says that there are words."""
    if not (task.needs_text and u.text and u.split != UNUSED and is_silent(u)):
        return True
    corpus.skip(u.place, "silence", f"{u.id}: the audio is silent, and has a text", u.split)
    return False


def _left_out_if_seen(corpus: Corpus, utterance: Utterance) -> Utterance:
    if utterance.split in (TRAIN, UNUSED):
        return utterance
    cause = f"{utterance.id}: is in {utterance.split}, and model.init_from was trained on it"
    corpus.note(utterance.place, "already trained on", cause, "left out")
    corpus.explain(UNUSED, "held-out clips that model.init_from was trained on")
    return utterance._replace(split=UNUSED)


def _has_fault(corpus: Corpus, utterance: Utterance, task: CorpusRules) -> bool:
    if fault := task.find_fault(utterance):
        split = corpus.utterances[utterance.id].split  # as given, before any draw
        corpus.skip(utterance.place, fault.partition(":")[0], f"{utterance.id}: {fault}", split)
    return bool(fault)


def _note_conversions(corpus: Corpus, utterances: list[Utterance], config: Config) -> None:
    rate_hz = config.features.sample_rate_hz
    for audio, channel in dict.fromkeys((u.audio, u.channel) for u in utterances):
        place = Place(audio.path)
        if audio.rate_hz != rate_hz:
            corpus.note(place, "other rate", f"{audio.rate_hz} Hz", f"resampled to {rate_hz} Hz")
        if audio.num_channels > 1 and channel is None:
            cause = "stereo" if audio.num_channels == 2 else f"{audio.num_channels} channels"
            corpus.note(place, "several channels", cause, "downmixed to mono")
        if audio.sample_format in ("PCM_U8", "PCM_S8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"):
            corpus.note(place, "not 16-bit", f"{audio.sample_format} samples", "scaled to [-1, 1]")


def _note_odd_texts(corpus: Corpus, utterances: list[Utterance], symbols: Symbols) -> None:
    usual = statistics.median([len(u.text) / u.duration for u in utterances if u.duration] or [0])
    for u in filter(lambda u: u.text, utterances):
        # The allowances are for the edges of a short clip.
        too_many = len(u.text) > _ODD_PACE_FACTOR * usual * u.duration + 3
        if too_many or len(u.text) * _ODD_PACE_FACTOR < usual * (u.duration - 1.5):
            cause = f"{u.id}: {len(u.text)} characters in {u.duration:.1f} s; is it the right text?"
            kind = f"text too {'long' if too_many else 'short'} for its audio"
            corpus.note(u.place, kind, cause, "kept")
        if u.split != TRAIN and (unknown := symbols.unknown(u.text)):
            cause = f"{u.id}: {''.join(unknown)!r} is in no training text"
            corpus.note(u.place, "unseen symbol", cause, "kept; the model cannot produce it")


def _partial_sets(corpus: Corpus, utterances: list[Utterance]) -> list[str]:
    found = defaultdict(set)
    for utterance in utterances:
        if utterance.is_test:
            found[utterance.split].add(utterance.id.rpartition("/")[2][:8])

    def lacks_talks(name: str) -> bool:
        talks = set(EVAL_TALKS.get(name, []))
        return bool(talks & found[name]) and not talks <= found[name]

    # Some have been left out, and not lost.
    used = {utterance.id for utterance in utterances}
    short = {u.split for u in corpus.utterances.values() if u.id not in used}.union(corpus.lost)
    return sorted(name for name in found if name in short or lacks_talks(name))
