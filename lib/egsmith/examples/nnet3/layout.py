"""Checking binary examples and finding their pieces, without building an object for each."""

from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Bools, Bytes, Int64s
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.indexes import next_index
from egsmith.io import quantization, sparse
from egsmith.io.quantization import matrix_bytes
from egsmith.io.reader import MAX_OBJECT_BYTES, MAX_TOKEN_BYTES
from egsmith.io.sparse import skip_sparse_rows
from egsmith.io.text import decode_text
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import as_array, matches, read_only, word_end
from egsmith.jit.unaligned import load_int32

# The columns of `Layout.ios`. The first six are positions: of the name and its end, of the first
# index, of the matrix's token, of its numbers (the header, if it is compressed), and of its end.
NAME, NAME_END, INDEXES, MATRIX, VALUES, END = range(6)
FORM, ROWS, COLUMNS, FIRST_TIME, LAST_TIME, IS_MERGED = range(6, 12)

IO_FIELDS = 12
LEAST_IO_BYTES = 48
_INVALID = -1


@dataclass(frozen=True)
class Layout:
    """Record i is `data[bounds[i]:bounds[i + 1]]`, and has `ios[io_bounds[i]:io_bounds[i + 1]]`.

    `ios` has a row of IO_FIELDS numbers for each input or output.
    """

    data: Bytes
    bounds: Int64s
    io_bounds: Int64s
    ios: Int64s

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def owners(self) -> Int64s:
        """The record of each input or output."""
        return np.repeat(np.arange(len(self)), np.diff(self.io_bounds))

    def named(self, name: bytes) -> Bools:
        """Which inputs and outputs have this name."""
        found: Bools = self.ios[:, NAME_END] - self.ios[:, NAME] == len(name)
        letters = self.data[self.ios[found, NAME, None] + np.arange(len(name))]
        found[found] = letters.view(f"S{len(name)}")[:, 0] == name
        return found

    def is_main_output(self) -> Bools:
        """Which are the output that the copy commands weigh and rename."""
        return self.named(b"output")

    def name(self, io: int) -> str:
        return decode_text(self.data[self.ios[io, NAME] : self.ios[io, NAME_END]].tobytes())

    def key(self, record: int) -> str:
        first_name = self.ios[self.io_bounds[record], NAME]
        return decode_text(self.data[self.bounds[record] : first_name].tobytes().split(b" ")[0])


def scan_examples(data: Bytes, position: int = 0) -> Layout:
    """The records from `position` on, for as long as they are whole, valid and as Kaldi writes."""
    data = read_only(data)
    most = (len(data) - position) // LEAST_IO_BYTES + 1
    bounds, io_bounds = np.empty(most + 1, np.int64), np.empty(most + 1, np.int64)
    ios = np.empty((most, IO_FIELDS), np.int64)
    count = _scan_records(data, position, bounds, io_bounds, ios)
    return Layout(data, bounds[: count + 1], io_bounds[: count + 1], ios[: io_bounds[count]])


def example_end(buffer: bytes, position: int) -> int:
    """Where the example at `position` ends if `scan_examples` would accept it, or else -1."""
    return _scan_example(as_array(buffer), position, _UNUSED, 0)[0]


_UNUSED = np.empty((1, IO_FIELDS), np.int64)


@inline_kernel
def _scan_matrix(data: Bytes, position: int, rows: int) -> tuple[int, int, int, int]:
    """Its end, its form, the position of its numbers, and its columns."""
    # The smallest matrix and the tokens after it are longer than any header.
    if position + 4 + quantization.HEADER_BYTES > len(data):
        return _INVALID, 0, 0, 0
    mark = load_int32(data, position)
    if mark == sparse.MATRIX_MARK:
        values = position + sparse.HEADER_BYTES
        columns = load_int32(data, values + 4)
        if load_int32(data, position + 4) != rows or columns < 1:
            return _INVALID, 0, 0, 0
        return skip_sparse_rows(data, values, rows), wire.SPARSE_FORM, values, columns
    if mark == wire.PLAIN_MARK and data[position + 8] == 4:
        form = wire.PLAIN_FORM
        values = body = position + wire.PLAIN_HEADER_BYTES
        stored_rows = load_int32(data, position + 4)
    else:
        if mark & 0xFFFFFF == wire.QUANTILE_MARK:
            form, values = quantization.QUANTILE_FORM, position + 3
        elif mark == wire.TWO_BYTE_MARK:
            form, values = quantization.TWO_BYTE_FORM, position + 4
        elif mark == wire.ONE_BYTE_MARK:
            form, values = quantization.ONE_BYTE_FORM, position + 4
        else:
            return _INVALID, 0, 0, 0
        body = values + quantization.HEADER_BYTES
        stored_rows = load_int32(data, body - 8)
    columns = load_int32(data, body - 4)
    if stored_rows != rows or columns < 1 or rows * columns > MAX_OBJECT_BYTES:
        return _INVALID, 0, 0, 0
    size = 4 * rows * columns if form == wire.PLAIN_FORM else matrix_bytes(form, rows, columns)
    return values + size, form, values, columns


@inline_kernel
def scan_ios(data: Bytes, position: int, count: int, ios: Int64s, filled: int) -> tuple[int, int]:
    """Check `count` successive `<NnetIo>`s, whatever stands around them.

    `ios` is rows x IO_FIELDS. Each takes a row of it from `filled` on, and the last row takes any
    excess. Returns where they end, or -1, and the number of rows filled by then.
    """
    for _ in range(count):
        name = position + len(wire.IO_START)
        name_end = word_end(data, name, MAX_TOKEN_BYTES)
        indexes = name_end + len(wire.AFTER_NAME) + 4
        if not (
            matches(data, position, wire.IO_START, 0)
            and matches(data, name_end, wire.AFTER_NAME, 4)
        ):
            return _INVALID, filled
        rows = int(np.int64(load_int32(data, indexes - 4)))
        position = indexes
        n = t = x = merged = 0
        first, last = 2**31, -(2**31)
        for _ in range(rows):
            position, n, t, x = next_index(data, position, n, t, x)
            if position < 0:
                return _INVALID, filled
            first, last = min(first, t), max(last, t)
            merged |= n
        end, form, values, columns = _scan_matrix(data, position, rows)
        if rows < 1 or end < 0 or not matches(data, end, wire.IO_END, 0):
            return _INVALID, filled
        i = min(filled, len(ios) - 1)
        ios[i, NAME], ios[i, NAME_END], ios[i, INDEXES] = name, name_end, indexes
        ios[i, MATRIX], ios[i, VALUES], ios[i, END] = position, values, end
        ios[i, FORM], ios[i, ROWS], ios[i, COLUMNS] = form, rows, columns
        ios[i, FIRST_TIME], ios[i, LAST_TIME], ios[i, IS_MERGED] = first, last, merged != 0
        position = end + len(wire.IO_END)
        filled += 1
    return position, filled


@kernel
def _scan_example(data: Bytes, position: int, ios: Int64s, filled: int) -> tuple[int, int]:
    """`scan_ios` for one `<Nnet3Eg>`."""
    if not matches(data, position, wire.EXAMPLE_START, 4):
        return _INVALID, filled
    position += len(wire.EXAMPLE_START)
    count = load_int32(data, position)
    position, filled = scan_ios(data, position + 4, count, ios, filled)
    if count < 1 or position < 0 or not matches(data, position, wire.EXAMPLE_END, 0):
        return _INVALID, filled
    return position + len(wire.EXAMPLE_END), filled


@kernel
def _scan_records(
    data: Bytes, position: int, bounds: Int64s, io_bounds: Int64s, ios: Int64s
) -> int:
    count = 0
    bounds[0], io_bounds[0] = position, 0
    while True:
        key_end = word_end(data, bounds[count], MAX_TOKEN_BYTES)
        if not matches(data, key_end, wire.AFTER_KEY, 0):
            return count
        end, filled = _scan_example(data, key_end + len(wire.AFTER_KEY), ios, io_bounds[count])
        if end < 0:
            return count
        count += 1
        bounds[count], io_bounds[count] = end, filled
