"""What each type of value adds to a table's summary."""

from typing import Protocol

import numpy as np

from egsmith.arrays import Floats, Int32s
from egsmith.errors import DataError
from egsmith.hmm.posteriors import Posteriors
from egsmith.inspection.statistics import TableStatistics
from egsmith.io.compression import CompressedMatrix
from egsmith.io.matrices import StoredMatrix
from egsmith.io.sparse import SparseMatrix
from egsmith.lattice.compact import FINAL, TARGET, Lattice
from egsmith.lattice.state_times import count_frames

BAD_CONTEXT = "the left context does not fit the input frames"


class WithContext(Protocol):
    """An example whose input is one run of frames, with context on both sides of its labels."""

    @property
    def left_context(self) -> int: ...
    @property
    def right_context(self) -> int: ...
    @property
    def speaker_vector(self) -> Floats: ...


def has_valid_context(value: WithContext) -> bool:
    """Kaldi's randomizer of 2014 left the context of its examples unset."""
    return value.left_context >= 0 and value.right_context >= 0


def storage(matrix: StoredMatrix | SparseMatrix) -> str:
    if isinstance(matrix, CompressedMatrix):
        return "compressed"
    return "sparse" if isinstance(matrix, SparseMatrix) else matrix.dtype.name


def matrix(stats: TableStatistics, value: StoredMatrix | SparseMatrix) -> None:
    _add_frames(stats, len(value))
    if len(value):
        stats.spread("dimension", value.shape[1])
    stats.classify("storage", storage(value))


def vector(stats: TableStatistics, value: Floats) -> None:
    stats.spread("dimension", len(value))
    stats.classify("storage", storage(value))


def integer_vector(stats: TableStatistics, value: Int32s) -> None:
    _add_frames(stats, len(value))
    stats.spread_all("labels", value)


def posteriors(stats: TableStatistics, value: Posteriors) -> None:
    _add_frames(stats, len(value))
    stats.spread_all("labels", value.labels)
    stats.spread_all("labels_per_frame", np.diff(value.bounds))
    with np.errstate(invalid="ignore"):
        stats.add("total_weight", float(value.weights.sum(dtype=float)))


def lattice(stats: TableStatistics, value: Lattice) -> None:
    """A lattice without times, such as one of words only, is counted but not refused."""
    try:
        frames = count_frames(value)
    except DataError as error:
        add_lattice_size(stats, value)
        is_timeless = len(value.arcs) and not len(value.transition_ids)
        stats.classify("unusable", "the lattice has no alignments" if is_timeless else str(error))
    else:
        _add_frames(stats, frames)
        add_lattice_size(stats, value)
        add_lattice_depth(stats, value, frames)


def _add_frames(stats: TableStatistics, frames: int) -> None:
    stats.add("frames", frames)
    stats.spread("length", frames)


def add_window(stats: TableStatistics, value: WithContext, frames: int, dimension: int) -> None:
    _add_frames(stats, frames)
    stats.spread("dimension", dimension)
    stats.spread("speaker_dimension", len(value.speaker_vector))
    if has_valid_context(value):
        stats.spread("left_context", value.left_context)
        stats.spread("right_context", value.right_context)
    else:
        stats.classify("unusable", BAD_CONTEXT)


def add_lattice_size(stats: TableStatistics, value: Lattice) -> None:
    stats.add("states", value.num_states)
    stats.add("arcs", int(np.count_nonzero(value.arcs[:, TARGET] != FINAL)))


def add_lattice_depth(stats: TableStatistics, value: Lattice, frames: int) -> None:
    """Arcs a frame. Weighted by frames, the mean is that of Kaldi's `lattice-depth`."""
    stats.spread("lattice_depth", len(value.transition_ids) / frames, frames)
