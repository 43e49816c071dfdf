"""The characters that a model knows, and their indices."""

from collections.abc import Iterable, Sequence

BLANK = "<blank>"  # index 0: CTC's blank, and padding
END = "<end>"  # closes a text for Tacotron2, so that attention has somewhere to finish


class Symbols:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._indices = {name: index for index, name in enumerate(names)}

    @classmethod
    def from_texts(cls, texts: Iterable[str], *, with_end: bool) -> "Symbols":
        characters = sorted(set("".join(texts)))
        return cls([BLANK, END, *characters] if with_end else [BLANK, *characters])

    def __len__(self) -> int:
        return len(self.names)

    def unknown(self, text: str) -> list[str]:
        """The characters that `encode` leaves out. Its callers report them."""
        return sorted(set(text) - self._indices.keys())

    def encode(self, text: str) -> list[int]:
        return [self._indices[name] for name in [*text, END] if name in self._indices]

    def decode(self, indices: Iterable[int]) -> str:
        return " ".join("".join(self.names[index] for index in indices).split())
