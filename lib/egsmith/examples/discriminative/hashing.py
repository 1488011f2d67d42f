"""The gradient hash, which stays the same however examples are split, excised and combined.

For each pdf it is the sum over frames of weight x derivative x the context window's mean feature.
"""

import dataclasses
import math
import struct
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from egsmith.arrays import Float32s, Float64s, Floats, Int32s
from egsmith.errors import DataError
from egsmith.examples.discriminative.example import DiscriminativeExample
from egsmith.examples.discriminative.segmentation import Segmentation
from egsmith.hmm.transition_model import TransitionModel
from egsmith.jit import kernel
from egsmith.lattice.criteria import Criterion, Derivative
from egsmith.lattice.options import HASH_ACOUSTIC_SCALE, PosteriorOptions

_HEADER = struct.Struct("<iiddq")


class _WindowedInputs(NamedTuple):
    """The context window of frame t is `inputs[rows[t : t + length]]`."""

    inputs: Float32s
    rows: Int32s
    length: int


def hash_criterion(transitions: TransitionModel, options: PosteriorOptions) -> Criterion:
    """The criterion of `options` at the scale for which pieces' stored costs are exact."""
    plain = options.narrowed(PosteriorOptions)
    return Criterion(transitions, dataclasses.replace(plain, acoustic_scale=HASH_ACOUSTIC_SCALE))


@dataclass(eq=False)
class GradientHash:
    """`matrix` is (pdfs, dim). The weights total the positive and the negative derivatives."""

    matrix: Float64s
    numerator_weight: float = 0.0
    denominator_weight: float = 0.0
    frames: int = 0

    @classmethod
    def zeros(cls, num_pdfs: int, dim: int) -> Self:
        """An empty hash, for examples whose `inputs()` have `dim` columns."""
        return cls(np.zeros((num_pdfs, dim)))

    def __add__(self, other: "GradientHash") -> "GradientHash":
        return self._plus(other, 1)

    def __sub__(self, other: "GradientHash") -> "GradientHash":
        return self._plus(other, -1)

    def norm(self) -> float:
        return math.sqrt(math.fsum(np.square(self.matrix).ravel().tolist()))

    def difference(self, reference: "GradientHash") -> float:
        """|self - reference| / |reference| in the Frobenius norm. Never NaN: infinity instead."""
        gap, size = (self - reference).norm(), reference.norm()
        if gap == 0:
            return 0.0
        return gap / size if size > 0 and math.isfinite(gap) else math.inf

    def add_example(self, example: DiscriminativeExample, criterion: Criterion) -> None:
        """Add an example, scored with its stored costs. Its pdfs and inputs must fit `matrix`."""
        self._add_inputs(example, example.inputs(), criterion)
        self.frames += example.num_frames

    def add_compression(
        self, example: DiscriminativeExample, written: DiscriminativeExample, criterion: Criterion
    ) -> None:
        """Add the hash of `written` less that of `example`, which differ only in features."""
        totals = self.numerator_weight, self.denominator_weight
        self._add_inputs(example, written.inputs() - example.inputs(), criterion)
        self.numerator_weight, self.denominator_weight = totals

    def encode(self) -> bytes:
        totals = (self.numerator_weight, self.denominator_weight, self.frames)
        return _HEADER.pack(*self.matrix.shape, *totals) + self.matrix.tobytes()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        pdfs, dim, *totals = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\xff"))
        if min(pdfs, dim) < 0 or len(data) != _HEADER.size + 8 * pdfs * dim:
            raise DataError(f"corrupt: {len(data)} bytes are not a gradient hash")
        matrix = np.frombuffer(data, np.float64, offset=_HEADER.size)
        return cls(matrix.reshape(pdfs, dim).copy(), *totals)

    def _plus(self, other: "GradientHash", sign: int) -> "GradientHash":
        if self.matrix.shape != other.matrix.shape:
            raise DataError(f"hashes have the shapes {self.matrix.shape} and {other.matrix.shape}")
        return GradientHash(
            self.matrix + sign * other.matrix,
            self.numerator_weight + sign * other.numerator_weight,
            self.denominator_weight + sign * other.denominator_weight,
            self.frames + sign * other.frames,
        )

    def _add_inputs(
        self, example: DiscriminativeExample, inputs: Floats, criterion: Criterion
    ) -> None:
        derivative = criterion.derivative(example.lattice, example.alignment)
        self._add(derivative, inputs, np.arange(len(inputs), dtype=np.int32), example.weight)

    def _add(self, derivative: Derivative, inputs: Floats, places: Int32s, weight: float) -> None:
        """Frame t's window is the rows of `inputs` at `places[t:]`, for as long as all have."""
        if len(derivative.values) == 0:
            return
        if inputs.shape[1:] != self.matrix.shape[1:]:
            raise DataError(
                f"has features of dimension {inputs.shape[-1]}, but {self.matrix.shape[1]} is "
                "expected"
            )
        if len(inputs) == 0:
            raise DataError("has a derivative, but no features")
        if not (inputs.dtype == np.float32 and inputs.flags.carray):
            inputs = np.array(inputs, np.float32, order="C")
        windows = _WindowedInputs(inputs, places, len(places) - derivative.num_frames + 1)
        frames, pdfs, values = derivative.frames, derivative.pdfs, derivative.values
        up, down = _accumulate(self.matrix, frames, pdfs, values, windows, float(weight))
        if up < 0:
            raise DataError(f"has a pdf beyond the hash's {len(self.matrix)}")
        self.numerator_weight += weight * up
        self.denominator_weight += weight * down


class WholeGradient:
    """An utterance's derivative before splitting, to be hashed once it has its features.

    Each method takes the features of the frames `rows` alone, speaker vector included. Those are
    the windows of `frames`, by default the derivative's.
    """

    def __init__(
        self, derivative: Derivative, context: tuple[int, int], frames: Int32s | None = None
    ) -> None:
        self.derivative = derivative
        frames = derivative.frames if frames is None else frames
        self.rows, self._places = _window_rows(frames, derivative.num_frames, *context)

    def add_whole(self, total: GradientHash, features: Floats) -> None:
        """Add the hash of the whole determinized lattice."""
        self._add(total, self.derivative, features, 1)
        total.frames += self.derivative.num_frames

    def _add(
        self, total: GradientHash, derivative: Derivative, features: Floats, sign: int
    ) -> None:
        if len(features) != len(self.rows):
            raise DataError(f"{len(self.rows)} rows of features are needed, not {len(features)}")
        total._add(derivative, features, self._places, sign)


class UtteranceGradient(WholeGradient):
    """That of a `Segmentation`, which may have forced cuts."""

    def __init__(self, split: Segmentation, criterion: Criterion) -> None:
        # Rescoring may bring back a frame that drop-frames left out.
        frames = None if split.cuts is None else np.flatnonzero(split.needed).astype(np.int32)
        super().__init__(split.derivative(criterion), split.context, frames)
        self._split = split
        self._criterion = criterion

    def add_cut_change(
        self, total: GradientHash, features: Floats, *, rescored: Criterion | None = None
    ) -> None:
        """Add the hash after any forced cuts less that before them.

        With stored costs, that is what the archives' hash moves by, and it includes the rescoring
        of the cut pieces. Given the same criterion at the trainer's scale as `rescored`, both
        sides are rescored.
        """
        split, cuts = self._split, self._split.cuts
        if cuts is None:
            return
        criterion, scores = self._criterion, None
        if rescored is not None:
            criterion, scores = rescored, cuts.log_likelihoods
        for lattice, sign in ((cuts.lattice, 1), (split.lattice, -1)):
            derivative = criterion.derivative(lattice, split.alignment, scores)
            self._add(total, derivative, features, sign)


@kernel
def _window_rows(frames: Int32s, num_frames: int, left: int, right: int) -> tuple[Int32s, Int32s]:
    """The frames in the windows of `frames`, and the place among them of each padded frame."""
    rows, places = np.empty(num_frames, np.int32), np.empty(left + num_frames + right, np.int32)
    count = entry = 0
    for frame in range(num_frames):
        while entry < len(frames) and frames[entry] + right < frame:
            entry += 1
        if entry < len(frames) and frames[entry] - left <= frame:
            rows[count] = frame
            count += 1
        places[left + frame] = max(count - 1, 0)
    for i in range(left):
        places[i] = 0
    for i in range(right):
        places[left + num_frames + i] = max(count - 1, 0)
    return rows[:count], places


@kernel
def _accumulate(
    sums: Float64s,
    frames: Int32s,
    pdfs: Int32s,
    values: Float64s,
    windows: _WindowedInputs,
    weight: float,
) -> tuple[float, float]:
    """Returns the totals of the positive and the negative values, or -1 for a bad pdf."""
    inputs, places, window = windows
    dim = inputs.shape[1]
    total = np.empty(dim, np.float64)
    up = down = 0.0
    for entry in range(len(values)):
        frame, pdf = frames[entry], pdfs[entry]
        if pdf >= len(sums):
            return -1.0, 0.0
        if entry == 0 or frame != frames[entry - 1]:
            for column in range(dim):
                total[column] = 0.0
            for i in range(window):
                row = places[frame + i]
                for column in range(dim):
                    total[column] += inputs[row, column]
        factor = weight * values[entry] / window
        for column in range(dim):
            sums[pdf, column] += factor * total[column]
        up += max(values[entry], 0.0)
        down += max(-values[entry], 0.0)
    return up, down
