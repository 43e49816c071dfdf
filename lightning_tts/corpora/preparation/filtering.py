"""Decides, from headers and text alone, what becomes of each utterance."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar, Protocol

from lightning_tts.config.rules import has_number_words
from lightning_tts.config.schema import Config, CsjConfig
from lightning_tts.corpora.checks.overlaps import note_overlaps, note_perturbed_copies
from lightning_tts.corpora.corpus import DEV, TRAIN, UNUSED, Corpus, Place, Utterance
from lightning_tts.corpora.preparation.hold_out import hold_out
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.corpora.readers.csj_talks import EVAL_TALKS
from lightning_tts.text.normalization.alphabets import contradiction
from lightning_tts.text.normalization.normalize import normalize
from lightning_tts.text.symbols import Symbols

_UNSEGMENTED_SECONDS = 60
_LANGUAGE_SAMPLE_TEXTS = 20_000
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

    def normalize_text(self, text: str) -> str: ...
    def learn_symbols(self, utterances: Sequence[Utterance]) -> list[str]: ...
    def inherited_symbols(self) -> list[str]: ...
    def find_fault(self, utterance: Utterance) -> str | None: ...


def filter_corpus(corpus: Corpus, task: CorpusRules) -> PreparedCorpus:
    """A `task` that has no symbols yet gets those of the training utterances."""
    config = task.config
    kept = (
        _filter_one(corpus, corpus.utterances[name], task) for name in sorted(corpus.utterances)
    )
    utterances = hold_out([utterance for utterance in kept if utterance], corpus)
    if not task.symbols:
        learned = task.learn_symbols([u for u in utterances if u.split == TRAIN])
        task.symbols = Symbols(list(dict.fromkeys([*task.inherited_symbols(), *learned])))
    utterances = [u for u in utterances if u.split == UNUSED or _is_usable(corpus, u, task)]
    used = [utterance for utterance in utterances if utterance.split != UNUSED]
    _note_conversions(corpus, used, config)
    note_overlaps(corpus, used)
    note_perturbed_copies(corpus, used)
    if config.data.csj != CsjConfig() and "CSJ" not in corpus.layout:
        cause = "data.csj is for CSJ's own transcripts, which this corpus does not hold"
        corpus.note(Place(config.data.root or ""), "unused setting", cause, "not used")
    if task.needs_text:
        _note_language(corpus, config)
        _note_odd_texts(corpus, used, task.symbols)
    return PreparedCorpus(
        corpus.layout,
        utterances,
        task.symbols.names,
        corpus.problems,
        _partial_sets(corpus, used),
        _refusal(corpus, used),
        corpus.stamps,
        reasons=corpus.reasons,
    )


def _filter_one(corpus: Corpus, utterance: Utterance, task: CorpusRules) -> Utterance | None:
    config = task.config
    name, split, place, seconds = utterance.id, utterance.split, utterance.place, utterance.duration
    if task.needs_text:
        if "[" in utterance.text and re.search(r"\[.*\]", utterance.text):
            cause = f"{name}: delete the text in [brackets] if it is not spoken"
            corpus.note(place, "bracketed note", cause, "kept")
        utterance = utterance._replace(text=task.normalize_text(utterance.text))
        if not any(map(str.isalnum, utterance.text)):
            corpus.skip(place, "empty text", f"{name}: the text is empty or has no words", split)
            return None
    # To drop a hard utterance from a test set would flatter the score.
    if utterance.is_test or split == UNUSED:
        return utterance
    if seconds < config.data.min_utterance_seconds:
        cause = f"{name}: {seconds:.3f} s is under data.min_utterance_seconds"
        corpus.skip(place, "too short", cause, split)
        return None
    if seconds > config.data.max_utterance_seconds:
        cause = f"{name}: {seconds:.1f} s is over data.max_utterance_seconds"
        remedy = _HOW_TO_SPLIT if seconds > _UNSEGMENTED_SECONDS else "raise that, or split it"
        corpus.note(place, "too long", f"{cause}; {remedy}", "left out")
        corpus.lost.append(split)
        corpus.explain(UNUSED, "longer than data.max_utterance_seconds")
        return utterance._replace(split=UNUSED)
    return utterance


def _is_usable(corpus: Corpus, utterance: Utterance, task: CorpusRules) -> bool:
    if fault := task.find_fault(utterance):
        kind = fault.partition(":")[0]
        corpus.skip(utterance.place, kind, f"{utterance.id}: {fault}", utterance.split)
    return not fault


def _note_language(corpus: Corpus, config: Config) -> None:
    language = config.text.language
    if not has_number_words(language):  # which show its script
        return
    # As written, since a voice's texts may be phonemes by now.
    utterances = list(corpus.utterances.values())
    sample = utterances[:: len(utterances) // _LANGUAGE_SAMPLE_TEXTS + 1]
    if why := contradiction(
        [normalize(u.text, "other", keep_punctuation=True) for u in sample], language
    ):
        cause = f"text.language is {language}, but {why}; set the corpus's own language"
        corpus.note(Place(config.data.root or ""), "other language", cause, "kept")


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
    for u in utterances:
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

    return sorted(name for name in found if name in corpus.lost or lacks_talks(name))


def _refusal(corpus: Corpus, used: list[Utterance]) -> str | None:
    lost = sum(split != UNUSED for split in corpus.lost)
    listed = len(used) + lost
    if not any(utterance.split == TRAIN for utterance in used):
        kinds = ", ".join(sorted({utterance.split for utterance in corpus.utterances.values()}))
        found = (
            f"Its utterances are: {kinds}." if kinds and not lost else "See the problems listed."
        )
        return f"{corpus.config.root}: nothing is left to train on. {found}"
    if corpus.config.dev is not None and not any(utterance.split == DEV for utterance in used):
        return f"{corpus.config.dev}: nothing is left to validate on. See the problems listed."
    if corpus.config.test is not None and not any(utterance.is_test for utterance in used):
        return f"{corpus.config.test}: nothing is left to test on. See the problems listed."
    if lost > corpus.config.max_lost_fraction * listed:
        return (
            f"{corpus.config.root}: {lost} of {listed} utterances ({lost / listed:.1%}) would be "
            "lost. Mend the problems listed, or train without them by setting "
            f"data.max_lost_fraction={min(lost / listed + 0.01, 1):.2f}."
        )
    return None
