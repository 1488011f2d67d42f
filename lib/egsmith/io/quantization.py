"""The arithmetic of Kaldi's compressed matrices, bit for bit.

The form with quantiles is coded on eight columns at a time, in SIMD vectors.
Where float32 and float64 mix below, that is the format. `compression` describes the layout.
"""

import numpy as np

from egsmith.arrays import Bytes, Float32s
from egsmith.jit import borrowing_kernel, inline_kernel, kernel
from egsmith.jit.simd import (
    WIDTH,
    SimdVector,
    doubles,
    gather_uint8,
    gather_uint16,
    in_order,
    load,
    narrow,
    scatter_uint8,
    scatter_uint16,
    singles,
    store,
    truncate,
    where,
    widen,
)
from egsmith.jit.unaligned import load_float32, load_int32, load_uint16, store_float32, store_int32

HEADER_BYTES = 16
QUANTILE_FORM, TWO_BYTE_FORM, ONE_BYTE_FORM = 1, 2, 3
MEASURED_RANGE = (0.0, 0.0)

_Quantiles = tuple[SimdVector, SimdVector, SimdVector, SimdVector]
# Adding this in float32 and truncating gives what adding 0.5 in float64 does.
_NEARLY_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))


@inline_kernel
def matrix_bytes(form: int, rows: int, columns: int) -> int:
    """The bytes that follow the token."""
    if form == QUANTILE_FORM:
        return HEADER_BYTES + columns * (8 + rows)
    return HEADER_BYTES + rows * columns * (2 if form == TWO_BYTE_FORM else 1)


@inline_kernel
def _lesser(a: SimdVector, b: SimdVector) -> SimdVector:
    """`b` where either is NaN, as in `_greater`."""
    return where(a < b, a, b)


@inline_kernel
def _greater(a: SimdVector, b: SimdVector) -> SimdVector:
    return where(b < a, a, b)


@inline_kernel
def _level(
    values: SimdVector, minimum: SimdVector, span: SimdVector, levels: SimdVector
) -> SimdVector:
    scaled = _lesser(_greater((values - minimum) / span, singles(0)), singles(1)) * levels
    whole = truncate(scaled)
    # The same as adding 0.499 in float64 and truncating.
    return where(singles(0.501) < scaled - whole, whole + singles(1), whole)


@inline_kernel
def _code(value: np.float32, minimum: np.float32, span: np.float32, levels: np.float32) -> np.int32:
    """`_level` of one number."""
    share = (value - minimum) / span
    share = share if share > np.float32(0) else np.float32(0)
    scaled = (share if share < np.float32(1) else np.float32(1)) * levels
    whole = np.int32(scaled)
    return np.int32(whole + (np.float32(0.501) < scaled - np.float32(whole)))


@inline_kernel
def _column_code(values: SimdVector, quantiles: _Quantiles) -> SimdVector:
    p0, p25, p75, p100 = quantiles
    bottom, middle = values < p25, values < p75
    low = where(bottom, p0, where(middle, p25, p75))
    high = where(bottom, p25, where(middle, p75, p100))
    first = where(bottom, singles(0), where(middle, singles(64), singles(192)))
    steps = where(bottom, singles(64), where(middle, singles(128), singles(63)))
    scaled = (values - low) / (high - low) * steps
    # Equal quantiles give NaN or infinity, which Kaldi's cast turns into the piece's first byte.
    scaled = where(scaled < singles(2.0**31), scaled, singles(0))
    return first + truncate(_lesser(_greater(scaled, singles(0)), steps) + singles(_NEARLY_HALF))


@inline_kernel
def _column_value(codes: SimdVector, quantiles: _Quantiles) -> SimdVector:
    p0, p25, p75, p100 = quantiles
    bottom, middle = codes < singles(65), codes < singles(193)
    low = where(bottom, p0, where(middle, p25, p75))
    high = where(bottom, p25, where(middle, p75, p100))
    first = where(bottom, singles(0), where(middle, singles(64), singles(192)))
    step = where(bottom, doubles(1 / 64), where(middle, doubles(1 / 128), doubles(1 / 63)))
    return narrow(widen(low) + widen((high - low) * (codes - first)) * step)


@inline_kernel
def _quantiles(levels: _Quantiles, minimum: SimdVector, span: SimdVector) -> _Quantiles:
    step = span * singles(1 / 65535)
    a, b, c, d = levels
    return minimum + step * a, minimum + step * b, minimum + step * c, minimum + step * d


@inline_kernel
def _ranked(bits: np.int32) -> np.int32:
    """A float's bits as an integer that sorts as the float does. It is its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inline_kernel
def _extremes(values: Float32s) -> tuple[np.float32, np.float32]:
    """The least and greatest values. If any is NaN, then so is one of these."""
    # The compiler vectorises the minimum of integers, but not that of floats.
    bits = values.view(np.int32)
    least = most = _ranked(bits[0])
    for i in range(len(bits)):
        least = min(least, _ranked(bits[i]))
        most = max(most, _ranked(bits[i]))
    low = np.int32(_ranked(least)).view(np.float32)
    high = np.int32(_ranked(most)).view(np.float32)
    if low == 0:
        # Of 0 and -0, Kaldi stores the one that comes first.
        at = 0
        while values[at] != 0:
            at += 1
        low = values[at]
    return low, high


@inline_kernel
def _sort_columns(ordered: Float32s, rows: int, width: int) -> None:
    """Batcher's merge exchange, which sorts all columns at once and without branches."""
    top = 1
    while 2 * top < rows:
        top *= 2
    run = top
    while run > 0:
        reach, row, distance = top, 0, run
        while True:
            while row < rows - distance:
                at, end = row * width, min(row + run, rows - distance) * width
                while at < end:
                    a, b = load(ordered, at, WIDTH), load(ordered, at + distance * width, WIDTH)
                    a, b = in_order(a, b)
                    store(ordered, at, WIDTH, a)
                    store(ordered, at + distance * width, WIDTH, b)
                    at += WIDTH
                row += 2 * run
            if reach == run:
                break
            reach, row, distance = reach >> 1, run, reach - run
        run >>= 1


@inline_kernel
def _encode_columns(
    matrix: Float32s,
    minimum: SimdVector,
    span: SimdVector,
    output: Bytes,
    body: int,
    ordered: Float32s,
) -> None:
    rows, columns = matrix.shape
    width = (columns + WIDTH - 1) & -WIDTH
    for column in range(0, columns, WIDTH):
        for row in range(rows):
            values = load(matrix, row * columns + column, columns - column)
            store(ordered, row * width + column, WIDTH, values)
    _sort_columns(ordered, rows, width)
    ranks = (0, rows >> 2, 3 * (rows >> 2), rows - 1) if rows >= 5 else (0, 1, 2, 3)
    for column in range(0, columns, WIDTH):
        count = columns - column
        a = b = c = level = singles(-1)
        for k in range(4):
            a, b, c = b, c, level
            level = level + singles(1)
            if ranks[k] < rows:
                values = load(ordered, ranks[k] * width + column, WIDTH)
                level = _greater(_level(values, minimum, span, singles(65535)), level)
            level = _lesser(level, singles(65532 + k))
            scatter_uint16(output, body + 8 * column + 2 * k, 8, count, level)
        quantiles = _quantiles((a, b, c, level), minimum, span)
        coded = body + 8 * columns + column * rows
        for row in range(rows):
            codes = _column_code(load(matrix, row * columns + column, count), quantiles)
            scatter_uint8(output, coded + row, rows, count, codes)


@borrowing_kernel
def compress_into(
    matrix: Float32s,
    form: int,
    fixed_range: tuple[float, float],
    output: Bytes,
    start: int,
    scratch: Float32s,
) -> bool:
    """Write `matrix_bytes` bytes at `output[start:]`. False if a value is not finite.

    `matrix` is not empty. `fixed_range` is a minimum and a span, or MEASURED_RANGE for those of the
    data. For the form with quantiles, `scratch` has at least as many rows and `WIDTH` more
    columns; the other forms leave it alone. Both matrices are in C order.
    """
    minimum, span = fixed_range
    rows, columns = matrix.shape
    values = matrix.reshape(matrix.size)
    low, high = _extremes(values)
    if not -np.inf < low <= high < np.inf:
        return False
    if high == low:
        high = np.float32(np.float64(low) + (1.0 + np.float64(abs(low))))
    low, width = (low, high - low) if span == 0 else (np.float32(minimum), np.float32(span))
    if not width < np.inf:
        return False
    store_float32(output, start, low)
    store_float32(output, start + 4, width)
    store_int32(output, start + 8, rows)
    store_int32(output, start + 12, columns)
    body = start + HEADER_BYTES
    if form == QUANTILE_FORM:
        _encode_columns(matrix, singles(low), singles(width), output, body, scratch)
        return True
    coded = output[body : start + matrix_bytes(form, rows, columns)]
    if form == TWO_BYTE_FORM:
        pairs = coded.view(np.uint16)
        for i in range(len(values)):
            pairs[i] = _code(values[i], low, width, np.float32(65535))
    else:
        for i in range(len(values)):
            coded[i] = _code(values[i], low, width, np.float32(255))
    return True


@inline_kernel
def decode_rows(
    data: Bytes, start: int, row_step: int, column_step: int, first: int, matrix: Float32s
) -> None:
    """Fill `matrix` from row `first` of a `CM` onwards. Rows beyond its edges repeat them.

    The steps are the distances between coded bytes: 1 and the number of rows, in Kaldi's order.
    """
    rows, columns = matrix.shape
    minimum, span = singles(load_float32(data, start)), singles(load_float32(data, start + 4))
    last = load_int32(data, start + 8) - 1
    count = min(columns, WIDTH)
    for group in range(0, columns, WIDTH):
        # The last group overlaps the one before, so that it is full too.
        column = min(group, columns - count)
        at = start + HEADER_BYTES + 8 * column
        levels = (
            gather_uint16(data, at, 8, count),
            gather_uint16(data, at + 2, 8, count),
            gather_uint16(data, at + 4, 8, count),
            gather_uint16(data, at + 6, 8, count),
        )
        quantiles = _quantiles(levels, minimum, span)
        coded = start + HEADER_BYTES + 8 * columns + column * column_step
        for row in range(rows):
            at = coded + min(max(first + row, 0), last) * row_step
            codes = gather_uint8(data, at, column_step, count)
            store(matrix, row * columns + column, count, _column_value(codes, quantiles))


@kernel
def decompress_into(form: int, data: Bytes, start: int, matrix: Float32s) -> None:
    """Decode the checked matrix whose header is at `data[start:]` into one of its shape."""
    if form == QUANTILE_FORM:
        decode_rows(data, start, 1, len(matrix), 0, matrix)
        return
    minimum, span = load_float32(data, start), np.float64(load_float32(data, start + 4))
    body = data[start + HEADER_BYTES :]
    flat = matrix.reshape(matrix.size)
    if form == TWO_BYTE_FORM:
        step = np.float32(span * (1.0 / 65535.0))
        for i in range(len(flat)):
            flat[i] = minimum + np.float32(load_uint16(body, 2 * i)) * step
    else:
        step = np.float32(span * (1.0 / 255.0))
        for i in range(len(flat)):
            flat[i] = minimum + np.float32(body[i]) * step
