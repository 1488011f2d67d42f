"""Checking chunks against their whole lattice, and measuring how far the cuts move the gradient.

Under the lattice's own acoustic costs, a cut keeps each pdf's posterior, and so MMI's gradient.
Three things move the gradient all the same:

- Determinization keeps only the best of a chunk's paths that have the same labels.
- sMBR and MPFE no longer see how accurate a path is outside the chunk.
- A trainer replaces a chunk's acoustic costs, but not the scores at its cuts. If the lattice's
  costs are lumped, as those of a compact lattice are on whole words, then these scores count some
  frames twice and others not at all.

So the check is of what must hold regardless, which `lattice/stretch_check.py` gives, and the
movement is measured apart from it. Only a network's log-likelihoods can show the third cause.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Float32s, Float64s, Floats, Int32s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.nnet3.chunk_labels import shared_weights
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.examples.nnet3_discriminative.cutting import TOO_DEEP, checked_utterance
from egsmith.examples.nnet3_discriminative.example import (
    DiscriminativeOutput,
    DiscriminativeSupervision,
)
from egsmith.hmm.transition_model import TransitionModel
from egsmith.jit import kernel
from egsmith.lattice.compact import ACOUSTIC, FINAL, LENGTH, TARGET, Lattice
from egsmith.lattice.criteria import Criterion, Derivative
from egsmith.lattice.expansion import KEEP_BEST, TOO_LARGE, expanded
from egsmith.lattice.frames import LABEL, FrameLattice, check_alignment_ids, rescore
from egsmith.lattice.options import PosteriorOptions
from egsmith.lattice.state_times import TimedLattice, assign_times
from egsmith.lattice.stretch_check import WholePaths, stretch_error, whole_paths
from egsmith.randomness import random_fraction

TOLERANCE = 0.01
"""In nats. A chunk is also allowed for the rounding of its costs, and a little for each frame."""

# Determinization takes costs within 1/1024 for equal, which few frames need.
_TOLERANCE_PER_FRAME = 1e-4
_FLOAT32_STEP = 2.0**-23
# The same sums differ by this share in another order, or with another CPU's `exp`.
_HASH_TOLERANCE = 1e-11


@dataclass(frozen=True)
class ChunkHash:
    """The gradient of some chunks as one number, which is the same in any order of them.

    `value` sums the weighted derivatives, each times a fixed random factor for its frame and pdf.
    `size` sums the absolute values of those terms, and 1 for each chunk.
    """

    value: float = 0.0
    size: float = 0.0

    def __add__(self, other: "ChunkHash") -> "ChunkHash":
        return ChunkHash(self.value + other.value, self.size + other.size)

    def difference(self, other: "ChunkHash") -> float:
        """As a share of the larger size."""
        gap = max(abs(self.value - other.value), abs(self.size - other.size))
        return gap and gap / max(self.size, other.size)

    def matches(self, other: "ChunkHash") -> bool:
        return self.difference(other) <= _HASH_TOLERANCE


@dataclass(frozen=True)
class GradientSums:
    """What `GradientCheck.compare` found. Add those of all utterances.

    The three sums of squares are of derivatives by frame and pdf: the whole lattices', the chunks'
    less those where there is a chunk, and the whole lattices' where there is none.
    """

    frames: int = 0
    lumped_frames: int = 0
    """Of utterances with lumped acoustic costs, for which `movement` understates a trainer's."""
    whole_squares: float = 0.0
    moved_squares: float = 0.0
    lost_squares: float = 0.0
    largest_error: float = 0.0
    """The nats by which the worst chunk was off in the check."""
    hash: ChunkHash = ChunkHash()
    """What `GradientCheck.hash_output` must add up to over the chunks, once they are stored."""

    def __add__(self, other: "GradientSums") -> "GradientSums":
        return GradientSums(
            self.frames + other.frames,
            self.lumped_frames + other.lumped_frames,
            self.whole_squares + other.whole_squares,
            self.moved_squares + other.moved_squares,
            self.lost_squares + other.lost_squares,
            max(self.largest_error, other.largest_error),
            self.hash + other.hash,
        )

    @property
    def movement(self) -> float:
        """|chunks' gradient - whole gradient| / |whole gradient|, with the frames in no chunk."""
        moved = self.moved_squares + self.lost_squares
        return math.sqrt(moved / self.whole_squares) if self.whole_squares else 0.0


class GradientCheck:
    """For the chunks of one model. `options.acoustic_scale` must be that of the cuts."""

    def __init__(self, transitions: TransitionModel, options: PosteriorOptions) -> None:
        self.transitions = transitions
        self._scale = float(options.acoustic_scale)
        # Costs are scaled as they are expanded.
        plain = dataclasses.replace(options.narrowed(PosteriorOptions), acoustic_scale=1.0)
        self._criterion = Criterion(transitions, plain)
        self._table = np.empty((transitions.num_pdfs, 5))

    def compare(
        self,
        alignment: Int32s,
        lattice: Lattice,
        plan: ChunkPlan,
        supervisions: Sequence[DiscriminativeSupervision],
        log_likelihoods: Floats | None = None,
    ) -> GradientSums:
        """Check what `SupervisionCutter.cut` gave for the same arguments, and measure it.

        A chunk that does not carry what it must is a DataError. The movement is measured under
        the lattice's acoustic costs, or under the (frames, pdfs) `log_likelihoods` of a network.
        """
        timed, alignment, ranges = checked_utterance(alignment, lattice, plan, self.transitions)
        if len(supervisions) != len(plan):
            raise DataError(f"has {len(plan)} chunks, but {len(supervisions)} supervisions")
        whole = self._whole_paths(timed)
        scores = None if log_likelihoods is None else self._scale * log_likelihoods
        weights = shared_weights(plan)
        entire = self._derivative(whole.lattice, alignment, scores)
        entries = [(entire.frames, entire.pdfs, -entire.values)]
        largest_error, total = 0.0, ChunkHash()
        for number, ((start, frames), given) in enumerate(
            zip(ranges.tolist(), supervisions, strict=True)
        ):
            span = slice(start, start + frames)
            if given.num_sequences != 1 or given.alignment.tobytes() != alignment[span].tobytes():
                raise DataError(f"the chunk at frame {start} does not have the alignment there")
            chunk = self._expand(assign_times(given.lattice, self.transitions), 1.0)
            error = self._check(whole, chunk, start, is_first=number == 0)
            largest_error = max(largest_error, error)
            derivative = self._derivative(chunk, given.alignment, None)
            values, hashed = _weighted(derivative, weights[span], given.weight)
            total += hashed
            if scores is not None:
                derivative = self._derivative(chunk, given.alignment, scores[span])
                values, _ = _weighted(derivative, weights[span], given.weight)
            entries.append((derivative.frames + start, derivative.pdfs, values))
        times, pdfs, values = map(np.concatenate, zip(*entries, strict=True))
        squares = _frame_squares(times, pdfs, values, len(alignment), self.transitions.num_pdfs)
        moved = float(squares[: len(weights)] @ (weights[: len(squares)] > 0))
        is_lumped = scores is None and _is_lumped(
            lattice.arcs, whole.lattice, self.transitions.pdfs, self._table
        )
        return GradientSums(
            frames=len(alignment),
            lumped_frames=len(alignment) * is_lumped,
            whole_squares=float(entire.values @ entire.values),
            moved_squares=moved,
            lost_squares=max(float(squares.sum()) - moved, 0.0),
            largest_error=largest_error,
            hash=total,
        )

    def hash_output(self, output: DiscriminativeOutput) -> ChunkHash:
        """The hash of a chunk that is not merged, such as one that was read back from disk."""
        given = output.supervision
        if given.num_sequences != 1:
            raise DataError(f"{output.name} has {given.num_sequences} sequences, not one chunk")
        check_alignment_ids(given.alignment, self.transitions)
        chunk = self._expand(assign_times(given.lattice, self.transitions), 1.0)
        weights = output.deriv_weights
        weights = weights if len(weights) else np.ones(given.num_frames, np.float32)
        return _weighted(self._derivative(chunk, given.alignment, None), weights, given.weight)[1]

    def _expand(self, lattice: TimedLattice, epsilon_scale: float) -> FrameLattice:
        costs = lattice.costs * (1.0, self._scale)
        fits, result = expanded(lattice._replace(costs=costs), epsilon_scale)
        if not fits:
            raise UnusableUtteranceError(TOO_LARGE, TOO_DEEP)
        return result

    def _whole_paths(self, lattice: TimedLattice) -> WholePaths:
        summed = best = self._expand(lattice, 1.0)
        if ((lattice.arcs[:, LENGTH] == 0) & (lattice.arcs[:, TARGET] != FINAL)).any():
            best = self._expand(lattice, KEEP_BEST)
        return whole_paths(summed, best.costs)

    def _derivative(
        self, lattice: FrameLattice, alignment: Int32s, scores: Floats | None
    ) -> Derivative:
        if scores is not None:
            lattice = rescore(lattice, scores, self.transitions)
        return self._criterion.unchecked_derivative(lattice, alignment)

    def _check(
        self, whole: WholePaths, chunk: FrameLattice, start: int, *, is_first: bool
    ) -> float:
        log_total = whole.forward.item(-1) if is_first else 0.0
        error = stretch_error(whole, chunk, start, log_total, self.transitions.pdfs, self._table)
        allowed = TOLERANCE + _TOLERANCE_PER_FRAME * chunk.num_frames
        if not error <= allowed:
            largest = np.maximum.reduceat(np.abs(chunk.costs).sum(1), chunk.bounds[:-1])
            if not error <= allowed + _FLOAT32_STEP * largest.sum():
                cause = f"posteriors are off by {error:.3g} nats"
                raise DataError(
                    f"the chunk at frame {start} does not agree with the whole lattice: its "
                    f"{'pdfs are others' if error == math.inf else cause}"
                )
        return error


def _weighted(
    derivative: Derivative, frame_weights: Float32s, weight: float
) -> tuple[Float64s, ChunkHash]:
    """The values of a chunk's derivative under its weights as they are stored, and their hash."""
    frames, pdfs, values = derivative.frames, derivative.pdfs, derivative.values
    values, value, size = _weigh(frames, pdfs, values, frame_weights, float(weight))
    return values, ChunkHash(value, size + 1)


@kernel
def _weigh(
    frames: Int32s, pdfs: Int32s, values: Float64s, frame_weights: Float32s, weight: float
) -> tuple[Float64s, float, float]:
    weighted = np.empty(len(values))
    value = size = 0.0
    for entry in range(len(values)):
        stored = math.floor(255.0 * frame_weights[frames[entry]] + 0.5) / 255
        weighted[entry] = stored * values[entry]
        factor = random_fraction(np.int64(frames[entry]), np.int64(pdfs[entry])) - 0.5  # type: ignore[arg-type]
        term = np.float32(weight) * factor * weighted[entry]
        value, size = value + term, size + abs(term)
    return weighted, value, size


@kernel
def _frame_squares(
    frames: Int32s, pdfs: Int32s, values: Float64s, num_frames: int, num_pdfs: int
) -> Float64s:
    """Each frame's sum of squares, once the entries with one frame and pdf are added up."""
    first, following = np.full(num_frames, -1, np.int64), np.empty(len(values), np.int64)
    for entry in range(len(values)):
        following[entry], first[frames[entry]] = first[frames[entry]], entry
    sums, squares = np.zeros(num_pdfs), np.zeros(num_frames)
    for frame in range(num_frames):
        for is_added in range(2):
            entry = first[frame]
            while entry >= 0:
                if is_added:
                    squares[frame] += sums[pdfs[entry]] ** 2
                sums[pdfs[entry]] = 0.0 if is_added else sums[pdfs[entry]] + values[entry]
                entry = following[entry]
    return squares


@kernel
def _is_lumped(stored_arcs: Int32s, lattice: FrameLattice, pdfs: Int32s, table: Float64s) -> bool:
    """Whether an arc has several frames, or arcs of one frame and pdf differ in acoustic cost."""
    for arc in range(len(stored_arcs)):
        if stored_arcs[arc, LENGTH] > 1:
            return True
    bounds, _, arcs, costs, _ = lattice
    for frame in range(len(bounds) - 1):
        for arc in range(bounds[frame], bounds[frame + 1]):
            table[pdfs[arcs[arc, LABEL]], 0] = costs[arc, ACOUSTIC]
        for arc in range(bounds[frame], bounds[frame + 1]):
            if abs(table[pdfs[arcs[arc, LABEL]], 0] - costs[arc, ACOUSTIC]) > TOLERANCE:
                return True
    return False
