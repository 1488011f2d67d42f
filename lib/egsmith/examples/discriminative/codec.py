"""Discriminative examples in Kaldi's format."""

import struct

import numpy as np

from egsmith.arrays import Bytes, Floats, Int32s, Int64s
from egsmith.examples.discriminative.example import NO_SPEAKER_VECTOR, DiscriminativeExample
from egsmith.io.codec import Codec
from egsmith.io.contents import Content
from egsmith.io.matrices import read_stored_matrix, read_stored_vector, write_matrix, write_vector
from egsmith.io.quantization import HEADER_BYTES
from egsmith.io.reader import MAX_TOKEN_BYTES, Reader
from egsmith.io.writer import Writer, format_ints
from egsmith.jit import kernel
from egsmith.jit.buffers import as_array, matches, word_end
from egsmith.jit.unaligned import load_float32, load_int32, load_int64
from egsmith.lattice.binary import COMPACT_PREFIX, CORRUPT, measure_states, read_binary
from egsmith.lattice.codec import write_lattice
from egsmith.lattice.text import read_text

# The fixed bytes between the values of a binary example. Each `\4` is the size of a number.
_OPENING = b"<DiscriminativeNnetExample> <Weight> \4"
_ALIGNMENT = b"<NumAli> \4"
_FEATURES = b"<InputFrames> "
_CONTEXT = b"<LeftContext> \4"
_SPEAKER = b"<SpkInfo> FV \4"
_CLOSING = b"</DiscriminativeNnetExample> "
_HEAD = struct.Struct(f"<{len(_OPENING)}sf{len(_ALIGNMENT)}si")
_TAIL = struct.Struct(f"<{len(_CONTEXT)}si{len(_SPEAKER)}si")
_NO_SPEAKER = _SPEAKER + bytes(4) + _CLOSING
_LARGEST_WEIGHT = float(np.finfo(np.float32).max)

_MARKS = (
    as_array(b" \0B" + _OPENING),
    as_array(_ALIGNMENT),
    as_array(COMPACT_PREFIX + struct.pack("<ii", 2, 0)),
    as_array(_FEATURES + b"CM"),
    as_array(_CONTEXT),
    as_array(_SPEAKER),
    as_array(_CLOSING),
)
_SHORTEST_RECORD_BYTES = sum(map(len, _MARKS))
_AT_WEIGHT, _AT_ALIGNMENT, _AT_LATTICE, _AT_FEATURES, _AT_CONTEXT, _AT_SPEAKER = range(6)
# The most that any value takes before its size is known.
_LOOK_AHEAD = 32


def _read(reader: Reader) -> DiscriminativeExample:
    weight, alignment = _read_head(reader)
    if not reader.binary:
        reader.skip_space()
    lattice = read_binary(reader) if reader.binary else read_text(reader)
    reader.expect("<InputFrames>")
    features = read_stored_matrix(reader)
    left_context, speaker = _read_tail(reader)
    return DiscriminativeExample(alignment, lattice, features, left_context, weight, speaker)


def _read_head(reader: Reader) -> tuple[float, Int32s]:
    if reader.binary and len(ahead := reader.peek(_HEAD.size)) == _HEAD.size:
        opening, weight, mark, frames = _HEAD.unpack(ahead)
        if opening == _OPENING and mark == _ALIGNMENT:
            reader.position += _HEAD.size
            return weight, reader.array(np.int32, frames)
    reader.expect("<DiscriminativeNnetExample>", "<Weight>")
    weight = reader.real()
    reader.expect("<NumAli>")
    return weight, reader.int_vector()


def _read_tail(reader: Reader) -> tuple[int, Floats]:
    ahead = reader.peek(_TAIL.size + len(_CLOSING)) if reader.binary else b""
    if ahead.startswith(_CONTEXT) and ahead[len(_CONTEXT) + 4 :] == _NO_SPEAKER:
        reader.position += len(ahead)
        return _TAIL.unpack_from(ahead)[1], NO_SPEAKER_VECTOR
    reader.expect("<LeftContext>")
    left_context = reader.int32()
    reader.expect("<SpkInfo>")
    speaker = read_stored_vector(reader)
    reader.expect("</DiscriminativeNnetExample>")
    return left_context, speaker


def _write(writer: Writer, example: DiscriminativeExample) -> None:
    if not writer.binary:
        _write_text(writer, example)
        return
    weight = min(example.weight, _LARGEST_WEIGHT)
    writer.data += _HEAD.pack(_OPENING, weight, _ALIGNMENT, len(example.alignment))
    writer.data += example.alignment.tobytes()
    write_lattice(writer, example.lattice)
    write_matrix(writer.raw(_FEATURES), example.features)
    speaker = np.asarray(example.speaker_vector, np.float32)
    writer.data += _TAIL.pack(_CONTEXT, example.left_context, _SPEAKER, len(speaker))
    writer.data += speaker.tobytes() + _CLOSING


def _write_text(writer: Writer, example: DiscriminativeExample) -> None:
    writer.token("<DiscriminativeNnetExample>").token("<Weight>").float32(example.weight)
    # Kaldi ends this line twice, and then cannot read the example back.
    writer.token("<NumAli>").raw(b"[ " + format_ints(example.alignment.tolist()) + b"]")
    write_lattice(writer, example.lattice, digits=7)
    write_matrix(writer.token("<InputFrames>"), example.features)
    writer.token("<LeftContext>").int32(example.left_context)
    write_vector(writer.token("<SpkInfo>"), example.speaker_vector)
    writer.token("</DiscriminativeNnetExample>")


def _scan(buffer: bytes, position: int) -> Int64s:
    return _find_records(as_array(buffer), position)


DISCRIMINATIVE_EXAMPLE: Codec[DiscriminativeExample] = Codec(
    _read, _write, scan=_scan, item="example", content=Content.DISCRIMINATIVE_EXAMPLE
)


@kernel
def _find_records(data: Bytes, at: int) -> Int64s:
    """The bounds of the records that have the usual form: compact, compressed and float32."""
    bounds = np.empty((len(data) - at) // _SHORTEST_RECORD_BYTES + 1, np.int64)
    bounds[0] = at
    count = 1
    while True:
        at = word_end(data, at, MAX_TOKEN_BYTES)
        good = True
        frames = rows = 0
        for part, mark in enumerate(_MARKS):
            if not (good and matches(data, at, mark, _LOOK_AHEAD if part <= _AT_SPEAKER else 0)):
                return bounds[:count]
            at += len(mark)
            if part == _AT_WEIGHT:
                good &= bool(0 < load_float32(data, at) < np.inf)
                at += 4
            elif part == _AT_ALIGNMENT:
                frames = load_int32(data, at)
                good &= frames > 0
                at += 4 + 4 * frames
            elif part == _AT_LATTICE:
                start, states = load_int64(data, at + 8), load_int64(data, at + 16)
                if good and -1 <= start < states < 2**31 - 1:
                    at = measure_states(data, at + 32, states, compact=True, cost_bytes=4)[0]
                good &= -1 <= start < states < 2**31 - 1 and at != CORRUPT
            elif part == _AT_FEATURES:
                two_bytes = data[at] == ord("2")
                at += 1 + two_bytes
                rows, columns = load_int32(data, at + 8), load_int32(data, at + 12)
                good &= data[at - 1] == ord(" ") and rows > 0 and 0 < columns < 2**24
                at += HEADER_BYTES + columns * (2 * rows if two_bytes else 8 + rows)
            elif part == _AT_CONTEXT:
                good &= 0 <= load_int32(data, at) <= rows - frames
                at += 4
            elif part == _AT_SPEAKER:
                good &= load_int32(data, at) >= 0
                at += 4 + 4 * load_int32(data, at)
        bounds[count] = at
        count += 1
