"""Reading and writing nnet3 examples, one at a time or as blocks of records."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.nnet3.example import GeneralMatrix, Nnet3Example, NnetIo, check_name
from egsmith.examples.nnet3.indexes import read_indexes, write_indexes
from egsmith.examples.nnet3.layout import Layout, example_end, scan_examples
from egsmith.examples.nnet3.sequences import Output, SequenceExample
from egsmith.io.blocks import RecordBlock, make_record, read_blocks
from egsmith.io.codec import Codec
from egsmith.io.contents import Content
from egsmith.io.matrices import read_stored_matrix, read_vector, write_matrix, write_vector
from egsmith.io.reader import Reader
from egsmith.io.sparse import SparseMatrix, read_sparse, write_sparse
from egsmith.io.text import decode_text, encode_text
from egsmith.io.writer import Writer
from egsmith.jit.buffers import as_array

L = TypeVar("L", bound=Layout)

_WEIGHT_OF_A_BYTE = np.float32(1 / 255)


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


def read_parts(
    reader: Reader, tag: str, read_output: Callable[[Reader], Output]
) -> tuple[tuple[NnetIo, ...], tuple[Output, ...]]:
    """The inputs and outputs of a `SequenceExample`, from `<tag>` to `</tag>`."""
    reader.expect(f"<{tag}>", "<NumInputs>")
    inputs = tuple(read_io(reader) for _ in range(reader.count("inputs", 32)))
    reader.expect("<NumOutputs>")
    outputs = tuple(read_output(reader) for _ in range(reader.count("outputs", 32)))
    reader.expect(f"</{tag}>")
    return inputs, outputs


def write_parts(
    writer: Writer,
    tag: str,
    example: SequenceExample[Output],
    write_output: Callable[[Writer, Output], None],
) -> None:
    writer.token(f"<{tag}>").token("<NumInputs>").int32(len(example.inputs)).newline()
    for io in example.inputs:
        write_io(writer, io)
        writer.newline()
    writer.token("<NumOutputs>").int32(len(example.outputs)).newline()
    for output in example.outputs:
        write_output(writer, output)
        writer.newline()
    writer.token(f"</{tag}>")


def read_byte_weights(reader: Reader) -> Float32s:
    """The weights after `<DW>`, which run from 0 to 1. In binary each is one byte."""
    if not reader.binary:
        return read_vector(reader)
    if (size := reader.take(1)[0]) != 1:
        raise DataError(f"corrupt: expected weights of 1 byte, but the size byte is {size}")
    count = int.from_bytes(reader.take(4), "little", signed=True)
    weights: Float32s = reader.array(np.uint8, count) * _WEIGHT_OF_A_BYTE
    return weights


def write_byte_weights(writer: Writer, weights: Float32s) -> None:
    if writer.binary:
        rounded = (255 * weights.astype(np.float64) + 0.5).astype(np.uint8)
        writer.raw(b"\1" + len(rounded).to_bytes(4, "little") + rounded.tobytes())
    else:
        write_vector(writer, weights)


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
