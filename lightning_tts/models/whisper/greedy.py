"""Greedy decoding, which stops where the decoder falls into a loop."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_tts.models.whisper.network import Cache, WhisperNetwork

# People repeat themselves too, so a few copies count only in a text that is too long to be speech.
_MIN_COPIES, _CERTAIN_COPIES = 3, 20
_MAX_TOKENS_PER_SECOND, _SPARE_TOKENS = 12, 16
_SILENCE_PROBABILITY, _DOUBTFUL_LOG_PROB = 0.6, -1.0  # the paper's thresholds
_SHORT_TOKENS = 6


class Rules(NamedTuple):
    """What decoding needs to know of the tokens."""

    prompt: list[int]
    languages: list[int]  # If any, the likeliest takes the prompt's second place.
    end: int
    no_speech: int
    suppressed: list[int]
    suppressed_first: list[int]
    alignment_heads: Sequence[Sequence[int]]


class Decoded(NamedTuple):
    prompt: list[int]
    tokens: list[int]  # without the prompt or the end
    log_probs: list[float]
    attention: Tensor  # (tokens, steps), of the alignment heads as each token was chosen
    fault: str  # why the text was cut, if it was


@torch.no_grad()
def decode_greedily(
    network: WhisperNetwork, memory: Tensor, seconds: Tensor, rules: Rules
) -> list[Decoded]:
    """memory: the encoder's states for 30 s each. seconds: each row's audio before padding."""
    cache, rows = Cache(rules.alignment_heads), range(len(memory))

    def advance(tokens: Tensor) -> Tensor:
        return network.logits(network.decoder(tokens[:, None], memory, None, cache)[:, 0])

    prompts = torch.tensor(rules.prompt, device=memory.device).repeat(len(memory), 1)
    logits = advance(prompts[:, 0])
    silence = logits.softmax(dim=1)[:, rules.no_speech].tolist()
    if rules.languages:
        likeliest = logits[:, rules.languages].argmax(dim=1)
        prompts[:, 1] = prompts.new_tensor(rules.languages)[likeliest]
    for tokens in prompts.T[1:]:
        logits = advance(tokens)
    logits[:, rules.suppressed_first] = -math.inf
    suppressed, durations = prompts.new_tensor(rules.suppressed), seconds.tolist()

    texts: list[list[int]] = [[] for _ in rows]
    scores: list[list[float]] = [[] for _ in rows]
    faults: dict[int, str] = {}  # of the rows that have ended
    while True:
        log_probs, tokens = logits.index_fill(1, suppressed, -math.inf).log_softmax(1).max(dim=1)
        for row, token, log_prob in zip(rows, tokens.tolist(), log_probs.tolist(), strict=True):
            if row in faults:
                continue
            scores[row].append(log_prob)
            if token == rules.end:
                faults[row] = ""
                continue
            texts[row].append(token)
            if surplus := _looped_tokens(texts[row], durations[row]):
                del texts[row][-surplus:]
                faults[row] = "Whisper fell into a loop, and its repeats are cut"
            elif cache.num_tokens + 1 >= network.decoder.embed_positions.num_embeddings:
                faults[row] = "the text has filled Whisper's decoder, so its end may be missing"
        if len(faults) == len(rows):
            break
        logits = advance(tokens)

    attention = torch.stack(cache.attention[len(rules.prompt) - 1 :], dim=1).cpu()
    results = []
    for row, prompt in enumerate(prompts.tolist()):
        is_silent = _is_invented(scores[row], silence[row], bool(faults[row]))
        n, fault = (0, "") if is_silent else (len(texts[row]), faults[row])
        results.append(Decoded(prompt, texts[row][:n], scores[row][:n], attention[row, :n], fault))
    return results


def _is_invented(log_probs: list[float], silence: float, has_fault: bool) -> bool:
    """silence: the probability of the no-speech token. The last of `log_probs` is the end's."""
    if silence <= _SILENCE_PROBABILITY:
        return False
    # The paper's rule alone lets through a short "you" or "Thank you.", whose end is certain.
    is_short = len(log_probs) <= _SHORT_TOKENS and math.exp(sum(log_probs)) < silence
    return has_fault or is_short or sum(log_probs) / len(log_probs) < _DOUBTFUL_LOG_PROB


def _looped_tokens(tokens: list[int], seconds: float) -> int:
    """If the text ends in a loop, the number of tokens after its first round."""
    is_too_long = len(tokens) > _MAX_TOKENS_PER_SECOND * seconds + _SPARE_TOKENS
    copies = _MIN_COPIES if is_too_long else _CERTAIN_COPIES
    for period in range(1, len(tokens) // copies + 1):
        run = 0
        while run + period < len(tokens) and tokens[-1 - run] == tokens[-1 - run - period]:
            run += 1
        if run + period >= copies * period:
            return run
    return 0
