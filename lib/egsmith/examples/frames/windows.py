"""Checking features and frame numbers for kernels, and copying a context window."""

import numpy as np
from numpy.typing import ArrayLike

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError
from egsmith.io.casts import as_reals
from egsmith.jit import inline_kernel
from egsmith.jit.simd import WIDTH, load, store


def as_features(features: Float32s) -> Float32s:
    """A float32 matrix with one type in Numba. It is copied only if it must be."""
    matrix = np.require(as_reals(features, "the features"), None, ["C", "A", "E"]).view()
    if matrix.ndim != 2:
        raise DataError(f"features must be a matrix, not an array of shape {matrix.shape}")
    matrix.flags.writeable = False
    return matrix


def as_frames(frames: ArrayLike, total: int) -> Int64s:
    """Frame numbers that are safe to use on `total` frames."""
    chosen = np.array(frames, np.int64)
    if chosen.ndim != 1:
        raise DataError(f"frame numbers must be a list, not an array of shape {chosen.shape}")
    if len(chosen) and not 0 <= chosen.min() <= chosen.max() < total:
        raise DataError(f"frames {chosen.min()} to {chosen.max()} do not lie within {total} frames")
    return chosen


@inline_kernel
def copy_window(features: Float32s, first: int, window: Float32s) -> None:
    """Fill `window` from row `first` on, with as many columns as it has. Edge rows repeat."""
    rows, columns = window.shape
    count = min(columns, WIDTH)
    for row in range(rows):
        source = min(max(first + row, 0), len(features) - 1) * features.shape[1]
        for group in range(0, columns, WIDTH):
            column = min(group, columns - count)
            store(window, row * columns + column, count, load(features, source + column, count))
