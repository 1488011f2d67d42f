"""The arithmetic of online iVectors: choosing Gaussians, and following the posterior's mean.

The posterior is a Gaussian, so its mean solves `precision @ mean = linear`, and each frame adds
to both. Matrices are in *strips*: the first `WIDTH` columns of every row, then the next, and so
on, so that a product with a vector reads memory in order. Zeros pad each size to whole strips.
"""

from typing import Any, NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Float64s, Floats, Int32s, Int64s
from egsmith.audio.ivectors_model import DiagonalGmm, Subspace
from egsmith.features.pipeline import in_lanes, splice_and_map
from egsmith.jit import borrowing_kernel, inline_borrowing_kernel, kernel
from egsmith.jit.elementary import portable_exp, portable_log
from egsmith.jit.simd import (
    WIDTH,
    doubles,
    empty_rows,
    in_order,
    load,
    load_row,
    row_like,
    singles,
    store,
    store_row,
    widen,
)

_FRAMES_AT_ONCE = 64
_DECODER_STEPS = 15
"""Kaldi's decoders take this many conjugate-gradient steps for each iVector."""
_CONVERGED = 1e-24
_NO_WORSE = 1e-10
"""Squared residuals, as parts of the squared linear term."""


class Statistics(NamedTuple):
    """What a unit of each Gaussian's posterior adds."""

    precisions: Float32s
    """(Gaussians, strips of iVector dim x iVector dim, WIDTH)."""
    projections: Float32s
    """(Gaussians, strips of dim x iVector dim, WIDTH). A frame times this is a linear term."""


class Posterior(NamedTuple):
    """Of an utterance's iVector, given its frames so far."""

    precision: Floats
    linear: Float64s
    mean: Float64s
    weight: Float64s
    """One number: the frames so far, times the posterior scale."""


def _padded(size: int) -> int:
    return size + -size % WIDTH


def _in_strips(matrix: Float64s) -> Float64s:
    rows, columns = matrix.shape
    padded = np.zeros((_padded(rows), _padded(columns)))
    padded[:rows, :columns] = matrix
    return padded.reshape(len(padded), -1, WIDTH).swapaxes(0, 1).reshape(-1, WIDTH)


def score_map(ubm: DiagonalGmm) -> Float32s:
    """Maps a frame and then its squares to each Gaussian's log-likelihood, but for a constant."""
    with np.errstate(all="ignore"):
        terms = np.log(ubm.precisions) - ubm.scaled_means**2 / ubm.precisions
        constants = np.log(ubm.weights) + 0.5 * terms.sum(axis=1)
        return in_lanes(np.vstack([ubm.scaled_means.T, -0.5 * ubm.precisions.T, constants]))


def statistics_of(subspace: Subspace) -> Statistics:
    gaussians, (dim, ivector_dim) = len(subspace.bases), subspace.bases[0].shape
    strips = _padded(ivector_dim) // WIDTH
    statistics = Statistics(
        empty_rows((gaussians, strips * _padded(ivector_dim)), np.float32),
        empty_rows((gaussians, strips * _padded(dim)), np.float32),
    )
    places = np.zeros((dim, dim), np.int64)
    rows, columns = np.tril_indices(dim)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    with np.errstate(all="ignore"):
        for gaussian, basis in enumerate(subspace.bases):
            projection = subspace.precisions[gaussian][places] @ basis
            statistics.projections[gaussian] = _in_strips(projection)
            statistics.precisions[gaussian] = _in_strips(basis.T @ projection)
    return statistics


def prior(dim: int, offset: float) -> Posterior:
    """The posterior before any frame, for iVectors of `dim`."""
    identity = _in_strips(np.eye(_padded(dim)))
    precision = empty_rows((len(identity),), np.float64)
    precision[:] = identity
    mean = np.zeros(_padded(dim))
    mean[0] = offset
    return Posterior(precision, mean.copy(), mean, np.zeros(1))


@kernel
def choose_gaussians(
    frames: Float32s, scorer: Float32s, gaussians: int, most: int, min_post: float
) -> tuple[Int32s, Float32s]:
    """For each of (frames, dim), its `most` likeliest Gaussians and their posteriors.

    Those below `min_post` get none. `scorer` is the `score_map` of that many `gaussians`.
    """
    count, dim = frames.shape
    chosen, posteriors = np.zeros((count, most), np.int32), np.zeros((count, most), np.float32)
    powers = np.zeros((_FRAMES_AT_ONCE, 2 * dim), np.float32)
    scores = np.empty((_FRAMES_AT_ONCE, gaussians), np.float32)
    lanes = np.empty(WIDTH, np.float32)
    margin = portable_log(min_post)
    no_context: Any = np.int64(0)  # A literal would compile `splice_and_map` again.
    for first in range(0, count, _FRAMES_AT_ONCE):
        rows = np.arange(min(_FRAMES_AT_ONCE, count - first))
        for row in rows:
            for i in range(dim):
                value = frames[first + row, i]
                powers[row, i], powers[row, dim + i] = value, value * value
        splice_and_map(powers, rows, no_context, scorer, scores)
        for row in rows:
            floor = np.float32(_greatest(scores[row], lanes) + margin)
            found = _rank(scores[row], floor, chosen[first + row])
            _share(scores[row], chosen[first + row, :found], min_post, posteriors[first + row])
    return chosen, posteriors


@inline_borrowing_kernel
def _greatest(values: Float32s, lanes: Float32s) -> float:
    greatest = singles(values[0])
    for i in range(0, len(values), WIDTH):
        greatest = in_order(greatest, load(values, i, len(values) - i))[1]
    store(lanes, 0, WIDTH, greatest)
    result = lanes[0]
    for i in range(1, WIDTH):
        result = max(result, lanes[i])
    return float(result)


@inline_borrowing_kernel
def _rank(scores: Float32s, floor: np.float32, best: Int32s) -> int:
    """Put in `best` the places of the highest scores above `floor`. Returns their number."""
    found = 0
    for i in range(len(scores)):
        if scores[i] > floor:
            found = min(found + 1, len(best))
            place = found - 1
            while place and scores[best[place - 1]] < scores[i]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = i
            if found == len(best):
                floor = scores[best[found - 1]]
    return found


@inline_borrowing_kernel
def _share(scores: Float32s, best: Int32s, min_post: float, posteriors: Float32s) -> None:
    total = 0.0
    for i in range(len(best)):
        posteriors[i] = portable_exp(np.float64(scores[best[i]] - scores[best[0]])) if i else 1.0
        total += posteriors[i]
    least = min_post * total
    for i in range(1, len(best)):
        if posteriors[i] < least:
            total -= posteriors[i]
            posteriors[i] = 0
    for i in range(len(best)):
        posteriors[i] /= total


@kernel
def follow(
    posterior: Posterior,
    statistics: Statistics,
    frames: Float32s,
    chosen: Int32s,
    weights: Float32s,
    ends: Int64s,
    prior_offset: float,
    max_count: float,
    ivectors: Float32s,
) -> None:
    """Add (frames, dim) to `posterior`. Row i of `ivectors` gets its mean after `ends[i]` frames.

    `chosen` and `weights` are (frames, Gaussians of a frame). Beyond a count of `max_count`, unless
    that is 0, the prior grows with the data.
    """
    precision, linear, mean, count = posterior
    gaussians, dim, size = len(statistics.precisions), frames.shape[1], len(mean)
    # A Gaussian's matrices are large, so are read once for all its frames in a period.
    seen, shares = np.empty(gaussians, np.int32), np.zeros(gaussians, np.float32)
    sums = np.zeros((gaussians, dim + -dim % WIDTH), np.float32)
    projected, scratch = np.empty(size, np.float32), np.empty((3, size))
    start = 0
    for row in range(len(ends)):
        used = 0
        for frame in range(start, ends[row]):
            for k in range(chosen.shape[1]):
                gaussian, weight = chosen[frame, k], weights[frame, k]
                if weight > 0:
                    if shares[gaussian] == 0:
                        seen[used] = gaussian
                        used += 1
                    shares[gaussian] += weight
                    for i in range(dim):
                        sums[gaussian, i] += weight * frames[frame, i]
        start, before = ends[row], count[0]
        for gaussian in seen[:used]:
            _multiply(sums[gaussian], statistics.projections[gaussian], projected)
            for i in range(size):
                linear[i] += projected[i]
            _add_scaled(precision, statistics.precisions[gaussian], shares[gaussian])
            count[0] += shares[gaussian]
            shares[gaussian] = 0
            for i in range(dim):
                sums[gaussian, i] = 0
        if 0 < max_count < count[0]:
            growth = (count[0] - max(before, max_count)) / max_count
            linear[0] += growth * prior_offset
            for i in range(size):
                precision[i // WIDTH * size + i, i % WIDTH] += growth
        _improve(mean, precision, linear, scratch)
        for i in range(ivectors.shape[1]):
            ivectors[row, i] = mean[i] - (prior_offset if i == 0 else 0.0)


@inline_borrowing_kernel
def _add_scaled(total: Floats, matrix: Float32s, scale: float) -> None:
    for i in range(len(total)):
        store_row(total, i, load_row(total, i) + doubles(scale) * widen(load_row(matrix, i)))


@inline_borrowing_kernel
def _multiply(vector: Floats, matrix: Floats, product: Floats) -> None:
    """`vector @ matrix`, all in one precision."""
    rows = len(vector)
    for strip in range(len(product) // WIDTH):
        # Four sums, so that each addition need not wait for the last.
        a = b = c = d = row_like(matrix, 0.0)
        for i in range(0, rows, 4):
            at = strip * rows + i
            a = a + row_like(matrix, vector[i]) * load_row(matrix, at)
            b = b + row_like(matrix, vector[i + 1]) * load_row(matrix, at + 1)
            c = c + row_like(matrix, vector[i + 2]) * load_row(matrix, at + 2)
            d = d + row_like(matrix, vector[i + 3]) * load_row(matrix, at + 3)
        store_row(product, strip, (a + b) + (c + d))


@inline_borrowing_kernel
def _dot(one: Float64s, other: Float64s) -> float:
    a = b = c = d = 0.0
    for i in range(0, len(one), 4):
        a, b = a + one[i] * other[i], b + one[i + 1] * other[i + 1]
        c, d = c + one[i + 2] * other[i + 2], d + one[i + 3] * other[i + 3]
    return (a + b) + (c + d)


@borrowing_kernel
def _improve(mean: Float64s, precision: Floats, linear: Float64s, scratch: Float64s) -> None:
    """Take the decoder's conjugate-gradient steps from the last mean.

    Where they leave a larger residual than they found, it solves exactly, so these go on.
    """
    residual, direction, image = scratch[0], scratch[1], scratch[2]
    _multiply(mean, precision, image)
    for i in range(len(mean)):
        residual[i] = direction[i] = linear[i] - image[i]
    scale = _dot(linear, linear)
    error = first_error = _dot(residual, residual)
    for step in range(_DECODER_STEPS + 10 * len(mean)):
        is_done = step == _DECODER_STEPS and error <= first_error + _NO_WORSE * scale
        if is_done or not error > _CONVERGED * scale:
            return
        _multiply(direction, precision, image)
        length = error / _dot(direction, image)
        for i in range(len(mean)):
            mean[i] += length * direction[i]
            residual[i] -= length * image[i]
        last_error, error = error, _dot(residual, residual)
        kept = error / last_error
        for i in range(len(mean)):
            direction[i] = residual[i] + kept * direction[i]
