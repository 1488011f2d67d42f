"""Building the examples of one utterance from its plan."""

import math
import struct

import numpy as np

from egsmith.arrays import Bytes, Float32s, Floats, Int32s, Int64s
from egsmith.errors import DataError, OptionError, UnusableUtteranceError
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.chunks import IVECTOR_FRAME, LEFT, RIGHT, SIZE, START, ChunkPlan
from egsmith.examples.nnet3.indexes import LONG_INDEX_BYTES
from egsmith.examples.nnet3.options import ToleranceOptions
from egsmith.examples.nnet3.windows import put_compressed_rows, put_labels, put_rows, put_times
from egsmith.hmm.posteriors import Posteriors
from egsmith.io import sparse
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.compression import QUANTILE_FORM, CompressedMatrix
from egsmith.io.matrices import StoredMatrix, dense
from egsmith.io.unaligned import store_int32
from egsmith.kernels import inline_kernel, kernel

MAX_UTTERANCE_BYTES = 1 << 33
"""The most room that the examples of one utterance may need."""

_INPUT = wire.as_array(b"<NnetIo> input <I1V> \4")
_IVECTOR = wire.as_array(b"<NnetIo> ivector <I1V> \4")
_OUTPUT = wire.as_array(b"<NnetIo> output <I1V> \4")
_NO_BYTES = wire.as_array(b"")
_NO_MATRIX = np.empty((0, 0), np.float32)
# Covers the tokens, headers and first indexes of an example, and the number in its key.
_FIXED_BYTES = 320
# Kaldi turns a shorter slice of a `CM` into a `CM2`, which has no column headers.
_LEAST_SLICED_ROWS = 8
_FINE, _UNSORTED, _FAULTY = range(3)


def check_lengths(
    num_frames: int,
    num_labels: int,
    options: ToleranceOptions,
    *,
    frame_subsampling_factor: int = 1,
    num_ivectors: int | None = None,
    ivector_period: int = 1,
) -> None:
    """Raise UnusableUtteranceError unless labels and iVectors last as long as the features."""
    if num_ivectors is not None and (
        num_ivectors == 0
        or abs(num_frames - num_ivectors * ivector_period) > options.length_tolerance
    ):
        raise UnusableUtteranceError(
            f"has {num_frames} frames, but {num_ivectors} iVectors of period {ivector_period}",
            "wrong iVector length",
        )
    expected = -(-num_frames // frame_subsampling_factor)
    if abs(num_labels - expected) > options.targets_length_tolerance:
        subsampled = "" if expected == num_frames else f" ({expected} after subsampling)"
        raise UnusableUtteranceError(
            f"has {num_labels} labels, but {num_frames} frames{subsampled}", "wrong length"
        )


def build_examples(
    utterance: str,
    plan: ChunkPlan,
    features: StoredMatrix,
    posteriors: Posteriors,
    num_pdfs: int,
    *,
    ivectors: Floats | None = None,
    ivector_period: int = 1,
    compress: bool = True,
) -> RecordBlock:
    """One record for each chunk, keyed `UTTERANCE-START`. Call `check_lengths` first.

    `posteriors` has a frame for each of the plan's label frames; any that it lacks stay unlabelled.
    If its length is nearer to that of the features, it is subsampled here. Compressed features
    are sliced, and so lose nothing more.
    """
    if not 0 < num_pdfs < 2**31 or ivector_period < 1:
        raise OptionError(f"cannot use {num_pdfs} pdfs and the iVector period {ivector_period}")
    shape = features.shape
    if len(shape) != 2 or shape[0] != plan.num_frames or 0 in shape:
        raise DataError(f"has features of shape {shape}, but a plan for {plan.num_frames} frames")
    factor, length = plan.frame_subsampling_factor, len(posteriors)
    step = factor if abs(length - shape[0]) < abs(length - plan.label_frames) else 1
    labels = (posteriors.bounds, posteriors.labels, posteriors.weights)
    state, most_labels, shortest, longest, all_rows = _survey(labels, int(num_pdfs), plan.chunks)
    if state == _FAULTY:
        posteriors.check_labels(num_pdfs)
    if state == _UNSORTED:
        order = np.lexsort((labels[1], np.repeat(np.arange(length), np.diff(labels[0]))))
        labels = (labels[0], labels[1][order], labels[2][order])

    form, stored, values = _forms(features, shortest)
    extra = _NO_MATRIX if ivectors is None else _finite(ivectors, "iVectors")
    prefix = wire.as_array(make_record(utterance, b"")[:-1] + b"-")
    each = len(prefix) + _FIXED_BYTES + 8 * shape[1] + 4 * extra.shape[1]
    each_label = LONG_INDEX_BYTES + sparse.ROW_BYTES + sparse.ENTRY_BYTES * most_labels
    element = 2 if compress or form != wire.PLAIN_FORM else 4
    room = len(plan) * each + all_rows[0] * (1 + element * shape[1]) + all_rows[1] * each_label
    if room > MAX_UTTERANCE_BYTES:
        raise DataError(f"its examples may need {room} bytes, past the limit of 8 GiB")
    data, bounds = np.empty(room, np.uint8), np.empty(len(plan) + 1, np.int64)
    scratch = np.empty(2 * max(longest * values.shape[1], extra.shape[1]), np.float32)
    numbers = (shape[0], shape[1], form, factor, step, int(num_pdfs), int(ivector_period))
    arguments = (prefix, plan.chunks, numbers, bool(compress), stored, values, extra, labels)
    if not _build(*arguments, scratch, data, bounds):
        raise DataError("has values too far apart to be compressed")
    return RecordBlock(data[: bounds[-1]], bounds)


def _forms(features: StoredMatrix, shortest_window: int) -> tuple[int, Bytes, Float32s]:
    """The form of the features, and their compressed bytes and their values where needed."""
    if not isinstance(features, CompressedMatrix):
        return wire.PLAIN_FORM, _NO_BYTES, _finite(features, "features")
    if not math.isfinite(sum(struct.unpack_from("<ff", features.data))):
        raise DataError("has features that are NaN or infinite")
    is_recoded = features.form == QUANTILE_FORM and shortest_window < _LEAST_SLICED_ROWS
    values = features.decompress() if is_recoded else _NO_MATRIX
    return features.form, wire.as_array(features.data), values


def _finite(matrix: Floats, what: str) -> Float32s:
    values = dense(matrix)
    if values.ndim != 2 or values.size == 0:
        raise DataError(f"has {what} of shape {values.shape}")
    if not np.isfinite(values).all():
        raise DataError(f"has {what} that are NaN or infinite")
    return values if values.flags.carray else values.copy()


@kernel
def _survey(
    posteriors: tuple[Int64s, Int32s, Float32s], num_pdfs: int, chunks: Int64s
) -> tuple[int, int, int, int, tuple[int, int]]:
    """The labels' state and most in a frame; the least and most input rows; all rows of each."""
    bounds, labels, weights = posteriors
    state, most_labels = _FINE, 0
    for frame in range(len(bounds) - 1):
        most_labels = max(most_labels, bounds[frame + 1] - bounds[frame])
        for entry in range(bounds[frame], bounds[frame + 1]):
            if not (0 <= labels[entry] < num_pdfs and abs(weights[entry]) < np.inf):
                state = _FAULTY
            elif entry > bounds[frame] and labels[entry] < labels[entry - 1]:
                state = max(state, _UNSORTED)
    shortest, longest, inputs, outputs = 2**62, 0, 0, 0
    for i in range(len(chunks)):
        rows = chunks[i, LEFT] + chunks[i, SIZE] + chunks[i, RIGHT]
        shortest, longest = min(shortest, rows), max(longest, rows)
        inputs, outputs = inputs + rows, outputs + chunks[i, SIZE]
    return state, most_labels, shortest, longest, (inputs, outputs)


@inline_kernel
def _put_decimal(data: Bytes, position: int, number: int) -> int:
    end, rest = position + 1, number
    while rest >= 10:
        end, rest = end + 1, rest // 10
    for place in range(end - 1, position - 1, -1):
        data[place] = 48 + number % 10
        number //= 10
    return end


@kernel
def _build(
    prefix: Bytes,
    chunks: Int64s,
    numbers: tuple[int, int, int, int, int, int, int],
    compress: bool,
    stored: Bytes,
    values: Float32s,
    ivectors: Float32s,
    posteriors: tuple[Int64s, Int32s, Float32s],
    scratch: Float32s,
    data: Bytes,
    bounds: Int64s,
) -> bool:
    length, columns, form, factor, label_step, num_pdfs, ivector_period = numbers
    sharers = np.zeros(length // factor + 1, np.int32)
    for i in range(len(chunks)):
        first = chunks[i, START] // factor
        for frame in range(first, first + chunks[i, SIZE] // factor):
            sharers[frame] += 1
    inputs = 2 if len(ivectors) else 1
    at = bounds[0] = 0
    for i in range(len(chunks)):
        start, size, left = chunks[i, START], chunks[i, SIZE], chunks[i, LEFT]
        at = _put_decimal(data, wire.put(data, at, prefix), start)
        at = wire.put(data, wire.put(data, at, wire.AFTER_KEY), wire.EXAMPLE_START) + 4
        store_int32(data, at - 4, inputs + 1)
        for which in range(inputs):
            if which == 0:
                matrix, opening, time, kept_form = values, _INPUT, -left, form
                first, rows = start - left, left + size + chunks[i, RIGHT]
            else:
                matrix, opening, time, kept_form = ivectors, _IVECTOR, 0, wire.PLAIN_FORM
                first, rows = chunks[i, IVECTOR_FRAME] // ivector_period, 1
            at = put_times(data, at, opening, time, np.int64(1), rows)  # type: ignore[arg-type]
            is_plain = kept_form == wire.PLAIN_FORM
            if is_plain or (form == QUANTILE_FORM and rows < _LEAST_SLICED_ROWS):
                at = put_rows(data, at, matrix, first, rows, compress or not is_plain, scratch)
                if at < 0:
                    return False
            else:
                at = put_compressed_rows(data, at, stored, form, (length, columns), first, rows)
            at = wire.put(data, at, wire.IO_END)
        at = put_times(data, at, _OUTPUT, np.int64(0), factor, size // factor)  # type: ignore[arg-type]
        at = wire.put_sparse_header(data, at, size // factor)
        for frame in range(start // factor, (start + size) // factor):
            scale = np.float32(1.0 / sharers[frame])
            at = put_labels(data, at, num_pdfs, posteriors, frame * label_step, scale)
        at = bounds[i + 1] = wire.put(data, wire.put(data, at, wire.IO_END), wire.EXAMPLE_END)
    return True
