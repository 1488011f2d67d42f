"""What chain and nnet3 discriminative examples share: outputs supervised as whole sequences."""

import functools
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np

from egsmith.arrays import Float32s, Int32s
from egsmith.errors import DataError
from egsmith.examples.nnet3.example import NnetIo, check_name, checked_indexes
from egsmith.io.casts import as_integer, as_reals
from egsmith.jit import kernel

LEAST_FRAMES = 2
"""Kaldi finds an output's frame rate from its first two times, and stops if it has only one."""

_LARGEST_WEIGHT = float(np.finfo(np.float32).max)


class SupervisesSequences(Protocol):
    @property
    def weight(self) -> float: ...
    @property
    def num_sequences(self) -> int: ...
    @property
    def frames_per_sequence(self) -> int: ...


S = TypeVar("S", bound=SupervisesSequences)
Output = TypeVar("Output", bound="SequenceOutput[Any]")


@dataclass(frozen=True, eq=False)
class SequenceOutput(Generic[S]):
    """A named output. `indexes` is (frames x sequences) x 3, as (n, t, x), with n fastest.

    `deriv_weights` has a weight for each index, or is empty if all are 1.
    """

    name: str
    indexes: Int32s
    supervision: S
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
        supervision: S,
        deriv_weights: Float32s | None = None,
        *,
        frame_stride: int,
        first_time: int = 0,
    ) -> Self:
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
        if not isinstance(other, type(self)):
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
class SequenceExample(Generic[Output]):
    """One example, or a merged minibatch. `example["output"]` finds an input or output by name."""

    kind: ClassVar[str]
    """What messages call it, with the article."""

    inputs: tuple[NnetIo, ...]
    outputs: tuple[Output, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", tuple(self.inputs))
        object.__setattr__(self, "outputs", tuple(self.outputs))
        if not (self.inputs and self.outputs):
            raise DataError(
                f"{self.kind} needs inputs and outputs, but has {len(self.inputs)} and "
                f"{len(self.outputs)}"
            )

    def __getitem__(self, name: str) -> NnetIo | Output:
        for part in self._parts():
            if part.name == name:
                return part
        raise KeyError(name)

    def __contains__(self, name: str) -> bool:
        return any(part.name == name for part in self._parts())

    def _parts(self) -> tuple[NnetIo | Output, ...]:
        return *self.inputs, *self.outputs


def check_supervision(supervision: SupervisesSequences, *sizes: str) -> None:
    """Refuse a weight that is not finite, and make each field named in `sizes` an int above 0."""
    for name in sizes:
        value = as_integer(getattr(supervision, name), name)
        if value < 1:
            raise DataError(f"a supervision's {name} must be above 0, not {value}")
        object.__setattr__(supervision, name, value)
    if not abs(supervision.weight) <= _LARGEST_WEIGHT:
        raise DataError(f"a supervision has the weight {supervision.weight}")


@functools.lru_cache(maxsize=64)
def output_indexes(sequences: int, frames: int, first_time: int, stride: int) -> Int32s:
    """The indexes of an output, (frames x sequences) x 3. The array is shared: do not change it."""
    indexes = np.zeros((frames, sequences, 3), np.int64)
    indexes[:, :, 0] = np.arange(sequences)
    indexes[:, :, 1] = as_integer(stride, "frame_stride") * np.arange(frames)[:, None]
    indexes[:, :, 1] += as_integer(first_time, "first_time")
    return checked_indexes("an output", indexes.reshape(-1, 3))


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
