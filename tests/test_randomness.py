from collections import Counter

import numpy as np
import pytest

from egsmith.randomness import derive_key, permutation, permute, uniform

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("size", [0, 1, 2, 63, 64, 65, 10_007])
def test_permutations_are_complete(size):
    assert sorted(permutation(derive_key(size), size)) == list(range(size))


def test_all_small_permutations_are_equally_likely():
    seen = Counter(tuple(permutation(derive_key(seed), 4)) for seed in range(12_000))
    chi_squared = sum((count - 500) ** 2 / 500 for count in seen.values())
    assert len(seen) == 24
    assert chi_squared < 50  # The 99.9th percentile for 23 degrees of freedom.


def test_places_past_2_to_the_31():
    size = 5 * 2**31 + 3
    places = permute(derive_key(0), size, np.arange(size - 20_000, size))
    assert len(set(places.tolist())) == 20_000
    assert abs(np.bincount(places // 2**31) - 4000).max() < 250
    assert abs(np.corrcoef(places[:-1], places[1:])[0, 1]) < 0.03


def test_uniform_numbers():
    values = uniform(derive_key(1), np.arange(50_000))
    assert abs(np.histogram(values, 10, (0, 1))[0] - 5000).max() < 280


def test_the_sequences_never_change():
    """Users rerun with a seed and expect the same archives."""
    assert permutation(derive_key(0, "epoch", 1), 8).tolist() == [5, 6, 1, 7, 2, 4, 0, 3]
    assert uniform(derive_key(7), np.array([0, 2**40])).tolist() == [
        0.5340007420087347,
        0.7569952249166794,
    ]
