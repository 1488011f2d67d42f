"""Joining each chunk's supervision with its features, as a binary record."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Float32s, Floats, Int64s
from egsmith.errors import DataError, OptionError
from egsmith.examples.chain import wire
from egsmith.examples.chain.chunks import frame_weights, supervised_ranges
from egsmith.examples.chain.codec import write_supervision
from egsmith.examples.chain.example import LEAST_FRAMES, Supervision
from egsmith.examples.nnet3.assembly import MAX_UTTERANCE_BYTES
from egsmith.examples.nnet3.chunks import SIZE, START, ChunkPlan
from egsmith.examples.nnet3.indexes import LONG_INDEX_BYTES
from egsmith.examples.nnet3.inputs import (
    InputMatrices,
    InputSettings,
    checked_inputs,
    count_inputs,
    input_sizes,
    put_inputs,
)
from egsmith.examples.nnet3.windows import put_times
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.matrices import StoredMatrix
from egsmith.io.reader import MAX_TOKEN_BYTES
from egsmith.io.text import encode_text
from egsmith.io.writer import Writer
from egsmith.jit import kernel
from egsmith.jit.buffers import as_array, put, put_field, put_range, word_end
from egsmith.jit.unaligned import store_float32

_OUTPUT = as_array(b"<NnetChainSup> output <I1V> \4")
# Covers a record's tokens and counts, beyond those of its inputs and its supervision.
_FIXED_BYTES = 200
_TOO_FAR_APART = -1


class EncodedSupervisions(NamedTuple):
    """Chunk i's binary `<Supervision>` is `data[bounds[i]:bounds[i + 1]]`, or nothing."""

    data: Bytes
    bounds: Int64s


class Framing(NamedTuple):
    """The fixed bytes that tell one kind of record with a sequence output from another."""

    example_start: Bytes
    output_start: Bytes
    before_deriv_weights: Bytes
    end: Bytes
    has_byte_weights: bool


_CHAIN = Framing(
    wire.EXAMPLE_START,
    _OUTPUT,
    wire.BEFORE_DERIV_WEIGHTS,
    as_array(wire.OUTPUT_END.tobytes() + wire.EXAMPLE_END.tobytes()),
    has_byte_weights=False,
)


class _Outputs(NamedTuple):
    framing: Framing
    supervisions: EncodedSupervisions
    weights: Float32s
    """One for each of the utterance's supervised frames."""
    frame_subsampling_factor: int


def build_examples(
    utterance: str,
    plan: ChunkPlan,
    features: StoredMatrix,
    supervisions: Sequence[Supervision | None] | EncodedSupervisions,
    *,
    framing: Framing = _CHAIN,
    ivectors: Floats | None = None,
    ivector_period: int = 1,
    deriv_weights: Floats | None = None,
    compress: bool = True,
    long_key: bool = False,
) -> RecordBlock:
    """A record keyed `UTTERANCE-START` for each chunk of the plan that has a supervision.

    `features` is frames x dimension, and may go on past the plan's frames. `ivectors` has a row
    for every `ivector_period` frames. `deriv_weights` has a weight for each supervised frame; any
    that it lacks get 0. Compressed features are sliced, and so lose nothing more.
    """
    if not isinstance(supervisions, EncodedSupervisions):
        supervisions = encode_supervisions(plan, supervisions)
    if ivector_period < 1:
        raise OptionError(f"cannot use the iVector period {ivector_period}")
    if not len(supervisions.data):
        return RecordBlock.join([])
    outlasts = len(features) > plan.num_frames
    all_frames = dataclasses.replace(plan, num_frames=len(features)) if outlasts else plan
    inputs = checked_inputs(features, ivectors, all_frames)
    if not (inputs.values.flags.carray and inputs.ivectors.flags.carray):
        # The kernel would be compiled again for each other kind of array.
        inputs = inputs._replace(values=inputs.values.copy(), ivectors=inputs.ivectors.copy())
    keys = _keys(utterance, plan, long_key)
    weights = frame_weights(plan, deriv_weights)
    settings = InputSettings(int(ivector_period), bool(compress))
    outputs = _Outputs(framing, supervisions, weights, plan.frame_subsampling_factor)
    bounds = np.empty(len(plan) + 1, np.int64)
    data, count = _put_records(as_array(keys), plan.chunks, inputs, settings, outputs, bounds)
    if count == _TOO_FAR_APART:
        raise DataError("has values too far apart to be compressed")
    if not len(data):
        raise DataError(f"its examples may need {count} bytes, past the limit of 8 GiB")
    return RecordBlock(data, bounds[: count + 1])


def _keys(utterance: str, plan: ChunkPlan, long_key: bool) -> bytes:
    """Each with a space after it."""
    keys = [
        f"{utterance}-{start}-{left}-{size}-{right}-v1" if long_key else f"{utterance}-{start}"
        for start, size, left, right, _ in plan.chunks.tolist()
    ]
    # They differ only in digits, so the longest is sound only if all are.
    make_record(max(keys, key=len), b"")
    return encode_text(" ".join(keys) + " ")


def encode_supervisions(
    plan: ChunkPlan, supervisions: Sequence[Supervision | None]
) -> EncodedSupervisions:
    """Refuses any that does not fit its chunk."""
    if len(supervisions) != len(plan):
        raise DataError(f"has {len(plan)} chunks, but {len(supervisions)} supervisions")
    writer, bounds = Writer(), [0]
    for (first, frames), given in zip(supervised_ranges(plan).tolist(), supervisions, strict=True):
        if given is not None:
            if not given.num_frames == given.frames_per_sequence == frames >= LEAST_FRAMES:
                raise DataError(
                    f"the chunk at frame {first * plan.frame_subsampling_factor} has {frames} "
                    f"frames to supervise, but its supervision has {given.num_frames}; it needs "
                    f"one sequence of that many, and at least {LEAST_FRAMES}"
                )
            write_supervision(writer, given)
        bounds.append(len(writer.data))
    return EncodedSupervisions(np.frombuffer(writer.data, np.uint8), np.array(bounds, np.int64))


@kernel
def _put_records(
    keys: Bytes,
    chunks: Int64s,
    inputs: InputMatrices,
    settings: InputSettings,
    outputs: _Outputs,
    bounds: Int64s,
) -> tuple[Bytes, int]:
    """The records and their number, with `bounds` filled in. Each of `keys` ends with a space.

    Without records, the number is _TOO_FAR_APART, or else the bytes that would be too many.
    """
    framing, supervisions, weights, factor = outputs
    dims = inputs.shape[1], inputs.ivectors.shape[1]
    room, scratch_size = input_sizes(chunks, dims[0], dims[1], settings.compress)
    if room > MAX_UTTERANCE_BYTES:
        return np.empty(0, np.uint8), room
    room += len(keys) + len(supervisions.data)
    for chunk in chunks:
        room += _FIXED_BYTES + (LONG_INDEX_BYTES + 4) * (chunk[SIZE] // factor)
    data, scratch = np.empty(room, np.uint8), np.empty(scratch_size, np.float32)
    count = key_end = bounds[0] = 0
    for number in range(len(chunks)):
        key, key_end = key_end, word_end(keys, key_end, MAX_TOKEN_BYTES) + 1
        begin, end = supervisions.bounds[number], supervisions.bounds[number + 1]
        if begin == end:
            continue
        position = put_range(data, bounds[count], keys, key, key_end - key)
        position = put(data, position, wire.BINARY_MARK)
        position = put_field(data, position, framing.example_start, count_inputs(inputs))
        position = put_inputs(data, position, inputs, chunks[number], settings, scratch)
        if position < 0:
            return data[:0], _TOO_FAR_APART
        first, frames = chunks[number, START] // factor, chunks[number, SIZE] // factor
        position = put_field(data, position, wire.BEFORE_OUTPUTS, 1)
        position = put_times(data, position, framing.output_start, (0, factor, frames))
        position = put_range(data, position, supervisions.data, begin, end - begin)
        position = put_field(data, position, framing.before_deriv_weights, frames)
        for weight in weights[first : first + frames]:
            if framing.has_byte_weights:
                data[position] = int(255.0 * weight + 0.5)
            else:
                store_float32(data, position, weight)
            position += 1 if framing.has_byte_weights else 4
        count += 1
        bounds[count] = put(data, position, framing.end)
    return data[: bounds[count]], count
