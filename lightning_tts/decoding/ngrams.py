"""A small n-gram language model with Witten-Bell interpolation, as ARPA text."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

START, STOP, UNKNOWN = "<s>", "</s>", "<unk>"
_ORDER = 3
_NEVER = -99.0  # ARPA's logarithm of zero


def estimate_arpa(sentences: Iterable[Sequence[str]]) -> str:
    followers: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for sentence in sentences:
        words = (START, *sentence, STOP)
        for end in range(1, len(words)):
            for start in range(max(end - _ORDER + 1, 0), end + 1):
                followers[words[start:end]][words[end]] += 1

    # A history that many different words follow leaves more to the shorter history.
    spared = {h: len(seen) / (len(seen) + seen.total()) for h, seen in followers.items()}
    uniform = 1 / (len(followers[()]) + 1)
    chances: dict[tuple[str, ...], float] = {(START,): 0.0, (UNKNOWN,): spared[()] * uniform}
    sections: list[list[tuple[str, ...]]] = [list(chances), *([] for _ in range(_ORDER - 1))]
    for history in sorted(followers, key=len):
        own = (1 - spared[history]) / followers[history].total()
        for word, count in followers[history].items():
            shorter = chances[(*history[1:], word)] if history else uniform
            chances[(*history, word)] = own * count + spared[history] * shorter
            sections[len(history)].append((*history, word))

    lines = ["\\data\\", *(f"ngram {n}={len(grams)}" for n, grams in enumerate(sections, 1))]
    for n, grams in enumerate(sections, 1):
        lines += ["", f"\\{n}-grams:"]
        for gram in grams:
            chance = math.log10(chances[gram]) if chances[gram] else _NEVER
            backoff = f"\t{math.log10(spared[gram]):.6f}" if gram in spared else ""
            lines.append(f"{chance:.6f}\t{' '.join(gram)}{backoff}")
    return "\n".join([*lines, "", "\\end\\", ""])
