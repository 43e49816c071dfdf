"""The minimum edit distance alignment of a hypothesis with its reference."""

from itertools import zip_longest

import jiwer


def align(reference: str, hypothesis: str, *, by_words: bool) -> list[tuple[str, str]]:
    """Pairs of words or characters. An insertion or a deletion is paired with an empty text."""
    output = (jiwer.process_words if by_words else jiwer.process_characters)(reference, hypothesis)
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


def kind_of_error(reference: str, hypothesis: str) -> str:
    """S, D or I for a pair from `align`; empty if it is right."""
    return (
        "" if reference == hypothesis else "I" if not reference else "D" if not hypothesis else "S"
    )


def error_rates(references: list[str], hypotheses: list[str]) -> dict[str, float]:
    """CER and WER, in percent."""
    cer, wer = jiwer.cer(references, hypotheses), jiwer.wer(references, hypotheses)
    return {"cer": 100.0 * cer, "wer": 100.0 * wer}
