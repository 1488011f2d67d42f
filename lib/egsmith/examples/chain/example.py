"""The chain example: inputs as in nnet3, and outputs that are supervised by graphs."""

import functools
from dataclasses import dataclass, field

import numpy as np

from egsmith.arrays import Float32s, Int32s
from egsmith.errors import DataError
from egsmith.examples.nnet3.example import NnetIo, check_name, checked_indexes
from egsmith.fst.acceptor import Acceptor, checked
from egsmith.io.casts import as_integer, as_integer_vector, as_reals
from egsmith.jit import kernel

LEAST_FRAMES = 2
"""Kaldi finds an output's frame rate from its first two times, and stops if it has only one."""

_LARGEST_WEIGHT = float(np.finfo(np.float32).max)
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
        for name in ("frames_per_sequence", "label_dim", "num_sequences"):
            value = as_integer(getattr(self, name), name)
            if value < 1:
                raise DataError(f"a supervision's {name} must be above 0, not {value}")
            object.__setattr__(self, name, value)
        if not abs(self.weight) <= _LARGEST_WEIGHT:
            raise DataError(f"a supervision has the weight {self.weight}")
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


@dataclass(frozen=True, eq=False)
class ChainOutput:
    """A named output. `indexes` is (frames x sequences) x 3, as (n, t, x), with n fastest.

    `deriv_weights` has a weight for each index, or is empty if all are 1.
    """

    name: str
    indexes: Int32s
    supervision: Supervision
    deriv_weights: Float32s = field(default_factory=lambda: np.empty(0, np.float32))

    def __post_init__(self) -> None:
        check_name(self.name)
        object.__setattr__(self, "indexes", checked_indexes(self.name, self.indexes))
        object.__setattr__(self, "deriv_weights", self._checked_weights())
        sequences, frames = self.supervision.num_sequences, self.supervision.frames_per_sequence
        if frames < LEAST_FRAMES:
            raise DataError(f"{self.name} has {frames} frame, but needs {LEAST_FRAMES} or more")
        if len(self.indexes) != sequences * frames:
            raise DataError(
                f"{self.name} has {len(self.indexes)} indexes, but its supervision has "
                f"{sequences} x {frames} frames"
            )
        if not _is_regular(self.indexes, sequences):
            raise DataError(
                f"{self.name} needs indexes at evenly rising times, with each of its {sequences} "
                "sequences in turn at each time"
            )

    @classmethod
    def from_supervision(
        cls,
        name: str,
        supervision: Supervision,
        deriv_weights: Float32s | None = None,
        *,
        frame_stride: int,
        first_time: int = 0,
    ) -> "ChainOutput":
        """Frame f of each sequence is at the time `first_time + f * frame_stride`."""
        shape = supervision.num_sequences, supervision.frames_per_sequence
        indexes = output_indexes(*shape, first_time, frame_stride).copy()
        if deriv_weights is None:
            return cls(name, indexes, supervision)
        return cls(name, indexes, supervision, deriv_weights)

    @property
    def first_time(self) -> int:
        return int(self.indexes[0, 1])

    @property
    def frame_stride(self) -> int:
        """The input frames for each supervised one."""
        return int(self.indexes[self.supervision.num_sequences, 1]) - self.first_time

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ChainOutput):
            return NotImplemented
        return (
            (self.name, self.supervision) == (other.name, other.supervision)
            and np.array_equal(self.indexes, other.indexes)
            and np.array_equal(self.deriv_weights, other.deriv_weights)
        )

    def _checked_weights(self) -> Float32s:
        weights = as_reals(self.deriv_weights, "derivative weights")
        if weights.shape not in ((0,), (len(self.indexes),)):
            raise DataError(
                f"{self.name} has {len(self.indexes)} indexes, but derivative weights of the "
                f"shape {weights.shape}"
            )
        weights = weights if weights.flags.carray else weights.copy()
        if (wrong := _first_bad_weight(weights)) >= 0:
            raise DataError(f"{self.name} has the derivative weight {weights[wrong]}")
        return weights


@dataclass(frozen=True)
class ChainExample:
    """One example, or a merged minibatch. `example["output"]` finds an input or output by name."""

    inputs: tuple[NnetIo, ...]
    outputs: tuple[ChainOutput, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", tuple(self.inputs))
        object.__setattr__(self, "outputs", tuple(self.outputs))
        if not (self.inputs and self.outputs):
            raise DataError(
                f"a chain example needs inputs and outputs, but has {len(self.inputs)} and "
                f"{len(self.outputs)}"
            )

    def __getitem__(self, name: str) -> NnetIo | ChainOutput:
        for part in self._parts():
            if part.name == name:
                return part
        raise KeyError(name)

    def __contains__(self, name: str) -> bool:
        return any(part.name == name for part in self._parts())

    def _parts(self) -> tuple[NnetIo | ChainOutput, ...]:
        return *self.inputs, *self.outputs


@functools.lru_cache(maxsize=64)
def output_indexes(sequences: int, frames: int, first_time: int, stride: int) -> Int32s:
    """The indexes of an output, (frames x sequences) x 3. The array is shared: do not change it."""
    indexes = np.zeros((frames, sequences, 3), np.int64)
    indexes[:, :, 0] = np.arange(sequences)
    indexes[:, :, 1] = as_integer(stride, "frame_stride") * np.arange(frames)[:, None]
    indexes[:, :, 1] += as_integer(first_time, "first_time")
    return checked_indexes("an output", indexes.reshape(-1, 3))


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


@kernel
def _is_regular(indexes: Int32s, sequences: int) -> bool:
    first = np.int64(indexes[0, 1])
    stride = indexes[sequences, 1] - first
    is_regular = stride > 0
    for frame in range(len(indexes) // sequences):
        for n in range(sequences):
            row = frame * sequences + n
            is_regular &= (indexes[row, 0] == n) & (indexes[row, 2] == 0)
            is_regular &= indexes[row, 1] == first + frame * stride
    return bool(is_regular)


@kernel
def _first_bad_weight(weights: Float32s) -> int:
    for i in range(len(weights)):
        if not 0 <= weights[i] < np.inf:
            return i
    return -1
