"""The kernels of `gradient.py`. They take chunks as they are encoded, and so as they are stored."""

import math
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Float32s, Float64s, Int32s, Int64s
from egsmith.examples.nnet3.sequence_layout import field
from egsmith.examples.nnet3_discriminative import wire
from egsmith.examples.nnet3_discriminative.wire import get_lattice
from egsmith.fst.compact import INVALID
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.unaligned import load_float32, load_int32
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, LENGTH, TARGET
from egsmith.lattice.criteria import CriterionTables, Differentiated, Scoring, differentiate
from egsmith.lattice.expansion import KEEP_BEST, expanded
from egsmith.lattice.frames import LABEL, FrameLattice, all_between
from egsmith.lattice.state_times import TimedLattice
from egsmith.lattice.stretch_check import make_reference, stretch_error
from egsmith.randomness import random_fraction

AGREES, DISAGREES, OTHER_ALIGNMENT, TOO_MANY_ARCS = range(4)

TOLERANCE = 0.01
"""In nats. A chunk is also allowed for the rounding of its costs, and a little for each frame."""

# Determinization takes costs within 1/1024 for equal, which few frames need.
_TOLERANCE_PER_FRAME = 1e-4
_FLOAT32_STEP = 2.0**-23
# Where a supervision has its weight and the length of its alignment.
_WEIGHT = len(wire.BEFORE_WEIGHT)
_FRAMES = (
    _WEIGHT + 12 + sum(map(len, (wire.BEFORE_SEQUENCES, wire.BEFORE_FRAMES, wire.BEFORE_ALIGNMENT)))
)


class ScaledCriterion(NamedTuple):
    """`scoring` has the acoustic scale 1, and is for costs that are multiplied by the real one."""

    tables: CriterionTables
    scoring: Scoring
    acoustic_scale: float


@kernel
def compare_chunks(
    lattice: TimedLattice,
    alignment: Int32s,
    chunks: tuple[Bytes, Int64s, Int64s, Float32s],
    log_likelihoods: Float32s,
    criterion: ScaledCriterion,
) -> tuple[int, int, bool, tuple[float, float, float], float, tuple[float, float]]:
    """How it ended and at which frame, whether costs are lumped, and the rest of `GradientSums`.

    `chunks` has the encoded supervisions, their bounds, their ranges, and each frame's weight.
    """
    data, bounds, ranges, shares = chunks
    tables, scoring, scale = criterion
    fits, summed, best_costs = _expansions(lattice, scale)
    if not fits:
        return TOO_MANY_ARCS, 0, False, (0.0, 0.0, 0.0), 0.0, (0.0, 0.0)
    whole = differentiate(summed, alignment, tables, scoring)
    reference = make_reference(whole, best_costs, tables.pdfs, tables.num_pdfs)
    log_total = whole.forward[-1]
    is_lumped = not len(log_likelihoods) and _is_lumped(lattice, summed, tables)
    if len(log_likelihoods):
        whole = _rescored(summed, alignment, log_likelihoods, criterion)
    weights = np.zeros(len(alignment))
    for frame in range(min(len(shares), len(weights))):
        weights[frame] = math.floor(255.0 * shares[frame] + 0.5) / 255
    missing, entries = whole.values.copy(), np.zeros(tables.num_pdfs, np.int64)
    largest = value = size = moved = 0.0
    for number in range(len(ranges)):
        start, end = ranges[number, 0], ranges[number, 0] + ranges[number, 1]
        position, aligned, chunk = _read_chunk(data, bounds[number], criterion)
        for frame in range(end - start):
            if aligned[frame] != alignment[start + frame]:
                return OTHER_ALIGNMENT, start, False, (0.0, 0.0, 0.0), 0.0, (0.0, 0.0)
        if position == INVALID:
            return DISAGREES, start, False, (0.0, 0.0, 0.0), np.inf, (0.0, 0.0)
        found = differentiate(chunk, aligned, tables, scoring)
        error = stretch_error(reference, found, start, 0.0 if number else log_total)
        if not (error <= TOLERANCE or error <= _allowance(chunk)):
            return DISAGREES, start, False, (0.0, 0.0, 0.0), error, (0.0, 0.0)
        largest = max(largest, error)
        hashed = _hash(found, weights[start:end], load_float32(data, bounds[number] + _WEIGHT))
        value, size = value + hashed[0], size + hashed[1]
        if len(log_likelihoods):
            found = _rescored(chunk, aligned, log_likelihoods[start:end], criterion)
        moved += _subtract(missing, whole, found, start, weights, entries)
    entire = lost = 0.0
    for entry in range(len(missing)):
        entire += whole.values[entry] ** 2
        if weights[whole.frames[entry]]:
            moved += missing[entry] ** 2
        else:
            lost += missing[entry] ** 2
    return AGREES, 0, is_lumped, (entire, moved, lost), largest, (value, size)


@kernel
def hash_chunk(data: Bytes, criterion: ScaledCriterion) -> tuple[bool, tuple[float, float]]:
    """Whether it fits the model, and its hash. `data` is a valid supervision and its `<DW>`."""
    end, aligned, chunk = _read_chunk(data, np.int64(0), criterion)  # type: ignore[arg-type]
    if end == INVALID:
        return False, (0.0, 0.0)
    weights = np.ones(len(aligned))
    position, count = field(data, end, wire.BEFORE_DERIV_WEIGHTS)
    for frame in range(count):
        weights[frame] = data[position + frame] / 255
    found = differentiate(chunk, aligned, criterion.tables, criterion.scoring)
    return True, _hash(found, weights, load_float32(data, _WEIGHT))


@inline_kernel
def _expansions(lattice: TimedLattice, scale: float) -> tuple[bool, FrameLattice, Float64s]:
    """Whether it fits, the expansion with scaled costs, and its costs with `keep_best`."""
    arcs, costs, ids, order, states, links, frames, max_id = lattice
    costs = costs.copy()
    has_epsilons = False
    for arc in range(len(arcs)):
        costs[arc, ACOUSTIC] *= scale
        has_epsilons |= arcs[arc, LENGTH] == 0 and arcs[arc, TARGET] != FINAL
    scaled = TimedLattice(arcs, costs, ids, order, states, links, frames, max_id)
    fits, summed = expanded(scaled, np.float64(1))
    best = expanded(scaled, np.float64(KEEP_BEST))[1] if fits and has_epsilons else summed
    return fits, summed, best.costs


@kernel
def _read_chunk(
    data: Bytes, position: int, criterion: ScaledCriterion
) -> tuple[int, Int32s, FrameLattice]:
    """A valid supervision's alignment and scaled lattice, and before them where that ends.

    The end is INVALID if the supervision does not fit the model.
    """
    alignment = np.empty(load_int32(data, position + _FRAMES), np.int32)
    position += _FRAMES + 4
    for frame in range(len(alignment)):
        alignment[frame] = load_int32(data, position + 4 * frame)
    end, timed = get_lattice(data, position + 4 * len(alignment), criterion.acoustic_scale)
    num_ids = len(criterion.tables.pdfs) - 1
    fits = all_between(alignment, np.int64(1), num_ids) and timed.max_id <= num_ids  # type: ignore[arg-type]
    if not fits or timed.num_frames != len(alignment):
        return INVALID, alignment, FrameLattice(alignment, alignment, timed.arcs, timed.costs, 0)
    fits, chunk = expanded(timed, np.float64(1))
    return end if fits else INVALID, alignment, chunk


@kernel
def _rescored(
    lattice: FrameLattice, alignment: Int32s, log_likelihoods: Float32s, criterion: ScaledCriterion
) -> Differentiated:
    bounds, widths, arcs, costs, max_id = lattice
    tables, scoring, scale = criterion
    costs = costs.copy()
    for frame in range(len(alignment)):
        for arc in range(bounds[frame], bounds[frame + 1]):
            costs[arc, ACOUSTIC] = -scale * log_likelihoods[frame, tables.pdfs[arcs[arc, LABEL]]]
    rescored = FrameLattice(bounds, widths, arcs, costs, max_id)
    return differentiate(rescored, alignment, tables, scoring)


@inline_kernel
def _allowance(chunk: FrameLattice) -> float:
    allowed = TOLERANCE
    for frame in range(len(chunk.bounds) - 1):
        largest = 0.0
        for arc in range(chunk.bounds[frame], chunk.bounds[frame + 1]):
            largest = max(largest, abs(chunk.costs[arc, GRAPH]) + abs(chunk.costs[arc, ACOUSTIC]))
        allowed += _TOLERANCE_PER_FRAME + _FLOAT32_STEP * largest
    return allowed


@inline_kernel
def _hash(
    found: Differentiated, frame_weights: Float64s, weight: np.float32
) -> tuple[float, float]:
    value, size = 0.0, 1.0
    for entry in range(len(found.values)):
        frame = found.frames[entry]
        factor = random_fraction(frame, found.pdfs[entry]) - 0.5
        term = weight * frame_weights[frame] * factor * found.values[entry]
        value, size = value + term, size + abs(term)
    return value, size


@inline_kernel
def _subtract(
    missing: Float64s,
    whole: Differentiated,
    chunk: Differentiated,
    start: int,
    weights: Float64s,
    entries: Int64s,
) -> float:
    """Take a chunk's weighted derivative from `missing`, which has the entries of the whole's.

    Returns the sum of the squares that have no entry there. `entries` is scratch, by pdf.
    """
    cursor = np.searchsorted(whole.frames, start)
    squares = 0.0
    for entry in range(len(chunk.values)):
        frame, pdf = start + chunk.frames[entry], chunk.pdfs[entry]
        while cursor < len(missing) and whole.frames[cursor] <= frame:
            entries[whole.pdfs[cursor]] = cursor
            cursor += 1
        at, value = entries[pdf], weights[frame] * chunk.values[entry]
        if at < len(missing) and whole.frames[at] == frame and whole.pdfs[at] == pdf:
            missing[at] -= value
        else:
            squares += value**2
    return squares


@inline_kernel
def _is_lumped(stored: TimedLattice, lattice: FrameLattice, tables: CriterionTables) -> bool:
    """Whether an arc has several frames, or arcs of one frame and pdf differ in acoustic cost."""
    for arc in range(len(stored.arcs)):
        if stored.arcs[arc, LENGTH] > 1:
            return True
    bounds, _, arcs, costs, _ = lattice
    seen = np.empty(tables.num_pdfs)
    for frame in range(len(bounds) - 1):
        for arc in range(bounds[frame], bounds[frame + 1]):
            seen[tables.pdfs[arcs[arc, LABEL]]] = costs[arc, ACOUSTIC]
        for arc in range(bounds[frame], bounds[frame + 1]):
            if abs(seen[tables.pdfs[arcs[arc, LABEL]]] - costs[arc, ACOUSTIC]) > TOLERANCE:
                return True
    return False
