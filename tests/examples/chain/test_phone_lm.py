import math
from collections import Counter

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.chain.ngrams import NgramCounts
from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.examples.chain.phone_lm import estimate_phone_lm, phone_lm_from_counts
from egsmith.fst.codec import FST
from graphs import best_costs

pytestmark = pytest.mark.kernels


def random_sentences(seed, count, num_phones=9):
    """Of a few words, so that long histories matter. Some are empty."""
    rng = np.random.default_rng(seed)
    words = [rng.integers(1, num_phones + 1, rng.integers(1, 5)).tolist() for _ in range(12)]
    return [
        [phone for word in rng.integers(len(words), size=rng.integers(7)) for phone in words[word]]
        for _ in range(count)
    ]


@pytest.mark.parametrize("order", [2, 4, 7])
def test_counts_are_those_of_a_sliding_window(order):
    # Enough for several batches, and for the tables to grow.
    sentences = random_sentences(order, 9000, num_phones=2**31 - 1)
    counts, expected = NgramCounts(order), Counter()
    for sentence in sentences:
        counts.add(sentence)
        text = (0, *sentence, 0)
        expected.update((text[max(i - order + 1, 0) : i], text[i]) for i in range(1, len(text)))
    assert list(counts) == [(*ngram, count) for ngram, count in expected.items()]


def test_sentences_may_share_one_array():
    counts, phones = NgramCounts(2), np.array([1], np.int32)
    counts.add(phones)
    phones[0] = 2
    assert list(counts) == [((0,), 1, 1), ((1,), 0, 1)]


def test_a_model_of_whole_sentences_gives_their_frequencies():
    sentences = [[1, 2], [1, 2], [1], [3, 1, 2]]
    model = estimate_phone_lm(sentences, PhoneLmOptions(ngram_order=5, no_prune_ngram_order=5))
    expected = {(1, 2): math.log(2), (1,): math.log(4), (3, 1, 2): math.log(4)}
    assert best_costs(model, 6) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(24))
def test_the_model_is_kaldis_for_any_options(kaldi, seed):
    order = 2 + seed % 5
    options = PhoneLmOptions(
        ngram_order=order,
        no_prune_ngram_order=1 + seed // 5 % order,
        num_extra_lm_states=(0, 3, 20, 100)[seed % 4],
    )
    sentences = random_sentences(seed, 5 + 10 * seed)
    text = "".join(f"u{i} {' '.join(map(str, phones))}\n" for i, phones in enumerate(sentences))
    done = kaldi(
        f"chain-est-phone-lm --ngram-order={order} "
        f"--no-prune-ngram-order={options.no_prune_ngram_order} "
        f"--num-extra-lm-states={options.num_extra_lm_states} ark:- -",
        input=text.encode(),
    )
    assert estimate_phone_lm(sentences, options).equals(FST.decode(done.stdout))


@pytest.mark.parametrize(
    ("sentences", "message"),
    [
        ([], "no phones"),
        ([[], []], "no phones"),
        ([[1], [2, 0]], "phone sequence 2: has the phone 0"),
        ([[-3]], "has the phone -3"),
        ([[[1, 2]]], "1 dimension"),
    ],
)
def test_what_is_not_phones_is_refused(sentences, message):
    with pytest.raises(DataError, match=message):
        estimate_phone_lm(sentences, PhoneLmOptions())


@pytest.mark.parametrize(("order", "num_phones"), [(6, 1), (11, 2), (20, 2), (20, 9)])
def test_long_histories_and_many_ties_give_kaldis_model(kaldi, order, num_phones):
    sentences = random_sentences(order, 80, num_phones)
    text = "".join(f"u{i} {' '.join(map(str, phones))}\n" for i, phones in enumerate(sentences))
    flags = f"--ngram-order={order} --no-prune-ngram-order=2 --num-extra-lm-states=3"
    done = kaldi(f"chain-est-phone-lm {flags} ark:- -", input=text.encode())
    options = PhoneLmOptions(ngram_order=order, no_prune_ngram_order=2, num_extra_lm_states=3)
    assert estimate_phone_lm(sentences, options).equals(FST.decode(done.stdout))


def test_estimating_leaves_the_counts_as_they_were():
    counts = NgramCounts(4)
    for sentence in random_sentences(0, 50):
        counts.add(sentence)
    before = counts.table().copy()
    phone_lm_from_counts(counts, PhoneLmOptions(num_extra_lm_states=0))
    assert np.array_equal(counts.table(), before)
