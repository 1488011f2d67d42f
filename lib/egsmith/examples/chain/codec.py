"""Reading and writing supervisions and chain examples, one at a time or as blocks of records."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int32s, Int64s
from egsmith.errors import located
from egsmith.examples.chain import wire
from egsmith.examples.chain.example import ChainExample, ChainOutput, Supervision
from egsmith.examples.chain.layout import ChainLayout, example_end, scan_examples
from egsmith.examples.nnet3.codec import lay_out_with, read_byte_weights, read_parts, write_parts
from egsmith.examples.nnet3.example import check_name
from egsmith.examples.nnet3.indexes import read_indexes, write_indexes
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.binary import read_binary
from egsmith.fst.codec import skip_to_first_line
from egsmith.fst.compact import encode_compact
from egsmith.fst.text import encode_text as encode_text_graph
from egsmith.fst.text import read_text
from egsmith.io.blocks import RecordBlock, read_blocks
from egsmith.io.codec import Codec
from egsmith.io.contents import Content
from egsmith.io.matrices import read_vector, write_vector
from egsmith.io.reader import Reader
from egsmith.io.text import decode_text, encode_text
from egsmith.io.writer import Writer
from egsmith.jit import kernel
from egsmith.jit.buffers import as_array


def read_supervision(reader: Reader) -> Supervision:
    reader.expect("<Supervision>", "<Weight>")
    weight = reader.real()
    reader.expect("<NumSequences>")
    sequences = reader.int32()
    reader.expect("<FramesPerSeq>")
    frames = reader.int32()
    reader.expect("<LabelDim>")
    label_dim = reader.int32()
    reader.expect("<End2End>")
    is_constrained = not reader.boolean()
    graphs = [_read_graph(reader)] if is_constrained else _read_graphs(reader, sequences)
    pdfs = reader.int_vector() if reader.accept("<AlignmentPdfs>") else None
    reader.expect("</Supervision>")
    pdfs = pdfs if pdfs is not None and len(pdfs) else None
    return Supervision(tuple(graphs), frames, label_dim, is_constrained, sequences, weight, pdfs)


def write_supervision(writer: Writer, supervision: Supervision) -> None:
    if not writer.binary:
        _write_text_supervision(writer, supervision)
        return
    shape = supervision.num_sequences, supervision.frames_per_sequence, supervision.label_dim
    pdfs = b"" if supervision.alignment_pdfs is None else supervision.alignment_pdfs.tobytes()
    heading, closing = binary_framing(supervision.weight, shape, supervision.is_constrained, pdfs)
    writer.raw(heading)
    for graph in supervision.graphs:
        writer.raw(encode_compact(graph))
    writer.raw(closing)


@functools.lru_cache(maxsize=256)
def binary_framing(
    weight: float, shape: tuple[int, int, int], is_constrained: bool, pdfs: bytes = b""
) -> tuple[bytes, bytes]:
    """What stands before a binary supervision's graphs, and what stands after them.

    `shape` is its sequences, frames and labels. `pdfs` is the bytes of any `alignment_pdfs`.
    """
    data = np.empty(wire.MOST_FRAMING_BYTES + len(pdfs), np.uint8)
    alignment = np.frombuffer(pdfs, np.int32)
    middle, end = _put_framing(data, float(weight), shape, bool(is_constrained), alignment)
    framing = data.tobytes()
    return framing[:middle], framing[middle:end]


@kernel
def _put_framing(
    data: Bytes, weight: float, shape: tuple[int, int, int], is_constrained: bool, pdfs: Int32s
) -> tuple[int, int]:
    middle = wire.put_heading(data, 0, weight, shape, is_constrained)
    return middle, wire.put_closing(data, middle, is_constrained, pdfs)


def read_output(reader: Reader) -> ChainOutput:
    reader.expect("<NnetChainSup>")
    name = decode_text(reader.word())
    check_name(name)
    with located(name):
        indexes = read_indexes(reader)
        supervision = read_supervision(reader)
        weights = _read_deriv_weights(reader)
        reader.expect("</NnetChainSup>")
    return ChainOutput(name, indexes, supervision, weights)


def write_output(writer: Writer, output: ChainOutput) -> None:
    """One `<NnetChainSup>`."""
    writer.raw(b"<NnetChainSup> %s " % encode_text(output.name))
    write_indexes(writer, output.indexes)
    write_supervision(writer, output.supervision)
    write_ending(writer, output.deriv_weights)


def write_ending(writer: Writer, deriv_weights: Float32s) -> None:
    """All of an output after its supervision."""
    if writer.binary:
        writer.raw(b"<DW2> FV ").int32(len(deriv_weights)).raw(deriv_weights.tobytes())
    else:
        write_vector(writer.token("<DW2>"), deriv_weights)
    writer.raw(b"</NnetChainSup> ")


def read_example(reader: Reader) -> ChainExample:
    return ChainExample(*read_parts(reader, "Nnet3ChainEg", read_output))


def write_example(writer: Writer, example: ChainExample) -> None:
    write_parts(writer, "Nnet3ChainEg", example, write_output)


def _write_text_supervision(writer: Writer, supervision: Supervision) -> None:
    writer.token("<Supervision>").token("<Weight>").float32(supervision.weight)
    writer.token("<NumSequences>").int32(supervision.num_sequences)
    writer.token("<FramesPerSeq>").int32(supervision.frames_per_sequence)
    writer.token("<LabelDim>").int32(supervision.label_dim)
    writer.token("<End2End>").boolean(not supervision.is_constrained)
    graphs = b"".join(map(encode_text_graph, supervision.graphs))
    writer.raw(graphs if supervision.is_constrained else b"<Fsts> %s</Fsts> " % graphs)
    if supervision.alignment_pdfs is not None:
        writer.token("<AlignmentPdfs>").int_vector(supervision.alignment_pdfs)
    writer.token("</Supervision>")


def _read_graph(reader: Reader) -> Acceptor:
    if reader.binary:
        return read_binary(reader)
    skip_to_first_line(reader)
    return read_text(reader)


def _read_graphs(reader: Reader, count: int) -> list[Acceptor]:
    reader.expect("<Fsts>")
    graphs = [_read_graph(reader) for _ in range(count)]
    reader.expect("</Fsts>")
    return graphs


def _read_deriv_weights(reader: Reader) -> Float32s:
    if reader.accept("<DW2>"):
        return read_vector(reader)
    return read_byte_weights(reader) if reader.accept("<DW>") else np.empty(0, np.float32)


def _scan(buffer: bytes, position: int) -> Int64s:
    return scan_examples(as_array(buffer), position).bounds


SUPERVISION = Codec(read_supervision, write_supervision, content=Content.SUPERVISION)
CHAIN_EXAMPLE = Codec(
    read_example, write_example, scan=_scan, item="example", content=Content.CHAIN_EXAMPLE
)


def _skim(reader: Reader) -> ChainExample | None:
    """Pass over a valid binary example. Anything else is read, or refused with its cause."""
    if reader.binary and (end := example_end(reader.buffer, reader.position)) >= 0:
        reader.position = end
        return None
    start = reader.tell()
    example = read_example(reader)
    # An older form, such as <DW>, counts as text so that it is written anew, as Kaldi does.
    end = reader.position
    reader.binary &= example_end(reader.buffer, end - (reader.tell() - start)) == end
    return example


_SKIMMED: Codec[Any] = dataclasses.replace(CHAIN_EXAMPLE, read=_skim)  # type: ignore[arg-type]


def read_records(specifier: str, *, root: Path | None = None) -> Iterator[RecordBlock]:
    """`read_blocks` for chain examples, which also brings older forms up to date."""
    return read_blocks(specifier, _SKIMMED, root=root)


def lay_out(block: RecordBlock) -> ChainLayout:
    """Find the pieces of all records. Any unusual form, such as doubles, is rewritten first."""
    return lay_out_with(block, scan_examples, CHAIN_EXAMPLE)
