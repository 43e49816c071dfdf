"""The characters or subwords that a model knows, and their indices."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence

BLANK = "<blank>"  # index 0: CTC's blank, and padding
END = "<end>"  # closes a text for Tacotron2, so that attention has somewhere to finish
SPEAKER_PREFIX = "<speaker "  # `<speaker NAME>` is no text: it names a speaker of a voice
# Unicode does not take these apart into a letter and an accent.
_PLAIN_LETTERS = str.maketrans(
    dict(zip("øłđðħı", "olddhi", strict=True)) | {"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th"}
)


class Symbols:
    """A subword that begins a word begins with a space."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        marked = [name for name in names if name.startswith(SPEAKER_PREFIX)]
        self.speakers = [name[len(SPEAKER_PREFIX) : -1] for name in marked]
        not_text = {BLANK, END, *marked}
        self._indices = {name: i for i, name in enumerate(names) if name not in not_text}
        self._ending = [self.names.index(END)] if END in self.names else []
        self._longest = max(map(len, self._indices), default=1)
        self.has_word_starts = any(name.startswith(" ") and name != " " for name in self._indices)
        self._has_whole_units = self.has_word_starts and all(x[0] == " " for x in self._indices)

    @classmethod
    def from_texts(
        cls, texts: Iterable[str], *, with_end: bool, subwords: Iterable[str] = ()
    ) -> "Symbols":
        subwords = set(subwords)
        names = sorted((set("".join([*texts, *subwords])) | subwords) - {BLANK, END})
        return cls([BLANK, END, *names] if with_end else [BLANK, *names])

    def __len__(self) -> int:
        return len(self.names)

    def unknown(self, text: str) -> list[str]:
        """The characters, or whole units, that `encode` leaves out. Its callers report them."""
        if self._has_whole_units:
            return sorted({f" {unit}" for unit in text.split()} - self._indices.keys())
        return sorted(set(text) - self._indices.keys())

    def stand_in(self, character: str) -> str:
        """Known letters for an unknown one, or nothing."""
        plain = plain_letter(character)
        return "" if self.unknown(plain) else plain

    def rows_in(self, other: "Symbols", stand_in: Callable[[str], str] = str) -> dict[int, int]:
        """For each of our indices, that of the same symbol in `other`, or else of its stand-in."""
        theirs = {name: row for row, name in enumerate(other.names)}
        rows = (theirs.get(name, theirs.get(stand_in(name))) for name in self.names)
        return {ours: row for ours, row in enumerate(rows) if row is not None}

    def encode(self, text: str) -> list[int]:
        """At each place, the longest symbol that matches."""
        text = " " + text.lstrip() if self.has_word_starts else text
        tokens, start = [], 0
        while start < len(text):
            end = min(start + self._longest, len(text))
            while end > start + 1 and text[start:end] not in self._indices:
                end -= 1
            if (token := self._indices.get(text[start:end])) is not None:
                tokens.append(token)
            start = end
        return tokens + self._ending

    def decode(self, indices: Iterable[int]) -> str:
        return " ".join("".join(self.names[index] for index in indices).split())


def plain_letter(name: str) -> str:
    """Without its accents: the nearest stand-in for a letter that a model does not know."""
    letters = unicodedata.normalize("NFKD", name).translate(_PLAIN_LETTERS)
    return "".join(c for c in letters if not unicodedata.combining(c))
