"""Kaldi's three compressed matrix forms, bit for bit.

After its token, each has a minimum and a range (float32) and the numbers of rows and columns
(int32). `CM2` then holds 16 bits an element and `CM3` 8, row by row, spread evenly over the
range. `CM` holds four 16-bit quantiles for each column and then the columns, a byte an element,
spread piecewise between the quantiles. Where float32 and float64 mix below, that is the format.
"""

import enum
import struct
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Bytes, Float32s, Floats
from egsmith.errors import DataError
from egsmith.io.reader import Reader, quoted
from egsmith.io.unaligned import load_float32, load_uint16, store_float32, store_int32, store_uint16
from egsmith.kernels import inline_kernel, kernel

HEADER_BYTES = 16
QUANTILE_FORM, TWO_BYTE_FORM, ONE_BYTE_FORM = 1, 2, 3

_HEADER = struct.Struct("<ffii")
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


# The form, minimum and range of each method. A range of 0 is measured from the data.
_METHODS = {
    Compression.SPEECH_FEATURE: (QUANTILE_FORM, 0.0, 0.0),
    Compression.TWO_BYTE: (TWO_BYTE_FORM, 0.0, 0.0),
    Compression.TWO_BYTE_SIGNED_INTEGER: (TWO_BYTE_FORM, -32768.0, 65535.0),
    Compression.ONE_BYTE: (ONE_BYTE_FORM, 0.0, 0.0),
    Compression.ONE_BYTE_UNSIGNED_INTEGER: (ONE_BYTE_FORM, 0.0, 255.0),
    Compression.ONE_BYTE_ZERO_ONE: (ONE_BYTE_FORM, 0.0, 1.0),
}


@dataclass(frozen=True)
class CompressedMatrix:
    """A matrix as Kaldi stores it compressed. `data` is all that follows the token."""

    form: int
    data: bytes

    def __post_init__(self) -> None:
        if len(self.data) < HEADER_BYTES or len(self.data) != _checked_size(self.form, self.data):
            raise DataError(f"{len(self.data)} bytes are not a whole compressed matrix")

    @property
    def shape(self) -> tuple[int, int]:
        return _HEADER.unpack_from(self.data)[2:]

    def __len__(self) -> int:
        return self.shape[0]

    def decompress(self) -> Float32s:
        matrix = np.empty(self.shape, np.float32)
        decompress_into(self.form, np.frombuffer(self.data, np.uint8), 0, matrix)
        return matrix

    def encode(self) -> bytes:
        return _TOKENS[self.form] + self.data


def compress(matrix: Floats, method: Compression = Compression.AUTOMATIC) -> CompressedMatrix:
    """Compress as Kaldi does. By default that is `CM`, or `CM2` for 8 rows or fewer."""
    if matrix.ndim != 2:
        raise DataError(f"only a matrix can be compressed, not an array of shape {matrix.shape}")
    if matrix.size == 0:
        return CompressedMatrix(QUANTILE_FORM, bytes(HEADER_BYTES))
    values = np.require(matrix, np.float32, ["C", "W", "A"])
    if method == Compression.AUTOMATIC:
        method = Compression.SPEECH_FEATURE if len(values) > 8 else Compression.TWO_BYTE
    form, minimum, span = _METHODS[method]
    data = np.empty(stored_size(form, *values.shape), np.uint8)
    if not compress_into(values, form, minimum, span, data, 0, np.empty_like(values)):
        raise DataError("a matrix with NaN or infinite values cannot be compressed")
    return CompressedMatrix(form, data.tobytes())


def read_compressed(reader: Reader) -> CompressedMatrix:
    token = reader.token()
    if token not in _FORMS:
        raise DataError(f"expected a compressed matrix, but found {quoted(token)}")
    reader.require(HEADER_BYTES)
    data = reader.take(_checked_size(_FORMS[token], reader.peek(HEADER_BYTES)))
    # Kaldi writes four stray zeros after an empty matrix, and cannot read them itself.
    if len(data) == HEADER_BYTES and reader.peek(4) == bytes(4):
        reader.position += 4
    return CompressedMatrix(_FORMS[token], data)


def _checked_size(form: int, header: bytes) -> int:
    _, _, rows, columns = _HEADER.unpack_from(header)
    if form not in _TOKENS or rows < 0 or columns < 0 or (rows == 0) != (columns == 0):
        raise DataError(f"corrupt: a compressed matrix has {rows} rows and {columns} columns")
    return stored_size(form, rows, columns)


def stored_size(form: int, rows: int, columns: int) -> int:
    """The bytes that follow the token."""
    if form == QUANTILE_FORM:
        return HEADER_BYTES + columns * (8 + rows)
    return HEADER_BYTES + rows * columns * (2 if form == TWO_BYTE_FORM else 1)


@inline_kernel
def _quantize(value: np.float32, minimum: np.float32, span: np.float32, levels: int) -> int:
    fraction = min(max((value - minimum) / span, np.float32(0)), np.float32(1))
    return int(np.float64(fraction * np.float32(levels)) + 0.499)


@inline_kernel
def _quantile_value(level: int, minimum: np.float32, span: np.float32) -> np.float32:
    return minimum + span * np.float32(1 / 65535) * np.float32(level)


@inline_kernel
def _column_byte(
    value: np.float32, p0: np.float32, p25: np.float32, p75: np.float32, p100: np.float32
) -> int:
    if value < p25:
        low, high, first, steps = p0, p25, 0, 64
    elif value < p75:
        low, high, first, steps = p25, p75, 64, 128
    else:
        low, high, first, steps = p75, p100, 192, 63
    scaled = np.float64((value - low) / (high - low) * np.float32(steps)) + 0.5
    # Equal quantiles give NaN or infinity, which Kaldi's cast turns into the piece's first byte.
    return first + (min(int(scaled), steps) if 0 <= scaled < 2.0**31 else 0)


@inline_kernel
def _sort_columns(flat: Float32s, rows: int, columns: int) -> None:
    """Batcher's merge exchange, which sorts all columns at once and without branches."""
    top = 1
    while 2 * top < rows:
        top *= 2
    run = top
    while run > 0:
        reach, first, distance = top, 0, run
        while True:
            for row in range(first, rows - distance, 2 * run):
                count = min(run, rows - distance - row) * columns
                low = flat[row * columns : row * columns + count]
                high = flat[(row + distance) * columns : (row + distance) * columns + count]
                for i in range(count):
                    a, b = low[i], high[i]
                    low[i], high[i] = (a if a < b else b), (b if a < b else a)
            if reach == run:
                break
            reach, first, distance = reach // 2, run, reach - run
        run //= 2


@kernel
def compress_into(
    matrix: Float32s,
    form: int,
    minimum: float,
    span: float,
    output: Bytes,
    start: int,
    scratch: Float32s,
) -> bool:
    """Write `stored_size` bytes at `output[start:]`. False if a value is not finite.

    `matrix` is not empty, and `scratch` has its shape. A `span` of 0 is measured from the data.
    """
    rows, columns = matrix.shape
    flat, ordered = matrix.reshape(rows * columns), scratch.reshape(rows * columns)
    finite = True
    for i in range(len(flat)):
        ordered[i] = flat[i]
        finite &= abs(flat[i]) < np.inf
    if form == QUANTILE_FORM:
        _sort_columns(ordered, rows, columns)
    low, width = np.float32(minimum), np.float32(span)
    if span == 0:
        low = high = flat[0]
        edge = columns if form == QUANTILE_FORM else len(flat)
        for i in range(edge):
            low, high = min(low, ordered[i]), max(high, ordered[len(flat) - 1 - i])
        if high == low:
            high = np.float32(np.float64(low) + (1.0 + np.float64(abs(low))))
        width = high - low
    if not (finite and width < np.inf):
        return False
    store_float32(output, start, low)
    store_float32(output, start + 4, width)
    store_int32(output, start + 8, rows)
    store_int32(output, start + 12, columns)
    body = output[start + HEADER_BYTES :]
    if form == TWO_BYTE_FORM:
        for i in range(len(flat)):
            store_uint16(body, 2 * i, _quantize(flat[i], low, width, 65535))
    elif form == ONE_BYTE_FORM:
        for i in range(len(flat)):
            body[i] = _quantize(flat[i], low, width, 255)
    else:
        quarter = rows // 4
        ranks = (0, quarter, 3 * quarter, rows - 1) if rows >= 5 else (0, 1, 2, 3)
        for column in range(columns):
            level = -1
            for k in range(4):
                least = level + 1
                if ranks[k] < rows:
                    level = _quantize(scratch[ranks[k], column], low, width, 65535)
                level = min(max(level, least), 65532 + k)
                store_uint16(body, 8 * column + 2 * k, level)
            p0, p25, p75, p100 = _column_quantiles(body, column, low, width)
            coded = body[8 * columns + column * rows :]
            for row in range(rows):
                coded[row] = _column_byte(matrix[row, column], p0, p25, p75, p100)
    return True


@kernel
def decompress_into(form: int, data: Bytes, start: int, matrix: Float32s) -> None:
    """Decode the checked matrix whose header is at `data[start:]` into one of its shape."""
    rows, columns = matrix.shape
    minimum = load_float32(data, start)
    span = load_float32(data, start + 4)
    body = data[start + HEADER_BYTES :]
    flat = matrix.reshape(rows * columns)
    if form == TWO_BYTE_FORM:
        step = np.float32(np.float64(span) * (1.0 / 65535.0))
        for i in range(len(flat)):
            flat[i] = minimum + np.float32(load_uint16(body, 2 * i)) * step
    elif form == ONE_BYTE_FORM:
        step = np.float32(np.float64(span) * (1.0 / 255.0))
        for i in range(len(flat)):
            flat[i] = minimum + np.float32(body[i]) * step
    else:
        for column in range(columns):
            p0, p25, p75, p100 = _column_quantiles(body, column, minimum, span)
            coded = body[8 * columns + column * rows :]
            for row in range(rows):
                matrix[row, column] = _column_value(coded[row], p0, p25, p75, p100)


@inline_kernel
def _column_value(
    byte: int, p0: np.float32, p25: np.float32, p75: np.float32, p100: np.float32
) -> np.float32:
    if byte <= 64:
        low, high, first, step = p0, p25, 0, 1 / 64
    elif byte <= 192:
        low, high, first, step = p25, p75, 64, 1 / 128
    else:
        low, high, first, step = p75, p100, 192, 1 / 63
    return np.float32(np.float64(low) + np.float64((high - low) * np.float32(byte - first)) * step)


@inline_kernel
def _column_quantiles(
    body: Bytes, column: int, minimum: np.float32, span: np.float32
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    return (
        _quantile_value(load_uint16(body, 8 * column), minimum, span),
        _quantile_value(load_uint16(body, 8 * column + 2), minimum, span),
        _quantile_value(load_uint16(body, 8 * column + 4), minimum, span),
        _quantile_value(load_uint16(body, 8 * column + 6), minimum, span),
    )
