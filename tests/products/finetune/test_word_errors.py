"""Word errors, against Kaldi's `compute-wer` and against every alignment."""

import re

import numpy as np
import pytest

from egsmith.products.finetune.word_errors import WordErrors, count_errors


def random_pairs(count, longest):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield [rng.choice(list("abcd"), rng.integers(longest + 1)).tolist() for _ in range(2)]


def all_alignments(reference, hypothesis):
    if not reference or not hypothesis:
        yield WordErrors(len(reference), 0, len(reference), len(hypothesis))
        return
    for step, said, heard in (
        (WordErrors(1, int(reference[0] != hypothesis[0])), 1, 1),
        (WordErrors(1, deletions=1), 1, 0),
        (WordErrors(insertions=1), 0, 1),
    ):
        yield from (step + rest for rest in all_alignments(reference[said:], hypothesis[heard:]))


def test_the_alignment_has_the_fewest_errors_and_then_the_most_correct_words():
    for pair in random_pairs(150, 5):
        best = min(all_alignments(*pair), key=lambda each: (each.errors, each.substitutions))
        assert count_errors(*pair) == best


def test_the_total_is_that_of_compute_wer(kaldi, tmp_path):
    pairs = list(random_pairs(300, 30))
    for side, name in enumerate(("said", "heard")):
        lines = (" ".join([f"u{number}", *pair[side]]) + "\n" for number, pair in enumerate(pairs))
        (tmp_path / name).write_text("".join(lines))
    printed = kaldi("compute-wer --text ark:said ark:heard", cwd=tmp_path).stdout.decode()
    percent, errors, words = re.search(r"%WER (\S+) \[ (\d+) / (\d+)", printed).groups()
    total = sum((count_errors(*pair) for pair in pairs), WordErrors())
    assert (total.errors, total.words) == (int(errors), int(words))
    assert 100 * total.rate == pytest.approx(float(percent), abs=0.01)


def test_a_transcript_of_ten_thousand_words():
    reference = [f"w{number}" for number in range(10_000)]
    hypothesis = ["um", *reference[:100], *reference[103:5000], "x", "y", *reference[5002:]]
    assert count_errors(reference, hypothesis) == WordErrors(10_000, 2, 3, 1)


def test_an_empty_reference_has_a_rate():
    assert count_errors([], []).rate == 0
    assert count_errors([], ["a", "b"]).rate == 2
