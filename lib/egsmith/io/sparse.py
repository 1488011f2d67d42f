"""Kaldi's sparse matrices.

In binary, `SM` and the number of rows are followed by each row: `SV`, the number of columns, the
number of entries, and each entry's column and value. Every number has a size byte before it.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.io.casts import cast_entries
from egsmith.io.codec import Codec
from egsmith.io.contents import Content
from egsmith.io.reader import MAX_OBJECT_BYTES, Reader, parse_floats, parse_ints, quoted
from egsmith.io.writer import Writer
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import put_sized_int, put_sized_pair
from egsmith.jit.unaligned import load_float32, load_int32, store_int32

HEADER_BYTES, ROW_BYTES, ENTRY_BYTES = 8, 13, 10
INCOMPLETE, _CORRUPT, _RAGGED, _OUTSIDE = -1, -2, -3, -4
MATRIX_MARK = int.from_bytes(b"SM \4", "little")

_ROW_MARK = int.from_bytes(b"SV \4", "little")
_FAULTS = {
    _CORRUPT: "corrupt: expected a row of a sparse matrix",
    _RAGGED: "corrupt: the rows of a sparse matrix differ in dimension",
    _OUTSIDE: "corrupt: an entry lies outside the dimension of its sparse matrix",
}


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Row r has `values[bounds[r]:bounds[r + 1]]`, in the `columns` at the same places.

    The matrix is rows x `dim`. `bounds` has rows + 1 numbers, and the other two one for each entry.
    """

    dim: int
    bounds: Int64s
    columns: Int32s
    values: Float32s

    def __post_init__(self) -> None:
        fault = "the bounds of a sparse matrix must rise from 0 to its entry count"
        cast_entries(self, "columns", "values", fault)
        columns = self.columns
        if not (0 <= self.dim < 2**31 and self.dim == int(self.dim)):
            raise DataError(f"a sparse matrix cannot have the dimension {self.dim}")
        if len(columns) and not 0 <= columns.min() <= columns.max() < self.dim:
            column = columns.min() if columns.min() < 0 else columns.max()
            raise DataError(f"has an entry in column {column}, but the dimension is {self.dim}")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.dim

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        ours, theirs = self.tidied(), other.tidied()
        return all(
            np.array_equal(getattr(ours, name), getattr(theirs, name), equal_nan=True)
            for name in ("dim", "bounds", "columns", "values")
        )

    def rows(self) -> Int64s:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.bounds))

    def tidied(self) -> "SparseMatrix":
        """The same matrix as Kaldi builds it: columns rising and distinct, and no zeros."""
        width = max(self.dim, 1)
        cells, places = np.unique(self.rows() * width + self.columns, return_inverse=True)
        sums = np.zeros(len(cells), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(sums, places, self.values)
        rows, columns = np.divmod(cells[sums != 0], width)
        bounds = np.searchsorted(rows, np.arange(len(self) + 1))
        return SparseMatrix(self.dim, bounds, columns.astype(np.int32), sums[sums != 0])

    def to_dense(self) -> Float32s:
        """The values, rows x `dim`."""
        if 4 * len(self) * self.dim > MAX_OBJECT_BYTES:
            raise DataError(f"a dense matrix of {len(self)} x {self.dim} passes the limit of 2 GiB")
        matrix = np.zeros(self.shape, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(matrix, (self.rows(), self.columns), self.values)
        return matrix


def read_sparse(reader: Reader) -> SparseMatrix:
    if not reader.binary:
        return _read_text(reader)
    reader.expect("SM")
    return read_sparse_rows(reader, reader.count("rows", ROW_BYTES))


def read_sparse_rows(reader: Reader, rows: int) -> SparseMatrix:
    """The binary rows that follow a header."""
    while True:
        data = np.frombuffer(reader.buffer, np.uint8)
        end = skip_sparse_rows(data, reader.position, rows)
        if end >= 0:
            break
        if end != INCOMPLETE:
            raise DataError(_FAULTS[end])
        if not reader.extend():
            raise DataError("truncated: a sparse matrix ends early")
    start = reader.position
    reader.position = end
    entries = (end - start - ROW_BYTES * rows) // ENTRY_BYTES
    bounds = np.zeros(rows + 1, np.int64)
    columns, values = np.empty(entries, np.int32), np.empty(entries, np.float32)
    return SparseMatrix(_unpack(data, start, bounds, columns, values), bounds, columns, values)


def write_sparse(writer: Writer, matrix: SparseMatrix) -> None:
    if writer.binary:
        data = np.empty(ROW_BYTES * len(matrix) + ENTRY_BYTES * len(matrix.values), np.uint8)
        _pack(int(matrix.dim), matrix.bounds, matrix.columns, matrix.values, data)
        writer.token("SM").int32(len(matrix)).raw(data.data)
        return
    entries = zip(matrix.columns.tolist(), matrix.values.tolist(), strict=True)
    words = [b"%d %.7g " % entry for entry in entries]
    writer.raw(b"rows=%d " % len(matrix))
    for start, end in pairwise(matrix.bounds.tolist()):
        writer.raw(b"dim=%d [ %s] " % (matrix.dim, b"".join(words[start:end])))
    writer.newline()


SPARSE_MATRIX = Codec(read_sparse, write_sparse, content=Content.SPARSE_MATRIX)


def _read_text(reader: Reader) -> SparseMatrix:
    dims: set[int] = set()
    words: list[bytes] = []
    bounds = [0]
    for _ in range(_read_setting(reader, b"rows=")):
        dims.add(_read_setting(reader, b"dim="))
        words += reader.bracketed().split()
        if len(words) % 2:
            raise DataError("a row of a sparse matrix has a column without a value")
        bounds.append(len(words) // 2)
    if len(dims) > 1:
        raise DataError(f"a sparse matrix has rows of the dimensions {min(dims)} and {max(dims)}")
    columns, values = parse_ints(words[::2]), parse_floats(words[1::2])
    return SparseMatrix(max(dims, default=0), np.array(bounds), columns, values)


def _read_setting(reader: Reader, prefix: bytes) -> int:
    word = reader.word()
    if not (word.startswith(prefix) and word[len(prefix) :].isdigit()):
        raise DataError(f"expected {prefix.decode()}NUMBER, but found {quoted(word)}")
    return int(parse_ints([word[len(prefix) :]])[0])


@kernel
def skip_sparse_rows(data: Bytes, position: int, rows: int) -> int:
    """Where valid binary rows end, or a negative number."""
    dim = 0
    for row in range(rows):
        if position + ROW_BYTES > len(data):
            return INCOMPLETE
        if row == 0:
            dim = load_int32(data, position + 4)
        count = row_entries(data, position)
        is_row = load_int32(data, position) == _ROW_MARK and data[position + 8] == 4
        if not is_row or dim < 0 or count < 0:
            return _CORRUPT
        if load_int32(data, position + 4) != dim:
            return _RAGGED
        position += ROW_BYTES
        if position + ENTRY_BYTES * count > len(data):
            return INCOMPLETE
        for _ in range(count):
            if data[position] != 4 or data[position + 5] != 4:
                return _CORRUPT
            if not 0 <= load_int32(data, position + 1) < dim:
                return _OUTSIDE
            position += ENTRY_BYTES
    return position


@inline_kernel
def row_entries(data: Bytes, position: int) -> int:
    """The number of entries in the row that starts at `position`."""
    return load_int32(data, position + 9)


@inline_kernel
def put_row_header(data: Bytes, position: int, dim: int, entries: int) -> None:
    store_int32(data, position, _ROW_MARK)
    store_int32(data, position + 4, dim)
    put_sized_int(data, position + 8, entries)


@kernel
def _unpack(data: Bytes, position: int, bounds: Int64s, columns: Int32s, values: Float32s) -> int:
    dim = 0
    for row in range(len(bounds) - 1):
        dim = load_int32(data, position + 4)
        bounds[row + 1] = bounds[row] + row_entries(data, position)
        position += ROW_BYTES
        for entry in range(bounds[row], bounds[row + 1]):
            columns[entry] = load_int32(data, position + 1)
            values[entry] = load_float32(data, position + 6)
            position += ENTRY_BYTES
    return dim


@kernel
def _pack(dim: int, bounds: Int64s, columns: Int32s, values: Float32s, data: Bytes) -> None:
    position = 0
    for row in range(len(bounds) - 1):
        put_row_header(data, position, dim, bounds[row + 1] - bounds[row])
        position += ROW_BYTES
        for entry in range(bounds[row], bounds[row + 1]):
            position = put_sized_pair(data, position, columns[entry], values[entry])
