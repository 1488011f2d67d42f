"""Building examples whose output is a dense matrix, such as soft labels or clean features."""

import inspect

import numpy as np

from egsmith.arrays import Bytes, Float32s, Floats, Int64s
from egsmith.errors import DataError, OptionError
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.assembly import FIXED_BYTES, MAX_UTTERANCE_BYTES, OUTPUT, put_opening
from egsmith.examples.nnet3.chunks import SIZE, START, ChunkPlan
from egsmith.examples.nnet3.indexes import LONG_INDEX_BYTES
from egsmith.examples.nnet3.inputs import (
    InputMatrices,
    InputSettings,
    checked_inputs,
    count_inputs,
    finite,
    input_sizes,
    put_inputs,
)
from egsmith.examples.nnet3.windows import Window, put_rows, put_times, scratch_size
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.matrices import StoredMatrix, dense
from egsmith.jit import borrowing_kernel
from egsmith.jit.buffers import as_array, put

_COLUMN_HEADER_BYTES = 8


def fit_targets(plan: ChunkPlan, targets: StoredMatrix, step: int = 1) -> Float32s:
    """Every `step`th row, for just the plan's label frames. The last stands in for any it lacks."""
    values = finite(dense(targets), "targets")
    return values.take(step * np.arange(plan.label_frames), 0, mode="clip")


def build_dense_examples(
    utterance: str,
    plan: ChunkPlan,
    features: StoredMatrix,
    targets: Float32s,
    *,
    ivectors: Floats | None = None,
    ivector_period: int = 1,
    compress: bool = True,
) -> RecordBlock:
    """`build_examples`, with the `targets` that `fit_targets` gives in place of posteriors.

    A row need not be a weight, so one that several chunks share is whole in each, as in Kaldi.
    """
    if ivector_period < 1:
        raise OptionError(f"cannot use the iVector period {ivector_period}")
    if targets.ndim != 2 or targets.size == 0 or len(targets) != plan.label_frames:
        raise DataError(f"has targets of {targets.shape}, but {plan.label_frames} label frames")
    inputs = checked_inputs(features, ivectors, plan)
    # The kernel would be compiled again for each other kind of array.
    inputs = inputs._replace(values=_usual(inputs.values), ivectors=_usual(inputs.ivectors))
    key = as_array(make_record(utterance, b"")[:-1])
    chunks, factor, dim = plan.chunks, plan.frame_subsampling_factor, targets.shape[1]
    rows = chunks[:, SIZE] // factor
    dims = (inputs.shape[1], inputs.ivectors.shape[1])
    room, for_inputs = input_sizes(chunks, *dims, bool(compress))
    room += len(chunks) * (len(key) + FIXED_BYTES + _COLUMN_HEADER_BYTES * dim)
    room += int(rows.sum()) * (LONG_INDEX_BYTES + dim * (2 if compress else 4))
    if room > MAX_UTTERANCE_BYTES:
        raise DataError(f"its examples may need {room} bytes, past the limit of 8 GiB")
    data, bounds = np.empty(room, np.uint8), np.zeros(len(chunks) + 1, np.int64)
    # An inline kernel cannot be called from Python, but the function that it was made from can.
    for_targets = inspect.unwrap(scratch_size)(int(rows.max()), dim)
    scratch = np.empty(max(for_inputs, for_targets), np.float32)
    settings = InputSettings(int(ivector_period), bool(compress))
    outputs = (_usual(targets), factor)
    if not _assemble(key, chunks, inputs, outputs, settings, scratch, data, bounds):
        raise DataError("has features or targets too far apart to be compressed")
    return RecordBlock(data[: bounds[-1]], bounds)


def _usual(matrix: Float32s) -> Float32s:
    return np.require(matrix, np.float32, ["C", "W"])


@borrowing_kernel
def _assemble(
    key: Bytes,
    chunks: Int64s,
    inputs: InputMatrices,
    outputs: tuple[Float32s, int],
    settings: InputSettings,
    scratch: Float32s,
    data: Bytes,
    bounds: Int64s,
) -> bool:
    targets, factor = outputs
    for i in range(len(chunks)):
        window = Window(chunks[i, START] // factor, chunks[i, SIZE] // factor)
        at = put_opening(data, bounds[i], key, chunks[i, START], count_inputs(inputs) + 1)
        at = put_inputs(data, at, inputs, chunks[i], settings, scratch)
        if at < 0:
            return False
        at = put_times(data, at, OUTPUT, (0, factor, window.rows))
        at = put_rows(data, at, targets, window, settings.compress, scratch)
        if at < 0:
            return False
        at = put(data, at, wire.IO_END)
        bounds[i + 1] = put(data, at, wire.EXAMPLE_END)
    return True
