"""The kinds of value that a table can hold, each with its reader, its measure and its view."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.hmm.posteriors import POSTERIORS as POSTERIORS_CODEC
from egsmith.inspection import measures, views
from egsmith.inspection.tally import Tally
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import Codec
from egsmith.io.matrices import INT_VECTOR, STORED_MATRIX, VECTOR, read_stored_vector, write_vector
from egsmith.io.sparse import SPARSE_MATRIX
from egsmith.lattice.codec import COMPACT_LATTICE, LATTICE


@dataclass(frozen=True)
class Kind:
    name: str
    plural: str
    codec: Codec[Any]
    measure: Callable[[Tally, Any], None]
    view: Callable[[Any, views.Scoring], views.View]
    measure_block: Callable[[Tally, RecordBlock], None] | None = None
    """For examples that come by the million."""


MATRICES = Kind("matrix", "matrices", STORED_MATRIX, measures.matrix, views.matrix)
SPARSE_MATRICES = Kind(
    "sparse matrix", "sparse matrices", SPARSE_MATRIX, measures.matrix, views.sparse_matrix
)
_STORED_VECTOR: Codec[Any] = dataclasses.replace(
    VECTOR, read=read_stored_vector, write=write_vector
)
VECTORS = Kind("vector", "vectors", _STORED_VECTOR, measures.vector, views.vector)
INTEGER_VECTORS = Kind(
    "alignment", "alignments", INT_VECTOR, measures.integer_vector, views.integer_vector
)
POSTERIORS = Kind(
    "posteriors", "posteriors", POSTERIORS_CODEC, measures.posteriors, views.posteriors
)
LATTICES = Kind("lattice", "lattices", LATTICE, measures.lattice, views.lattice)
COMPACT_LATTICES = Kind(
    "compact lattice", "compact lattices", COMPACT_LATTICE, measures.lattice, views.lattice
)
NNET2_EXAMPLES = Kind(
    "nnet2 example",
    "nnet2 examples",
    FRAME_EXAMPLE,
    measures.nnet2_example,
    views.nnet2_example,
    measures.nnet2_block,
)
NNET3_EXAMPLES = Kind(
    "nnet3 example",
    "nnet3 examples",
    NNET3_EXAMPLE,
    measures.nnet3_example,
    views.nnet3_example,
    measures.nnet3_block,
)
DISCRIMINATIVE_EXAMPLES = Kind(
    "discriminative example",
    "discriminative examples",
    DISCRIMINATIVE_EXAMPLE,
    measures.discriminative_example,
    views.discriminative_example,
)
