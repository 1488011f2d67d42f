"""Where the fields of binary nnet2 examples lie, so that kernels can work on whole blocks."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Bytes, Int64s
from egsmith.io.quantization import (
    HEADER_BYTES,
    ONE_BYTE_FORM,
    QUANTILE_FORM,
    TWO_BYTE_FORM,
    matrix_bytes,
)
from egsmith.io.reader import MAX_TOKEN_BYTES
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import as_array, matches, read_only, word_end
from egsmith.jit.unaligned import load_float32, load_int32

# The fixed bytes between the fields of a record. `\4` is the size byte of the integer after it.
OPENING = as_array(b" \0B<NnetExample> ")
SIMPLE_LABELS = as_array(b"<Lab1> \4")
GENERAL_LABELS = as_array(b"<Lab2> \4")
_ONE_FRAME_LABELS = as_array(b"<Labels> \4")
INPUT_FRAMES = as_array(b"<InputFrames> CM")
LEFT_CONTEXT = as_array(b"<LeftContext> \4")
SPEAKER_VECTOR = as_array(b"<SpkInfo> FV \4")
CLOSING = as_array(b"</NnetExample> ")

_SHORTEST_RECORD_BYTES = 100

LAYOUT = np.dtype(
    [
        ("key_end", np.int64),
        # The first label if `simple`, or else the first frame's count of labels.
        ("labels_at", np.int64),
        ("frames", np.int64),
        ("entries", np.int64),
        ("matrix_at", np.int64),
        ("matrix_end", np.int64),
        ("form", np.int64),
        ("rows", np.int64),
        ("columns", np.int64),
        ("left_context", np.int64),
        ("speaker_at", np.int64),
        ("speaker_dim", np.int64),
        ("simple", np.bool_),
        # Whether the labels are encoded as Kaldi would write them today.
        ("current", np.bool_),
    ],
    align=True,
)
Layouts: TypeAlias = NDArray[np.void]


def locate_records(data: Bytes, position: int, most: int | None = None) -> tuple[Int64s, Layouts]:
    """The boundaries and layouts of the whole, valid records that start at `position`."""
    if most is None:
        most = (len(data) - position) // _SHORTEST_RECORD_BYTES
    bounds, layouts = np.empty(most + 1, np.int64), np.empty(most, LAYOUT)
    bounds[0] = position
    count = _locate_records(read_only(data), bounds, layouts)
    return bounds[: count + 1], layouts[:count]


@kernel
def _locate_records(data: Bytes, bounds: Int64s, layouts: Layouts) -> int:
    for record in range(len(layouts)):
        layout = layouts[record]
        layout["key_end"] = at = word_end(data, bounds[record], MAX_TOKEN_BYTES)
        if not matches(data, at, OPENING, 0):
            return record
        at = _locate_labels(data, at + len(OPENING), layout)
        if at >= 0:
            layout["matrix_end"] = at = _locate_matrix(data, at, layout)
        if at < 0 or not matches(data, at, LEFT_CONTEXT, 4):
            return record
        layout["left_context"] = load_int32(data, at + len(LEFT_CONTEXT))
        at += len(LEFT_CONTEXT) + 4
        if not matches(data, at, SPEAKER_VECTOR, 4):
            return record
        at += len(SPEAKER_VECTOR) + 4
        layout["speaker_at"], layout["speaker_dim"] = at, load_int32(data, at - 4)
        at += 4 * layout["speaker_dim"]
        if layout["speaker_dim"] < 0 or not matches(data, at, CLOSING, 0):
            return record
        bounds[record + 1] = at + len(CLOSING)
    return len(layouts)


@inline_kernel
def _locate_labels(data: Bytes, at: int, layout: Any) -> int:
    """Where the labels end, or -1."""
    simple = matches(data, at, SIMPLE_LABELS, 4)
    has_frame_count = simple or matches(data, at, GENERAL_LABELS, 4)
    if has_frame_count:
        at += len(SIMPLE_LABELS) + 4
        frames = np.int64(load_int32(data, at - 4))
    elif matches(data, at, _ONE_FRAME_LABELS, 4):
        at += len(_ONE_FRAME_LABELS) - 1
        frames = np.int64(1)
    else:
        return -1
    layout["labels_at"], layout["frames"], layout["simple"] = at, frames, simple
    if frames < 1:
        return -1
    if simple:
        layout["entries"] = frames
        layout["current"] = True
        return at + 4 * int(frames)
    entries, could_be_simple = 0, True
    for _ in range(frames):
        if at + 5 > len(data) or data[at] != 4:
            return -1
        count = load_int32(data, at + 1)
        at += 5
        if count < 0 or at + 10 * count > len(data):
            return -1
        if count != 1 or load_float32(data, at + 6) != 1:
            could_be_simple = False
        entries += count
        for _ in range(2 * count):
            if data[at] != 4:
                return -1
            at += 5
    layout["entries"] = entries
    layout["current"] = has_frame_count and not could_be_simple
    return at


@inline_kernel
def _locate_matrix(data: Bytes, at: int, layout: Any) -> int:
    """Where the compressed input ends, or -1."""
    if not matches(data, at, INPUT_FRAMES, 2 + HEADER_BYTES):
        return -1
    at += len(INPUT_FRAMES)
    form = QUANTILE_FORM
    if data[at] != ord(" "):
        form = data[at] - ord("0")
        at += 1
        if data[at] != ord(" ") or not TWO_BYTE_FORM <= form <= ONE_BYTE_FORM:
            return -1
    at += 1
    rows, columns = load_int32(data, at + 8), load_int32(data, at + 12)
    layout["matrix_at"], layout["form"] = at, form
    layout["rows"], layout["columns"] = rows, columns
    if rows < 1 or columns < 1 or rows * columns > len(data):
        return -1
    return at + matrix_bytes(form, rows, columns)
