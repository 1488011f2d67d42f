"""Checking binary examples and finding their pieces, without building an object for each."""

import numpy as np

from egsmith.arrays import Bytes, Int64s
from egsmith.examples.nnet3.layout import (
    COLUMNS,
    END,
    FORM,
    INDEXES,
    IS_MERGED,
    LEAST_IO_BYTES,
    MATRIX,
    NAME,
    NAME_END,
    ROWS,
    VALUES,
    scan_ios,
)
from egsmith.examples.nnet3.sequence_layout import (
    FRAMES,
    SEQUENCES,
    SUPERVISION_FORM,
    SequenceLayout,
    after,
    field,
    scan_output_indexes,
)
from egsmith.examples.nnet3.sequences import LEAST_FRAMES
from egsmith.examples.nnet3.wire import AFTER_KEY, AFTER_NAME
from egsmith.examples.nnet3_discriminative import wire
from egsmith.examples.nnet3_discriminative.wire import get_lattice
from egsmith.fst.compact import INVALID
from egsmith.io.reader import MAX_TOKEN_BYTES
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import read_only, word_end
from egsmith.jit.unaligned import load_float32, load_int32


def scan_examples(data: Bytes, position: int = 0) -> SequenceLayout:
    """The records from `position` on, for as long as they are whole, valid and as Kaldi writes.

    An output's MATRIX is the position of its supervision, and END that after its derivative
    weights. Its COLUMNS is 0, since a record does not say how many pdfs there are.
    """
    data = read_only(data)
    most = (len(data) - position) // LEAST_IO_BYTES + 1
    bounds, io_bounds = np.empty((2, most + 1), np.int64)
    ios = np.empty((most, FRAMES + 1), np.int64)
    count = _scan_records(data, position, bounds, io_bounds, ios)
    return SequenceLayout(
        data, bounds[: count + 1], io_bounds[: count + 1], ios[: io_bounds[count]]
    )


@inline_kernel
def _scan_lattice(data: Bytes, position: int, frames: int) -> int:
    end, timed = get_lattice(data, position, np.float64(1))
    return end if timed.num_frames == frames else INVALID


@kernel
def _scan_output(data: Bytes, position: int, row: Int64s) -> int:
    name = after(data, position, wire.OUTPUT_START)
    if name < 0:
        return INVALID
    row[NAME], row[NAME_END] = name, word_end(data, name, MAX_TOKEN_BYTES)
    row[INDEXES], row[ROWS] = field(data, row[NAME_END], AFTER_NAME)
    if row[INDEXES] < 0:
        return INVALID
    row[MATRIX], indexed_sequences = scan_output_indexes(data, row[INDEXES], row)
    position, _ = field(data, row[MATRIX], wire.BEFORE_WEIGHT)
    if position < 0 or not abs(load_float32(data, position - 4)) < np.inf:
        return INVALID
    position, sequences = field(data, position, wire.BEFORE_SEQUENCES)
    position, frames = field(data, position, wire.BEFORE_FRAMES)
    alignment, rows = field(data, position, wire.BEFORE_ALIGNMENT)
    if alignment < 0 or not 0 < sequences == indexed_sequences or frames < LEAST_FRAMES:
        return INVALID
    position = alignment + 4 * rows
    if not rows == row[ROWS] == sequences * frames or position > len(data):
        return INVALID
    for at in range(alignment, position, 4):
        if load_int32(data, at) < 1:
            return INVALID
    weights, count = field(data, _scan_lattice(data, position, rows), wire.BEFORE_DERIV_WEIGHTS)
    if weights < 0 or (count and count != rows):
        return INVALID
    row[VALUES], row[END], row[FORM], row[COLUMNS] = alignment, weights + count, SUPERVISION_FORM, 0
    row[SEQUENCES], row[FRAMES], row[IS_MERGED] = sequences, frames, sequences > 1
    return after(data, weights + count, wire.OUTPUT_END)


@kernel
def _scan_records(
    data: Bytes, position: int, bounds: Int64s, io_bounds: Int64s, ios: Int64s
) -> int:
    count = 0
    bounds[0], io_bounds[0] = position, 0
    while True:
        position = after(data, word_end(data, bounds[count], MAX_TOKEN_BYTES), AFTER_KEY)
        position, inputs = field(data, position, wire.EXAMPLE_START)
        if inputs < 1:
            return count
        position, filled = scan_ios(data, position, inputs, ios, io_bounds[count])
        position, outputs = field(data, position, wire.BEFORE_OUTPUTS)
        for _ in range(outputs):
            position = _scan_output(data, position, ios[min(filled, len(ios) - 1)])
            if position < 0:
                return count
            filled += 1
        position = after(data, position, wire.EXAMPLE_END)
        if outputs < 1 or position < 0:
            return count
        count += 1
        bounds[count], io_bounds[count] = position, filled
