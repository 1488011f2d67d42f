"""Arrays that grow inside kernels, and hash tables: of numbers, and of the rows of a matrix."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int32s, Int64s
from egsmith.jit import inline_borrowing_kernel, kernel

Vector = TypeVar("Vector", bound=NDArray[Any])

ABSENT = -1
# The columns of a table.
KEY, VALUE = range(2)

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@kernel
def grown(vector: Vector, least: int) -> Vector:
    """A copy with room for `least` values, and for twice as many as before."""
    larger: Any = np.empty(max(least, 2 * len(vector)), vector.dtype)
    for i in range(len(vector)):
        larger[i] = vector[i]
    return larger  # type: ignore[no-any-return]


@kernel
def new_table(entries: int) -> Int64s:
    """An empty map between numbers that are not negative. It stays quick while half empty."""
    slots = 16
    while slots < 2 * entries:
        slots *= 2
    return np.full((slots, 2), ABSENT, np.int64)


@inline_borrowing_kernel
def slot_of(table: Int64s, key: int) -> int:
    """The row that has `key`, or else the free row for it, whose VALUE is ABSENT."""
    mask = len(table) - 1
    slot = np.int64((np.uint64(key) * _GOLDEN_RATIO) >> np.uint64(32)) & mask
    while table[slot, KEY] != key and table[slot, KEY] != ABSENT:
        slot = (slot + 1) & mask
    return int(slot)


@kernel
def grown_table(table: Int64s) -> Int64s:
    """The same map, in four times the room."""
    larger = new_table(2 * len(table))
    for row in range(len(table)):
        if table[row, KEY] != ABSENT:
            slot = slot_of(larger, table[row, KEY])
            larger[slot, KEY] = table[row, KEY]
            larger[slot, VALUE] = table[row, VALUE]
    return larger


@kernel
def new_index(rows: int) -> Int32s:
    """An empty hash index for at most that many rows."""
    slots = 16
    while slots < 2 * rows:
        slots *= 2
    return np.full(slots, ABSENT, np.int32)


@inline_borrowing_kernel
def slot_of_row(index: Int32s, rows: Int32s, wanted: Int32s, row: int) -> int:
    """Where `index` has the number in `rows` of `wanted[row]`, or else ABSENT in its place."""
    width, mask = rows.shape[1], len(index) - 1
    mixed = np.uint64(0)
    for column in range(width):
        mixed = (mixed + np.uint64(wanted[row, column])) * _GOLDEN_RATIO
    slot = np.int64(mixed >> np.uint64(32)) & mask
    column = 0
    while index[slot] != ABSENT and column < width:
        if rows[index[slot], column] == wanted[row, column]:
            column += 1
        else:
            slot = (slot + 1) & mask
            column = 0
    return int(slot)


@inline_borrowing_kernel
def number_row(index: Int32s, rows: Int32s, count: int) -> int:
    """The number of an earlier row that equals `rows[count]`, or else `count`, which is entered."""
    slot = slot_of_row(index, rows, rows, count)
    if index[slot] == ABSENT:
        index[slot] = count
    return int(index[slot])
