"""Kernels that write one input or output of a chunk. Each returns the end of what it wrote."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int32s, Int64s
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.indexes import put_index
from egsmith.io import sparse
from egsmith.io.quantization import (
    HEADER_BYTES,
    MEASURED_RANGE,
    QUANTILE_FORM,
    TWO_BYTE_FORM,
    compress_into,
    matrix_bytes,
)
from egsmith.io.sparse import put_row_header
from egsmith.jit import inline_kernel
from egsmith.jit.buffers import put_field, put_sized_pair
from egsmith.jit.simd import WIDTH
from egsmith.jit.unaligned import copy_bytes, store_float32, store_int32


class Window(NamedTuple):
    """Rows of a matrix. Those past an edge repeat the edge."""

    first: int
    rows: int


class SortedLabels(NamedTuple):
    """The arrays of `Posteriors`, with each frame's labels in order, and the number of pdfs."""

    bounds: Int64s
    labels: Int32s
    weights: Float32s
    dim: int


@inline_kernel
def put_times(data: Bytes, position: int, opening: Bytes, times: tuple[int, int, int]) -> int:
    """All of an input or output that comes before its matrix. `times`: first, step, number."""
    first, step, rows = times
    position = put_field(data, position, opening, rows)
    previous = 0
    for row in range(rows):
        time = first + row * step
        position = put_index(data, position, (0, time, 0), (0, previous, 0))
        previous = time
    return position


@inline_kernel
def _copy_run(data: Bytes, position: int, stored: Bytes, start: int, count: int) -> None:
    """A copy of a fixed size is a few instructions, and any other is a call. Two may overlap."""
    if 32 <= count <= 64:
        copy_bytes(data, position, stored, start, 32)
        copy_bytes(data, position + count - 32, stored, start + count - 32, 32)
    else:
        copy_bytes(data, position, stored, start, count)


@inline_kernel
def put_compressed_rows(
    data: Bytes, position: int, stored: Bytes, form: int, shape: tuple[int, int], window: Window
) -> int:
    """Rows of a compressed matrix, without decoding them."""
    first, rows = window
    length, columns = shape
    position = wire.put_compressed_token(data, position, form)
    prefix = HEADER_BYTES + (8 * columns if form == QUANTILE_FORM else 0)
    copy_bytes(data, position, stored, 0, prefix)
    store_int32(data, position + 8, rows)
    position += prefix
    if form != QUANTILE_FORM:
        width = columns * (2 if form == TWO_BYTE_FORM else 1)
        for row in range(rows):
            source = prefix + min(max(first + row, 0), length - 1) * width
            copy_bytes(data, position + row * width, stored, source, width)
        return position + rows * width
    before, after = max(0, -first), max(0, first + rows - length)
    for column in range(columns):
        source = prefix + column * length
        copy_bytes(data, position + before, stored, source + first + before, rows - before - after)
        for row in range(before):
            data[position + row] = stored[source]
        for row in range(rows - after, rows):
            data[position + row] = stored[source + length - 1]
        position += rows
    return position


@inline_kernel
def scratch_size(rows: int, columns: int) -> int:
    """The floats that `put_rows` needs: its rows, and the room for compressing them."""
    return rows * (2 * columns + WIDTH)


@inline_kernel
def put_rows(
    data: Bytes, position: int, matrix: Float32s, window: Window, compress: bool, scratch: Float32s
) -> int:
    """Rows of a plain matrix, or -1 if they cannot be compressed.

    `scratch` has at least `scratch_size(window.rows, columns)` floats.
    """
    first, rows = window
    length, columns = matrix.shape
    size: int = rows * columns
    for row in range(rows):
        source = np.uint64(min(max(first + row, 0), length - 1))
        for column in range(columns):
            scratch[np.uint64(row * columns + column)] = matrix[source, column]
    if not compress:
        position = wire.put_plain_header(data, position, rows, columns)
        for i in range(size):
            store_float32(data, position + 4 * i, scratch[i])
        return position + 4 * size
    form = QUANTILE_FORM if rows > 8 else TWO_BYTE_FORM
    position = wire.put_compressed_token(data, position, form)
    values = scratch[:size].reshape(rows, columns)
    spare = scratch[size : scratch_size(rows, columns)].reshape(rows, columns + WIDTH)
    if not compress_into(values, form, MEASURED_RANGE, data, position, spare):
        return -1
    return position + matrix_bytes(form, rows, columns)


@inline_kernel
def put_labels(
    data: Bytes, position: int, posteriors: SortedLabels, frame: int, scale: np.float32
) -> int:
    """One frame, as a sparse row without repeats or zeros."""
    bounds, labels, weights, dim = posteriors
    end = position + sparse.ROW_BYTES
    count = 0
    if frame < len(bounds) - 1:
        total = np.float32(0)
        for entry in range(bounds[frame], bounds[frame + 1]):
            total += weights[entry] * scale
            if entry + 1 == bounds[frame + 1] or labels[entry + 1] != labels[entry]:
                if total != 0:
                    end = put_sized_pair(data, end, labels[entry], total)
                    count += 1
                total = np.float32(0)
    put_row_header(data, position, dim, count)
    return end
