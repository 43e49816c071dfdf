"""Decides, from headers and text alone, what becomes of each utterance."""

import re
import statistics
from collections import Counter, defaultdict
from itertools import pairwise

from lightning_tts.config.schema import Config
from lightning_tts.corpora.corpus import DEV, TRAIN, UNUSED, Corpus, Place, Utterance
from lightning_tts.corpora.csj_talks import EVAL_TALKS
from lightning_tts.data.prepared import PreparedCorpus
from lightning_tts.files import digest
from lightning_tts.models.ctc import FRAMES_PER_STEP, fits_ctc
from lightning_tts.text.alphabets import contradiction
from lightning_tts.text.normalize import is_spaced, normalize
from lightning_tts.text.phonemes import to_phonemes
from lightning_tts.text.subwords import learn_subwords
from lightning_tts.text.symbols import Symbols

_UNSEGMENTED_SECONDS = 60
_ODD_PACE_FACTOR = 3.5  # characters a second, against the corpus's median
_HOW_TO_SPLIT = (
    "it looks like a whole recording: cut it into sentences, or list their times in a Kaldi "
    "`segments` file"
)


def judge(corpus: Corpus, config: Config) -> PreparedCorpus:
    judged = (
        _judge_one(corpus, corpus.utterances[name], config) for name in sorted(corpus.utterances)
    )
    utterances = _hold_out([utterance for utterance in judged if utterance], corpus, config)
    language = config.text.language
    if why := contradiction([utterance.text for utterance in utterances], language):
        cause = f"text.language is {language}, but {why}; set the corpus's own language"
        corpus.note(Place(config.data.root or ""), "other language", cause, "kept")
    if config.text.phonemes:
        utterances = [u._replace(text=to_phonemes(u.text, language)) for u in utterances]
    symbols = _learn_symbols([u.text for u in utterances if u.split == TRAIN], config)
    if not config.is_tts:
        utterances = [u for u in utterances if _can_align(corpus, u, symbols, config)]
    used = [utterance for utterance in utterances if utterance.split != UNUSED]
    _note_conversions(corpus, used, config)
    _note_overlaps(corpus, used)
    _note_odd_texts(corpus, used, symbols)
    return PreparedCorpus(
        corpus.layout, utterances, symbols.names, corpus.problems, _partial_sets(corpus, used),
        _refusal(corpus, used, config), corpus.stamps,
    )  # fmt: skip


def _judge_one(corpus: Corpus, utterance: Utterance, config: Config) -> Utterance | None:
    name, split, place, seconds = utterance.id, utterance.split, utterance.place, utterance.duration
    text = normalize(utterance.text, config.text.language, keep_punctuation=config.is_tts)
    if "[" in utterance.text and re.search(r"\[.*\]", utterance.text):
        cause = f"{name}: delete the text in [brackets] if it is not spoken"
        corpus.note(place, "bracketed note", cause, "kept")
    utterance = utterance._replace(text=text)
    if not any(map(str.isalnum, text)):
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
        return utterance._replace(split=UNUSED)
    return utterance


def _learn_symbols(texts: list[str], config: Config) -> Symbols:
    subwords, spaced = [], is_spaced(config.text.language)
    if config.text.subwords and texts:
        subwords = learn_subwords(texts, config.text.subwords, is_spaced=spaced)
    # Even after single words, a search needs the space to tell one word from two.
    texts = texts + [" "] * (spaced and not config.is_tts)
    return Symbols.from_texts(texts, with_end=config.is_tts, subwords=subwords)


def _can_align(corpus: Corpus, u: Utterance, symbols: Symbols, config: Config) -> bool:
    fastest = max(config.augment.speeds)
    # One frame less, since resampling may round the length down.
    num_frames = int(u.duration / fastest * config.features.frames_per_second) - 1
    is_roomy = num_frames > 2 * FRAMES_PER_STEP * len(u.text)  # spares encoding most texts
    if u.split != TRAIN or is_roomy or fits_ctc(symbols.encode(u.text), num_frames):
        return True
    cause = f"{u.id}: CTC cannot align {len(u.text)} characters with {u.duration:.2f} s"
    corpus.skip(u.place, "text too long for CTC", f"{cause} at speed {fastest}", TRAIN)
    return False


def _hold_out(utterances: list[Utterance], corpus: Corpus, config: Config) -> list[Utterance]:
    """Make a validation set if there is none. It ignores `seed`, so runs can be compared."""
    train = [utterance for utterance in utterances if utterance.split == TRAIN]
    has_dev = config.data.dev is not None or any(u.split == DEV for u in utterances)
    if has_dev or len(train) < 2 or config.data.dev_fraction == 0:
        return utterances
    by_speaker = corpus.hold_out_speakers and len({u.speaker for u in train}) > 1

    def group(utterance: Utterance) -> str:
        return utterance.speaker if by_speaker else utterance.id

    sizes = Counter(map(group, train))
    room = min(round(config.data.dev_fraction * len(train)), config.data.dev_max_utterances)
    chosen = set()
    for name in sorted(sizes, key=digest):
        if sizes[name] <= room:
            chosen.add(name)
            room -= sizes[name]
    chosen = chosen or {min(sizes, key=lambda name: (sizes[name], digest(name)))}
    return [
        u._replace(split=DEV) if u.split == TRAIN and group(u) in chosen else u for u in utterances
    ]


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


def _note_overlaps(corpus: Corpus, utterances: list[Utterance]) -> None:
    tracks = defaultdict(list)
    for utterance in utterances:
        tracks[utterance.audio.path, utterance.channel].append(utterance)
    for track in tracks.values():
        for first, second in pairwise(sorted(track, key=lambda utterance: utterance.start)):
            if (seconds := first.start + first.duration - second.start) > 0.01:
                cause = f"{second.id}: overlaps {first.id} by {min(seconds, second.duration):.2f} s"
                corpus.note(second.place, "overlap", cause, "kept, each with its own text")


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
            found[utterance.split].add(utterance.id[:8])

    def lacks_talks(name: str) -> bool:
        talks = set(EVAL_TALKS.get(name, []))
        return bool(talks & found[name]) and not talks <= found[name]

    return sorted(name for name in found if name in corpus.lost or lacks_talks(name))


def _refusal(corpus: Corpus, used: list[Utterance], config: Config) -> str | None:
    lost = sum(split != UNUSED for split in corpus.lost)
    listed = len(used) + lost
    if not any(utterance.split == TRAIN for utterance in used):
        kinds = ", ".join(sorted({utterance.split for utterance in corpus.utterances.values()}))
        found = (
            f"Its utterances are: {kinds}." if kinds and not lost else "See the problems listed."
        )
        return f"{config.data.root}: nothing is left to train on. {found}"
    if config.data.dev is not None and not any(utterance.split == DEV for utterance in used):
        return f"{config.data.dev}: nothing is left to validate on. See the problems listed."
    if lost > config.data.max_lost_fraction * listed:
        return (
            f"{config.data.root}: {lost} of {listed} utterances ({lost / listed:.1%}) would be "
            "lost. Mend the problems listed, or train without them by setting "
            f"data.max_lost_fraction={min(lost / listed + 0.01, 1):.2f}."
        )
    return None
