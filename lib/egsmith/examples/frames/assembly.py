"""Putting binary nnet2 records together from parts that are already encoded."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Bytes, Float32s, Int32s, Int64s
from egsmith.examples.frames.layout import (
    CLOSING,
    GENERAL_LABELS,
    INPUT_FRAMES,
    LEFT_CONTEXT,
    OPENING,
    SIMPLE_LABELS,
    SPEAKER_VECTOR,
)
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock
from egsmith.io.quantization import QUANTILE_FORM
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import (
    put,
    put_decimal,
    put_field,
    put_range,
    put_sized_int,
    put_sized_pair,
    read_only,
)
from egsmith.jit.unaligned import store_int32

NO_NUMBER = -1
# The tokens, counts and key number of a record take no more than this.
_FIXED_BYTES = 128

PLAN = np.dtype(
    [
        ("key_at", np.int64),
        ("key_bytes", np.int64),
        # Ends the key, unless it is NO_NUMBER.
        ("number", np.int64),
        ("first_frame", np.int64),
        ("frames", np.int64),
        ("matrix_at", np.int64),
        ("matrix_bytes", np.int64),
        ("form", np.int64),
        ("left_context", np.int64),
        ("speaker_at", np.int64),
        ("speaker_dim", np.int64),
        ("label_scale", np.float32),
    ],
    align=True,
)
Plans: TypeAlias = NDArray[np.void]


class _Parts(NamedTuple):
    """What the places in a `PLAN` refer to."""

    keys: Bytes
    matrices: Bytes
    vectors: Bytes
    label_bounds: Int64s
    labels: Int32s
    weights: Float32s


def assemble(
    plans: Plans, keys: Bytes, labels: Posteriors, matrices: Bytes, vectors: Bytes
) -> RecordBlock:
    """One record for each `PLAN`, whose places in the other arguments are not checked."""
    first, frames = plans["first_frame"], plans["frames"]
    entries = labels.bounds[first + frames] - labels.bounds[first]
    sizes = plans["key_bytes"] + plans["matrix_bytes"] + 4 * plans["speaker_dim"]
    data = np.empty((sizes + 5 * frames + 10 * entries + _FIXED_BYTES).sum(), np.uint8)
    bounds = np.zeros(len(plans) + 1, np.int64)
    parts = _Parts(
        read_only(keys),
        read_only(matrices),
        read_only(vectors),
        labels.bounds,
        labels.labels,
        labels.weights,
    )
    _assemble(plans, parts, data, bounds)
    return RecordBlock(data[: bounds[-1]], bounds)


@kernel
def _assemble(plans: Plans, parts: _Parts, data: Bytes, bounds: Int64s) -> None:
    keys, matrices, vectors, label_bounds, labels, weights = parts
    for record in range(len(plans)):
        plan = plans[record]
        at = put_range(data, bounds[record], keys, plan["key_at"], plan["key_bytes"])
        if plan["number"] != NO_NUMBER:
            at = put_decimal(data, at, plan["number"])
        at = put(data, at, OPENING)
        at = _put_labels(data, at, plan, label_bounds, labels, weights)
        at = put(data, at, INPUT_FRAMES)
        if plan["form"] != QUANTILE_FORM:
            data[at] = ord("0") + plan["form"]
            at += 1
        data[at] = ord(" ")
        at = put_range(data, at + 1, matrices, plan["matrix_at"], plan["matrix_bytes"])
        at = put_field(data, at, LEFT_CONTEXT, plan["left_context"])
        at = put_field(data, at, SPEAKER_VECTOR, plan["speaker_dim"])
        at = put_range(data, at, vectors, plan["speaker_at"], 4 * plan["speaker_dim"])
        bounds[record + 1] = put(data, at, CLOSING)


@inline_kernel
def _put_labels(
    data: Bytes, at: int, plan: Any, bounds: Int64s, labels: Int32s, weights: Float32s
) -> int:
    first = plan["first_frame"]
    end = first + plan["frames"]
    scale = plan["label_scale"]
    simple = True
    for frame in range(first, end):
        if bounds[frame + 1] - bounds[frame] != 1 or weights[bounds[frame]] * scale != 1:
            simple = False
    at = put_field(data, at, SIMPLE_LABELS if simple else GENERAL_LABELS, end - first)
    for frame in range(first, end):
        if simple:
            store_int32(data, at, labels[bounds[frame]])
            at += 4
            continue
        at = put_sized_int(data, at, bounds[frame + 1] - bounds[frame])
        for entry in range(bounds[frame], bounds[frame + 1]):
            at = put_sized_pair(data, at, labels[entry], weights[entry] * scale)
    return at
