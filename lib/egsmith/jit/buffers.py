"""Matching and writing runs of bytes inside kernels, and the arrays that kernels take them in.

Each `put` function writes at `position`, and returns the end of what it wrote.
"""

import numpy as np

from egsmith.arrays import Bytes
from egsmith.jit import inline_borrowing_kernel, inline_kernel
from egsmith.jit.unaligned import copy_bytes, load_int64, store_float32, store_int32

_SPACE, _DELETE = 32, 127


def as_array(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)


def read_only(data: Bytes) -> Bytes:
    """A view that has one type in Numba wherever it came from, so that a kernel compiles once."""
    view = np.ascontiguousarray(data).view()
    view.flags.writeable = False
    return view


@inline_borrowing_kernel
def matches(data: Bytes, position: int, expected: Bytes, following: int) -> bool:
    """Whether `expected` stands at `position`, with at least `following` bytes after it."""
    if position + len(expected) + following > len(data):
        return False
    last = len(expected) - 8
    if last < 0:
        same = True
        for i in range(len(expected)):
            same &= data[np.uint64(position + i)] == expected[i]
        return same
    differences = load_int64(data, position + last) ^ load_int64(expected, last)
    for offset in range(0, last, 8):
        differences |= load_int64(data, position + offset) ^ load_int64(expected, offset)
    return differences == 0


@inline_kernel
def word_end(data: Bytes, start: int, longest: int) -> int:
    """Where a key or name ends. For an empty or overlong one it is `len(data)`, so nothing fits."""
    end = start
    while end < len(data) and data[end] > _SPACE and data[end] != _DELETE:
        end += 1
    return end if 0 < end - start <= longest else len(data)


@inline_kernel
def put_range(data: Bytes, position: int, source: Bytes, start: int, count: int) -> int:
    copy_bytes(data, position, source, start, count)
    return position + count


@inline_kernel
def put(data: Bytes, position: int, source: Bytes) -> int:
    return put_range(data, position, source, 0, len(source))


@inline_kernel
def put_field(data: Bytes, position: int, tokens: Bytes, value: int) -> int:
    """`tokens`, which end with the size byte of a 32-bit integer, and then that integer."""
    position = put(data, position, tokens)
    store_int32(data, position, value)
    return position + 4


@inline_kernel
def put_sized_int(data: Bytes, position: int, value: int) -> int:
    """A size byte and a 32-bit integer."""
    data[position] = 4
    store_int32(data, position + 1, value)
    return position + 5


@inline_kernel
def put_sized_pair(data: Bytes, position: int, label: int, weight: np.float32) -> int:
    """A 32-bit integer and a float, each after its size byte."""
    position = put_sized_int(data, position, label)
    data[position] = 4
    store_float32(data, position + 1, weight)
    return position + 5


@inline_kernel
def put_decimal(data: Bytes, position: int, number: int) -> int:
    """The digits of a number that is not negative."""
    end = position + 1
    rest = number
    while rest > 9:
        end += 1
        rest //= 10
    for place in range(end - 1, position - 1, -1):
        data[place] = ord("0") + number % 10
        number //= 10
    return end
