"""The kernel that writes the chunks of a group of checked utterances as binary records."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.examples.nnet3 import wire
from egsmith.examples.nnet3.chunks import SIZE, START
from egsmith.examples.nnet3.indexes import LONG_INDEX_BYTES
from egsmith.examples.nnet3.inputs import (
    InputMatrices,
    InputSettings,
    count_inputs,
    input_sizes,
    put_inputs,
)
from egsmith.examples.nnet3.windows import SortedLabels, put_labels, put_times
from egsmith.io import sparse
from egsmith.io.blocks import RecordBlock
from egsmith.jit import borrowing_kernel, inline_kernel
from egsmith.jit.buffers import as_array, put, put_decimal, put_field

# The columns of the table of utterances. The first six say how much of each array is theirs.
_KEY_BYTES, _STORED_BYTES, _CHUNKS, _LABELS, _VALUE_ROWS, _IVECTOR_ROWS = range(6)
_LENGTH, _FACTOR, _FORM = range(6, 9)

OUTPUT = as_array(b"<NnetIo> output <I1V> \4")
# Covers the tokens and headers of an example without its inputs, and the number in its key.
FIXED_BYTES = 160
MAX_UTTERANCE_BYTES = 1 << 33


class Group(NamedTuple):
    """Utterances whose arrays follow one another. `table` has a row for each."""

    table: Int64s
    stored: Bytes
    """Each utterance's key and then its compressed features, if it has such."""
    chunks: Int64s
    values: Float32s
    ivectors: Float32s
    columns: int
    """The dimension of the features."""
    settings: InputSettings


def assemble(group: Group, labels: SortedLabels) -> RecordBlock:
    table, _, chunks, _, ivectors, columns, settings = group
    room, scratch_size = input_sizes(chunks, columns, ivectors.shape[1], settings.compress)
    most_labels = int((labels.bounds[1:] - labels.bounds[:-1]).max(initial=0))
    each_label = LONG_INDEX_BYTES + sparse.ROW_BYTES + sparse.ENTRY_BYTES * most_labels
    room += len(chunks) * (int(table[:, _KEY_BYTES].max()) + FIXED_BYTES)
    room += int(chunks[:, SIZE].sum()) * each_label
    if room > MAX_UTTERANCE_BYTES:
        raise DataError(f"its examples may need {room} bytes, past the limit of 8 GiB")
    data, bounds = np.empty(room, np.uint8), np.zeros(len(chunks) + 1, np.int64)
    scratch = np.empty(scratch_size, np.float32)
    sharers = np.empty(table[:, _LENGTH].max() + 1, np.int32)
    if not _assemble(group, labels, scratch, sharers, data, bounds):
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
def put_opening(data: Bytes, position: int, key: Bytes, start: int, num_ios: int) -> int:
    """`KEY-START`, and all that comes before the first input."""
    position = put(data, position, key)
    data[position] = ord("-")
    position = put_decimal(data, position + 1, start)
    position = put(data, position, wire.AFTER_KEY)
    return put_field(data, position, wire.EXAMPLE_START, num_ios)


@borrowing_kernel
def _assemble(
    group: Group,
    posteriors: SortedLabels,
    scratch: Float32s,
    sharers: Int32s,
    data: Bytes,
    bounds: Int64s,
) -> bool:
    table, stored, chunks, values, ivectors, columns, settings = group
    label_bounds, labels, weights, num_pdfs = posteriors
    done = 0
    for u in range(len(table)):
        length, factor = table[u, _LENGTH], table[u, _FACTOR]
        count, num_labels = table[u, _CHUNKS], table[u, _LABELS]
        key, stored = stored[: table[u, _KEY_BYTES]], stored[table[u, _KEY_BYTES] :]
        own_labels = SortedLabels(label_bounds[: num_labels + 1], labels, weights, num_pdfs)
        own_values = values[: table[u, _VALUE_ROWS]]
        own_ivectors = ivectors[: table[u, _IVECTOR_ROWS]]
        inputs = InputMatrices((length, columns), table[u, _FORM], stored, own_values, own_ivectors)
        is_full_rate = abs(num_labels - length) < abs(num_labels - (length + factor - 1) // factor)
        step = factor if is_full_rate else 1
        _count_sharers(chunks[done : done + count], length, factor, sharers)
        for i in range(done, done + count):
            start, size = chunks[i, START], chunks[i, SIZE]
            at = put_opening(data, bounds[i], key, start, count_inputs(inputs) + 1)
            at = put_inputs(data, at, inputs, chunks[i], settings, scratch)
            if at < 0:
                return False
            at = put_times(data, at, OUTPUT, (0, factor, size // factor))
            at = wire.put_sparse_header(data, at, size // factor)
            for frame in range(start // factor, (start + size) // factor):
                scale = np.float32(1.0 / sharers[frame])
                at = put_labels(data, at, own_labels, frame * step, scale)
            at = put(data, at, wire.IO_END)
            bounds[i + 1] = put(data, at, wire.EXAMPLE_END)
        done += count
        stored = stored[table[u, _STORED_BYTES] :]
        label_bounds = label_bounds[num_labels:]
        values = values[len(own_values) :]
        ivectors = ivectors[len(own_ivectors) :]
    return True
