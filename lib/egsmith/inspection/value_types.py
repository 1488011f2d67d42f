"""The types of value that a table can hold, each with its reader, its measure and its view."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from egsmith.hmm.posteriors import POSTERIORS
from egsmith.inspection import measures, views
from egsmith.inspection.statistics import Summary, TableStatistics
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import Codec
from egsmith.io.contents import Content
from egsmith.io.matrices import INT_VECTOR, STORED_MATRIX, VECTOR, read_stored_vector, write_vector
from egsmith.io.sparse import SPARSE_MATRIX
from egsmith.lattice.codec import COMPACT_LATTICE, LATTICE


@dataclass(frozen=True)
class ValueType:
    name: str
    plural: str
    codec: Codec[Any]
    measure: Callable[[TableStatistics, Any], None]
    view: Callable[[Any, views.Scoring], views.View]
    measure_block: Callable[[TableStatistics, RecordBlock], None] | None = None
    """For examples that come by the million."""
    summarise: Callable[[TableStatistics], Summary] = TableStatistics.summary
    """Called once, when all values are measured."""


_STORED_VECTOR: Codec[Any] = dataclasses.replace(
    VECTOR, read=read_stored_vector, write=write_vector
)
PLAIN_TYPES = {
    Content.MATRIX: ValueType("matrix", "matrices", STORED_MATRIX, measures.matrix, views.matrix),
    Content.SPARSE_MATRIX: ValueType(
        "sparse matrix", "sparse matrices", SPARSE_MATRIX, measures.matrix, views.sparse_matrix
    ),
    Content.VECTOR: ValueType("vector", "vectors", _STORED_VECTOR, measures.vector, views.vector),
    Content.INTEGERS: ValueType(
        "alignment", "alignments", INT_VECTOR, measures.integer_vector, views.integer_vector
    ),
    Content.POSTERIORS: ValueType(
        "posteriors", "posteriors", POSTERIORS, measures.posteriors, views.posteriors
    ),
    Content.LATTICE: ValueType("lattice", "lattices", LATTICE, measures.lattice, views.lattice),
    Content.COMPACT_LATTICE: ValueType(
        "compact lattice", "compact lattices", COMPACT_LATTICE, measures.lattice, views.lattice
    ),
}
"""All types but the examples, which come with their formats."""
