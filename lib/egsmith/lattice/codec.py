"""Lattices as table values. Either codec reads either kind; they differ in what they write."""

import functools

from egsmith.errors import DataError
from egsmith.io.codec import Codec
from egsmith.io.reader import Reader, quoted
from egsmith.io.writer import Writer
from egsmith.lattice.binary import encode_binary, read_binary
from egsmith.lattice.compact import Lattice
from egsmith.lattice.text import encode_text, read_text


def write_lattice(
    writer: Writer, lattice: Lattice, *, compact: bool = True, digits: int = 6
) -> None:
    if writer.binary:
        writer.raw(encode_binary(lattice, compact=compact))
    else:
        writer.raw(encode_text(lattice, compact=compact, digits=digits))


def _read_value(reader: Reader) -> Lattice:
    first = reader.peek()
    if not first:
        raise DataError("truncated: the data end where a lattice should start")
    reader.binary = not first.isspace()
    if reader.binary:
        return read_binary(reader)
    if rest := reader.line().strip():
        raise DataError(f"expected a lattice, but found {quoted(rest)}")
    return read_text(reader)


COMPACT_LATTICE: Codec[Lattice] = Codec(_read_value, write_lattice, marked=False)
LATTICE: Codec[Lattice] = Codec(
    _read_value, functools.partial(write_lattice, compact=False), marked=False
)
