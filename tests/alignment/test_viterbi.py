import random

import numpy as np
import pytest
import torch
from torchaudio.functional import forced_align

from lightning_tts.alignment import aligner, anchors, viterbi
from lightning_tts.alignment.aligner import DOUBT_THE_TEXT, TRUST_THE_TEXT, align_script
from lightning_tts.alignment.script import Break, Line, read_script, script_of_lines
from lightning_tts.alignment.viterbi import Text, best_path
from lightning_tts.config.schema import Config, TextConfig
from lightning_tts.tasks import CTCTask
from lightning_tts.text.symbols import Symbols

LETTERS = "abcdefghijklmnopqrstuvwxyz"
TASK = CTCTask(Config(), Symbols(["<blank>", " ", *LETTERS]))


def sentence(draw):
    words = [
        "".join(draw.choices(LETTERS, k=draw.randint(4, 7))) for _ in range(draw.randint(3, 9))
    ]
    return " ".join(words).capitalize() + "."


def recognize(sentences, draw, error_rate):
    """What a recogniser that is sure of itself would give, and each word's first step."""
    path, starts = [], []
    for word in " ".join(sentences).lower().replace(".", "").split():
        path += [0, 1, 0, 0]
        starts.append(len(path))
        for token in TASK.symbols.encode(word):
            path += [draw.randrange(2, 28) if draw.random() < error_rate else token, 0]
    log_probs = torch.full((len(path) + 3, 28), -20.0).scatter(
        1, torch.tensor([*path, 0, 0, 0])[:, None], 0
    )
    return log_probs.split(97), starts


@pytest.mark.parametrize("seed", range(20))
def test_with_no_gap_allowed_the_path_is_as_likely_as_torchaudios(seed, monkeypatch):
    monkeypatch.setattr(viterbi, "_BLANK_IN_WORD_COST", 0)
    rng = np.random.default_rng(seed)
    scores, tokens = rng.uniform(-5, 0, (25, 4)).astype(np.float32), rng.integers(1, 4, 7)
    text = Text(
        tokens, np.array([0, 3, 7]), *[np.float32([1e6] * 3)] * 2, np.array([[0, 99]] * 2), 3
    )
    levelled = viterbi.MAX_COST * torch.tensor(scores / viterbi.MAX_COST).expm1()
    scores = np.column_stack([scores, scores[:, 0]])
    _, expected = forced_align(levelled[None], torch.tensor(tokens)[None])
    assert -best_path(scores, text).costs.sum() == pytest.approx(expected.sum().item(), rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_skips_repeats_and_asides_are_found_across_many_parts(seed, monkeypatch):
    monkeypatch.setattr(anchors, "_USUAL_CELLS", 20_000)
    draw = random.Random(seed)
    written, spoken, sources = [sentence(draw) for _ in range(70)], [], []
    for number, line in enumerate(written):
        event = "skip" if 30 < number < 45 else draw.choice(["skip", "aside", "twice", *"......."])
        for take in {"skip": [], "aside": [sentence(draw), line], "twice": [line] * 2}.get(
            event, [line]
        ):
            spoken.append(take)
            sources += [(number, n) if take is line else None for n in range(len(take.split()))]
    log_probs, starts = recognize(spoken, draw, 0.05)
    found = align_script(read_script("\n".join(written), TASK), log_probs, TASK, DOUBT_THE_TEXT)
    places = [(number, n) for number, line in enumerate(written) for n in range(len(line.split()))]
    source_at = dict(zip(starts, sources, strict=True))
    steps = np.rint(found.starts / TASK.step_seconds).astype(int)
    near = [{source_at.get(step + n) for n in range(-4, 5)} for step in steps]
    is_right = np.array([place in x for place, x in zip(places, near, strict=True)])
    assert is_right[found.is_heard].mean() > 0.99
    assert found.is_heard.sum() > 0.97 * len(set(sources) - {None})
    assert (np.diff(found.starts) >= 0).all() and not found.confidences[~found.is_heard].any()


@pytest.mark.parametrize("gaps", [DOUBT_THE_TEXT, TRUST_THE_TEXT])
def test_a_text_of_another_recording_gets_low_confidence_in_bounded_parts(monkeypatch, gaps):
    monkeypatch.setattr(anchors, "_MAX_CELLS", 600_000)
    draw = random.Random(0)
    log_probs, _ = recognize([sentence(draw) for _ in range(40)], draw, 0)
    script = read_script(" ".join(sentence(draw) for _ in range(40)), TASK)
    for parts in (log_probs, [log_probs[0][:1]], []):
        found = align_script(script, parts, TASK, gaps)
        assert found.confidences.mean() < 0.15 and (found.starts <= found.ends).all()


@pytest.mark.parametrize("book_is", ["other chapters", "copies", "a quotation"])
def test_a_chapter_is_found_in_a_book_for_about_the_work_of_the_chapter_alone(book_is, monkeypatch):
    draw, cells = random.Random(0), []
    chapter, others = ([sentence(draw) for _ in range(count)] for count in (30, 1500))
    book = {
        "other chapters": [*others[:600], *chapter, *others[600:]],
        "copies": chapter * 50,
        "a quotation": [chapter[0][:25], *others, *chapter],
    }[book_is]
    log_probs, starts = recognize([sentence(draw), *chapter], draw, 0.05)

    def counted(scores, text):
        cells[-1] += len(scores) * len(text.tokens)
        return best_path(scores, text)

    monkeypatch.setattr(aligner, "best_path", counted)
    heard = []
    for text in (chapter, book):
        cells.append(0)
        script = read_script("\n".join(text), TASK)
        found = align_script(script, log_probs, TASK, DOUBT_THE_TEXT)
        heard.append([(script[n].text, found.starts[n]) for n in found.is_heard.nonzero()[0]])
    assert heard[0] == heard[1] and len(heard[0]) > 0.9 * len(starts)
    assert cells[1] < 3 * cells[0]


@pytest.mark.parametrize("take", [0, 1])
def test_a_subtitles_time_chooses_between_two_takes(take):
    line = "Every take sounds alike."
    log_probs, starts = recognize([line, "x" * 60, line], random.Random(0), 0)
    seconds = starts[5 * take] * TASK.step_seconds
    script = script_of_lines([Line(1, line, (seconds, seconds + 2))], TASK, "cues")
    assert align_script(script, log_probs, TASK, DOUBT_THE_TEXT).starts[0] == pytest.approx(seconds)


def test_words_stay_as_written_with_their_marks():
    script = read_script("“Dr. No” — he paid $5,\r\nthen left.\n\n* * *\n\nFine", TASK)
    assert [word.text for word in script[:7]] == [
        "“Dr.",
        "No” —",
        "he",
        "paid",
        "$5,",
        "then",
        "left.",
    ]
    assert TASK.symbols.decode(script[4].tokens) == "five dollars"
    assert [n for n, word in enumerate(script[:7]) if word.break_after == Break.SENTENCE] == [6]
    japanese = CTCTask(Config(text=TextConfig("ja")), Symbols(["<blank>", *"音声です"]))
    assert [x.text for x in read_script("「音声」です。", japanese)] == [
        "「音",
        "声」",
        "で",
        "す。",
    ]
