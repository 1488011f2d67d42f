"""Counting n-grams of phones, in memory that follows the number of different ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import DataError
from egsmith.io.casts import as_integer_vector
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.growing import ABSENT, KEY, VALUE, grown_table, new_table, slot_of

BOUNDARY = 0
"""Stands for the start of a sentence in a history, and for its end after one."""

# The rows of the boundary alone, and of the n-gram without phones.
START, EMPTY = range(2)
# The columns of the table. HISTORY is the row of the n-gram without its last phone, which is PHONE.
# SHORTER is the row of the n-gram without its first.
HISTORY, PHONE, SHORTER, LENGTH, COUNT = range(5)

_BATCH_PHONES = 1 << 16
# So little that any text makes the table grow, and so compiles all that a large one needs.
_FIRST_ROOM = 4
_PHONE_BITS = 31
_BOUNDARY_ALONE = np.array([BOUNDARY], np.int32)


class _Trie(NamedTuple):
    """`lookup` maps a history's row and a phone to a row of `table`, which has `size[0]` in use."""

    lookup: Int64s
    table: Int64s
    size: Int64s


class NgramCounts:
    """How often each phone follows each history of `order` - 1 phones, or fewer at the start."""

    def __init__(self, order: int) -> None:
        self._order = order
        lookup = new_table(_FIRST_ROOM)
        table = np.zeros((_FIRST_ROOM, COUNT + 1), np.int64)
        table[START] = EMPTY, BOUNDARY, EMPTY, 1, 0
        self._trie = _Trie(lookup, table, np.array([EMPTY + 1], np.int64))
        self._waiting: list[Int32s] = []
        self._num_waiting = 0

    def add(self, phones: Int32s) -> None:
        """Count one sentence."""
        phones = as_integer_vector(phones, "phones")
        if len(phones) and phones.min() <= BOUNDARY:
            raise DataError(f"has the phone {phones.min()}, but phones count from 1")
        # The caller may use its array again.
        self._waiting += (phones.copy(), _BOUNDARY_ALONE)
        self._num_waiting += len(phones) + 1
        if self._num_waiting >= _BATCH_PHONES:
            self._count_waiting()

    def table(self) -> Int64s:
        """A row for each n-gram and, with a count of 0, for each of its endings. Do not change it.

        Rows are in the order in which they first ended in the text, and then longest first.
        """
        self._count_waiting()
        return self._trie.table[: self._trie.size[0]]

    def __iter__(self) -> Iterator[tuple[tuple[int, ...], int, int]]:
        """Each history, phone and count, in the order in which they were first seen."""
        spellings: list[tuple[int, ...]] = [(BOUNDARY,), ()]
        for row in self.table()[EMPTY + 1 :].tolist():
            history = spellings[row[HISTORY]]
            spellings.append((*history, row[PHONE]))
            if row[COUNT]:
                yield history, row[PHONE], row[COUNT]

    def _count_waiting(self) -> None:
        if not self._waiting:
            return
        text = np.concatenate(self._waiting)
        self._waiting = []
        self._num_waiting = 0
        history = START
        while True:
            done, history = _count(self._trie, text, history, self._order)
            if done == len(text):
                return
            text = text[done:]
            self._grow()

    def _grow(self) -> None:
        lookup, table, size = self._trie
        lookup = grown_table(lookup)
        # The lookup must stay half empty.
        larger = np.zeros((len(lookup) // 2, table.shape[1]), np.int64)
        larger[: len(table)] = table
        self._trie = _Trie(lookup, larger, size)


@kernel
def _count(trie: _Trie, text: Int32s, history: int, order: int) -> tuple[int, int]:
    """Count until the text or the room ends. Gives the phones done and the history after them."""
    table = trie.table
    for position in range(len(text)):
        if trie.size[0] + order > len(table):
            return position, history
        row = _row(trie, history, text[position])
        table[row, COUNT] += 1
        if text[position] == BOUNDARY:
            history = START
        else:
            history = row if table[row, LENGTH] < order else table[row, SHORTER]
    return len(text), history


@inline_kernel
def _row(trie: _Trie, history: int, phone: int) -> int:
    """The row of an n-gram. A new one is followed by those of its endings that are new too."""
    lookup, table, size = trie
    first_new = size[0]
    known = START if phone == BOUNDARY else EMPTY
    # The row of the boundary alone is there from the beginning, and not in the lookup.
    while history != EMPTY or phone != BOUNDARY:
        key = (history << _PHONE_BITS) + phone
        slot = slot_of(lookup, key)
        if lookup[slot, VALUE] != ABSENT:
            known = lookup[slot, VALUE]
            break
        row = size[0]
        size[0] += 1
        lookup[slot, KEY] = key
        lookup[slot, VALUE] = row
        table[row, HISTORY] = history
        table[row, PHONE] = phone
        table[row, SHORTER] = row + 1
        table[row, LENGTH] = table[history, LENGTH] + 1
        if history == EMPTY:
            break
        history = table[history, SHORTER]
    if size[0] == first_new:
        return known
    table[size[0] - 1, SHORTER] = known
    return int(first_new)
