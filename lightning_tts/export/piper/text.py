"""What the graph must do with text, since Piper's client only looks up each code point.

The client decomposes letters (NFD), keeps their case, and feeds a whole text as one sentence.
"""

import unicodedata
from collections.abc import Callable, Sequence

from lightning_tts.config.schema import TextConfig
from lightning_tts.export.piper.builder import INT, Builder, Value
from lightning_tts.text.normalization.normalize import normalize
from lightning_tts.text.sentences import MAX_CHARACTERS
from lightning_tts.text.symbols import END, Symbols

_NOTHING = 0  # the blank's id, which the graph drops
_FRAMING = "^_$"  # the client puts these around and between symbols
_STOPS, _WIDE_STOPS, _COMMAS, _WIDE_COMMAS = ".!?", "。！？", ",;:،؛", "、，；："
_TYPOGRAPHY = "“”„‘’–—…"
_SPACES = "\t\n\r\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}"


class TextReader:
    """Its ids are the voice's symbols, then parts of its letters, and marks that it lacks."""

    def __init__(self, symbols: Symbols, config: TextConfig) -> None:
        self.symbols = symbols
        self.config = config
        self.ids = {name: row for row, name in enumerate(symbols.names) if len(name) == 1}
        self.names = list(symbols.names)
        self.compositions: dict[tuple[int, int], int] = {}
        self.most_marks = 0
        for letter in list(self.ids):
            parts = unicodedata.normalize("NFD", letter)
            self.most_marks = max(self.most_marks, len(parts) - 1)
            for end in range(1, len(parts)):
                pair = self._id(parts[:end]), self._id(parts[end])
                self.compositions[pair] = self._id(parts[: end + 1])
        for mark in " " + _STOPS + _WIDE_STOPS + _COMMAS + _WIDE_COMMAS:
            self._id(mark)

    def _id(self, parts: str) -> int:
        name = unicodedata.normalize("NFC", parts)
        if name not in self.ids:
            self.ids[name] = len(self.names)
            self.names.append(name)
        return self.ids[name]

    def id_map(self) -> dict[str, list[int]]:
        """Piper's `phoneme_id_map`."""
        known = [name for name in self.ids if len(name) == 1]
        id_map = {name: [self.ids[name]] for name in known}
        id_map |= {space: [self.ids[" "]] for space in _SPACES}
        if self.config.normalize and not self.config.phonemes:
            capitals = [name.upper() for name in known if len(name.upper()) == 1]
            for character in (c for c in [*capitals, *_TYPOGRAPHY] if c not in id_map):
                # Between letters, so that any spaces that it brings are kept.
                text = normalize(f"a{character}a", "other", keep_punctuation=True)[1:-1]
                if ids := [self.ids[c] for c in text if c in self.ids]:
                    id_map[character] = ids
        return id_map | {mark: [_NOTHING] for mark in _FRAMING}

    def lookup(self, g: Builder, ids: Value, function: Callable[[str], object]) -> Value:
        """`function` of each id's character."""
        return g.Gather([function(name if len(name) == 1 else "\0") for name in self.names], ids)

    def compose(self, g: Builder, ids: Value) -> Value:
        """Drop the client's framing, and join letters with their marks. Adds a closing space."""
        ids = g.Concat(g.keep(ids, g.Greater(ids, _NOTHING)), [self.ids[" "]], axis=0)
        pairs = [first * len(self.names) + second for first, second in self.compositions]
        for _ in range(self.most_marks):
            keys = g.Add(g.Mul(ids, len(self.names)), _next(g, ids, _NOTHING))
            choices = g.Where(
                g.Equal(g.Unsqueeze(keys, [1]), pairs), list(self.compositions.values()), _NOTHING
            )
            joined = g.ReduceMax(choices, axes=[1], keepdims=0)
            is_mark = g.Greater(_previous(g, joined, _NOTHING), _NOTHING)
            ids = g.keep(g.Where(g.Greater(joined, _NOTHING), joined, ids), g.Not(is_mark))
        return ids

    def sentence_length(self, g: Builder, ids: Value) -> Value:
        """Up to the first stop. A long sentence ends at its last comma, or else space, in reach."""
        ahead = g.cut(ids, 0, MAX_CHARACTERS + 1)
        following = _next(g, ahead, _NOTHING)
        ends_word = g.Equal(following, self.ids[" "])
        lengths = g.Range(1, g.Add(g.length(ahead), 1), 1)

        def is_break(marks: Sequence[str], wide_marks: Sequence[str]) -> Value:
            is_narrow = g.And(self.lookup(g, ahead, lambda c: c in marks), ends_word)
            return g.Or(is_narrow, self.lookup(g, ahead, lambda c: c in wide_marks))

        rank = 2 * MAX_CHARACTERS  # more than any length can add to a score
        scores = g.Where(ends_word, g.Add(lengths, rank), lengths)
        scores = g.Where(is_break(_COMMAS, _WIDE_COMMAS), g.Add(lengths, 2 * rank), scores)
        is_end = g.Or(is_break(_STOPS, _WIDE_STOPS), g.Equal(lengths, g.length(ids)))
        scores = g.Where(is_end, g.Sub(4 * rank, lengths), scores)
        return g.Add(g.ArgMax(scores, keepdims=0), 1)

    def known_symbols(self, g: Builder, ids: Value) -> Value:
        """Without what the voice lacks, and with single spaces, between words only."""
        ids = g.keep(ids, g.Or(g.Less(ids, len(self.symbols)), g.Equal(ids, self.ids[" "])))
        # Leading and repeated spaces go, and after that a last one.
        for neighbours in (_previous, _next):
            is_space = g.Equal(ids, self.ids[" "])
            is_beside_space = g.Equal(neighbours(g, ids, self.ids[" "]), self.ids[" "])
            ids = g.keep(ids, g.Not(g.And(is_space, is_beside_space)))
        return g.keep(ids, g.Less(ids, len(self.symbols)))

    def has_words(self, g: Builder, ids: Value) -> Value:
        """As a count: 1 or 0."""
        letters = g.Cast(self.lookup(g, ids, str.isalnum), to=INT)
        return g.Min(g.ReduceSum(g.Concat(letters, [0], axis=0), keepdims=0), 1)

    def close(self, g: Builder, ids: Value) -> Value:
        names = self.symbols.names
        return g.Concat(ids, [names.index(END)], axis=0) if END in names else ids


def _previous(g: Builder, ids: Value, before_first: int) -> Value:
    return g.cut(g.Concat([before_first], ids, axis=0), 0, -1)


def _next(g: Builder, ids: Value, after_last: int) -> Value:
    return g.cut(g.Concat(ids, [after_last], axis=0), 1)
