"""Reading and writing nnet3 discriminative examples, one at a time or as blocks of records."""

from collections.abc import Iterator

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import located
from egsmith.examples.nnet3.codec import (
    lay_out_with,
    read_byte_weights,
    read_parts,
    write_byte_weights,
    write_parts,
)
from egsmith.examples.nnet3.example import check_name
from egsmith.examples.nnet3.indexes import read_indexes, write_indexes
from egsmith.examples.nnet3.layout import END, MATRIX
from egsmith.examples.nnet3.sequence_layout import SequenceLayout
from egsmith.examples.nnet3_discriminative.example import (
    DiscriminativeOutput,
    DiscriminativeSupervision,
    Nnet3DiscriminativeExample,
)
from egsmith.examples.nnet3_discriminative.layout import scan_examples
from egsmith.fst.codec import skip_to_first_line
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import Codec
from egsmith.io.contents import Content
from egsmith.io.reader import Reader
from egsmith.io.text import decode_text, encode_text
from egsmith.io.writer import Writer
from egsmith.jit.buffers import as_array
from egsmith.lattice.binary import read_binary
from egsmith.lattice.codec import write_lattice
from egsmith.lattice.text import read_text


def read_supervision(reader: Reader) -> DiscriminativeSupervision:
    reader.expect("<DiscriminativeSupervision>", "<Weight>")
    weight = reader.real()
    reader.expect("<NumSequences>")
    sequences = reader.int32()
    reader.expect("<FramesPerSeq>")
    frames = reader.int32()
    reader.expect("<NumAli>")
    alignment = reader.int_vector()
    reader.expect("<DenLat>")
    if not reader.binary:
        skip_to_first_line(reader)
    lattice = read_binary(reader) if reader.binary else read_text(reader)
    reader.expect("</DiscriminativeSupervision>")
    return DiscriminativeSupervision(
        weight=weight,
        num_sequences=sequences,
        frames_per_sequence=frames,
        alignment=alignment,
        lattice=lattice,
    )


def write_supervision(writer: Writer, supervision: DiscriminativeSupervision) -> None:
    writer.token("<DiscriminativeSupervision>").token("<Weight>").float32(supervision.weight)
    writer.token("<NumSequences>").int32(supervision.num_sequences)
    writer.token("<FramesPerSeq>").int32(supervision.frames_per_sequence)
    writer.token("<NumAli>").int_vector(supervision.alignment)
    write_lattice(writer.token("<DenLat>"), supervision.lattice, compact=False, digits=7)
    writer.token("</DiscriminativeSupervision>")


def _read_with_deriv_weights(reader: Reader) -> tuple[DiscriminativeSupervision, Float32s]:
    supervision = read_supervision(reader)
    reader.expect("<DW>")
    return supervision, read_byte_weights(reader)


def read_output(reader: Reader) -> DiscriminativeOutput:
    reader.expect("<NnetDiscriminativeSup>")
    name = decode_text(reader.word())
    check_name(name)
    with located(name):
        indexes = read_indexes(reader)
        supervision, weights = _read_with_deriv_weights(reader)
        reader.expect("</NnetDiscriminativeSup>")
    return DiscriminativeOutput(name, indexes, supervision, weights)


def write_output(writer: Writer, output: DiscriminativeOutput) -> None:
    """One `<NnetDiscriminativeSup>`."""
    writer.raw(b"<NnetDiscriminativeSup> %s " % encode_text(output.name))
    write_indexes(writer, output.indexes)
    write_supervision(writer, output.supervision)
    write_byte_weights(writer.token("<DW>"), output.deriv_weights)
    writer.token("</NnetDiscriminativeSup>")


def read_example(reader: Reader) -> Nnet3DiscriminativeExample:
    return Nnet3DiscriminativeExample(*read_parts(reader, "Nnet3DiscriminativeEg", read_output))


def write_example(writer: Writer, example: Nnet3DiscriminativeExample) -> None:
    write_parts(writer, "Nnet3DiscriminativeEg", example, write_output)


def _scan(buffer: bytes, position: int) -> Int64s:
    return scan_examples(as_array(buffer), position).bounds


NNET3_DISCRIMINATIVE_EXAMPLE = Codec(
    read_example,
    write_example,
    scan=_scan,
    item="example",
    content=Content.NNET3_DISCRIMINATIVE_EXAMPLE,
)


def lay_out(block: RecordBlock) -> SequenceLayout:
    """Find the pieces of all records. Any unusual form, such as doubles, is rewritten first."""
    return lay_out_with(block, scan_examples, NNET3_DISCRIMINATIVE_EXAMPLE)


def read_supervisions(
    layout: SequenceLayout, outputs: Int64s | None = None
) -> Iterator[tuple[DiscriminativeSupervision, Float32s]]:
    """The supervision and the derivative weights of each output, or of these rows of `ios`."""
    rows = layout.ios[layout.outputs() if outputs is None else outputs]
    for start, end in rows[:, [MATRIX, END]].tolist():
        yield _read_with_deriv_weights(Reader(layout.data[start:end].tobytes()))
