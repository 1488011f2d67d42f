"""The discriminative example, and the pieces that become examples once they have features."""

import dataclasses
import math
import struct
from dataclasses import dataclass, field

import numpy as np

from egsmith.arrays import Float32s, Floats, Int32s
from egsmith.errors import DataError, OptionError, UnusableUtteranceError
from egsmith.io.casts import as_integer, as_integer_vector, as_reals, as_speaker_vector
from egsmith.io.compression import CompressedMatrix, compress
from egsmith.io.matrices import StoredMatrix, dense
from egsmith.lattice.compact import Lattice
from egsmith.lattice.state_times import count_frames

NO_SPEAKER_VECTOR: Float32s = np.zeros(0, np.float32)

_IDS = "the transition-ids of an alignment"
# Bytes of an integer; frames, rows, left context; the lattice's states, start, arcs and ids.
_PIECE_HEADER = struct.Struct("<8i")


@dataclass(frozen=True, eq=False)
class DiscriminativeExample:
    """A lattice and a (frames,) `alignment` of transition-ids, with at least one frame.

    `features` is (left_context + frames + right_context, dim), and is written as it is held: see
    `compressed`. `weight` is above 0, and `speaker_vector` is (speaker dim,) or empty.
    """

    alignment: Int32s
    lattice: Lattice
    features: StoredMatrix
    left_context: int
    weight: float = 1.0
    speaker_vector: Floats = field(default_factory=lambda: NO_SPEAKER_VECTOR)

    def __post_init__(self) -> None:
        if not 0 < self.weight < math.inf:
            raise DataError(f"an example's weight must be above 0, not {self.weight}")
        object.__setattr__(self, "alignment", as_integer_vector(self.alignment, _IDS))
        object.__setattr__(self, "left_context", as_integer(self.left_context, "the left context"))
        # Only checked, because a vector of doubles is written to text as it is held.
        as_speaker_vector(self.speaker_vector)
        frames = len(self.alignment)
        shape = self.features.shape
        if not (len(shape) == 2 and frames > 0 and 0 <= self.left_context <= shape[0] - frames):
            raise DataError(
                f"an example of {frames} frames with a left context of {self.left_context} "
                f"cannot have features of shape {shape}"
            )

    @property
    def num_frames(self) -> int:
        return len(self.alignment)

    @property
    def right_context(self) -> int:
        return len(self.features) - len(self.alignment) - self.left_context

    def inputs(self) -> Float32s:
        """A network's (rows, dim + speaker dim) input: the features, then the speaker vector."""
        features = dense(self.features)
        if len(self.speaker_vector) == 0:
            return features
        repeated = np.broadcast_to(self.speaker_vector, (len(features), len(self.speaker_vector)))
        return np.hstack([features, repeated], dtype=np.float32)

    def compressed(self) -> "DiscriminativeExample":
        """The example with compressed features, as Kaldi writes them."""
        if isinstance(self.features, CompressedMatrix):
            return self
        return dataclasses.replace(self, features=compress(self.features))

    def with_speaker_vector(self, dim: int) -> "DiscriminativeExample":
        """Replace the last `dim` feature columns by their mean."""
        if len(self.speaker_vector) == dim:
            return self
        if len(self.speaker_vector):
            raise DataError(f"has a speaker vector of dimension {len(self.speaker_vector)} already")
        features = dense(self.features)
        if not 0 < dim < features.shape[1]:
            raise DataError(f"cannot take {dim} of {features.shape[1]} columns as a speaker vector")
        mean = features[:, -dim:].mean(axis=0, dtype=np.float64).astype(np.float32)
        moved = dataclasses.replace(self, features=features[:, :-dim], speaker_vector=mean)
        return moved.compressed() if isinstance(self.features, CompressedMatrix) else moved


@dataclass(frozen=True, eq=False)
class Piece:
    """An example that refers to its features: `rows` are frames of its utterance."""

    alignment: Int32s
    lattice: Lattice
    rows: Int32s
    left_context: int

    @property
    def frames(self) -> Int32s:
        """The utterance's frame for each label."""
        return self.rows[self.left_context : self.left_context + len(self.alignment)]

    def encode(self) -> bytes:
        """A form for temporary files, with 16-bit integers where they suffice."""
        lattice = self.lattice
        arcs, ids = lattice.arcs, lattice.transition_ids
        integers = np.concatenate([self.alignment, self.rows, arcs.ravel(), ids], dtype=np.int32)
        packed = integers.astype(np.int16) if integers.max() < 2**15 else integers
        sizes = (len(self.alignment), len(self.rows), self.left_context)
        shape = (lattice.num_states, lattice.start, len(arcs), len(ids))
        header = _PIECE_HEADER.pack(packed.itemsize, *sizes, *shape)
        return b"".join([header, lattice.costs.data, packed.data])

    @classmethod
    def decode(cls, data: bytes | memoryview) -> "Piece":
        if len(data) < _PIECE_HEADER.size:
            raise DataError(f"truncated: a piece has only {len(data)} bytes")
        width, frames, rows, left, states, start, arcs, ids = _PIECE_HEADER.unpack_from(data)
        first_arc, first_id = frames + rows, frames + rows + 4 * arcs
        offset = _PIECE_HEADER.size + 8 * arcs
        if (
            width not in (2, 4)
            or min(frames - 1, left, rows - frames - left, arcs, ids) < 0
            or len(data) != offset + width * (first_id + ids)
        ):
            raise DataError("corrupt: a piece's sizes do not match its bytes")
        costs = np.frombuffer(data, np.float32, 2 * arcs, _PIECE_HEADER.size).reshape(arcs, 2)
        stored = np.frombuffer(data, np.int16 if width == 2 else np.int32, -1, offset)
        integers = stored.astype(np.int32)
        table = integers[first_arc:first_id].reshape(arcs, 4)
        lattice = Lattice(states, start, table, costs.copy(), integers[first_id:])
        return cls(integers[:frames], lattice, integers[frames:first_arc], left)


def check_lengths(alignment_frames: int, other_frames: int, other: str) -> None:
    """Skip an utterance whose alignment is empty, or not as long as its `other` part."""
    if alignment_frames == 0:
        raise UnusableUtteranceError("the alignment is empty", "empty alignment")
    if alignment_frames != other_frames:
        raise UnusableUtteranceError(
            f"the alignment has {alignment_frames} frames, but there are {other_frames} in the "
            f"{other}",
            f"alignment and {other} differ in length",
        )


def check_context(left_context: int, right_context: int) -> None:
    if min(left_context, right_context) < 0:
        raise OptionError(f"a context of {left_context} and {right_context} frames is negative")


def pad_edges(features: Floats, left_context: int, right_context: int) -> Floats:
    """Repeat the first and the last row."""
    return features.take(np.arange(-left_context, len(features) + right_context), 0, mode="clip")


def make_discriminative_example(
    lattice: Lattice,
    alignment: Int32s,
    features: StoredMatrix,
    *,
    left_context: int,
    right_context: int,
    weight: float = 1.0,
    speaker_vector: Floats = NO_SPEAKER_VECTOR,
) -> DiscriminativeExample:
    """A whole utterance as one example, with its edge rows repeated as context.

    `alignment` is (frames,) transition-ids, `features` is (frames, dim) and finite, and the
    lattice's paths have as many frames. Empty or mismatched input is UnusableUtteranceError.
    """
    check_context(left_context, right_context)
    left_context = as_integer(left_context, "the left context")
    right_context = as_integer(right_context, "the right context")
    labels = as_integer_vector(alignment, _IDS)
    if not isinstance(features, CompressedMatrix):
        features = as_reals(features, "the features")
    check_lengths(len(alignment), len(features), "features")
    check_lengths(len(alignment), count_frames(lattice), "lattice")
    padded = pad_edges(dense(features), left_context, right_context)
    if not (np.isfinite(padded).all() and np.isfinite(speaker_vector).all()):
        raise DataError("has a feature that is NaN or infinite")
    return DiscriminativeExample(labels, lattice, padded, left_context, weight, speaker_vector)
