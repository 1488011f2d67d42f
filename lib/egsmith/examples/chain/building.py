"""Joining each chunk's supervision with its features, as a binary record."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from egsmith.arrays import Bytes, Float32s, Floats, Int64s
from egsmith.errors import DataError, OptionError
from egsmith.examples.chain.chunks import frame_weights
from egsmith.examples.chain.codec import write_output
from egsmith.examples.chain.example import ChainOutput, Supervision
from egsmith.examples.nnet3.assembly import MAX_UTTERANCE_BYTES
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.examples.nnet3.inputs import (
    InputMatrices,
    InputSettings,
    checked_inputs,
    input_sizes,
    put_inputs,
)
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.matrices import StoredMatrix
from egsmith.io.writer import Writer
from egsmith.jit import kernel


def build_examples(
    utterance: str,
    plan: ChunkPlan,
    features: StoredMatrix,
    supervisions: Sequence[Supervision | None],
    *,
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
    if len(supervisions) != len(plan):
        raise DataError(f"has {len(plan)} chunks, but {len(supervisions)} supervisions")
    if ivector_period < 1:
        raise OptionError(f"cannot use the iVector period {ivector_period}")
    kept = [supervision for supervision in supervisions if supervision is not None]
    if not kept:
        return RecordBlock.join([])
    chunks = plan.chunks[[supervision is not None for supervision in supervisions]]
    all_frames = dataclasses.replace(plan, num_frames=max(plan.num_frames, len(features)))
    matrices = checked_inputs(features, ivectors, all_frames)
    inputs = _encode_inputs(matrices, chunks, InputSettings(int(ivector_period), bool(compress)))
    weights = frame_weights(plan, deriv_weights)
    factor = plan.frame_subsampling_factor
    records = []
    for (start, size, left, right, _), encoded, supervision in zip(
        chunks.tolist(), inputs, kept, strict=True
    ):
        own_weights = weights[start // factor : start // factor + size // factor]
        if supervision.frames_per_sequence != len(own_weights):
            raise DataError(
                f"the chunk at frame {start} has {len(own_weights)} frames to supervise, but its "
                f"supervision has {supervision.frames_per_sequence}"
            )
        writer = Writer().raw(b"\0B<Nnet3ChainEg> <NumInputs> ").int32(1 if ivectors is None else 2)
        writer.raw(encoded).token("<NumOutputs>").int32(1)
        output = ChainOutput.from_supervision(
            "output", supervision, own_weights, frame_stride=factor
        )
        write_output(writer, output)
        writer.token("</Nnet3ChainEg>")
        key = f"{utterance}-{start}" + (f"-{left}-{size}-{right}-v1" if long_key else "")
        records.append(make_record(key, bytes(writer.data)))
    return RecordBlock.join(records)


def _encode_inputs(
    inputs: InputMatrices, chunks: Int64s, settings: InputSettings
) -> list[memoryview]:
    """The `<NnetIo>`s of each chunk."""
    dims = (inputs.shape[1], inputs.ivectors.shape[1])
    room, scratch_size = input_sizes(chunks, *dims, compress=settings.compress)
    if room > MAX_UTTERANCE_BYTES:
        raise DataError(f"its examples may need {room} bytes, past the limit of 8 GiB")
    # The kernel would be compiled again for each other kind of array.
    inputs = inputs._replace(
        values=np.require(inputs.values, requirements=["C", "W"]),
        ivectors=np.require(inputs.ivectors, requirements=["C", "W"]),
    )
    data, bounds = np.empty(room, np.uint8), np.zeros(len(chunks) + 1, np.int64)
    if not _put_all(inputs, chunks, settings, np.empty(scratch_size, np.float32), data, bounds):
        raise DataError("has values too far apart to be compressed")
    return [data.data[bounds[i] : bounds[i + 1]] for i in range(len(chunks))]


@kernel
def _put_all(
    inputs: InputMatrices,
    chunks: Int64s,
    settings: InputSettings,
    scratch: Float32s,
    data: Bytes,
    bounds: Int64s,
) -> bool:
    for i in range(len(chunks)):
        bounds[i + 1] = put_inputs(data, bounds[i], inputs, chunks[i], settings, scratch)
        if bounds[i + 1] < 0:
            return False
    return True
