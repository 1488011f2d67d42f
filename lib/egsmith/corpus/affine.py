"""Affine maps of spliced frames. Unlike BLAS, they round alike for any CPU and any choice of rows.

A map has a row for each input, and last a row of offsets.
"""

import numpy as np

from egsmith.arrays import Float32s, Floats, Int64s
from egsmith.jit import kernel
from egsmith.jit.simd import WIDTH, load, singles, store


def in_lanes(weights: Floats) -> Float32s:
    """A map as `splice_and_map` takes it, with spare columns that fill the last lanes."""
    inputs, outputs = weights.shape
    widened = np.zeros((inputs, outputs + -outputs % WIDTH), np.float32)
    widened[:, :outputs] = weights
    return widened


@kernel
def splice_and_map(
    features: Float32s, rows: Int64s, left: int, weights: Float32s, output: Float32s
) -> None:
    """Fill `output` for the frames `rows`. A spliced frame starts `left` before its own."""
    frames, dim = features.shape
    inputs, step = weights.shape[0] - 1, weights.shape[1]
    # With the edges repeated, a spliced frame is one stretch of memory.
    padded = np.empty((frames - 1) * dim + inputs, np.float32)
    for place in range(len(padded) // dim):
        source, target = features[min(max(place - left, 0), frames - 1)], padded[place * dim :]
        for i in range(dim):
            target[i] = source[i]
    outputs, last = output.shape[1], len(rows) - 1
    # Four rows share each load of weights. At the end, the last row stands in for missing ones.
    for a in range(0, len(rows), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        xa = padded[dim * min(max(rows[a], 0), frames - 1) :]
        xb = padded[dim * min(max(rows[b], 0), frames - 1) :]
        xc = padded[dim * min(max(rows[c], 0), frames - 1) :]
        xd = padded[dim * min(max(rows[d], 0), frames - 1) :]
        for j in range(0, outputs, WIDTH):
            ya = yb = yc = yd = load(weights, inputs * step + j, WIDTH)
            for k in range(inputs):
                w = load(weights, k * step + j, WIDTH)
                ya, yb = ya + singles(xa[k]) * w, yb + singles(xb[k]) * w
                yc, yd = yc + singles(xc[k]) * w, yd + singles(xd[k]) * w
            store(output, a * outputs + j, outputs - j, ya)
            store(output, b * outputs + j, outputs - j, yb)
            store(output, c * outputs + j, outputs - j, yc)
            store(output, d * outputs + j, outputs - j, yd)
