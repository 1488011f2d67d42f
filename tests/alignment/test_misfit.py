"""The score of a transcript's fit, and the rule that skips by it, on a made-up network."""

import numpy as np
import pytest

from egsmith.alignment.misfit import FEWEST_UTTERANCES, evidence, misfits, too_high
from egsmith.alignment.options import AlignOptions

PDFS = 40
# The network answers each pdf with a pattern of its own, which does not favour that pdf.
PATTERNS = np.random.default_rng(0).normal(size=(PDFS, PDFS)) * (1 - np.eye(PDFS))


def utterance(seed, *, is_wrong=False, phones=20, noise=1.0, pdfs=(0, PDFS - 5)):
    random = np.random.default_rng(seed)
    said, written = random.integers(*pdfs, size=(2, phones))
    durations = random.integers(2, 6, phones)
    output = PATTERNS[np.repeat(said, durations)]
    output = (output + noise * random.normal(size=output.shape)).astype(np.float32)
    is_loop = np.concatenate([np.arange(each) > 0 for each in durations])
    return evidence(output, np.repeat(written if is_wrong else said, durations), is_loop)


def corpus(size):
    return {f"good-{seed}": utterance(seed) for seed in range(size)}


def skipped(tables, **options):
    return too_high(misfits(tables.items, PDFS), AlignOptions(**options))


def test_the_corpus_tells_wrong_transcripts_where_the_network_cannot():
    wrong = {f"wrong-{seed}": utterance(seed, is_wrong=True) for seed in range(1000, 1008)}
    assert skipped(corpus(200) | wrong) == list(wrong)
    assert skipped(corpus(200) | wrong, max_misfit=0) == []


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ({"noise": 2}, 20),
        ({"noise": 4}, 20),
        ({"phones": 2}, 20),
        ({"phones": 500}, 1),
        ({"pdfs": (PDFS - 5, PDFS)}, 1),
    ],
    ids=str,
)
def test_an_unusual_minority_is_kept(kind, count):
    unusual = {f"unusual-{seed}": utterance(seed, **kind) for seed in range(1000, 1000 + count)}
    assert skipped(corpus(200) | unusual) == []


def test_the_order_of_the_utterances_changes_no_bit():
    tables = corpus(50)
    forwards = misfits(tables.items, PDFS)
    assert list(misfits(lambda: reversed(tables.items()), PDFS).items()) == list(forwards.items())


def test_a_small_corpus_is_ranked_but_not_judged():
    tables = corpus(FEWEST_UTTERANCES - 2) | {"wrong": utterance(1000, is_wrong=True)}
    scores = misfits(tables.items, PDFS)
    assert max(scores, key=scores.get) == "wrong"
    assert skipped(tables, max_misfit=0.1) == []
    assert "wrong" in skipped(tables | {"another": utterance(1001)}, max_misfit=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [0, 1, 2, 40])
@pytest.mark.parametrize("frames", [1, 50])
def test_equal_utterances_have_no_misfit(size, frames):
    tables = dict.fromkeys(map(str, range(size)), utterance(0)[:frames])
    assert misfits(tables.items, PDFS) == pytest.approx(dict.fromkeys(tables, 0), abs=1e-9)
