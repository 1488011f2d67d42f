"""Counting n-grams of phones, in memory that follows the number of different ones."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import DataError
from egsmith.io.casts import as_integer_vector
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.growing import ABSENT, KEY, VALUE, grown_table, new_table, slot_of

BOUNDARY = 0
"""Stands for the start of a sentence in a history, and for its end after one."""

History: TypeAlias = tuple[int, ...]

_BATCH_PHONES = 1 << 16
_FIRST_ROOM = 1 << 10
_ROOT = 0
# The columns of `_Trie.nodes`. _NEXT is the node of the history that follows an n-gram.
_PARENT, _PHONE, _COUNT, _NEXT = range(4)
_BOUNDARY_ALONE = np.array([BOUNDARY], np.int32)


class _Trie(NamedTuple):
    """A node for each n-gram and history. `children` maps a node and a phone to the next node."""

    children: Int64s
    nodes: Int64s
    size: Int64s


class NgramCounts:
    """How often each phone follows each history of `order` - 1 phones, or fewer at the start."""

    def __init__(self, order: int) -> None:
        self._order = order
        nodes = np.zeros((_FIRST_ROOM, 4), np.int64)
        self._trie = _Trie(new_table(_FIRST_ROOM), nodes, np.ones(1, np.int64))
        self._waiting = [_BOUNDARY_ALONE]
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

    def __iter__(self) -> Iterator[tuple[History, int, int]]:
        """Each history, phone and count, in the order in which they were first seen."""
        self._count_waiting()
        nodes = self._trie.nodes[_ROOT + 1 : self._trie.size[0]]
        histories: dict[int, History] = {_ROOT: ()}
        columns = (nodes[:, column].tolist() for column in (_PARENT, _PHONE, _COUNT))
        for node, (parent, phone, count) in enumerate(zip(*columns, strict=True), _ROOT + 1):
            history = histories[parent]
            if len(history) < self._order - 1:
                histories[node] = (*history, phone)
            if count:
                yield history, phone, count

    def _count_waiting(self) -> None:
        text = np.concatenate(self._waiting)
        self._waiting = [_BOUNDARY_ALONE]
        self._num_waiting = 0
        position = 1
        while (position := _count(self._trie, text, position, self._order)) < len(text):
            children, nodes, size = self._trie
            children = grown_table(children)
            # The table must stay half empty.
            more_nodes = np.zeros((len(children) // 2, nodes.shape[1]), np.int64)
            more_nodes[: len(nodes)] = nodes
            self._trie = _Trie(children, more_nodes, size)


@kernel
def _count(trie: _Trie, text: Int32s, first: int, order: int) -> int:
    """Count from `first` on, until the text or the room ends, and say where that was."""
    nodes = trie.nodes
    history = ABSENT
    for position in range(first, len(text)):
        if trie.size[0] + 2 * order > len(nodes):
            return position
        if history == ABSENT:
            history = _history(trie, text, position, order)
        ngram = _child(trie, history, text[position])
        if nodes[ngram, _COUNT] == 0:
            nodes[ngram, _NEXT] = _history(trie, text, position + 1, order)
        nodes[ngram, _COUNT] += 1
        history = nodes[ngram, _NEXT]
    return len(text)


@kernel
def _history(trie: _Trie, text: Int32s, end: int, order: int) -> int:
    first = end - 1
    while end - first < order - 1 and text[first] != BOUNDARY:
        first -= 1
    node = _ROOT
    for position in range(first, end):
        node = _child(trie, node, text[position])
    return node


@inline_kernel
def _child(trie: _Trie, node: int, phone: int) -> int:
    key = (node << 31) + phone
    slot = slot_of(trie.children, key)
    if trie.children[slot, VALUE] == ABSENT:
        child = trie.size[0]
        trie.size[0] += 1
        trie.children[slot, KEY] = key
        trie.children[slot, VALUE] = child
        trie.nodes[child, _PARENT] = node
        trie.nodes[child, _PHONE] = phone
    return int(trie.children[slot, VALUE])
