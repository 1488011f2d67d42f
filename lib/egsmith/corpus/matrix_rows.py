"""Decoding some rows of a matrix in Kaldi's binary form, from only the bytes that hold them."""

import struct
from collections.abc import Callable

from egsmith.arrays import Float32s
from egsmith.errors import DataError
from egsmith.io.matrices import MATRIX

_PLAIN_SHAPE = struct.Struct("<xixi")
_COMPRESSED_SHAPE = struct.Struct("<8xii")
_QUANTILE_TOKEN = b"\0BCM"
_QUANTILE_BYTES = 8
# For each token: the header after it, where the number of rows is in that, and an element's bytes.
_FORMS = {
    b"\0BFM": (_PLAIN_SHAPE, 1, 4),
    b"\0BDM": (_PLAIN_SHAPE, 1, 8),
    _QUANTILE_TOKEN: (_COMPRESSED_SHAPE, 8, 1),
    b"\0BCM2": (_COMPRESSED_SHAPE, 8, 2),
    b"\0BCM3": (_COMPRESSED_SHAPE, 8, 1),
}
_LONGEST_HEADER = len(b"\0BCM2 ") + _COMPRESSED_SHAPE.size


class MatrixRows:
    """A matrix of which `read(start, end)` gives any bytes."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        head = read(0, _LONGEST_HEADER)
        self._token, _, fields = head.partition(b" ")
        if self._token not in _FORMS:
            raise DataError("corrupt: a shard holds something else where a matrix should be")
        shape, rows_at, self._element_bytes = _FORMS[self._token]
        self.rows, self.columns = shape.unpack_from(fields)
        self._header = head[: len(self._token) + 1 + shape.size]
        self._rows_at = len(self._token) + 1 + rows_at

    def decode(self, first: int, end: int) -> Float32s:
        """The rows from `first` up to `end`, with the very values that the whole decodes to."""
        header = bytearray(self._header)
        struct.pack_into("<i", header, self._rows_at, end - first)
        body = len(header)
        if self._token == _QUANTILE_TOKEN:
            codes = body + _QUANTILE_BYTES * self.columns
            columns = range(codes, codes + self.rows * self.columns, self.rows)
            parts = [self._read(body, codes)]
            parts += [self._read(column + first, column + end) for column in columns]
        else:
            row_bytes = self._element_bytes * self.columns
            parts = [self._read(body + first * row_bytes, body + end * row_bytes)]
        return MATRIX.decode(b"".join([header, *parts]))
