"""The nnet2 example: a window of input frames, with labels for the frames in its middle."""

from dataclasses import dataclass, field

import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.frames.layout import locate_records
from egsmith.hmm.posteriors import Posteriors, write_posteriors
from egsmith.io.casts import as_integer, as_speaker_vector
from egsmith.io.codec import Codec
from egsmith.io.compression import CompressedMatrix, compress
from egsmith.io.contents import Content
from egsmith.io.matrices import (
    StoredMatrix,
    dense,
    read_stored_matrix,
    read_vector,
    write_matrix,
    write_vector,
)
from egsmith.io.reader import Reader, quoted
from egsmith.io.writer import Writer


@dataclass(frozen=True, eq=False)
class FrameExample:
    """Frame t of `labels` belongs to row `left_context + t` of `input_frames`.

    `input_frames` is (left context + labelled frames + right context) x dimension, and
    `speaker_vector` has any length, or is empty.

    Plain input is compressed when it is written in binary. The context is checked where it is
    used, not here: the 2014 randomizer left it unset, and its archives can still be copied.
    """

    labels: Posteriors
    input_frames: StoredMatrix
    left_context: int = 0
    speaker_vector: Float32s = field(default_factory=lambda: np.empty(0, np.float32))

    def __post_init__(self) -> None:
        if len(self.labels) == 0:
            raise DataError("an example needs at least one frame of labels")
        shape = self.input_frames.shape
        if len(shape) != 2 or 0 in shape:
            raise DataError(f"an example needs a matrix of input frames, not the shape {shape}")
        object.__setattr__(self, "left_context", as_integer(self.left_context, "the left context"))
        object.__setattr__(self, "speaker_vector", as_speaker_vector(self.speaker_vector))

    @property
    def features(self) -> Float32s:
        """The input frames, decompressed: rows x dimension."""
        return dense(self.input_frames)

    @property
    def right_context(self) -> int:
        return len(self.input_frames) - self.left_context - len(self.labels)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, FrameExample)
            and (self.labels, self.left_context) == (other.labels, other.left_context)
            and np.array_equal(self.features, other.features)
            and np.array_equal(self.speaker_vector, other.speaker_vector)
        )


def _read_example(reader: Reader) -> FrameExample:
    reader.expect("<NnetExample>")
    labels = _read_labels(reader)
    reader.expect("<InputFrames>")
    input_frames = _compressed(read_stored_matrix(reader))
    reader.expect("<LeftContext>")
    left_context = reader.int32()
    reader.expect("<SpkInfo>")
    speaker_vector = read_vector(reader)
    reader.expect("</NnetExample>")
    return FrameExample(labels, input_frames, left_context, speaker_vector)


def _read_labels(reader: Reader) -> Posteriors:
    encoding = reader.token()
    if encoding == "<Lab1>":
        return Posteriors.from_labels(reader.int_vector())
    if encoding not in ("<Lab2>", "<Labels>"):
        raise DataError(f"expected <Lab1>, <Lab2> or <Labels>, but found {quoted(encoding)}")
    frames = [
        [(reader.int32(), reader.real()) for _ in range(reader.count("labels", 10))]
        for _ in range(reader.count("frames", 5) if encoding == "<Lab2>" else 1)
    ]
    return Posteriors.from_lists(frames)


def _write_example(writer: Writer, example: FrameExample) -> None:
    writer.token("<NnetExample>")
    _write_labels(writer, example.labels)
    writer.token("<InputFrames>")
    write_matrix(writer, _compressed(example.input_frames) if writer.binary else example.features)
    writer.token("<LeftContext>").int32(example.left_context).token("<SpkInfo>")
    write_vector(writer, example.speaker_vector)
    writer.token("</NnetExample>")


def _write_labels(writer: Writer, labels: Posteriors) -> None:
    if (np.diff(labels.bounds) == 1).all() and (labels.weights == 1).all():
        writer.token("<Lab1>").int_vector(labels.labels)
    elif writer.binary:
        write_posteriors(writer.token("<Lab2>"), labels)
    else:
        writer.token("<Lab2>").int32(len(labels))
        for frame in labels.to_lists():
            writer.int32(len(frame))
            for label, weight in frame:
                writer.int32(label).float32(weight)


def _compressed(matrix: StoredMatrix) -> CompressedMatrix:
    return matrix if isinstance(matrix, CompressedMatrix) else compress(matrix)


def _scan(buffer: bytes, position: int) -> Int64s:
    return locate_records(np.frombuffer(buffer, np.uint8), position)[0]


FRAME_EXAMPLE = Codec(
    _read_example, _write_example, scan=_scan, item="example", content=Content.NNET2_EXAMPLE
)
