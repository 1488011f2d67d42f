"""The decision tree, which gives a phone in its context a pdf for each pdf class."""

from collections.abc import Sequence

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.hmm.topology import NO_PDF
from egsmith.hmm.transition_model import MAX_PDFS, TransitionModel
from egsmith.hmm.tree_mismatch import find_mismatch
from egsmith.hmm.tree_nodes import (
    CONSTANT,
    NULL,
    PDF_CLASS,
    SPLIT,
    TABLE,
    Node,
    read_nodes,
    write_nodes,
)
from egsmith.io.casts import as_integer, as_integer_vector
from egsmith.io.codec import Codec
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer
from egsmith.jit import borrowing_kernel

MAX_CONTEXT_WIDTH = 64

# A node in `Tree.packed` is these three, then its children, then its values.
_KIND, _KEY, _COUNT, _CHILDREN = range(4)


class Tree:
    """Asks about a window of `context_width` phones, in which 0 is the edge of the utterance.

    `nodes` start with the root, and each comes before its children. `packed` is for `find_pdf`.
    """

    def __init__(self, context_width: int, central_position: int, nodes: Sequence[Node]) -> None:
        if not 0 <= central_position < context_width <= MAX_CONTEXT_WIDTH:
            raise DataError(
                f"a tree has the context width {context_width} and the central position "
                f"{central_position}; the position must be inside a width of at most "
                f"{MAX_CONTEXT_WIDTH}"
            )
        for number, node in enumerate(nodes):
            _check_node(node, context_width, range(number + 1, len(nodes)))
        self.context_width = context_width
        self.central_position = central_position
        self.nodes = nodes
        self.num_pdfs = 1 + max((node.key for node in nodes if node.kind == CONSTANT), default=-1)
        if not 0 < self.num_pdfs <= MAX_PDFS:
            raise DataError(f"corrupt: a tree has {self.num_pdfs} pdfs, not 1 to {MAX_PDFS}")
        self.packed = _packed(nodes)

    def pdf(self, window: Sequence[int], pdf_class: int) -> int:
        """The pdf for (context_width,) phones, or NO_PDF if the tree has none."""
        phones = np.array(as_integer_vector(window, "the phones"))
        if len(phones) != self.context_width:
            raise DataError(f"the tree takes {self.context_width} phones, not {len(phones)}")
        return find_pdf(self.packed, phones, as_integer(pdf_class, "a pdf class"))


def _check_node(node: Node, context_width: int, later: range) -> None:
    if node.kind == CONSTANT:
        if node.key < NO_PDF:
            raise DataError(f"corrupt: a tree has the pdf {node.key}")
        return
    if not PDF_CLASS <= node.key < context_width:
        raise DataError(
            f"corrupt: a tree of context width {context_width} asks about position {node.key}"
        )
    if node.kind == TABLE:
        is_whole = all(child == NULL or child in later for child in node.children)
    else:
        is_whole = len(node.children) == 2 and min(node.children) in later
        is_whole = is_whole and max(node.children) in later
    if not is_whole:
        raise DataError("corrupt: a question in a tree lacks one of its answers")


def _packed(nodes: Sequence[Node]) -> Int32s:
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


def read_tree(reader: Reader) -> Tree:
    reader.expect("ContextDependency")
    context_width, central_position = reader.int32(), reader.int32()
    # Old trees also map each phone to its number of states, which the topology now tells.
    if reader.accept("ToLength"):
        read_nodes(reader)
    reader.expect("ToPdf")
    nodes = read_nodes(reader)
    reader.expect("EndContextDependency")
    return Tree(context_width, central_position, nodes)


def write_tree(writer: Writer, tree: Tree) -> None:
    writer.token("ContextDependency").int32(tree.context_width).int32(tree.central_position)
    write_nodes(writer.token("ToPdf"), tree.nodes)
    writer.token("EndContextDependency")


TREE: Codec[Tree] = Codec(read_tree, write_tree)


def check_tree(tree: Tree, transitions: TransitionModel) -> None:
    """Refuse a transition model that was not made from this tree."""
    if tree.num_pdfs != transitions.num_pdfs:
        fault = f"the tree has {tree.num_pdfs} pdfs, but the model has {transitions.num_pdfs}"
    else:
        fault = find_mismatch(tree.nodes, tree.context_width, tree.central_position, transitions)
    if fault:
        raise DataError(f"the tree and the transition model do not belong together: {fault}")
