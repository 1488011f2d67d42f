"""Joining each chunk's supervision with its features, as a binary record."""

from collections.abc import Sequence

import numpy as np

from egsmith.arrays import Bytes, Floats, Int64s
from egsmith.errors import DataError, OptionError
from egsmith.examples.nnet3.assembly import MAX_UTTERANCE_BYTES
from egsmith.examples.nnet3.chunk_labels import shared_weights
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.examples.nnet3.inputs import (
    InputMatrices,
    InputSettings,
    checked_inputs,
    input_sizes,
    put_inputs,
)
from egsmith.examples.nnet3_discriminative.codec import write_output
from egsmith.examples.nnet3_discriminative.example import (
    DiscriminativeOutput,
    DiscriminativeSupervision,
)
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.matrices import StoredMatrix
from egsmith.io.writer import Writer
from egsmith.jit import kernel

_TOO_FAR_APART, _TOO_LARGE = -1, -2


def build_examples(
    utterance: str,
    plan: ChunkPlan,
    features: StoredMatrix,
    supervisions: Sequence[DiscriminativeSupervision],
    *,
    ivectors: Floats | None = None,
    ivector_period: int = 1,
    compress: bool = True,
) -> RecordBlock:
    """A record keyed `UTTERANCE-START` for each chunk of the plan.

    `features` is the plan's frames x dimension, and `ivectors` has a row for every
    `ivector_period` frames. A frame that is in k chunks has the derivative weight 1/k in each.
    Compressed features are sliced, and so lose nothing more.
    """
    if ivector_period < 1:
        raise OptionError(f"cannot use the iVector period {ivector_period}")
    outputs = chunk_outputs(plan, supervisions)
    inputs = checked_inputs(features, ivectors, plan)
    if not (inputs.values.flags.carray and inputs.ivectors.flags.carray):
        # The kernel would be compiled again for each other kind of array.
        inputs = inputs._replace(values=inputs.values.copy(), ivectors=inputs.ivectors.copy())
    settings = InputSettings(int(ivector_period), bool(compress))
    data, bounds = _encode_inputs(plan.chunks, inputs, settings)
    ends = bounds.tolist()
    if ends[-1] == _TOO_FAR_APART:
        raise DataError("has values too far apart to be compressed")
    if ends[-1] == _TOO_LARGE:
        raise DataError("its examples may need more than the limit of 8 GiB")
    records = []
    for number, (chunk, output) in enumerate(zip(plan.chunks.tolist(), outputs, strict=True)):
        writer = Writer().raw(make_record(f"{utterance}-{chunk[0]}", b"\0B"))
        writer.raw(b"<Nnet3DiscriminativeEg> <NumInputs> ").int32(1 if ivectors is None else 2)
        writer.raw(data[ends[number] : ends[number + 1]].data).raw(b"<NumOutputs> ").int32(1)
        write_output(writer, output)
        records.append(bytes(writer.raw(b"</Nnet3DiscriminativeEg> ").data))
    return RecordBlock.join(records)


def chunk_outputs(
    plan: ChunkPlan, supervisions: Sequence[DiscriminativeSupervision]
) -> list[DiscriminativeOutput]:
    """The output of each chunk of the plan. Refuses a supervision that does not fit its chunk."""
    if len(supervisions) != len(plan):
        raise DataError(f"has {len(plan)} chunks, but {len(supervisions)} supervisions")
    factor, weights = plan.frame_subsampling_factor, shared_weights(plan)
    outputs = []
    for (start, size, *_), given in zip(plan.chunks.tolist(), supervisions, strict=True):
        first, frames = start // factor, size // factor
        if not given.num_frames == given.frames_per_sequence == frames:
            raise DataError(
                f"the chunk at frame {start} has {frames} frames to supervise, but its "
                f"supervision has {given.num_sequences} x {given.frames_per_sequence}"
            )
        own = weights[first : first + frames]
        outputs.append(
            DiscriminativeOutput.from_supervision("output", given, own, frame_stride=factor)
        )
    return outputs


@kernel
def _encode_inputs(
    chunks: Int64s, inputs: InputMatrices, settings: InputSettings
) -> tuple[Bytes, Int64s]:
    """Chunk i's inputs are `data[bounds[i]:bounds[i + 1]]`, unless the last bound is a fault."""
    bounds = np.zeros(len(chunks) + 1, np.int64)
    dims = inputs.shape[1], inputs.ivectors.shape[1]
    room, scratch_size = input_sizes(chunks, dims[0], dims[1], settings.compress)
    if room > MAX_UTTERANCE_BYTES:
        bounds[-1] = _TOO_LARGE
        return np.empty(0, np.uint8), bounds
    data, scratch = np.empty(room, np.uint8), np.empty(scratch_size, np.float32)
    for number in range(len(chunks)):
        end = put_inputs(data, bounds[number], inputs, chunks[number], settings, scratch)
        if end < 0:
            bounds[-1] = _TOO_FAR_APART
            break
        bounds[number + 1] = end
    return data, bounds
