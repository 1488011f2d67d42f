"""Kaldi's coding of the (n, t, x) index of each row: its example, its time and a spare number.

In binary, an index that differs from the one before it (at first, from zeros) only by a short step
in t is that step, as one signed byte. Any other is the byte 127 and three sized integers.
"""

import numpy as np

from egsmith.arrays import Bytes, Int32s
from egsmith.errors import DataError
from egsmith.io.reader import Reader, parse_ints
from egsmith.io.writer import Writer
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import put_sized_int
from egsmith.jit.unaligned import load_int32

LONG_INDEX_BYTES = 16
INCOMPLETE, CORRUPT = -1, -2

_LONG_MARK = 127
_LONGEST_STEP = 124


def read_indexes(reader: Reader) -> Int32s:
    """Rows x 3, with the columns n, t and x."""
    reader.expect("<I1V>")
    count = reader.count("indexes")
    if not reader.binary:
        words = []
        for _ in range(count):
            reader.expect("<I1>")
            words += [reader.word(), reader.word(), reader.word()]
        return parse_ints(words).reshape(count, 3)
    indexes = np.empty((count, 3), np.int32)
    while (end := _decode(np.frombuffer(reader.buffer, np.uint8), reader.position, indexes)) < 0:
        if end == CORRUPT:
            raise DataError("corrupt: expected the index of a row")
        if not reader.extend():
            raise DataError("truncated: the indexes end early")
    reader.position = end
    return indexes


def write_indexes(writer: Writer, indexes: Int32s) -> None:
    writer.token("<I1V>").int32(len(indexes))
    if writer.binary:
        data = np.empty(LONG_INDEX_BYTES * len(indexes), np.uint8)
        writer.raw(data[: _encode(indexes, data)].data)
    else:
        writer.raw(b"<I1> %d %d %d " * len(indexes) % tuple(indexes.ravel().tolist()))


@inline_kernel
def next_index(data: Bytes, position: int, n: int, t: int, x: int) -> tuple[int, int, int, int]:
    """The end of the index that follows (n, t, x), or a negative number, and then that index."""
    if position >= len(data):
        return INCOMPLETE, n, t, x
    step = np.int64(np.int8(data[position]))
    if -_LONGEST_STEP <= step <= _LONGEST_STEP and -(2**31) <= t + step < 2**31:
        return position + 1, n, int(t + step), x
    if step != _LONG_MARK:
        return CORRUPT, n, t, x
    if position + LONG_INDEX_BYTES > len(data):
        return INCOMPLETE, n, t, x
    if data[position + 1] != 4 or data[position + 6] != 4 or data[position + 11] != 4:
        return CORRUPT, n, t, x
    return (
        position + LONG_INDEX_BYTES,
        int(np.int64(load_int32(data, position + 2))),
        int(np.int64(load_int32(data, position + 7))),
        int(np.int64(load_int32(data, position + 12))),
    )


@inline_kernel
def put_index(
    data: Bytes, position: int, index: tuple[int, int, int], previous: tuple[int, int, int]
) -> int:
    """Write an index, and return where it ends."""
    step = index[1] - previous[1]
    if index[0] == previous[0] and index[2] == previous[2] and abs(step) <= _LONGEST_STEP:
        data[position] = step & 255
        return position + 1
    data[position] = _LONG_MARK
    position = put_sized_int(data, position + 1, index[0])
    position = put_sized_int(data, position, index[1])
    return put_sized_int(data, position, index[2])


@kernel
def _decode(data: Bytes, position: int, indexes: Int32s) -> int:
    n = t = x = 0
    for row in range(len(indexes)):
        position, n, t, x = next_index(data, position, n, t, x)
        if position < 0:
            break
        indexes[row, 0], indexes[row, 1], indexes[row, 2] = n, t, x
    return position


@kernel
def _encode(indexes: Int32s, data: Bytes) -> int:
    position = 0
    previous = (0, 0, 0)
    for row in range(len(indexes)):
        n, t, x = np.int64(indexes[row, 0]), np.int64(indexes[row, 1]), np.int64(indexes[row, 2])
        index = (int(n), int(t), int(x))
        position = put_index(data, position, index, previous)
        previous = index
    return position
