"""Writing the `<NnetIo>`s `input` and `ivector` of an utterance's chunks, in any example."""

import math
import struct
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Float32s, Floats, Int64s
from egsmith.errors import DataError
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.chunks import IVECTOR_FRAME, LEFT, RIGHT, SIZE, START, ChunkPlan
from egsmith.examples.nnet3.windows import (
    Window,
    put_compressed_rows,
    put_rows,
    put_times,
    scratch_size,
)
from egsmith.io.compression import CompressedMatrix
from egsmith.io.matrices import StoredMatrix, dense
from egsmith.io.quantization import QUANTILE_FORM
from egsmith.jit import borrowing_kernel, inline_kernel
from egsmith.jit.buffers import as_array, put

NO_MATRIX = np.empty((0, 0), np.float32)

# Kaldi turns a shorter slice of a `CM` into a `CM2`, which has no column headers.
_LEAST_SLICED_ROWS = 8
# Covers the tokens, headers and first indexes of both inputs.
_FIXED_BYTES = 160
_NO_BYTES = as_array(b"")
_RANGE = struct.Struct("<ff")
_INPUT = as_array(b"<NnetIo> input <I1V> \4")
_IVECTOR = as_array(b"<NnetIo> ivector <I1V> \4")


class InputMatrices(NamedTuple):
    """An utterance's checked features and iVectors. Any of the arrays may be empty."""

    shape: tuple[int, int]
    """Frames x dimension of the features."""
    form: int
    stored: Bytes
    """The features, if they are compressed."""
    values: Float32s
    """The features, if they are plain or some chunk is too short to be sliced from `stored`."""
    ivectors: Float32s
    """One row for every iVector period."""


class InputSettings(NamedTuple):
    ivector_period: int
    compress: bool
    """Features that are already compressed stay so regardless."""


def checked_inputs(
    features: StoredMatrix, ivectors: Floats | None, plan: ChunkPlan
) -> InputMatrices:
    shape = features.shape
    if len(shape) != 2 or shape[0] != plan.num_frames or 0 in shape:
        raise DataError(f"has features of {shape}, but a plan for {plan.num_frames} frames")
    if isinstance(features, CompressedMatrix):
        if not math.isfinite(sum(_RANGE.unpack_from(features.data))):
            raise DataError("has features that are NaN or infinite")
        form, stored = features.form, as_array(features.data)
        is_recoded = form == QUANTILE_FORM and plan.shortest_input < _LEAST_SLICED_ROWS
        values = features.decompress() if is_recoded else NO_MATRIX
    else:
        form, stored = wire.PLAIN_FORM, _NO_BYTES
        values = finite(features, "features")
    vectors = NO_MATRIX if ivectors is None else finite(ivectors, "iVectors")
    return InputMatrices(shape, form, stored, values, vectors)


@borrowing_kernel
def input_sizes(chunks: Int64s, columns: int, ivector_dim: int, compress: bool) -> tuple[int, int]:
    """The most bytes that `put_inputs` writes for all these chunks, and the size of `scratch`."""
    total = most = 0
    for chunk in chunks:
        rows = chunk[LEFT] + chunk[SIZE] + chunk[RIGHT]
        total += rows
        most = max(most, rows)
    room = len(chunks) * (_FIXED_BYTES + 8 * columns + 4 * ivector_dim)
    room += total * (1 + columns * (2 if compress else 4))
    return room, max(scratch_size(most, columns), scratch_size(1, ivector_dim))


@inline_kernel
def count_inputs(inputs: InputMatrices) -> int:
    return 2 if len(inputs.ivectors) else 1


@inline_kernel
def put_inputs(
    data: Bytes,
    position: int,
    inputs: InputMatrices,
    chunk: Int64s,
    settings: InputSettings,
    scratch: Float32s,
) -> int:
    """Write the inputs of `chunk`, a row of the utterance's `ChunkPlan.chunks`.

    Returns where they end, or -1 if their values are too far apart to be compressed.
    """
    window = Window(chunk[START] - chunk[LEFT], chunk[LEFT] + chunk[SIZE] + chunk[RIGHT])
    position = put_times(data, position, _INPUT, (-chunk[LEFT], 1, window.rows))
    is_plain = inputs.form == wire.PLAIN_FORM
    if is_plain or (inputs.form == QUANTILE_FORM and window.rows < _LEAST_SLICED_ROWS):
        compress = settings.compress or not is_plain
        position = put_rows(data, position, inputs.values, window, compress, scratch)
    else:
        position = put_compressed_rows(
            data, position, inputs.stored, inputs.form, inputs.shape, window
        )
    if position >= 0 and len(inputs.ivectors):
        position = put(data, position, wire.IO_END)
        position = put_times(data, position, _IVECTOR, (0, 1, 1))
        window = Window(chunk[IVECTOR_FRAME] // settings.ivector_period, 1)
        position = put_rows(data, position, inputs.ivectors, window, settings.compress, scratch)
    return put(data, position, wire.IO_END) if position >= 0 else position


def finite(matrix: Floats, what: str) -> Float32s:
    """The matrix as 32-bit floats. `what` names it in an error."""
    values = dense(matrix)
    if values.ndim != 2 or values.size == 0:
        raise DataError(f"has {what} of shape {values.shape}")
    if not np.isfinite(values).all():
        raise DataError(f"has {what} that are NaN or infinite")
    return values
