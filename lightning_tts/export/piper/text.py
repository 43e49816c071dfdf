"""What the graph must do with text, since its clients only look up one id for each code point.

Piper decomposes letters (NFD), keeps their case, and feeds a whole text as one sentence.
"""

import unicodedata
from collections.abc import Callable, Sequence
from functools import partial

from lightning_tts.config.schema import TextConfig
from lightning_tts.export.piper.builder import FLOAT, INT, Builder, Value
from lightning_tts.text.normalization.normalize import normalize
from lightning_tts.text.sentences import MAX_CHARACTERS
from lightning_tts.text.symbols import END, Symbols

_NOTHING = 0  # the blank's id, which the graph drops
_FRAMING, CLOSING = "^_", "$"  # Piper puts these before and between symbols, and after them
_DIGITS, _SIGNS, _CURRENCIES = "0123456789", "%&+=@°#×*", "$€£¥"
_WIDEST_NUMBER = 3  # digits; a longer one is said digit by digit
_STOPS, _WIDE_STOPS, _COMMAS, _WIDE_COMMAS = ".!?", "。！？", ",;:،؛", "、，；："
_TYPOGRAPHY = "“”„‘’–—…"
_SPACES = "\t\n\r\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}"


class TextReader:
    """Its ids are the voice's symbols, then parts of its letters, and characters that it lacks."""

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
        for mark in " " + CLOSING + _STOPS + _WIDE_STOPS + _COMMAS + _WIDE_COMMAS:
            self._id(mark)
        self.spellings = dict.fromkeys(_SPACES, " ") | {CLOSING: ""}
        if config.phonemes:
            self._id("ʲ")  # Piper's espeak writes this glide, and logs a symbol that has no id.
        elif config.normalize:
            self.spellings |= self._letter_spellings() | self._word_spellings()
        for written in self.spellings:
            self._id(written)

    def _letter_spellings(self) -> dict[str, str]:
        capitals = [x.upper() for x in self.ids if len(x.upper()) == 1]
        lacking = [x for x in [*capitals, *_TYPOGRAPHY] if x not in self.ids]
        # Between letters, so that any spaces that it brings are kept.
        return {x: normalize(f"a{x}a", "other", keep_punctuation=True)[1:-1] for x in lacking}

    def _word_spellings(self) -> dict[str, str]:
        """Of numbers and signs, if the language has words for them. "2.2" stands for its point."""
        say = partial(normalize, language=self.config.language, keep_punctuation=True)
        if say("2") == "2" or "2" in self.ids:
            return {}
        words = {str(number): say(str(number)) for number in range(10**_WIDEST_NUMBER)}
        contexts = {sign: f"2 {sign} 2" for sign in _SIGNS} | {"#": "#2", "°": "2°", "%": "2%"}
        contexts |= {sign: f"{sign}2" for sign in _CURRENCIES} | {x: x for x in ("2.2", "2,2")}
        for sign, context in contexts.items():
            if word := " ".join(x for x in say(context).split() if x.isalpha() and x != say("2")):
                words[sign] = word
        return {written: f" {word} " for written, word in words.items()}

    def _id(self, parts: str) -> int:
        name = unicodedata.normalize("NFC", parts)
        if name not in self.ids:
            self.ids[name] = len(self.names)
            self.names.append(name)
        return self.ids[name]

    def id_map(self) -> dict[str, int]:
        """Each character's id, for the clients."""
        characters = {name: row for name, row in self.ids.items() if len(name) == 1}
        return characters | dict.fromkeys(_FRAMING, _NOTHING)

    def lookup(self, g: Builder, ids: Value, function: Callable[[str], object]) -> Value:
        """`function` of each id's character."""
        return g.Gather([function(name if len(name) == 1 else "\0") for name in self.names], ids)

    def read(self, g: Builder, ids: Value) -> Value:
        """The client's ids as spelled-out text, with a closing space."""
        is_closing = g.And(g.Equal(ids, self.ids[CLOSING]), g.Equal(_next(g, ids, -1), -1))
        ids = g.keep(ids, g.And(g.Greater(ids, _NOTHING), g.Not(is_closing)))
        ids = g.Concat(ids, [self.ids[" "]], axis=0)
        if "10" in self.spellings:
            ids = self._join_numbers(g, ids)
        rows = [
            [self.ids[c] for c in self.spellings[name] if c in self.ids]
            if name in self.spellings
            else [row]
            for row, name in enumerate(self.names)
        ]
        width = max(map(len, rows))
        table = [row + [_NOTHING] * (width - len(row)) for row in rows]
        ids = g.Reshape(g.Gather(table, ids), [-1])
        return self._compose(g, g.keep(ids, g.Greater(ids, _NOTHING)))

    def _join_numbers(self, g: Builder, ids: Value) -> Value:
        """Gives decimal marks and short numbers their ids, and puts a currency after its amount."""
        digits = self.lookup(g, ids, _DIGITS.find)  # -1 for any other character
        is_digit = g.GreaterOrEqual(digits, 0)
        neighbours = g.Min(_previous(g, digits, -1), _next(g, digits, -1))
        is_mark = g.And(self.lookup(g, ids, lambda c: c in ".,"), g.GreaterOrEqual(neighbours, 0))
        marks = self.lookup(g, ids, lambda c: self.ids.get(f"2{c}2", self.ids.get(c, _NOTHING)))
        is_currency = self.lookup(g, ids, lambda c: c in _CURRENCIES)
        ids, in_number = g.Where(is_mark, marks, ids), g.Cast(g.Or(is_digit, is_mark), to=INT)

        matches = g.And(g.Greater(digits, 0), g.Equal(_previous(g, in_number, 0), 0))
        numbers, value = [self.ids[str(x)] for x in range(10**_WIDEST_NUMBER)], digits
        for width in range(2, _WIDEST_NUMBER + 1):
            digits = _next(g, digits, -1)
            matches = g.And(matches, g.GreaterOrEqual(digits, 0))
            value = g.Where(matches, g.Add(g.Mul(value, 10), digits), 0)
            found = g.Where(g.And(matches, g.Less(_next(g, digits, -1), 0)), value, 0)
            ids = g.Where(g.Greater(found, 0), g.Gather(numbers, found), ids)
            for _ in range(width - 1):
                found = _previous(g, found, 0)
                ids = g.Where(g.Greater(found, 0), _NOTHING, ids)

        # A group is any other character, and the number that follows it. Sorting is stable.
        groups = g.CumSum(g.Sub(1, in_number), 0)
        keys = g.Cast(g.Add(g.Mul(groups, 2), g.Cast(is_currency, to=INT)), to=FLOAT)
        return g.Gather(ids, g.node("TopK", [keys, g.Shape(ids)], 2, largest=0)[1])

    def _compose(self, g: Builder, ids: Value) -> Value:
        """Join letters with their marks."""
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
        # onnxruntime before 1.20 has no ArgMax of int64.
        return g.Add(g.ArgMax(g.Cast(scores, to=FLOAT), keepdims=0), 1)

    def known_symbols(self, g: Builder, ids: Value) -> Value:
        """Without what the voice lacks, and with single spaces, between words only."""
        ids = g.keep(ids, g.Or(g.Less(ids, len(self.symbols)), g.Equal(ids, self.ids[" "])))
        # Leading and repeated spaces go, and after that a last one.
        for neighbours in (_previous, _next):
            is_space = g.Equal(ids, self.ids[" "])
            is_beside_space = g.Equal(neighbours(g, ids, self.ids[" "]), self.ids[" "])
            ids = g.keep(ids, g.Not(g.And(is_space, is_beside_space)))
        if "10" in self.spellings:  # A number's words end in a space, which a mark does not follow.
            is_last = self.lookup(g, _next(g, ids, _NOTHING), lambda c: c in _STOPS + _COMMAS)
            ids = g.keep(ids, g.Not(g.And(g.Equal(ids, self.ids[" "]), is_last)))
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
