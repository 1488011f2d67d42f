"""Kaldi's three compressed matrix forms, bit for bit.

After its token, each has a minimum and a range (float32) and the numbers of rows and columns
(int32). `CM2` then holds 16 bits an element and `CM3` 8, row by row, spread evenly over the
range. `CM` holds four 16-bit quantiles for each column and then the columns, a byte an element,
spread piecewise between the quantiles.
"""

import enum
import functools
import inspect
import struct
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from egsmith.arrays import Float32s, Floats
from egsmith.errors import DataError
from egsmith.io.casts import as_reals
from egsmith.io.quantization import (
    HEADER_BYTES,
    MEASURED_RANGE,
    ONE_BYTE_FORM,
    QUANTILE_FORM,
    TWO_BYTE_FORM,
    compress_into,
    decompress_into,
    matrix_bytes,
)
from egsmith.io.reader import Reader, quoted
from egsmith.jit.simd import WIDTH

# An inline kernel cannot be called from Python, but the function that it was made from can.
_stored_size: Callable[[int, int, int], int] = inspect.unwrap(matrix_bytes)
_HEADER = struct.Struct("<ffii")
_SHAPE = struct.Struct("<8xii")
_TOKENS = {QUANTILE_FORM: b"CM ", TWO_BYTE_FORM: b"CM2 ", ONE_BYTE_FORM: b"CM3 "}
_FORMS = {token.decode().strip(): form for form, token in _TOKENS.items()}


class Compression(enum.IntEnum):
    """The values of Kaldi's `--compression-method`."""

    AUTOMATIC = 1
    SPEECH_FEATURE = 2
    TWO_BYTE = 3
    TWO_BYTE_SIGNED_INTEGER = 4
    ONE_BYTE = 5
    ONE_BYTE_UNSIGNED_INTEGER = 6
    ONE_BYTE_ZERO_ONE = 7


# The form of each method, and its minimum and span.
_METHODS = {
    Compression.SPEECH_FEATURE: (QUANTILE_FORM, MEASURED_RANGE),
    Compression.TWO_BYTE: (TWO_BYTE_FORM, MEASURED_RANGE),
    Compression.TWO_BYTE_SIGNED_INTEGER: (TWO_BYTE_FORM, (-32768.0, 65535.0)),
    Compression.ONE_BYTE: (ONE_BYTE_FORM, MEASURED_RANGE),
    Compression.ONE_BYTE_UNSIGNED_INTEGER: (ONE_BYTE_FORM, (0.0, 255.0)),
    Compression.ONE_BYTE_ZERO_ONE: (ONE_BYTE_FORM, (0.0, 1.0)),
}


@dataclass(frozen=True)
class CompressedMatrix:
    """A matrix as Kaldi stores it compressed. `data` is all that follows the token."""

    form: int
    data: bytes
    shape: tuple[int, int] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        size = len(self.data)
        shape = _SHAPE.unpack_from(self.data) if size >= HEADER_BYTES else None
        if shape is None or size != _checked_size(self.form, shape):
            raise DataError(f"{size} bytes are not a whole compressed matrix")
        object.__setattr__(self, "shape", shape)

    def __len__(self) -> int:
        return self.shape[0]

    def decompress(self) -> Float32s:
        """The values, rows x columns."""
        matrix = np.empty(self.shape, np.float32)
        decompress_into(self.form, np.frombuffer(self.data, np.uint8), 0, matrix)
        return matrix

    def encode(self) -> bytes:
        return _TOKENS[self.form] + self.data


def compress(matrix: Floats, method: Compression = Compression.AUTOMATIC) -> CompressedMatrix:
    """Compress rows x columns as Kaldi does: by default to `CM`, or `CM2` for 8 rows or fewer."""
    matrix = as_reals(matrix, "the values")
    if matrix.ndim != 2:
        raise DataError(f"only a matrix can be compressed, not an array of shape {matrix.shape}")
    if matrix.size == 0:
        return CompressedMatrix(QUANTILE_FORM, bytes(HEADER_BYTES))
    values = matrix if matrix.flags.carray else matrix.copy()
    if method == Compression.AUTOMATIC:
        method = Compression.SPEECH_FEATURE if len(values) > 8 else Compression.TWO_BYTE
    form, fixed_range = _METHODS[method]
    data = np.empty(_stored_size(form, *values.shape), np.uint8)
    scratch = np.empty((len(values), values.shape[1] + WIDTH), np.float32)
    if not compress_into(values, form, fixed_range, data, 0, scratch):
        raise DataError("a matrix with NaN or infinite values cannot be compressed")
    return CompressedMatrix(form, data.tobytes())


def rounding_steps(matrix: CompressedMatrix) -> Float32s:
    """For each element, the distance between the values that it could have been rounded to."""
    _, span, rows, columns = _HEADER.unpack_from(matrix.data)
    if matrix.form != QUANTILE_FORM:
        levels = 65535 if matrix.form == TWO_BYTE_FORM else 255
        return np.full((rows, columns), span / levels, np.float32)
    quantiles = np.frombuffer(matrix.data, "<u2", 4 * columns, HEADER_BYTES).reshape(columns, 4)
    widths = np.diff(quantiles.astype(np.float32)) * (span / 65535)
    steps = widths / np.array([64, 128, 63], np.float32)
    codes = np.frombuffer(matrix.data, np.uint8, offset=HEADER_BYTES + 8 * columns)
    pieces = np.searchsorted([64, 192], codes.reshape(columns, rows))
    return np.take_along_axis(steps, pieces, axis=1).T


def read_compressed(reader: Reader) -> CompressedMatrix:
    token = reader.token()
    if token not in _FORMS:
        raise DataError(f"expected a compressed matrix, but found {quoted(token)}")
    reader.require(HEADER_BYTES)
    shape = _SHAPE.unpack_from(reader.buffer, reader.position)
    data = reader.take(_checked_size(_FORMS[token], shape))
    # Kaldi writes four stray zeros after an empty matrix, and cannot read them itself.
    if len(data) == HEADER_BYTES and reader.peek(4) == bytes(4):
        reader.position += 4
    return CompressedMatrix(_FORMS[token], data)


@functools.lru_cache(maxsize=4096)
def _checked_size(form: int, shape: tuple[int, int]) -> int:
    rows, columns = shape
    if form not in _TOKENS or rows < 0 or columns < 0 or (rows == 0) != (columns == 0):
        raise DataError(f"corrupt: a compressed matrix has {rows} rows and {columns} columns")
    return _stored_size(form, rows, columns)
