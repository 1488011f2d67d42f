"""Joining each chunk's supervision with its features, as a binary record."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Float32s, Floats, Int64s
from egsmith.errors import DataError, OptionError
from egsmith.examples.chain import wire
from egsmith.examples.chain.chunks import (
    frame_weights,
    joined_frame_weights,
    running_totals,
    supervised_ranges,
)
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
from egsmith.io.reader import MAX_TOKEN_BYTES, is_word
from egsmith.io.text import encode_text
from egsmith.io.writer import Writer
from egsmith.jit import kernel
from egsmith.jit.buffers import as_array, put, put_field, put_range, word_end
from egsmith.jit.unaligned import store_float32

_OUTPUT = as_array(b"<NnetChainSup> output <I1V> \4")
# Covers a record's tokens and counts, beyond those of its inputs and its supervision.
_FIXED_BYTES = 200
_TOO_FAR_APART = -1
# The columns of `firsts`, which tells where each utterance's part of the joined arrays begins.
_CHUNK, _FRAME, _IVECTOR, _WEIGHT = range(4)


class EncodedSupervisions(NamedTuple):
    """Chunk i's binary `<Supervision>` is `data[bounds[i]:bounds[i + 1]]`, or nothing."""

    data: Bytes
    bounds: Int64s

    @classmethod
    def of_sizes(cls, data: Bytes, sizes: Int64s) -> "EncodedSupervisions":
        """`sizes` is (chunks,), and adds up to the length of `data`."""
        return cls(data, running_totals(sizes))

    @classmethod
    def concatenate(cls, parts: Sequence["EncodedSupervisions"]) -> "EncodedSupervisions":
        block = RecordBlock.concatenate([RecordBlock(*part) for part in parts])
        return cls(block.data, block.bounds)

    def part(self, first: int, end: int) -> "EncodedSupervisions":
        """Those of the chunks `first` to `end - 1`."""
        bounds = self.bounds[first : end + 1]
        return EncodedSupervisions(self.data[bounds[0] : bounds[-1]], bounds - bounds[0])


class PlannedUtterance(NamedTuple):
    """What `build_examples` takes under these names. The features are not compressed."""

    name: str
    plan: ChunkPlan
    features: Float32s
    ivectors: Float32s | None
    deriv_weights: Floats | None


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
    """One for each supervised frame of each utterance."""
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
    plain_key: bool = False,
) -> RecordBlock:
    """A record keyed `UTTERANCE-START` for each chunk of the plan that has a supervision.

    `features` is frames x dimension, and may go on past the plan's frames. `ivectors` has a row
    for every `ivector_period` frames. `deriv_weights` has a weight for each supervised frame; any
    that it lacks get 0. Compressed features are sliced, and so lose nothing more. With `plain_key`,
    the plan has one chunk, whose key is the utterance's.
    """
    if not isinstance(supervisions, EncodedSupervisions):
        supervisions = encode_supervisions(plan, supervisions)
    settings = _settings(ivector_period, compress)
    if not len(supervisions.data):
        return RecordBlock.join([])
    outlasts = len(features) > plan.num_frames
    all_frames = dataclasses.replace(plan, num_frames=len(features)) if outlasts else plan
    inputs = checked_inputs(features, ivectors, all_frames)
    if not (inputs.values.flags.carray and inputs.ivectors.flags.carray):
        # The kernel would be compiled again for each other kind of array.
        inputs = inputs._replace(values=inputs.values.copy(), ivectors=inputs.ivectors.copy())
    keys = [utterance] if plain_key and len(plan) == 1 else _keys(utterance, plan, long_key)
    weights = frame_weights(plan, deriv_weights)
    firsts = np.array(
        [(0, 0, 0, 0), (len(plan), len(features), len(inputs.ivectors), len(weights))]
    )
    outputs = _Outputs(framing, supervisions, weights, plan.frame_subsampling_factor)
    return _records(keys, plan.chunks, firsts, inputs, settings, outputs)


def build_batch(
    utterances: Sequence[PlannedUtterance],
    supervisions: EncodedSupervisions,
    *,
    ivector_period: int = 1,
    compress: bool = True,
) -> RecordBlock:
    """What `build_examples` gives for each of a few utterances in turn, in one call of its kernel.

    `supervisions` has the chunks of all. An error does not tell which utterance is at fault.
    """
    names, plans, features, ivectors, given_weights = zip(*utterances, strict=True)
    chunks = np.concatenate([plan.chunks for plan in plans])
    factor = plans[0].frame_subsampling_factor
    firsts = np.zeros((len(utterances) + 1, 4), np.int64)
    firsts[1:, _CHUNK] = [len(plan.chunks) for plan in plans]
    firsts[1:, _FRAME] = [len(matrix) for matrix in features]
    vectors = None
    if any(matrix is not None for matrix in ivectors):
        firsts[1:, _IVECTOR] = [0 if matrix is None else len(matrix) for matrix in ivectors]
        vectors = _stacked(ivectors, "iVectors")
    values = _stacked(features, "features")
    if (firsts[1:, _FRAME] < [plan.num_frames for plan in plans]).any():
        raise DataError("has fewer frames of features than its plan")
    if len(supervisions.bounds) != len(chunks) + 1:
        raise DataError(
            f"has {len(chunks)} chunks, but {len(supervisions.bounds) - 1} supervisions"
        )
    weights, firsts[1:, _WEIGHT] = joined_frame_weights(plans, given_weights)
    owners = np.repeat(np.arange(len(names)), firsts[1:, _CHUNK]).tolist()
    keys = [
        f"{names[n]}-{start}" for n, start in zip(owners, chunks[:, START].tolist(), strict=True)
    ]
    inputs = checked_inputs(values, vectors, dataclasses.replace(plans[0], num_frames=len(values)))
    settings = _settings(ivector_period, compress)
    outputs = _Outputs(_CHAIN, supervisions, weights, factor)
    return _records(keys, chunks, firsts.cumsum(axis=0), inputs, settings, outputs)


def _stacked(matrices: Sequence[Float32s | None], what: str) -> Float32s:
    """The rows of all, one matrix after another."""
    given = [matrix for matrix in matrices if matrix is not None and len(matrix)]
    if len(given) < len(matrices) or len({matrix.shape[1:] for matrix in given}) > 1:
        raise DataError(f"has no {what}, or has them in another dimension than other utterances")
    return np.concatenate(given)


def _settings(ivector_period: int, compress: bool) -> InputSettings:
    if ivector_period < 1:
        raise OptionError(f"cannot use the iVector period {ivector_period}")
    return InputSettings(int(ivector_period), bool(compress))


def _records(
    keys: list[str],
    chunks: Int64s,
    firsts: Int64s,
    inputs: InputMatrices,
    settings: InputSettings,
    outputs: _Outputs,
) -> RecordBlock:
    bounds = np.empty(len(chunks) + 1, np.int64)
    words = as_array(_joined(keys))
    data, count = _put_records(words, chunks, firsts, inputs, settings, outputs, bounds)
    if count == _TOO_FAR_APART:
        raise DataError("has values too far apart to be compressed")
    if not len(data):
        raise DataError(f"its examples may need {count} bytes, past the limit of 8 GiB")
    return RecordBlock(data, bounds[: count + 1])


def _keys(utterance: str, plan: ChunkPlan, long_key: bool) -> list[str]:
    return [
        f"{utterance}-{start}-{left}-{size}-{right}-v1" if long_key else f"{utterance}-{start}"
        for start, size, left, right, _ in plan.chunks.tolist()
    ]


def _joined(keys: list[str]) -> bytes:
    """Each with a space after it."""
    joined = encode_text(" ".join(keys) + " ")
    words = joined.split(b" ")[:-1]
    if len(words) != len(keys) or not all(map(is_word, words)):
        for key in keys:
            make_record(key, b"")
    return joined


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
    firsts: Int64s,
    inputs: InputMatrices,
    settings: InputSettings,
    outputs: _Outputs,
    bounds: Int64s,
) -> tuple[Bytes, int]:
    """The records and their number, with `bounds` filled in. Each of `keys` ends with a space.

    `firsts` is (utterances + 1) x 4. Compressed features are those of a single utterance.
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
    count = key_end = owner = bounds[0] = 0
    for number in range(len(chunks)):
        while number >= firsts[owner + 1, _CHUNK]:
            owner += 1
        key, key_end = key_end, word_end(keys, key_end, MAX_TOKEN_BYTES) + 1
        begin, end = supervisions.bounds[number], supervisions.bounds[number + 1]
        if begin == end:
            continue
        low, high = firsts[owner], firsts[owner + 1]
        own = InputMatrices(
            (high[_FRAME] - low[_FRAME], dims[0]),
            inputs.form,
            inputs.stored,
            inputs.values[low[_FRAME] : high[_FRAME]],
            inputs.ivectors[low[_IVECTOR] : high[_IVECTOR]],
        )
        position = put_range(data, bounds[count], keys, key, key_end - key)
        position = put(data, position, wire.BINARY_MARK)
        position = put_field(data, position, framing.example_start, count_inputs(inputs))
        position = put_inputs(data, position, own, chunks[number], settings, scratch)
        if position < 0:
            return data[:0], _TOO_FAR_APART
        first = low[_WEIGHT] + chunks[number, START] // factor
        frames = chunks[number, SIZE] // factor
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
