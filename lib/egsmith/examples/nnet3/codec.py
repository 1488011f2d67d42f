"""Reading and writing nnet3 examples, one at a time or as blocks of records."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from egsmith.arrays import Bytes, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.nnet3.example import GeneralMatrix, Nnet3Example, NnetIo, check_name
from egsmith.examples.nnet3.indexes import read_indexes, write_indexes
from egsmith.examples.nnet3.layout import Layout, example_end, scan_examples
from egsmith.io.blocks import RecordBlock, make_record, read_blocks
from egsmith.io.codec import Codec
from egsmith.io.contents import Content
from egsmith.io.matrices import read_stored_matrix, write_matrix
from egsmith.io.reader import Reader
from egsmith.io.sparse import SparseMatrix, read_sparse, write_sparse
from egsmith.io.text import decode_text, encode_text
from egsmith.io.writer import Writer
from egsmith.jit.buffers import as_array

L = TypeVar("L", bound=Layout)


def read_example(reader: Reader) -> Nnet3Example:
    reader.expect("<Nnet3Eg>", "<NumIo>")
    ios = tuple(read_io(reader) for _ in range(reader.count("inputs and outputs", 32)))
    reader.expect("</Nnet3Eg>")
    return Nnet3Example(ios)


def write_example(writer: Writer, example: Nnet3Example) -> None:
    writer.token("<Nnet3Eg>").token("<NumIo>").int32(len(example.io))
    for io in example.io:
        write_io(writer, io)
    writer.token("</Nnet3Eg>")


def read_io(reader: Reader) -> NnetIo:
    """One `<NnetIo>`, in any kind of example."""
    reader.expect("<NnetIo>")
    name = decode_text(reader.word())
    check_name(name)
    with located(name):
        indexes = read_indexes(reader)
        matrix = _read_matrix(reader)
        reader.expect("</NnetIo>")
    return NnetIo(name, indexes, matrix)


def write_io(writer: Writer, io: NnetIo) -> None:
    writer.token("<NnetIo>").raw(encode_text(io.name) + b" ")
    write_indexes(writer, io.indexes)
    if isinstance(io.matrix, SparseMatrix):
        write_sparse(writer, io.matrix)
    else:
        write_matrix(writer, io.matrix)
    writer.token("</NnetIo>")


def _read_matrix(reader: Reader) -> GeneralMatrix:
    if not reader.binary:
        reader.skip_space()
    is_sparse = reader.peek() == (b"S" if reader.binary else b"r")
    return read_sparse(reader) if is_sparse else read_stored_matrix(reader)


def _scan(buffer: bytes, position: int) -> Int64s:
    return scan_examples(as_array(buffer), position).bounds


NNET3_EXAMPLE = Codec(
    read_example, write_example, scan=_scan, item="example", content=Content.NNET3_EXAMPLE
)


def _skim(reader: Reader) -> Nnet3Example | None:
    """Pass over a valid binary example. Anything else is read, or refused with its cause."""
    if reader.binary and (end := example_end(reader.buffer, reader.position)) >= 0:
        reader.position = end
        return None
    return read_example(reader)


_SKIMMED: Codec[Any] = dataclasses.replace(NNET3_EXAMPLE, read=_skim)  # type: ignore[arg-type]


def read_records(specifier: str, *, root: Path | None = None) -> Iterator[RecordBlock]:
    """`read_blocks` for nnet3 examples, which is quicker where a script file lists them."""
    return read_blocks(specifier, _SKIMMED, root=root)


def lay_out(block: RecordBlock) -> Layout:
    """Find the pieces of all records. Any unusual form, such as doubles, is rewritten first."""
    return lay_out_with(block, scan_examples, NNET3_EXAMPLE)


def lay_out_with(block: RecordBlock, scan: Callable[[Bytes], L], codec: Codec[Any]) -> L:
    """`lay_out` for any kind of example."""
    layout = scan(block.data)
    if len(layout) != len(block):
        records = []
        for key, encoded in block.items():
            with located(f"example {key}"):
                example = codec.decode(encoded)
            records.append(make_record(key, codec.encode(example)))
        layout = scan(RecordBlock.join(records).data)
        if len(layout) != len(block):
            key = decode_text(records[len(layout)].split()[0])
            raise DataError(f"the key {key[:80]} is not allowed")
    return layout
