"""Graphs as files, such as `den.fst`, and as table values."""

from egsmith.errors import DataError
from egsmith.fst.acceptor import Acceptor, checked
from egsmith.fst.binary import encode_vector, read_binary
from egsmith.fst.text import encode_text, read_text
from egsmith.io.codec import Codec
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer


def _read(reader: Reader, input_side: bool = False) -> Acceptor:
    first = reader.peek()
    if not first:
        raise DataError("truncated: the data end where a graph should start")
    reader.binary = not (first.isspace() or first.isdigit())
    if reader.binary:
        return read_binary(reader, input_side=input_side)
    # Kaldi starts with a line break, and fstprint does not.
    if first.isspace():
        skip_to_first_line(reader)
    return read_text(reader, input_side=input_side)


def skip_to_first_line(reader: Reader) -> None:
    while reader.peek() in (b" ", b"\t", b"\r"):
        reader.position += 1
    if reader.peek() != b"\n":
        raise DataError(f"expected a graph on a new line, but found {reader.describe_next()}")
    reader.position += 1


def _write(writer: Writer, graph: Acceptor) -> None:
    writer.raw((encode_vector if writer.binary else encode_text)(checked(graph)))


FST: Codec[Acceptor] = Codec(_read, _write, marked=False)
"""Reads `vector`, `compact_acceptor` and text. Writes `vector`, with all its properties."""
INPUT_SIDE: Codec[Acceptor] = Codec(lambda reader: _read(reader, True), _write, marked=False)
"""Also reads a transducer, such as a training graph, as the acceptor of its inputs."""
