"""When costs count as equal, and a hash that nearly always agrees with that."""

import numpy as np

from egsmith.jit import inline_kernel

# OpenFst's determinization rounds costs by up to this much.
TOLERANCE = 1 / 2048

# A hash sees costs in bins that are far wider than the tolerance, with no round number at an edge.
# Costs on two sides of an edge only leave two states where one would do.
_BINS_PER_NAT = 8
_BIN_OFFSET = 0.37
_HIGHEST_COST = 1e9
_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)


@inline_kernel
def hashed(digest: int, number: int, cost: float) -> int:
    """`digest`, extended by a number and a cost that is not negative. It stays below 2**62."""
    bounded = cost if cost < _HIGHEST_COST else _HIGHEST_COST
    mixed = (np.uint64(digest) ^ np.uint64(number)) * _MULTIPLIER
    mixed ^= mixed >> np.uint64(31)
    mixed = (mixed + np.uint64(np.int64(bounded * _BINS_PER_NAT + _BIN_OFFSET))) * _MULTIPLIER
    return int(np.int64(mixed >> np.uint64(2)))
