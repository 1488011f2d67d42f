"""The decision tree, which gives a phone in its context a pdf for each pdf class."""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from egsmith.errors import DataError
from egsmith.hmm.packed_tree import find_pdf, pack, scan_nodes, unpack
from egsmith.hmm.topology import NO_PDF
from egsmith.hmm.transition_model import MAX_PDFS, TransitionModel
from egsmith.hmm.tree_mismatch import find_mismatch
from egsmith.hmm.tree_nodes import CONSTANT, NULL, PDF_CLASS, TABLE, Node, read_nodes, write_nodes
from egsmith.io.casts import as_integer, as_integer_vector
from egsmith.io.codec import Codec
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer
from egsmith.jit.buffers import as_array

MAX_CONTEXT_WIDTH = 64

_MOST_BYTES_SCANNED = 1 << 24


class Tree:
    """Asks about a window of `context_width` phones, in which 0 is the edge of the utterance.

    `nodes` start with the root, and each comes before its children. `packed` is for `find_pdf`.
    """

    def __init__(self, context_width: int, central_position: int, nodes: Sequence[Node]) -> None:
        self._set_context(context_width, central_position)
        for number, node in enumerate(nodes):
            _check_node(node, context_width, range(number + 1, len(nodes)))
        self._set_pdfs(max((node.key for node in nodes if node.kind == CONSTANT), default=NO_PDF))
        self.nodes = nodes
        self.packed = pack(nodes)

    @classmethod
    def scanned(cls, reader: Reader, context_width: int, central_position: int) -> Self | None:
        """From the nodes that come next, if they are binary, sound and as Kaldi writes them."""
        if not reader.binary:
            return None
        reader.fill(_MOST_BYTES_SCANNED)
        packed, end, highest = scan_nodes(as_array(reader.buffer), reader.position, context_width)
        if not len(packed):
            return None
        reader.position = end
        tree = cls.__new__(cls)
        tree._set_context(context_width, central_position)
        tree._set_pdfs(highest)
        tree.packed = packed.copy()
        return tree

    @functools.cached_property
    def nodes(self) -> Sequence[Node]:
        return unpack(self.packed)

    def _set_context(self, context_width: int, central_position: int) -> None:
        if not 0 <= central_position < context_width <= MAX_CONTEXT_WIDTH:
            raise DataError(
                f"a tree has the context width {context_width} and the central position "
                f"{central_position}; the position must be inside a width of at most "
                f"{MAX_CONTEXT_WIDTH}"
            )
        self.context_width = context_width
        self.central_position = central_position

    def _set_pdfs(self, highest: int) -> None:
        self.num_pdfs = 1 + highest
        if not 0 < self.num_pdfs <= MAX_PDFS:
            raise DataError(f"corrupt: a tree has {self.num_pdfs} pdfs, not 1 to {MAX_PDFS}")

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


def read_tree(reader: Reader) -> Tree:
    reader.expect("ContextDependency")
    context_width, central_position = reader.int32(), reader.int32()
    # Old trees also map each phone to its number of states, which the topology now tells.
    if reader.accept("ToLength"):
        read_nodes(reader)
    reader.expect("ToPdf")
    tree = Tree.scanned(reader, context_width, central_position)
    nodes = [] if tree else read_nodes(reader)
    reader.expect("EndContextDependency")
    return tree or Tree(context_width, central_position, nodes)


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
