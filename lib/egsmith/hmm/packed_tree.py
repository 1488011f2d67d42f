"""A tree's nodes in one array, for kernels. A sound binary tree is read straight into it."""

from collections.abc import Sequence

import numpy as np

from egsmith.arrays import Bytes, Int32s
from egsmith.hmm.topology import NO_PDF
from egsmith.hmm.tree_nodes import CONSTANT, NULL, PDF_CLASS, SPLIT, TABLE, Node
from egsmith.jit import borrowing_kernel, inline_borrowing_kernel, kernel
from egsmith.jit.buffers import as_array, matches
from egsmith.jit.unaligned import load_int32

# A node is these three, then its children's places, then its sorted values.
_KIND, _KEY, _COUNT, _CHILDREN = range(4)
# The columns of the nodes whose children are being read.
_NEXT_SLOT, _END_SLOT, _CLOSING = range(3)

_CONSTANT, _SPLIT, _TABLE = as_array(b"CE \4"), as_array(b"SE \4"), as_array(b"TE \4")
_NULL, _SPLIT_OPENING, _TABLE_OPENING = as_array(b"NULL "), as_array(b"{ "), as_array(b"( ")
_SPLIT_CLOSING, _TABLE_CLOSING, _SPACE = b"}) "
_SIGNED_SIZE, _UNSIGNED_SIZE = 4, 252
_HEAD_BYTES = 13


def pack(nodes: Sequence[Node]) -> Int32s:
    places = [0]
    for node in nodes:
        places.append(places[-1] + _CHILDREN + len(node.children) + len(node.values))
    # NULL indexes the last place.
    places[NULL] = NULL
    packed: list[int] = []
    for kind, key, children, values in nodes:
        packed += (kind, key, len(values) if kind == SPLIT else len(children))
        packed += [places[child] for child in children]
        packed += sorted(values)
    return np.array(packed, np.int32)


def unpack(packed: Int32s) -> list[Node]:
    fields, numbers = packed.tolist(), {NULL: NULL}
    nodes: list[tuple[int, int, list[int], list[int]]] = []
    place = 0
    while place < len(fields):
        numbers[place] = len(nodes)
        kind, key, count = fields[place : place + _CHILDREN]
        first = place + _CHILDREN
        middle = first + (2 if kind == SPLIT else count)
        place = middle + (count if kind == SPLIT else 0)
        nodes.append((kind, key, fields[first:middle], fields[middle:place]))
    return [
        Node(kind, key, [numbers[each] for each in places] if places else (), values or ())
        for kind, key, places, values in nodes
    ]


@borrowing_kernel
def find_pdf(packed: Int32s, window: Int32s, pdf_class: int) -> int:
    """`Tree.pdf`, for kernels."""
    node = 0
    while node != NULL and packed[node + _KIND] != CONSTANT:
        key, count = packed[node + _KEY], packed[node + _COUNT]
        value = pdf_class if key == PDF_CLASS else window[key]
        if packed[node + _KIND] == TABLE:
            node = packed[node + _CHILDREN + value] if 0 <= value < count else NULL
            continue
        low = node + _CHILDREN + 2
        high = end = low + count
        while low < high:
            middle = (low + high) // 2
            if packed[middle] < value:
                low = middle + 1
            else:
                high = middle
        is_listed = low < end and packed[low] == value
        node = packed[node + _CHILDREN + (0 if is_listed else 1)]
    return NO_PDF if node == NULL else int(packed[node + _KEY])


@kernel
def scan_nodes(data: Bytes, position: int, context_width: int) -> tuple[Int32s, int, int]:
    """The packed nodes, their end and their highest pdf. None are given for anything unusual."""
    # A node takes at least 8 bytes, and its 3 numbers and its slot in its parent take 4 places.
    packed = np.empty((len(data) - position) // 2 + _CHILDREN, np.int32)
    parents = np.empty((len(packed) // _CHILDREN, 3), np.int64)
    filled = depth = 0
    highest = NO_PDF
    while True:
        is_in_table = depth > 0 and parents[depth - 1, _CLOSING] == _TABLE_CLOSING
        is_null = is_in_table and matches(data, position, _NULL, 0)
        if depth:
            packed[parents[depth - 1, _NEXT_SLOT]] = NULL if is_null else filled
            parents[depth - 1, _NEXT_SLOT] += 1
        if is_null:
            position += len(_NULL)
        else:
            position, children, end = _scan_node(data, position, context_width, packed, filled)
            if position < 0:
                return packed[:0], 0, 0
            if packed[filled + _KIND] == CONSTANT:
                highest = max(highest, packed[filled + _KEY])
            else:
                parents[depth, _NEXT_SLOT] = filled + _CHILDREN
                parents[depth, _END_SLOT] = filled + _CHILDREN + children
                is_split = packed[filled + _KIND] == SPLIT
                parents[depth, _CLOSING] = _SPLIT_CLOSING if is_split else _TABLE_CLOSING
                depth += 1
            filled = end
        while depth and parents[depth - 1, _NEXT_SLOT] == parents[depth - 1, _END_SLOT]:
            depth -= 1
            position += 2
            if position > len(data) or data[position - 1] != _SPACE:
                return packed[:0], 0, 0
            if data[position - 2] != parents[depth, _CLOSING]:
                return packed[:0], 0, 0
        if depth == 0:
            return packed[:filled], position, highest


@inline_borrowing_kernel
def _scan_node(
    data: Bytes, position: int, context_width: int, packed: Int32s, place: int
) -> tuple[int, int, int]:
    """Where its children start, or else -1; their number; and its own end in `packed`."""
    if position + _HEAD_BYTES > len(data) or place + _CHILDREN > len(packed):
        return -1, 0, 0
    key = packed[place + _KEY] = load_int32(data, position + 4)
    if matches(data, position, _CONSTANT, 0):
        packed[place + _KIND], packed[place + _COUNT] = CONSTANT, 0
        return position + 8 if key >= NO_PDF else -1, 0, place + _CHILDREN
    is_split = matches(data, position, _SPLIT, 0) and data[position + 8] == _SIGNED_SIZE
    is_table = matches(data, position, _TABLE, 0) and data[position + 8] == _UNSIGNED_SIZE
    count = packed[place + _COUNT] = load_int32(data, position + 9)
    children, values = (2, count + 0) if is_split else (count + 0, 0)
    first, after = place + _CHILDREN + children, position + _HEAD_BYTES + 4 * values
    if not ((is_split or is_table) and PDF_CLASS <= key < context_width and count >= 0):
        return -1, 0, 0
    opening = _SPLIT_OPENING if is_split else _TABLE_OPENING
    if first + values > len(packed) or not matches(data, after, opening, 0):
        return -1, 0, 0
    packed[place + _KIND] = SPLIT if is_split else TABLE
    for number in range(values):
        packed[first + number] = load_int32(data, position + _HEAD_BYTES + 4 * number)
        if number and packed[first + number] < packed[first + number - 1]:
            return -1, 0, 0
    return after + len(opening), children, first + values
