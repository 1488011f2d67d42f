"""The kernel that writes the chunks of a group of checked utterances as binary records."""

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.chunks import IVECTOR_FRAME, LEFT, RIGHT, SIZE, START
from egsmith.examples.nnet3.indexes import LONG_INDEX_BYTES
from egsmith.examples.nnet3.windows import put_compressed_rows, put_labels, put_rows, put_times
from egsmith.hmm.posteriors import Posteriors
from egsmith.io import sparse
from egsmith.io.blocks import RecordBlock
from egsmith.io.compression import QUANTILE_FORM
from egsmith.jit import inline_kernel, kernel
from egsmith.jit.buffers import as_array, put, put_decimal, put_field

LEAST_SLICED_ROWS = 8
"""Kaldi turns a shorter slice of a `CM` into a `CM2`, which has no column headers."""

# The columns of the table of utterances. The first six say how much of each array is theirs.
_KEY_BYTES, _STORED_BYTES, _CHUNKS, _LABELS, _VALUE_ROWS, _IVECTOR_ROWS = range(6)
_LENGTH, _FACTOR, _FORM = range(6, 9)

_INPUT = as_array(b"<NnetIo> input <I1V> \4")
_IVECTOR = as_array(b"<NnetIo> ivector <I1V> \4")
_OUTPUT = as_array(b"<NnetIo> output <I1V> \4")
# Covers the tokens, headers and first indexes of an example, and the number in its key.
_FIXED_BYTES = 320
MAX_UTTERANCE_BYTES = 1 << 33


def assemble(
    table: Int64s,
    stored: Bytes,
    chunks: Int64s,
    posteriors: Posteriors,
    values: Float32s,
    ivectors: Float32s,
    settings: tuple[int, int, int, bool],
) -> RecordBlock:
    """`stored` has each utterance's key and then its compressed features, if it has such.

    `settings` are the features' dimension, the pdfs, the iVector period and whether to compress.
    """
    columns, _, _, compress = settings
    rows = chunks[:, LEFT] + chunks[:, SIZE] + chunks[:, RIGHT]
    most_labels = int(np.diff(posteriors.bounds).max(initial=0))
    each_chunk = int(table[:, _KEY_BYTES].max()) + _FIXED_BYTES + 8 * columns
    each_label = LONG_INDEX_BYTES + sparse.ROW_BYTES + sparse.ENTRY_BYTES * most_labels
    room = len(chunks) * (each_chunk + 4 * ivectors.shape[1])
    room += int(rows.sum()) * (1 + columns * (2 if compress else 4))
    room += int(chunks[:, SIZE].sum()) * each_label
    if room > MAX_UTTERANCE_BYTES:
        raise DataError(f"its examples may need {room} bytes, past the limit of 8 GiB")
    data, bounds = np.empty(room, np.uint8), np.zeros(len(chunks) + 1, np.int64)
    scratch = np.empty(2 * max(rows.max() * values.shape[1], ivectors.shape[1]), np.float32)
    sharers = np.empty(table[:, _LENGTH].max() + 1, np.int32)
    labels = (posteriors.bounds, posteriors.labels, posteriors.weights)
    given = (table, stored, chunks, labels, values, ivectors, settings)
    if not _assemble(*given, scratch, sharers, data, bounds):
        raise DataError("has values too far apart to be compressed")
    return RecordBlock(data[: bounds[-1]], bounds)


@inline_kernel
def _count_sharers(chunks: Int64s, length: int, factor: int, sharers: Int32s) -> None:
    """How many chunks hold each label frame."""
    for frame in range(length // factor + 1):
        sharers[frame] = 0
    for i in range(len(chunks)):
        first = chunks[i, START] // factor
        for frame in range(first, first + chunks[i, SIZE] // factor):
            sharers[frame] += 1


@inline_kernel
def _put_opening(data: Bytes, position: int, key: Bytes, start: int, num_ios: int) -> int:
    """`KEY-START`, and all that comes before the first input."""
    position = put(data, position, key)
    data[position] = ord("-")
    position = put_decimal(data, position + 1, start)
    position = put(data, position, wire.AFTER_KEY)
    return put_field(data, position, wire.EXAMPLE_START, num_ios)


@kernel
def _assemble(
    table: Int64s,
    stored: Bytes,
    chunks: Int64s,
    posteriors: tuple[Int64s, Int32s, Float32s],
    values: Float32s,
    ivectors: Float32s,
    settings: tuple[int, int, int, bool],
    scratch: Float32s,
    sharers: Int32s,
    data: Bytes,
    bounds: Int64s,
) -> bool:
    columns, num_pdfs, ivector_period, compress = settings
    label_bounds, labels, weights = posteriors
    inputs = 2 if len(ivectors) else 1
    done = 0
    for u in range(len(table)):
        length, factor, form = table[u, _LENGTH], table[u, _FACTOR], table[u, _FORM]
        key, stored = stored[: table[u, _KEY_BYTES]], stored[table[u, _KEY_BYTES] :]
        count, num_labels = table[u, _CHUNKS], table[u, _LABELS]
        own_labels = (label_bounds[: num_labels + 1], labels, weights)
        own_values = values[: table[u, _VALUE_ROWS]]
        own_ivectors = ivectors[: table[u, _IVECTOR_ROWS]]
        is_full_rate = abs(num_labels - length) < abs(num_labels - (length + factor - 1) // factor)
        step = factor if is_full_rate else 1
        _count_sharers(chunks[done : done + count], length, factor, sharers)
        for i in range(done, done + count):
            start, size, left = chunks[i, START], chunks[i, SIZE], chunks[i, LEFT]
            at = _put_opening(data, bounds[i], key, start, inputs + 1)
            for which in range(inputs):
                if which == 0:
                    matrix, opening, time = own_values, _INPUT, -left
                    first, rows = start - left, left + size + chunks[i, RIGHT]
                else:
                    matrix, opening, time = own_ivectors, _IVECTOR, 0
                    first, rows = chunks[i, IVECTOR_FRAME] // ivector_period, 1
                at = put_times(data, at, opening, (time, 1, rows))
                is_plain = which == 1 or form == wire.PLAIN_FORM
                if is_plain or (form == QUANTILE_FORM and rows < LEAST_SLICED_ROWS):
                    at = put_rows(data, at, matrix, first, rows, compress or not is_plain, scratch)
                    if at < 0:
                        return False
                else:
                    at = put_compressed_rows(data, at, stored, form, (length, columns), first, rows)
                at = put(data, at, wire.IO_END)
            at = put_times(data, at, _OUTPUT, (0, factor, size // factor))
            at = wire.put_sparse_header(data, at, size // factor)
            for frame in range(start // factor, (start + size) // factor):
                scale = np.float32(1.0 / sharers[frame])
                at = put_labels(data, at, num_pdfs, own_labels, frame * step, scale)
            bounds[i + 1] = put(data, put(data, at, wire.IO_END), wire.EXAMPLE_END)
        done += count
        stored, label_bounds = stored[table[u, _STORED_BYTES] :], label_bounds[num_labels:]
        values, ivectors = values[len(own_values) :], ivectors[len(own_ivectors) :]
    return True
