from itertools import pairwise

import numpy as np
import pytest

from egsmith.errors import DataError, OptionError
from egsmith.examples.frames.options import SamplingOptions
from egsmith.examples.frames.sampling import Sampler, count_draws, frame_classes
from egsmith.hmm.posteriors import Posteriors
from frame_support import assert_chi_square_fits

pytestmark = pytest.mark.kernels

CLASSES = np.random.default_rng(0).choice([0, 1, 2, 5], 20_000, p=[0.02, 0.8, 0.15, 0.03])
COUNTS = np.bincount(CLASSES)


def output(sampler, cuts=(0, CLASSES.size)):
    """The frame and scale at each position, from jobs that each hold one range."""
    draws = [
        some
        for first, end in pairwise(cuts)
        for some in sampler.draws(
            first, end, classes=CLASSES[first:end], counts_before=np.bincount(CLASSES[:first])
        )
    ]
    positions = np.concatenate([some.positions for some in draws])
    assert np.array_equal(np.sort(positions), np.arange(sampler.count))
    order = np.argsort(positions)
    frames = np.concatenate([some.frames for some in draws])[order]
    if not sampler.weighted:
        return frames, None
    return frames, np.concatenate([some.label_scales for some in draws])[order]


@pytest.mark.parametrize(
    ("epochs", "total", "count"),
    [
        (2.5, 85, 212),
        (0.7, 1200, 840),
        (0.53, 1200, 636),
        (0.29, 100, 29),
        (3, 2**33 + 1, 3 * 2**33 + 3),
    ],
)
def test_the_count_is_exact(epochs, total, count):
    assert count_draws(SamplingOptions(num_epochs=epochs), total) == count


def test_amounts_that_cannot_be_drawn():
    assert count_draws(SamplingOptions(num_epochs=-1, num_samples=7), 3) == 7
    with pytest.raises(OptionError, match=r"num-epochs 0\.001 of 85 frames gives no examples"):
        count_draws(SamplingOptions(num_epochs=0.001), 85)
    with pytest.raises(OptionError, match="too many"):
        count_draws(SamplingOptions(num_epochs=1e30), 85)


def test_each_epoch_holds_every_frame_once_in_a_new_order():
    frames, _ = output(Sampler(SamplingOptions(num_epochs=2.25), len(CLASSES)))
    first, second, partial = np.split(frames, [20_000, 40_000])
    assert sorted(first) == sorted(second) == list(range(20_000))
    assert (first == second).sum() < 10
    assert len(set(partial)) == len(partial) == 5000
    assert_chi_square_fits(np.bincount(partial // 100), 25, 199 * 0.75)


@pytest.mark.parametrize("power", [1, 0.5])
def test_the_division_among_jobs_does_not_matter_but_the_seed_does(power):
    def frames(seed, *cuts):
        options = SamplingOptions(num_samples=45_001, frequency_power=power, srand=seed)
        return output(Sampler(options, len(CLASSES), COUNTS), (0, *cuts, len(CLASSES)))[0]

    assert np.array_equal(frames(0), frames(0, 0, 1, 2, 777, 777, 19_999))
    assert (frames(0) == frames(1)).mean() < 0.01


@pytest.mark.parametrize("power", [0, 0.5, 1.5])
def test_frequency_power_draws_independently_and_scales_by_the_inverse(power):
    options = SamplingOptions(num_epochs=10, frequency_power=power)
    frames, scales = output(Sampler(options, len(CLASSES), COUNTS))
    chances = COUNTS[CLASSES] ** (power - 1.0)
    chances /= chances.sum()
    np.testing.assert_allclose(scales, 1 / (len(CLASSES) * chances[frames]), rtol=1e-6)
    drawn = np.bincount(frames, minlength=len(CLASSES))
    assert_chi_square_fits(drawn, len(frames) * chances, len(CLASSES) - 1)
    # One draw says nothing of the next.
    shares = chances.reshape(20, -1).sum(axis=1)
    pairs = np.bincount(frames[::2] // 1000 * 20 + frames[1::2] // 1000)
    assert_chi_square_fits(pairs, np.outer(shares, shares).ravel() * len(frames) / 2, 399)


@pytest.mark.parametrize("power", [1, 0.5])
def test_a_range_of_a_corpus_past_2_to_the_32_frames(power):
    counts = np.array([10**9, 4 * 10**9])
    total, classes = 5 * 10**9, np.repeat([0, 1], 20_000)
    sampler = Sampler(SamplingOptions(num_epochs=2, frequency_power=power), total, counts)
    assert sampler.count == 10**10
    before = counts - 20_000
    draws = list(sampler.draws(total - 40_000, total, classes=classes, counts_before=before))
    frames = np.concatenate([some.frames for some in draws]) - (total - 40_000)
    positions = np.concatenate([some.positions for some in draws])
    assert len(set(positions.tolist())) == len(positions)
    assert_chi_square_fits(np.bincount(positions // 10**8), len(positions) / 100, 99)
    expected = 40_000 * total * counts ** (power - 1.0) / (counts ** float(power)).sum()
    assert (abs(np.bincount(classes[frames]) - expected) < 4 * np.sqrt(expected)).all()


def test_a_frames_class_is_its_heaviest_label():
    frames = [
        [(4, 1)],
        [],
        [(2, 0.3), (0, 0.6), (1, 0.1)],
        [(7, -2), (8, -1)],
        [(6, 1), (3, 1)],
        [],
    ]
    assert frame_classes(Posteriors.from_lists(frames)).tolist() == [5, 0, 1, 9, 7, 0]
    assert frame_classes(Posteriors.from_lists(frames[:2])).tolist() == [5, 0]
    with pytest.raises(DataError, match="label 2147483647"):
        frame_classes(Posteriors.from_labels([2**31 - 1]))
