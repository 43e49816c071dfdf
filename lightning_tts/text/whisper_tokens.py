"""Whisper's tokens: byte pairs, then the markers that steer its decoder, then timestamps."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from lightning_tts.errors import needs_extra
from lightning_tts.text.symbols import Symbols

END, START = "<|endoftext|>", "<|startoftranscript|>"
TRANSCRIBE, NO_TIMESTAMPS = "<|transcribe|>", "<|notimestamps|>"


class WhisperTokens(Symbols):
    """The names alone give the tokenizer, so a stored model needs no file of its source."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "tokenizer"}

    def index(self, name: str) -> int:
        """Of the token with this name."""
        return self._indices[name]

    @cached_property
    def tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer` of the text tokens."""
        with needs_extra("pretrained", "Whisper"):
            import tokenizers
        ranks = {name: row for row, name in enumerate(self.names[: self.index(END)])}
        # Tokens are numbered in the order in which they were merged.
        halves = ((name[:cut], name[cut:]) for name in ranks for cut in range(1, len(name)))
        merges = [pair for pair in halves if pair[0] in ranks and pair[1] in ranks]
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ranks, merges))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        return tokenizer

    def unknown(self, text: str) -> list[str]:
        """Nothing is, since every byte has a token."""
        return []

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text).ids

    def decode(self, indices: Iterable[int]) -> str:
        """With its spaces as they are. Half a character gives U+FFFD, and a marker nothing."""
        return self.tokenizer.decode(list(indices))
