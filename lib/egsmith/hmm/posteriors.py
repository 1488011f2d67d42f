"""Posteriors: for each frame, a list of labels with weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from egsmith.arrays import Bytes, Float32s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.io.casts import as_integer_vector, as_integers, as_reals, cast_entries
from egsmith.io.codec import Codec
from egsmith.io.contents import Content
from egsmith.io.reader import Reader, in_pieces, parse_floats, parse_ints, quoted
from egsmith.io.writer import Writer
from egsmith.jit import kernel
from egsmith.jit.buffers import put_sized_int, put_sized_pair
from egsmith.jit.unaligned import load_float32, load_int32

_INCOMPLETE, _CORRUPT = -1, -2


@dataclass(frozen=True, eq=False)
class Posteriors:
    """Frame t has `labels[bounds[t]:bounds[t + 1]]`, with the `weights` at the same indexes.

    `bounds` is (frames + 1,), and rises from 0 to the length of `labels` and of `weights`.
    """

    bounds: Int64s
    labels: Int32s
    weights: Float32s

    def __post_init__(self) -> None:
        fault = "the bounds of posteriors must rise from 0 to the number of labels"
        cast_entries(self, "labels", "weights", fault)

    @classmethod
    def from_labels(cls, labels: ArrayLike) -> "Posteriors":
        """One label of weight 1 for each frame, from (frames,) integers."""
        array = as_integer_vector(labels, "the labels")
        return cls(np.arange(len(array) + 1), array, np.ones(len(array), np.float32))

    @classmethod
    def from_lists(cls, frames: Iterable[Sequence[tuple[int, float]]]) -> "Posteriors":
        """From a list of (label, weight) pairs for each frame, as `to_lists` returns them."""
        frames = list(frames)
        return cls(
            np.cumsum([0, *map(len, frames)]),
            as_integers([label for frame in frames for label, _ in frame], "the labels"),
            as_reals([weight for frame in frames for _, weight in frame], "the weights"),
        )

    def to_lists(self) -> list[list[tuple[int, float]]]:
        pairs = list(zip(self.labels.tolist(), self.weights.tolist(), strict=True))
        return [pairs[start:end] for start, end in pairwise(self.bounds.tolist())]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Posteriors) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("bounds", "labels", "weights")
        )

    def frames(self, start: int, end: int) -> "Posteriors":
        """Frames `start` up to, but not including, `end`."""
        bounds = self.bounds[start : end + 1]
        entries = slice(bounds[0], bounds[-1])
        return Posteriors(bounds - bounds[0], self.labels[entries], self.weights[entries])

    def check_labels(self, num_pdfs: int | None = None) -> None:
        """Refuse labels that are negative or beyond `num_pdfs`, and weights that are not finite."""
        if len(self.labels) == 0:
            return
        if self.labels.min() < 0:
            raise DataError(f"has the negative label {self.labels.min()}")
        if num_pdfs is not None and self.labels.max() >= num_pdfs:
            raise DataError(f"has the label {self.labels.max()}, but there are {num_pdfs} pdfs")
        if not np.isfinite(self.weights).all():
            raise DataError("has a label weight that is NaN or infinite")


def read_posteriors(reader: Reader) -> Posteriors:
    if not reader.binary:
        return _parse_text(reader.line())
    frames = reader.count("frames", 5)
    bounds = np.zeros(frames + 1, np.int64)
    while True:
        data = np.frombuffer(reader.buffer, np.uint8)
        end = scan_frames(data, reader.position, bounds)
        if end >= 0:
            break
        if end == _CORRUPT:
            raise DataError("corrupt: expected the labels and weights of a frame")
        needed = 5 * frames + 10 * int(bounds.max())
        if needed > len(data) - reader.position:
            reader.require(needed)
            reader.extend()
        elif not reader.extend():
            raise DataError("truncated: the posteriors end early")
    labels, weights = np.empty(bounds[-1], np.int32), np.empty(bounds[-1], np.float32)
    _unpack(data, reader.position, bounds, labels, weights)
    reader.position = end
    return Posteriors(bounds, labels, weights)


def write_posteriors(writer: Writer, posteriors: Posteriors) -> None:
    if writer.binary:
        packed = _pack(posteriors.bounds, posteriors.labels, posteriors.weights)
        writer.int32(len(posteriors)).raw(packed.data)
        return
    for frame in posteriors.to_lists():
        writer.raw(b"[ " + b"".join(b"%d %.7g " % pair for pair in frame) + b"] ")
    writer.newline()


_ADVICE: dict[str, str] = {
    Content.MATRIX: "dense targets go under `targets`, or to nnet3-get-egs-dense-targets",
    Content.INTEGERS: "ali-to-pdf and ali-to-post make posteriors of one",
}
POSTERIORS = Codec(read_posteriors, write_posteriors, content=Content.POSTERIORS, advice=_ADVICE)


def _parse_text(line: bytes) -> Posteriors:
    pieces = map(_parse_frames, in_pieces(line, rb"\]"))
    counts, labels, weights = map(np.concatenate, zip(*pieces, strict=True))
    return Posteriors(np.append(0, np.cumsum(counts)), labels, weights)


def _parse_frames(text: bytes) -> tuple[Int64s, Int32s, Float32s]:
    """The number of labels in each frame, the labels and their weights."""
    *frames, rest = text.split(b"]")
    words: list[bytes] = []
    counts = []
    for frame in frames:
        before, bracket, body = frame.partition(b"[")
        fields = body.split()
        if before.strip() or not bracket or len(fields) % 2:
            raise DataError(f"expected [ LABEL WEIGHT ... ], but found {quoted(frame.strip())}")
        words += fields
        counts.append(len(fields) // 2)
    if rest.strip():
        raise DataError(f"expected [ LABEL WEIGHT ... ], but found {quoted(rest.strip())}")
    return np.array(counts, np.int64), parse_ints(words[::2]), parse_floats(words[1::2])


@kernel
def scan_frames(data: Bytes, position: int, bounds: Int64s) -> int:
    """Fill `bounds`. Returns where the frames end, or a negative number if they are not whole."""
    for frame in range(len(bounds) - 1):
        if position + 5 > len(data):
            return _INCOMPLETE
        count = load_int32(data, position + 1)
        if data[position] != 4 or count < 0:
            return _CORRUPT
        bounds[frame + 1] = bounds[frame] + count
        position += 5
        if position + 10 * count > len(data):
            return _INCOMPLETE
        for _ in range(2 * count):
            if data[position] != 4:
                return _CORRUPT
            position += 5
    return position


@kernel
def _unpack(data: Bytes, position: int, bounds: Int64s, labels: Int32s, weights: Float32s) -> None:
    for frame in range(len(bounds) - 1):
        position += 5
        for entry in range(bounds[frame], bounds[frame + 1]):
            labels[entry] = load_int32(data, position + 1)
            weights[entry] = load_float32(data, position + 6)
            position += 10


@kernel
def _pack(bounds: Int64s, labels: Int32s, weights: Float32s) -> Bytes:
    data = np.empty(5 * (len(bounds) - 1) + 10 * len(labels), np.uint8)
    position = 0
    for frame in range(len(bounds) - 1):
        position = put_sized_int(data, position, bounds[frame + 1] - bounds[frame])
        for entry in range(bounds[frame], bounds[frame + 1]):
            position = put_sized_pair(data, position, labels[entry], weights[entry])
    return data
