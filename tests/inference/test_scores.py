import random
import re
import shutil
import subprocess

import jiwer
import numpy as np
import pytest
import torch

from lightning_tts.evaluation.error_rates import count_errors, worst_utterances, write_trn
from lightning_tts.evaluation.free_running import skips_and_repeats, warped_distance


def noisy_records(count, seed=0):
    draw, records = random.Random(seed), []
    for number in range(count):
        words = draw.choices(["one", "two", "año", "語", "five", "six"], k=draw.randint(1, 9))
        hypothesis = [
            draw.choices([word, "oh", "", f"{word} er"], [20, 1, 1, 1])[0] for word in words
        ]
        text, hypothesis = " ".join(words), " ".join(" ".join(hypothesis).split())
        records.append({"id": f"my clip({number})", "text": text, "hypothesis": hypothesis})
    return records


@pytest.mark.parametrize(
    ("by_words", "process"), [(True, jiwer.process_words), (False, jiwer.process_characters)]
)
def test_the_counts_are_jiwers(by_words, process):
    records = noisy_records(200)
    assert any(not record["hypothesis"] for record in records)
    ours = count_errors(records, by_words=by_words)
    theirs = process([r["text"] for r in records], [r["hypothesis"] for r in records])
    for kind in ("substitutions", "deletions", "insertions"):
        assert ours[kind] == getattr(theirs, kind) > 0
    assert ours["count"] == theirs.hits + theirs.substitutions + theirs.deletions


def test_the_interval_is_the_binomial_one_when_errors_are_independent():
    records = [{"text": "a", "hypothesis": "b" if i < 80 else "a"} for i in range(400)]
    assert count_errors(records, by_words=True)["interval"] == pytest.approx([16.1, 23.9], abs=0.5)


def test_the_worst_utterance_comes_first_and_aligned():
    rows = [("a", "x y", "x y"), ("b", "x y", "x"), ("c", "p q r s", "p z r s t")]
    records = [dict(zip(("id", "text", "hypothesis"), row, strict=True)) for row in rows]
    worst = worst_utterances(records, by_words=True)
    assert [case["id"] for case in worst] == ["c", "b"]
    assert worst[0]["aligned"] == [("p", "p"), ("q", "z"), ("r", "r"), ("s", "s"), ("", "t")]


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs NIST's sctk")
@pytest.mark.parametrize("by_words", [True, False])
def test_sclite_reads_our_files_and_agrees(tmp_path, by_words):
    records = noisy_records(60)
    records = [record | {"speaker": f"s-{n % 3}"} for n, record in enumerate(records)]
    write_trn(tmp_path / "test", records, by_words=by_words)
    command = "sctk sclite -r test.ref.trn trn -h test.hyp.trn trn -i rm -e utf-8 -o rsum stdout"
    report = subprocess.check_output(command.split(), cwd=tmp_path, encoding="utf-8")
    sentences, count, _, *errors = map(int, re.findall(r"\d+", report.partition("| Sum")[2])[:7])
    ours = count_errors(records, by_words=by_words)
    total = ours["substitutions"] + ours["deletions"] + ours["insertions"]
    # sclite's alignment weighs the kinds of error unequally, which may add one here and there.
    assert (sentences, count, errors[3]) == (60, ours["count"], pytest.approx(total, rel=0.02))


@pytest.mark.parametrize(
    ("path", "verdict"),
    [
        ([0, 1, 3, 2, 5, 8, 11, 14], (False, False)),
        ([0, 1, 2, 11, 14], (True, False)),
        ([0, 2, 4, 6], (True, False)),
        ([0, 4, 8, 2, 6, 10, 14], (False, True)),
    ],
)
def test_skips_and_repeats(path, verdict):
    assert skips_and_repeats(torch.eye(15)[path]) == verdict


def test_the_warped_distance_equals_a_plain_search_and_forgives_pace():
    torch.manual_seed(0)
    first, second = torch.randn(9, 4), torch.randn(14, 4)
    best = np.full((10, 15), np.inf)
    best[0, 0] = 0
    for i, j in np.ndindex(9, 14):
        cost = (first[i] - second[j]).abs().mean().item()
        best[i + 1, j + 1] = min(
            best[i, j] + 2 * cost, best[i, j + 1] + cost, best[i + 1, j] + cost
        )
    assert warped_distance(first, second) == pytest.approx(best[-1, -1] / 23)
    assert warped_distance(first, first.repeat_interleave(3, dim=0)) == pytest.approx(0, abs=1e-9)
