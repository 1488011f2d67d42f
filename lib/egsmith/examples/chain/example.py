"""The chain example: inputs as in nnet3, and outputs that are supervised by graphs."""

from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.examples.nnet3.sequences import LEAST_FRAMES as LEAST_FRAMES
from egsmith.examples.nnet3.sequences import SequenceExample, SequenceOutput, check_supervision
from egsmith.examples.nnet3.sequences import output_indexes as output_indexes
from egsmith.fst.acceptor import Acceptor, checked
from egsmith.io.casts import as_integer_vector
from egsmith.jit import kernel

_ARRAY_TYPES = tuple(map(np.dtype, (np.int64, np.int32, np.int32, np.float32, np.float32)))


@dataclass(frozen=True, eq=False)
class Supervision:
    """The label sequences that an utterance, a chunk or a minibatch may have.

    Labels run from 1 to `label_dim`. They are pdfs plus one, or transition-ids before a chunk is
    made unconstrained. A constrained supervision has one graph, in which each state has one time
    and sequence follows sequence. An unconstrained or end-to-end one has a graph with self-loops
    for each sequence, and may have one path's pdfs, (frames,), as `alignment_pdfs`.

    Kernels can trust the graphs' arrays and labels. `lengths.fits` checks their paths' lengths.
    """

    graphs: tuple[Acceptor, ...]
    frames_per_sequence: int
    label_dim: int
    is_constrained: bool = True
    num_sequences: int = 1
    weight: float = 1.0
    alignment_pdfs: Int32s | None = None

    def __post_init__(self) -> None:
        check_supervision(self, "frames_per_sequence", "label_dim", "num_sequences")
        wanted = 1 if self.is_constrained else self.num_sequences
        if len(self.graphs) != wanted:
            raise DataError(f"a supervision has {len(self.graphs)} graphs, but needs {wanted}")
        graphs = tuple([_checked_graph(graph, self.label_dim) for graph in self.graphs])
        object.__setattr__(self, "graphs", graphs)
        if self.alignment_pdfs is not None:
            object.__setattr__(self, "alignment_pdfs", self._checked_pdfs())

    @property
    def num_frames(self) -> int:
        """Of all sequences together."""
        return self.num_sequences * self.frames_per_sequence

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Supervision):
            return NotImplemented
        return self._scalars() == other._scalars() and all(
            map(Acceptor.equals, self.graphs, other.graphs)
        )

    def _scalars(self) -> tuple[object, ...]:
        pdfs = None if self.alignment_pdfs is None else self.alignment_pdfs.tobytes()
        shape = (self.num_sequences, self.frames_per_sequence, self.label_dim)
        return *shape, self.is_constrained, np.float32(self.weight), pdfs

    def _checked_pdfs(self) -> Int32s:
        pdfs = as_integer_vector(self.alignment_pdfs, "a supervision's alignment_pdfs")
        if len(pdfs) != self.num_frames:
            raise DataError(
                f"a supervision has {self.num_frames} frames, but an alignment of {len(pdfs)}"
            )
        # As unsigned numbers, negative ones are too large.
        if pdfs.view(np.uint32).max() >= self.label_dim:
            raise DataError(
                f"a supervision has {self.label_dim} labels, but an alignment with the pdfs "
                f"{pdfs.min()} to {pdfs.max()}"
            )
        return pdfs


class ChainOutput(SequenceOutput[Supervision]):
    """A named output. `indexes` is (frames x sequences) x 3, as (n, t, x), with n fastest.

    `deriv_weights` has a weight for each index, or is empty if all are 1.
    """


class ChainExample(SequenceExample[ChainOutput]):
    """One example, or a merged minibatch. `example["output"]` finds an input or output by name."""

    kind = "a chain example"


def _checked_graph(graph: Acceptor, label_dim: int) -> Acceptor:
    """`checked`, which is spared for the graphs that kernels make."""
    if _has_kernel_types(graph) and _is_valid(graph, label_dim):
        return graph
    graph = checked(graph)
    if not graph.num_states:
        raise DataError("a supervision has a graph with no states")
    if (largest := graph.labels.max(initial=0)) > label_dim:
        raise DataError(f"a supervision has {label_dim} labels, but an arc with {largest}")
    return graph


def _has_kernel_types(graph: Acceptor) -> bool:
    for array, dtype in zip(graph[1:], _ARRAY_TYPES, strict=True):
        if not isinstance(array, np.ndarray):
            return False
        if array.ndim != 1 or array.dtype != dtype or not array.flags.carray:
            return False
    return type(graph.start) is int and 0 <= graph.start < len(graph.finals)


@kernel
def _is_valid(graph: Acceptor, label_dim: int) -> bool:
    _, bounds, labels, targets, costs, finals = graph
    states, arcs = len(finals), len(labels)
    if len(bounds) != states + 1 or len(targets) != arcs or len(costs) != arcs:
        return False
    is_valid = bounds[0] == 0 and bounds[states] == arcs
    for state in range(states):
        is_valid &= (bounds[state] <= bounds[state + 1]) & (finals[state] > -np.inf)
    for arc in range(arcs):
        is_valid &= (labels[arc] >= 0) & (labels[arc] <= label_dim) & (costs[arc] > -np.inf)
        is_valid &= (targets[arc] >= 0) & (targets[arc] < states)
    return bool(is_valid)
