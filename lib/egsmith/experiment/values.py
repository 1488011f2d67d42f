"""The kinds of values that tables hold: how each is read, measured and checked."""

import contextlib
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from egsmith.arrays import Floats, Int32s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.examples.lengths import LengthRule
from egsmith.hmm.paths import HmmPaths
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io import matrices
from egsmith.io.codec import Codec
from egsmith.io.compression import CompressedMatrix
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import Lattice
from egsmith.lattice.paths import check_paths
from egsmith.lattice.state_times import count_frames

T = TypeVar("T")

Shape = tuple[int, int]
"""A value's rows or frames, and its columns or else 0."""


@dataclass(frozen=True)
class ValueKind(Generic[T]):
    codec: Codec[T]
    measure: Callable[[T], Shape]
    """It raises DataError for a value that no product could use."""
    unit: str = ""
    """For labels, whose length must follow their utterance's frames: what the length counts."""
    subsampling: Callable[[LengthRule], int] | None = None
    """For labels with a frame rate of their own: how many of them there are for each output."""
    has_dimension: bool = False
    """Whether all values must have the same columns, which a plan takes from the first."""
    check_ids: Callable[[T, HmmPaths], None] | None = None
    """For values with transition-ids: it raises DataError unless they are a model's."""
    check_pdfs: Callable[[T, int], None] | None = None
    """For values with pdfs: it raises DataError unless they are below a number."""
    largest_over_mean: int = 100
    """How much larger one value in memory may be than the mean value in its file."""
    minutes_per_gb: int = 20
    """A generous time for ingesting the files."""
    is_text: bool = False
    """Whether its files are text as people save it, with a key and any value on each line."""

    @property
    def is_labels(self) -> bool:
        return bool(self.unit)


def measure_matrix(matrix: matrices.StoredMatrix) -> Shape:
    if isinstance(matrix, CompressedMatrix):
        minimum, span = struct.unpack_from("<ff", matrix.data)
        finite = math.isfinite(minimum + span)
    else:
        finite = bool(np.isfinite(matrix).all())
    if not finite:
        raise DataError("has NaN or infinite values")
    return matrix.shape[0], matrix.shape[1]


def measure_vector(vector: Floats) -> Shape:
    return measure_matrix(vector.reshape(min(1, len(vector)), len(vector)))


def _measure_posteriors(posteriors: Posteriors) -> Shape:
    posteriors.check_labels()
    return len(posteriors), 0


def _measure_lattice(lattice: Lattice) -> Shape:
    try:
        return count_frames(lattice), 0
    except UnusableUtteranceError:
        return 0, 0


def _check_lattice(lattice: Lattice, hmms: HmmPaths) -> None:
    with contextlib.suppress(UnusableUtteranceError):
        check_paths(lattice, hmms)


MATRIX = ValueKind(
    matrices.STORED_MATRIX,
    measure_matrix,
    has_dimension=True,
    largest_over_mean=8,
    minutes_per_gb=2,
)
STATISTICS = ValueKind(matrices.DOUBLE_MATRIX, measure_matrix)
VECTOR = ValueKind(matrices.VECTOR, measure_vector, has_dimension=True)
ALIGNMENT: ValueKind[Int32s] = ValueKind(
    matrices.INT_VECTOR,
    lambda alignment: (len(alignment), 0),
    unit="labels",
    check_ids=lambda alignment, hmms: hmms.check_alignment(alignment),
)
PDF_POSTERIORS = ValueKind(
    POSTERIORS, _measure_posteriors, unit="labels", check_pdfs=Posteriors.check_labels
)
LATTICE = ValueKind(
    COMPACT_LATTICE,
    _measure_lattice,
    unit="frames",
    subsampling=lambda rule: rule.lattice_subsampling,
    check_ids=_check_lattice,
)
