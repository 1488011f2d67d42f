"""Posteriors kept as their bytes, so that those of many utterances are decoded at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes
from egsmith.hmm.posteriors import (
    POSTERIORS,
    Posteriors,
    read_posteriors,
    scan_frames,
    write_posteriors,
)
from egsmith.io.codec import Codec
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer
from egsmith.jit import kernel
from egsmith.jit.buffers import as_array
from egsmith.jit.unaligned import load_int32

_COUNT_BYTES = 5


class PackedLabels(NamedTuple):
    frames: int
    data: bytes


def unpacked(labels: Sequence[PackedLabels]) -> Posteriors:
    """The frames of all, one after another."""
    count = Writer().int32(sum(each.frames for each in labels)).data
    return read_posteriors(Reader(b"".join([count, *(each.data for each in labels)])))


def _read(reader: Reader) -> PackedLabels:
    if reader.binary:
        frames, end = _skip(as_array(reader.buffer), reader.position)
        if end >= 0:
            start = reader.position + _COUNT_BYTES
            reader.position = end
            return PackedLabels(frames, reader.buffer[start:end])
    posteriors, data = reader.capture(read_posteriors)
    if not reader.binary:
        writer = Writer()
        write_posteriors(writer, posteriors)
        data = bytes(writer.data)
    return PackedLabels(len(posteriors), data[_COUNT_BYTES:])


def _write(writer: Writer, labels: PackedLabels) -> None:
    write_posteriors(writer, unpacked([labels]))


PACKED_LABELS = Codec(_read, _write, content=POSTERIORS.content, advice=POSTERIORS.advice)


@kernel
def _skip(data: Bytes, position: int) -> tuple[int, int]:
    """The number of frames and their end, which is negative unless all are valid and at hand."""
    if position + _COUNT_BYTES > len(data) or data[position] != 4:
        return 0, -1
    frames = load_int32(data, position + 1)
    position += _COUNT_BYTES
    if not 0 <= _COUNT_BYTES * frames <= len(data) - position:
        return 0, -1
    return frames, scan_frames(data, position, np.zeros(frames + 1, np.int64))
