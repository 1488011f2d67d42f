"""Forward-backward on the denominator graph, with a sequence in each element of a SIMD vector.

It works on probabilities, and divides them by their total, the mass, at each frame. `alphas` are
the states' forward probabilities, and a bundle's flow is what its arcs carry before the frame's
likelihood is applied. The backward pass needs only the flows and the masses.
"""

import math
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float64s, Floats
from egsmith.examples.chain.arc_bundles import BundledGraph, SparseRows
from egsmith.jit import inline_kernel, threaded_kernel
from egsmith.jit.simd import WIDTH, empty_rows, load_row, row_like, store_row, where

OUTPUT_LIMIT = 30.0
"""The denominator takes outputs beyond plus or minus this as equal to it, as Kaldi's does."""
NEGLIGIBLE = 1e-18
"""A posterior below this is 0. Denormal numbers would slow us, and then the network, manyfold."""

_POSTERIOR_TOLERANCE = 0.01
_FLOW_BYTES = 2**26


def log_totals(masses: Floats, sums: Floats | None, leak: float) -> Float64s:
    """From frames x sequences of masses, and of the sums of posteriors if there are any.

    A sum far from 1 shows that probabilities left the range of their type, and gives NaN.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        totals: Float64s = np.log(masses.astype(np.float64)).sum(axis=0) + math.log1p(leak)
    if sums is not None:
        totals[~(abs(sums - 1) < _POSTERIOR_TOLERANCE).all(axis=0)] = np.nan
    totals[(masses == 0).any(axis=0)] = -np.inf
    return totals


def _stretches(frames: int, frame_bytes: int) -> list[slice]:
    """Runs of frames whose flows are kept at one time. The others' must be computed again.

    Each also keeps its first alphas, so none is shorter than the square root of `frames`.
    """
    length = max(_FLOW_BYTES // frame_bytes, math.isqrt(frames), 1)
    # The last is not computed twice, so it gets the full length.
    return [slice(max(end - length, 0), end) for end in range(frames, 0, -length)][::-1]


class _Frame(NamedTuple):
    """Room for one frame: a row for each state, for each pdf (twice) and for each bundle."""

    states: Floats
    likelihoods: Floats
    posteriors: Floats
    bundles: Floats


class LeakyHmm:
    """One thread's memory, for up to `WIDTH` sequences at a time of `frames` x `num_pdfs`.

    All of the graph's pdfs must be below `num_pdfs`, and outputs must have the graph's precision.
    """

    def __init__(self, graph: BundledGraph, leak: float, frames: int, num_pdfs: int) -> None:
        dtype, bundles = graph.initial.dtype, len(graph.pdfs)
        sizes = (len(graph.initial), num_pdfs, num_pdfs, bundles)
        self._graph = graph
        self._leak = float(leak)
        self._frame = _Frame(*(empty_rows((size,), dtype) for size in sizes))
        self._stretches = _stretches(frames, self._frame.bundles.nbytes)
        longest = max((part.stop - part.start for part in self._stretches), default=0)
        self._flows = empty_rows((longest, bundles), dtype)
        self._masses = empty_rows((frames,), dtype)

    def run(self, outputs: Floats, posteriors: Floats | None) -> Float64s:
        """The log total of each sequence. Fills any `posteriors`, of the shape of `outputs`."""
        alphas = self._frame.states
        alphas[:] = self._graph.initial[:, None] * (1 + self._leak)
        flows = self._flows[:1] if posteriors is None else self._flows
        first_alphas = []
        for part in self._stretches:
            if posteriors is not None:
                first_alphas.append(alphas.copy())
            likelihoods = self._run_forward(outputs, part, flows)
        if posteriors is None:
            return log_totals(self._masses, None, self._leak)[: len(outputs)]
        sums = np.empty_like(self._masses)
        betas = empty_rows((len(alphas),), alphas.dtype)
        betas[:] = 1
        for part in reversed(self._stretches):
            alphas[:] = first_alphas.pop()
            if part is not self._stretches[-1]:
                likelihoods = self._run_forward(outputs, part, flows)
            frame, masses = self._frame._replace(states=betas), self._masses[part]
            sums[part] = _backward(self._graph, self._leak, frame, likelihoods, flows, masses)
            posteriors[:, part] = likelihoods
        return log_totals(self._masses, sums, self._leak)[: len(outputs)]

    def _run_forward(self, outputs: Floats, part: slice, flows: Floats) -> Floats:
        likelihoods: Floats = np.clip(outputs[:, part], -OUTPUT_LIMIT, OUTPUT_LIMIT, order="C")
        np.exp(likelihoods, out=likelihoods)
        _forward(self._graph, self._leak, self._frame, likelihoods, flows, self._masses[part])
        return likelihoods


@threaded_kernel
def _forward(
    graph: BundledGraph,
    leak: float,
    room: _Frame,
    likelihoods: Floats,
    flows: Floats,
    masses: Floats,
) -> None:
    """Advance the alphas in `room.states`, and fill `flows` cyclically and `masses`."""
    alphas = room.states
    zero, one = row_like(alphas, 0.0), row_like(alphas, 1.0)
    for frame in range(likelihoods.shape[1]):
        flow = flows[frame % len(flows)]
        _interleave(likelihoods, frame, room.likelihoods)
        _multiply(graph.entering, alphas, flow)
        for state in range(len(alphas)):
            store_row(alphas, state, zero)
        for bundle in range(len(flow)):
            target = graph.targets[bundle]
            arriving = load_row(flow, bundle) * load_row(room.likelihoods, graph.pdfs[bundle])
            store_row(alphas, target, load_row(alphas, target) + arriving)
        mass = zero
        for state in range(len(alphas)):
            mass = mass + load_row(alphas, state)
        store_row(masses, frame, mass)
        scale = one / mass
        for state in range(len(alphas)):
            leaked = row_like(alphas, leak * graph.initial[state])
            store_row(alphas, state, load_row(alphas, state) * scale + leaked)


@threaded_kernel
def _backward(
    graph: BundledGraph, leak: float, room: _Frame, values: Floats, flows: Floats, masses: Floats
) -> Floats:
    """Take back the betas in `room.states`, and turn `values` from likelihoods into posteriors.

    Returns frames x WIDTH: the sum of each frame's posteriors.
    """
    betas, posteriors = room.states, room.posteriors
    zero, one = row_like(betas, 0.0), row_like(betas, 1.0)
    negligible = row_like(betas, NEGLIGIBLE)
    sums = np.empty(masses.shape, masses.dtype)
    for frame in range(len(masses) - 1, -1, -1):
        flow = flows[frame]
        _interleave(values, frame, room.likelihoods)
        for pdf in range(len(posteriors)):
            store_row(posteriors, pdf, zero)
        scale = one / load_row(masses, frame)
        for bundle in range(len(flow)):
            pdf = graph.pdfs[bundle]
            ahead = load_row(room.likelihoods, pdf) * scale * load_row(betas, graph.targets[bundle])
            ahead = where(ahead < negligible, zero, ahead)
            store_row(room.bundles, bundle, ahead)
            store_row(posteriors, pdf, load_row(posteriors, pdf) + load_row(flow, bundle) * ahead)
        total = zero
        for pdf in range(len(posteriors)):
            total = total + load_row(posteriors, pdf)
        store_row(sums, frame, total)
        # Only rounding keeps the total from 1, but over a long sequence that would add up.
        scale = one / total
        for pdf in range(len(posteriors)):
            posterior = load_row(posteriors, pdf) * scale
            store_row(posteriors, pdf, where(posterior < negligible, zero, posterior))
        for sequence in range(len(values)):
            for pdf in range(len(posteriors)):
                values[sequence, frame, pdf] = posteriors[pdf, sequence]
        _multiply(graph.leaving, room.bundles, betas)
        leaked = zero
        for state in range(len(betas)):
            leaked = leaked + load_row(betas, state) * row_like(betas, leak * graph.initial[state])
        for state in range(len(betas)):
            store_row(betas, state, (load_row(betas, state) + leaked) * scale)
    return sums


@inline_kernel
def _interleave(values: Floats, frame: int, rows: Floats) -> None:
    """One frame of sequences x frames x pdfs, as pdfs x WIDTH. The last sequence fills it up."""
    last = len(values) - 1
    for pdf in range(len(rows)):
        for column in range(WIDTH):
            rows[pdf, column] = values[min(column, last), frame, pdf]


@inline_kernel
def _multiply(matrix: SparseRows, rows: Floats, product: Floats) -> None:
    bounds, columns, values = matrix
    for row in range(len(product)):
        total = row_like(rows, 0.0)
        # With unsigned indexes, Numba does not look for negative ones.
        for entry in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            total = total + load_row(rows, columns[entry]) * row_like(rows, values[entry])
        store_row(product, row, total)
