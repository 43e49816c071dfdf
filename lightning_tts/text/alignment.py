"""A transcript laid against its reference."""

from itertools import zip_longest

import jiwer


def align(said: str, heard: str, *, by_words: bool) -> list[tuple[str, str]]:
    """Pairs of words or characters. An insertion or a deletion is paired with an empty text."""
    output = (jiwer.process_words if by_words else jiwer.process_characters)(said, heard)
    references, hypotheses = output.references[0], output.hypotheses[0]
    return [
        pair
        for chunk in output.alignments[0]
        for pair in zip_longest(
            references[chunk.ref_start_idx : chunk.ref_end_idx],
            hypotheses[chunk.hyp_start_idx : chunk.hyp_end_idx],
            fillvalue="",
        )
    ]


def kind_of_error(said: str, heard: str) -> str:
    """S, D or I for a pair from `align`; empty if it is right."""
    return "" if said == heard else "I" if not said else "D" if not heard else "S"
