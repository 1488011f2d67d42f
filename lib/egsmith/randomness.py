"""Randomness as a pure function of a key and a counter.

No result depends on the order of calls, the number of jobs or NumPy's version. Changing anything
here changes the bytes of every shuffled archive.
"""

import hashlib

import numpy as np

from egsmith.arrays import Float64s, Int64s
from egsmith.errors import OptionError
from egsmith.jit import inline_kernel, kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = 8
# Feistel networks on fewer bits are measurably uneven.
_LEAST_HALF_BITS = 3


def derive_key(seed: int, *labels: str | int) -> int:
    """A 63-bit key for one use of a seed, such as `derive_key(seed, "epoch", 3)`."""
    text = "\0".join(map(str, (seed, *labels))).encode("utf-8", "surrogateescape")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") >> 1


def uniform(key: int, counters: Int64s) -> Float64s:
    """A number in [0, 1) for each counter."""
    return _uniform(key, np.ascontiguousarray(counters, np.int64))


def permute(key: int, size: int, indexes: Int64s) -> Int64s:
    """Where a random permutation of range(size) sends each index. It is never held in memory."""
    indexes = np.ascontiguousarray(indexes, np.int64)
    if len(indexes) and not 0 <= indexes.min() <= indexes.max() < size:
        raise OptionError(f"indexes {indexes.min()} to {indexes.max()} do not fit in {size} places")
    half_bits = max(_LEAST_HALF_BITS, ((int(size) - 1).bit_length() + 1) // 2)
    return _permute(key, int(size), half_bits, indexes)


def permutation(key: int, size: int) -> Int64s:
    """All of the permutation that `permute` samples."""
    return permute(key, size, np.arange(size, dtype=np.int64))


@inline_kernel
def _mix(value: np.uint64) -> np.uint64:
    """The finalizer of SplitMix64."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inline_kernel
def random_bits(key: int, counter: int) -> np.uint64:
    """64 random bits, for kernels."""
    return _mix(np.uint64(key) ^ _mix((np.uint64(counter) + np.uint64(1)) * _GOLDEN_RATIO))


@inline_kernel
def random_fraction(key: int, counter: int) -> float:
    """A number in [0, 1), for kernels."""
    return float(random_bits(key, counter) >> np.uint64(11)) * 2.0**-53


@kernel
def _uniform(key: int, counters: Int64s) -> Float64s:
    values = np.empty(len(counters), np.float64)
    for i in range(len(counters)):
        values[i] = random_fraction(key, counters[i])
    return values


@kernel
def _permute(key: int, size: int, half_bits: int, indexes: Int64s) -> Int64s:
    """A Feistel network, applied again until the value falls below `size`."""
    round_keys = np.empty(_ROUNDS, np.uint64)
    for step in range(_ROUNDS):
        round_keys[step] = random_bits(key, step)
    mask = (1 << half_bits) - 1
    places = np.empty(len(indexes), np.int64)
    for i in range(len(indexes)):
        value = indexes[i]
        while True:
            left, right = value >> half_bits, value & mask
            for step in range(_ROUNDS):
                noise = np.int64(_mix(round_keys[step] + np.uint64(right)) >> np.uint64(1))
                left, right = right, (left + noise) & mask
            value = (left << half_bits) | right
            if value < size:
                break
        places[i] = value
    return places
