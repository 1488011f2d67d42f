"""The header of OpenFst's binary files, which graphs and lattices share.

It is a magic number, the names of the FST's type and of its arcs' type, and then `Fields`.
"""

import struct
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.io.reader import MAX_TOKEN_BYTES, Reader
from egsmith.io.signatures import FST_MAGIC

VERSION = 2
MOST_STATES = 2**31 - 2
EXPANDED, MUTABLE = 1, 2
"""Property bits of the type: any stored FST is expanded, and a `vector` is mutable too."""

_FIELDS = struct.Struct("<iiQqqq")
_LENGTH = struct.Struct("<i")


class Fields(NamedTuple):
    """OpenFst leaves `arcs` at 0 in a `vector`."""

    version: int
    flags: int
    properties: int
    start: int
    states: int
    arcs: int

    def encode(self) -> bytes:
        return _FIELDS.pack(*self)

    def check_start(self, what: str) -> None:
        if not -1 <= self.start < self.states <= MOST_STATES:
            raise DataError(f"corrupt: {what} of {self.states} states starts at state {self.start}")


def encode_types(fst_type: bytes, arc_type: bytes) -> bytes:
    """All of a header before its fields."""
    return FST_MAGIC + b"".join(_LENGTH.pack(len(name)) + name for name in (fst_type, arc_type))


def read_types(reader: Reader, what: str) -> tuple[bytes, bytes]:
    """The FST's type and its arcs' type. `what` is the thing expected, for errors."""
    if reader.peek(len(FST_MAGIC)) != FST_MAGIC:
        raise DataError(f"expected {what}, but found {reader.describe_next()}")
    reader.position += len(FST_MAGIC)
    return read_string(reader), read_string(reader)


def read_fields(reader: Reader) -> Fields:
    return Fields(*_FIELDS.unpack(reader.take(_FIELDS.size)))


def read_string(reader: Reader) -> bytes:
    (length,) = _LENGTH.unpack(reader.take(_LENGTH.size))
    if not 0 <= length <= MAX_TOKEN_BYTES:
        raise DataError(f"corrupt: a name in an FST has the length {length}")
    return reader.take(length)
