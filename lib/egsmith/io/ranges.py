"""Cutting rows out of a binary matrix or vector, without reading its other rows."""

import dataclasses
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


@dataclass(frozen=True)
class StoredRows:
    """A binary matrix or vector, of which only the header has been read."""

    extent: Extent
    token: bytes
    fields: tuple[int | bytes, ...]
    shape: tuple[int, ...]

    @classmethod
    def at(cls, extent: Extent) -> "StoredRows | None":
        """None if `extent` does not start with a whole one."""
        head = extent.read(0, _HEAD_BYTES)
        token = head[: head.find(b" ") + 1]
        form = _FORMS.get(token)
        if form is None or len(head) < len(token) + form.fields.size:
            return None
        fields = form.fields.unpack_from(head, len(token))
        found = cls(extent, token, fields, fields[form.shape])
        return found if min(found.shape) >= 0 and found.size <= extent.end - extent.start else None

    @property
    def form(self) -> _Form:
        return _FORMS[self.token]

    @property
    def size(self) -> int:
        return self._values_start + self.shape[0] * self._row_bytes

    def cut(self, first: int, end: int) -> bytes:
        """The rows from `first` up to `end`, as a value of the same form."""
        read = self.extent.read
        start = self._values_start
        count = end - first
        fields = list(self.fields)
        fields[self.form.shape.start] = count
        header = self.token + self.form.fields.pack(*fields)
        if not self.form.by_column:
            return header + read(start + first * self._row_bytes, count * self._row_bytes)
        rows, columns = self.shape
        quantiles = read(len(header), start - len(header))
        parts = [read(start + column * rows + first, count) for column in range(columns)]
        return b"".join([header, quantiles, *parts])

    @property
    def _row_bytes(self) -> int:
        return (*self.shape, 1)[1] * self.form.element_bytes

    @property
    def _values_start(self) -> int:
        quantiles = _QUANTILE_BYTES * self.shape[1] if self.form.by_column else 0
        return len(self.token) + self.form.fields.size + quantiles


def cut_rows(extent: Extent, selection: str) -> tuple[bytes, str] | None:
    """The rows of a range as a value of the same form, and the range that is left to apply to it.

    None if `extent` does not start with a whole binary matrix or vector.
    """
    stored = StoredRows.at(extent)
    if stored is None:
        return None
    first, end, _ = range_slices(selection, stored.shape)[0].indices(stored.shape[0])
    if stored.form.by_column and stored.shape[0] <= _SHORT_COLUMN_BYTES:
        stored = dataclasses.replace(stored, extent=Extent.of(extent.read(0, stored.size)))
    _, comma, column_range = selection.partition(",")
    return stored.cut(first, end), f":{comma}{column_range}"
