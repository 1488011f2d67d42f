"""The nnet3 example, and the key of its structure."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from egsmith.arrays import Float32s, Floats, Int32s
from egsmith.errors import DataError, located
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.casts import as_integer, as_reals
from egsmith.io.compression import CompressedMatrix, compress
from egsmith.io.matrices import dense
from egsmith.io.reader import is_word, quoted
from egsmith.io.sparse import SparseMatrix
from egsmith.io.text import encode_text

GeneralMatrix: TypeAlias = Floats | CompressedMatrix | SparseMatrix


class IoStructure(NamedTuple):
    """All of an input or output but its values. It can be hashed, compared and sorted."""

    name: str
    dim: int
    packed_indexes: bytes

    @property
    def indexes(self) -> Int32s:
        return np.frombuffer(self.packed_indexes, np.int32).reshape(-1, 3)


Structure: TypeAlias = tuple[IoStructure, ...]


@dataclass(frozen=True, eq=False)
class NnetIo:
    """A named input or output. Row r of `matrix` belongs at `indexes[r]`, which is (n, t, x).

    `matrix` is rows x `dim`, and `indexes` rows x 3. n numbers the examples of a minibatch, t is
    the time in frames, and x is a spare index that is usually 0. Two are equal if their structures
    and values are, however the values are stored.
    """

    name: str
    indexes: Int32s
    matrix: GeneralMatrix

    def __post_init__(self) -> None:
        check_name(self.name)
        object.__setattr__(self, "indexes", checked_indexes(self.name, self.indexes))
        if not isinstance(self.matrix, CompressedMatrix | SparseMatrix):
            object.__setattr__(self, "matrix", as_reals(self.matrix, f"the values of {self.name}"))
        shape = self.matrix.shape
        if len(shape) != 2 or 0 in shape:
            raise DataError(f"{self.name} needs a matrix with rows and columns, not shape {shape}")
        if shape[0] != len(self.indexes):
            raise DataError(f"{self.name} has {shape[0]} rows, but {len(self.indexes)} indexes")

    @classmethod
    def from_features(
        cls, name: str, features: GeneralMatrix, *, first_time: int = 0, time_stride: int = 1
    ) -> "NnetIo":
        """Row r of `features`, rows x dimension, is at the time `first_time + r * time_stride`."""
        indexes = np.zeros((len(features), 3), np.int64)
        first = as_integer(first_time, "first_time")
        indexes[:, 1] = first + as_integer(time_stride, "time_stride") * np.arange(len(features))
        return cls(name, checked_indexes(name, indexes), features)

    @classmethod
    def from_posteriors(
        cls,
        name: str,
        posteriors: Posteriors,
        dim: int,
        *,
        first_time: int = 0,
        time_stride: int = 1,
    ) -> "NnetIo":
        """A sparse matrix of frames x `dim`. The weights of a repeated label are added."""
        with located(name):
            posteriors.check_labels(dim)
        matrix = SparseMatrix(dim, posteriors.bounds, posteriors.labels, posteriors.weights)
        return cls.from_features(
            name, matrix.tidied(), first_time=first_time, time_stride=time_stride
        )

    @property
    def dim(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def structure(self) -> IoStructure:
        return IoStructure(self.name, self.dim, self.indexes.tobytes())

    def to_dense(self) -> Float32s:
        """The values, rows x `dim`."""
        matrix = self.matrix
        return matrix.to_dense() if isinstance(matrix, SparseMatrix) else dense(matrix)

    def compressed(self) -> "NnetIo":
        """A sparse or compressed matrix stays as it is."""
        if isinstance(self.matrix, CompressedMatrix | SparseMatrix):
            return self
        with located(self.name):
            return dataclasses.replace(self, matrix=compress(self.matrix))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NnetIo):
            return NotImplemented
        if self.structure != other.structure:
            return False
        if isinstance(self.matrix, SparseMatrix) and isinstance(other.matrix, SparseMatrix):
            return self.matrix == other.matrix
        return np.array_equal(self.to_dense(), other.to_dense(), equal_nan=True)

    def is_close(self, other: "NnetIo", tolerance: float = 0.01) -> bool:
        """Kaldi's equality: one structure, and |self - other| <= tolerance |self| (Frobenius)."""
        if self.structure != other.structure:
            return False
        ours = self.to_dense().astype(np.float64)
        return bool(np.linalg.norm(ours - other.to_dense()) <= tolerance * np.linalg.norm(ours))


@dataclass(frozen=True)
class Nnet3Example:
    """One example, or a merged minibatch. `example["input"]` finds an input or output by name."""

    io: tuple[NnetIo, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "io", tuple(self.io))
        if not self.io:
            raise DataError("an example needs at least one input or output")

    def __getitem__(self, name: str) -> NnetIo:
        for io in self.io:
            if io.name == name:
                return io
        raise KeyError(name)

    def __contains__(self, name: str) -> bool:
        return any(io.name == name for io in self.io)

    @property
    def structure(self) -> Structure:
        """The names in order, with their indexes and dimensions. Only equals are merged."""
        return tuple(io.structure for io in self.io)

    def compressed(self) -> "Nnet3Example":
        """The example with all that is not sparse compressed."""
        return Nnet3Example(tuple(io.compressed() for io in self.io))

    def is_close(self, other: "Nnet3Example", tolerance: float = 0.01) -> bool:
        return len(self.io) == len(other.io) and all(
            ours.is_close(theirs, tolerance) for ours, theirs in zip(self.io, other.io, strict=True)
        )


def check_name(name: str) -> None:
    raw = encode_text(name)
    if not is_word(raw):
        raise DataError(f"an input or output needs one word as its name, not {quoted(raw or ' ')}")


def checked_indexes(name: str, indexes: object) -> Int32s:
    array = np.asarray(indexes)
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "iu":
        raise DataError(
            f"{name} needs rows of three integers as indexes, not {array.dtype} of {array.shape}"
        )
    narrow = np.ascontiguousarray(array, np.int32)
    if array.dtype != np.int32 and (narrow != array).any():
        raise DataError(f"{name} has indexes from {array.min()} to {array.max()}, beyond 32 bits")
    return narrow if narrow.flags.writeable else narrow.copy()
