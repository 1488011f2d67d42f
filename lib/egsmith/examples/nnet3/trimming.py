"""Rewriting binary examples with fewer rows or shifted times."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bools, Bytes, Float32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.indexes import LONG_INDEX_BYTES, next_index, put_index
from egsmith.examples.nnet3.layout import (
    COLUMNS,
    END,
    FIRST_TIME,
    FORM,
    INDEXES,
    LAST_TIME,
    MATRIX,
    ROWS,
    VALUES,
    Layout,
)
from egsmith.io import sparse
from egsmith.io.blocks import RecordBlock
from egsmith.io.quantization import decompress_into
from egsmith.io.sparse import row_entries
from egsmith.jit import kernel
from egsmith.jit.buffers import put_range
from egsmith.jit.unaligned import copy_bytes, store_int32


class _LayoutArrays(NamedTuple):
    data: Bytes
    bounds: Int64s
    io_bounds: Int64s
    ios: Int64s


class _Edits(NamedTuple):
    records: Int64s
    times: Int64s
    shifts: Int64s


def trimmed(layout: Layout, records: Int64s, times: Int64s, shifts: Int64s) -> RecordBlock:
    """The chosen records, each input or output cut to a range of times and then shifted.

    `times` has the first and last time to keep, and `shifts` the shift, for each row of
    `layout.ios`. As in Kaldi, a compressed matrix that loses rows is written uncompressed.
    """
    ios = layout.ios
    is_cut = (times[:, 0] > ios[:, FIRST_TIME]) | (times[:, 1] < ios[:, LAST_TIME])
    decoded = ios[:, ROWS] * ios[:, COLUMNS] * (is_cut & (ios[:, FORM] != wire.SPARSE_FORM))
    room = len(layout.data) + int(LONG_INDEX_BYTES * ios[:, ROWS].sum() + 4 * decoded.sum())
    data, bounds = np.empty(room, np.uint8), np.zeros(len(records) + 1, np.int64)
    scratch = np.empty(decoded.max(), np.float32)
    source = _LayoutArrays(layout.data, layout.bounds, layout.io_bounds, ios)
    keep = np.empty(ios[:, ROWS].max(), np.bool_)
    emptied = _trim(source, _Edits(records, times, shifts), keep, scratch, data, bounds)
    if emptied >= 0:
        name = layout.name(emptied)
        raise DataError(
            f"example {layout.key(layout.owners()[emptied])}: {name} has no row at the times "
            f"{times[emptied, 0]} to {times[emptied, 1]}"
        )
    return RecordBlock(data[: bounds[-1]], bounds)


@kernel
def _trim(
    layout: _LayoutArrays,
    edits: _Edits,
    keep: Bools,
    scratch: Float32s,
    data: Bytes,
    bounds: Int64s,
) -> int:
    """Returns -1, or an input or output that would be left without rows."""
    source, source_bounds, io_bounds, ios = layout
    records, times, shifts = edits
    for number in range(len(records)):
        record = records[number]
        at = bounds[number]
        done = source_bounds[record]
        for i in range(io_bounds[record], io_bounds[record + 1]):
            rows, columns, form = ios[i, ROWS], ios[i, COLUMNS], ios[i, FORM]
            position = ios[i, INDEXES]
            at = first_index = put_range(data, at, source, done, position - done)
            n = t = x = kept = 0
            previous = (0, 0, 0)
            for row in range(rows):
                position, n, t, x = next_index(source, position, n, t, x)
                keep[row] = times[i, 0] <= t <= times[i, 1]
                if keep[row]:
                    index = (n, t + shifts[i], x)
                    at = put_index(data, at, index, previous)
                    previous = index
                    kept += 1
            if kept == 0:
                return i
            store_int32(data, first_index - 4, kept)
            if kept == rows:
                done = ios[i, MATRIX]
                continue
            done = ios[i, END]
            position = ios[i, VALUES]
            if form == wire.SPARSE_FORM:
                at = wire.put_sparse_header(data, at, kept)
                for row in range(rows):
                    size = sparse.ROW_BYTES + sparse.ENTRY_BYTES * row_entries(source, position)
                    if keep[row]:
                        at = put_range(data, at, source, position, size)
                    position += size
                continue
            at = wire.put_plain_header(data, at, kept, columns)
            width = 4 * columns
            decoded = scratch.view(np.uint8)
            if form == wire.PLAIN_FORM:
                copy_bytes(decoded, 0, source, position, rows * width)
            else:
                matrix = scratch[: rows * columns].reshape(rows, columns)
                decompress_into(form, source, position, matrix)
            for row in range(rows):
                if keep[row]:
                    at = put_range(data, at, decoded, row * width, width)
        bounds[number + 1] = put_range(data, at, source, done, source_bounds[record + 1] - done)
    return -1
