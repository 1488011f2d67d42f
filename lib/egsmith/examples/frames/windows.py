"""Context windows of chosen frames, as plain arrays."""

import numpy as np
from numpy.typing import ArrayLike

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError, OptionError
from egsmith.io.casts import as_reals
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.simd import WIDTH, load, store


def gather_windows(
    features: Float32s,
    frames: ArrayLike,
    left_context: int,
    right_context: int,
    *,
    utterance_bounds: ArrayLike | None = None,
) -> Float32s:
    """An array of frames x (left context + 1 + right context) x dimension. Edge frames repeat.

    `features` is one utterance or, with `utterance_bounds` from 0 to its length, several.
    """
    features = as_features(features)
    chosen = as_frames(frames, len(features))
    if left_context < 0 or right_context < 0:
        raise OptionError(f"contexts cannot be negative, as in {left_context} and {right_context}")
    given = (0, len(features)) if utterance_bounds is None else utterance_bounds
    bounds = np.asarray(given, np.int64)
    utterances = np.searchsorted(bounds, chosen, "right")
    starts, ends = bounds.take(utterances - 1, mode="clip"), bounds.take(utterances, mode="clip")
    # Checking only the bounds in use keeps the cost independent of the size of the corpus.
    if ((starts < 0) | (starts > chosen) | (ends <= chosen) | (ends > len(features))).any():
        raise DataError(f"the bounds of utterances must rise from 0 to {len(features)}")
    shape = len(chosen), left_context + 1 + right_context, features.shape[1]
    windows = np.empty(shape, np.float32)
    _gather(features, chosen - left_context, starts, ends, windows)
    return windows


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
def copy_window(features: Float32s, first: int, start: int, end: int, window: Float32s) -> None:
    """Fill `window` from row `first` on, keeping to the rows from `start` up to `end`."""
    rows, columns = window.shape
    count = min(columns, WIDTH)
    for row in range(rows):
        source = min(max(first + row, start), end - 1) * features.shape[1]
        for group in range(0, columns, WIDTH):
            column = min(group, columns - count)
            store(window, row * columns + column, count, load(features, source + column, count))


@kernel
def _gather(
    features: Float32s, firsts: Int64s, starts: Int64s, ends: Int64s, windows: Float32s
) -> None:
    for i in range(len(windows)):
        copy_window(features, firsts[i], starts[i], ends[i], windows[i])
