"""Numbering the distinct rows of a matrix, inside kernels."""

import numpy as np

from egsmith.arrays import Int32s
from egsmith.jit import inline_borrowing_kernel, kernel
from egsmith.jit.growing import ABSENT

_MIXER = np.uint64(0x9E3779B97F4A7C15)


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
        mixed = (mixed + np.uint64(wanted[row, column])) * _MIXER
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
