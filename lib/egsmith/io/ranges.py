"""Cutting rows out of a binary matrix or vector, without reading its other rows."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from egsmith.io.specifiers import range_slices

_HEAD_BYTES = 32
# Reading this much of each column at once costs no more than a system call for each.
_SHORT_COLUMN_BYTES = 4096
_QUANTILE_BYTES = 8


@dataclass(frozen=True)
class Extent:
    """The bytes from `start` up to `end` of whatever `read_at(offset, count)` reads."""

    read_at: Callable[[int, int], bytes]
    start: int
    end: int

    @classmethod
    def of(cls, data: bytes) -> "Extent":
        return cls(lambda offset, count: data[offset : offset + count], 0, len(data))

    def read(self, offset: int, count: int) -> bytes:
        return self.read_at(self.start + offset, count)


@dataclass(frozen=True)
class _Form:
    """`fields` follow the token, and `shape` picks the rows and any columns out of them."""

    fields: struct.Struct
    shape: slice
    element_bytes: int
    by_column: bool = False


_VECTOR = struct.Struct("<bi"), slice(1, None, 2)
_MATRIX = struct.Struct("<bibi"), slice(1, None, 2)
_COMPRESSED = struct.Struct("<4s4sii"), slice(2, None)
_FORMS = {
    b"\0BFV ": _Form(*_VECTOR, 4),
    b"\0BDV ": _Form(*_VECTOR, 8),
    b"\0BFM ": _Form(*_MATRIX, 4),
    b"\0BDM ": _Form(*_MATRIX, 8),
    b"\0BCM ": _Form(*_COMPRESSED, 1, by_column=True),
    b"\0BCM2 ": _Form(*_COMPRESSED, 2),
    b"\0BCM3 ": _Form(*_COMPRESSED, 1),
}


def cut_rows(extent: Extent, selection: str) -> tuple[bytes, str] | None:
    """The rows of a range as a value of the same form, and the range that is left to apply to it.

    None if `extent` does not start with a whole binary matrix or vector.
    """
    head = extent.read(0, _HEAD_BYTES)
    token = head[: head.find(b" ") + 1]
    form = _FORMS.get(token)
    if form is None or len(head) < len(token) + form.fields.size:
        return None
    fields = list(form.fields.unpack_from(head, len(token)))
    shape = tuple(fields[form.shape])
    rows, columns = (*shape, 1)[:2]
    body = len(token) + form.fields.size
    row_bytes = columns * form.element_bytes
    size = body + rows * row_bytes + (_QUANTILE_BYTES * columns if form.by_column else 0)
    if min(shape) < 0 or size > extent.end - extent.start:
        return None
    first, end, _ = range_slices(selection, shape)[0].indices(rows)
    if form.by_column:
        values = _cut_columns(extent, body, (rows, columns), range(first, end))
    else:
        values = extent.read(body + first * row_bytes, (end - first) * row_bytes)
    fields[form.shape.start] = end - first
    _, comma, column_range = selection.partition(",")
    return token + form.fields.pack(*fields) + values, f":{comma}{column_range}"


def _cut_columns(extent: Extent, body: int, shape: tuple[int, int], wanted: range) -> bytes:
    """The quantiles of all columns, and then the wanted part of each column."""
    rows, columns = shape
    first_column = body + _QUANTILE_BYTES * columns
    if rows <= _SHORT_COLUMN_BYTES:
        extent = Extent.of(extent.read(0, first_column + rows * columns))
    starts = (first_column + column * rows + wanted.start for column in range(columns))
    parts = [extent.read(start, len(wanted)) for start in starts]
    return b"".join([extent.read(body, first_column - body), *parts])
