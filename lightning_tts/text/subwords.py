"""Learns subword units with SentencePiece. Only their spellings are kept, not its model."""

import io
from collections.abc import Sequence

import sentencepiece

from lightning_tts.config.schema import TextConfig
from lightning_tts.errors import UserError
from lightning_tts.text.normalization.normalize import has_spaced_words
from lightning_tts.text.symbols import BLANK, Symbols

_MAX_TEXTS = 20_000  # more would slow the start and change little
_WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"


def learn_subwords(texts: Sequence[str], most: int, *, is_spaced: bool) -> list[str]:
    """Up to `most` units, the characters among them, by byte-pair encoding."""
    num_characters = len(set("".join(texts)) | {" "})
    if most <= num_characters:
        raise UserError(
            f"text.subwords={most}: the corpus has {num_characters} characters, and each is a unit "
            "too. Ask for more, or set text.subwords=null."
        )
    model = io.BytesIO()
    sample = texts[:: len(texts) // _MAX_TEXTS + 1]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sample),
        model_writer=model,
        model_type="bpe",
        vocab_size=most + 1,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=is_spaced,
        bos_id=-1,
        eos_id=-1,
        split_by_unicode_script=not is_spaced,
        max_sentence_length=2**20,
        num_threads=1,
        minloglevel=2,
    )
    learned = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    # Index 0 is its unknown unit.
    pieces = [learned.id_to_piece(i) for i in range(1, learned.get_piece_size())]
    symbols = Symbols([piece.replace(_WORD_START, " ") for piece in pieces])
    # Many merges only lead to longer units. They would be outputs that nothing trains.
    used = {token for text in sample for token in symbols.encode(text)}
    return [symbols.names[token] for token in sorted(used)]


def learn_symbols(texts: list[str], config: TextConfig) -> list[str]:
    """A blank, then the texts' characters, or the longer units that `config` asks for."""
    if config.spaced_units:
        return [BLANK, *sorted({f" {unit}" for text in texts for unit in text.split()})]
    subwords = []
    if config.subwords and texts:
        subwords = learn_subwords(texts, config.subwords, is_spaced=has_spaced_words(config))
    return Symbols.from_texts(texts, with_end=False, subwords=subwords).names
