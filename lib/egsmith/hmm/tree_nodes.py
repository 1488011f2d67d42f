"""A tree's nodes, and how Kaldi stores them. Nothing here recurses, so any depth will do."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.io.reader import Reader, quoted
from egsmith.io.writer import Writer

CONSTANT, TABLE, SPLIT = range(3)
PDF_CLASS = -1
"""The key that asks for the pdf class. Other keys are positions in the window of phones."""
NULL = -1
"""A table's child for a value that it has no answer to."""

# Kaldi negates the size byte of an unsigned integer.
_UNSIGNED = struct.Struct("<bI")
_UNSIGNED_SIZE = -4


class Node(NamedTuple):
    """A CONSTANT's `key` is its pdf. A TABLE has a child for each value of its key, from 0.

    A SPLIT goes to its first child if the key has one of `values`, and else to its second.
    """

    kind: int
    key: int
    children: Sequence[int] = ()
    values: Sequence[int] = ()


class _Unfinished(NamedTuple):
    children: list[int]
    size: int
    closing: str


def read_nodes(reader: Reader) -> list[Node]:
    """The nodes of one map, the root first."""
    nodes: list[Node] = []
    parents: list[_Unfinished] = []
    while True:
        token = reader.token()
        if parents:
            parents[-1].children.append(NULL if token == "NULL" else len(nodes))
        children: list[int] = []
        if token == "CE":
            nodes.append(Node(CONSTANT, reader.int32()))
        elif token == "SE":
            nodes.append(Node(SPLIT, reader.int32(), children, reader.int_vector().tolist()))
            parents.append(_Unfinished(children, 2, "}"))
            reader.expect("{")
        elif token == "TE":
            nodes.append(Node(TABLE, reader.int32(), children))
            parents.append(_Unfinished(children, _read_table_size(reader), ")"))
            reader.expect("(")
        elif token != "NULL":
            raise DataError(f"expected CE, SE, TE or NULL in a tree, but found {quoted(token)}")
        while parents and len(parents[-1].children) == parents[-1].size:
            reader.expect(parents.pop().closing)
        if not parents:
            return nodes


def _read_table_size(reader: Reader) -> int:
    if not reader.binary:
        return reader.count("a table's entries")
    size_byte, size = _UNSIGNED.unpack(reader.take(_UNSIGNED.size))
    if size_byte != _UNSIGNED_SIZE:
        raise DataError(f"corrupt: expected the size of a table, but the size byte is {size_byte}")
    return int(size)


def write_nodes(writer: Writer, nodes: Sequence[Node]) -> None:
    pending: list[int | str] = [0]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            writer.token(item).newline()
            continue
        if item == NULL:
            writer.token("NULL")
            continue
        kind, key, children, values = nodes[item]
        if kind == CONSTANT:
            writer.token("CE").int32(key)
        elif kind == SPLIT:
            writer.token("SE").int32(key).int_vector(values).token("{")
            pending += ["}", *reversed(children)]
        else:
            _write_table_size(writer.token("TE").int32(key), len(children))
            writer.token("(")
            pending += [")", *reversed(children)]


def _write_table_size(writer: Writer, size: int) -> None:
    if writer.binary:
        writer.raw(_UNSIGNED.pack(_UNSIGNED_SIZE, size))
    else:
        writer.int32(size)
