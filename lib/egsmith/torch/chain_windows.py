"""Which stored rows of a chain example go into a minibatch, given a context and a frame shift."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.nnet3.example import IoStructure, Structure
from egsmith.torch.frame_shifts import window_offset
from egsmith.torch.options import Context
from egsmith.torch.packing import RecordClass


@dataclass(frozen=True, eq=False)
class Windows:
    """How the records of one structure are cut."""

    stored_inputs: Structure
    rows: dict[str, Int64s]
    """For each input, sequences x rows: the stored row that goes to each place."""
    inputs: Structure
    """Those of one example in a minibatch, as are `outputs`."""
    outputs: Structure
    sequences: int

    @property
    def record_class(self) -> RecordClass:
        return RecordClass((self.inputs, self.outputs), self.sequences)


class _Span(NamedTuple):
    """The input times that an output's frames stand for, `factor` to each."""

    first: int
    end: int
    factor: int


def find_windows(
    inputs: Structure, outputs: Structure, context: Context, epoch: int | None
) -> Windows:
    """`epoch` is None for no frame shifts. It changes nothing but the `rows`."""
    names = [io.name for io in (*inputs, *outputs)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DataError(f"has several inputs or outputs named {repeated[0]}")
    if context != Context() and all(io.name != "input" for io in inputs):
        raise DataError("a context was asked for, but no input is named input")
    main = next((io for io in outputs if io.name == "output"), outputs[0])
    sequences = int(main.indexes[-1, 0]) + 1
    cut_outputs = {io.name: _first_sequence(io, _rows_by_sequence(io, sequences)) for io in outputs}
    span = _span(cut_outputs[main.name])
    is_shifted = epoch is not None and span.factor > 1
    if is_shifted and any(_span(io).factor != span.factor for io in cut_outputs.values()):
        raise DataError("has outputs of different frame rates, which need frame_shifts=False")
    offset = 0 if epoch is None else window_offset(epoch, span.factor)
    rows, cut_inputs = {}, []
    for stored in inputs:
        by_sequence = _rows_by_sequence(stored, sequences)
        io = _first_sequence(stored, by_sequence)
        places = np.arange(len(io.indexes))
        if io.name == "input" and context != Context():
            _check_consecutive(io, "has no context")
            places = _within_context(io.indexes, span, context)
        cut_inputs.append(io._replace(packed_indexes=io.indexes[places].tobytes()))
        if io.name != "ivector" and is_shifted:
            _check_consecutive(io, "needs frame_shifts=False")
            places += offset
        rows[io.name] = by_sequence.take(places, axis=1, mode="clip")
    return Windows(inputs, rows, tuple(cut_inputs), tuple(cut_outputs.values()), sequences)


def _rows_by_sequence(io: IoStructure, sequences: int) -> Int64s:
    """Sequences x rows. In a merged record inputs have n slowest, and outputs n fastest."""
    indexes = io.indexes
    if len(indexes) % sequences == 0:
        rows = np.argsort(indexes[:, 0], kind="stable").reshape(sequences, -1)
        found = indexes[rows]
        is_numbered = (found[:, :, 0] == np.arange(sequences)[:, None]).all()
        if is_numbered and (found[:, :, 1:] == found[0, :, 1:]).all():
            return rows
    raise DataError(f"{io.name} does not have the same times for each of {sequences} sequences")


def _first_sequence(io: IoStructure, rows: Int64s) -> IoStructure:
    return io._replace(packed_indexes=io.indexes[rows[0]].tobytes())


def _span(output: IoStructure) -> _Span:
    first, second, last = output.indexes[[0, 1, -1], 1].tolist()
    return _Span(first, last + second - first, second - first)


def _check_consecutive(io: IoStructure, consequence: str) -> None:
    if (np.diff(io.indexes[:, 1:], axis=0) != (1, 0)).any():
        raise DataError(f"{io.name} does not have one row for each time, so it {consequence}")


def _within_context(indexes: Int32s, span: _Span, context: Context) -> Int64s:
    held_left = span.first - int(indexes[0, 1])
    held_right = int(indexes[-1, 1]) + 1 - span.end
    left = held_left if context.left_context is None else context.left_context
    right = held_right if context.right_context is None else context.right_context
    if held_left < left or held_right < right:
        raise DataError(
            f"has a context of {held_left} and {held_right}, but {left} and {right} are needed"
        )
    return np.arange(held_left - left, len(indexes) - (held_right - right))
