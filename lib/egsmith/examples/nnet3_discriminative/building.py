"""Joining each chunk's supervision with its features, as a binary record."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from egsmith.arrays import Bytes, Floats, Int64s
from egsmith.errors import DataError
from egsmith.examples.chain import building as chain
from egsmith.examples.chain.chunks import supervised_ranges
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.examples.nnet3.sequences import LEAST_FRAMES
from egsmith.examples.nnet3_discriminative import wire
from egsmith.examples.nnet3_discriminative.codec import read_supervision, write_supervision
from egsmith.examples.nnet3_discriminative.example import DiscriminativeSupervision
from egsmith.io.blocks import RecordBlock
from egsmith.io.matrices import StoredMatrix
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer
from egsmith.jit.buffers import as_array

FRAMING = chain.Framing(
    wire.EXAMPLE_START,
    as_array(wire.OUTPUT_START.tobytes() + b"output <I1V> \4"),
    wire.BEFORE_DERIV_WEIGHTS[len(wire.SUPERVISION_END) :],
    as_array(wire.OUTPUT_END.tobytes() + wire.EXAMPLE_END.tobytes()),
    has_byte_weights=True,
)


@dataclass(frozen=True, eq=False)
class ChunkSupervisions(Sequence[DiscriminativeSupervision]):
    """The supervisions of an utterance's chunks. They stay encoded until one is asked for.

    Chunk i has `frames[i]` frames, and its bytes are `data[bounds[i]:bounds[i + 1]]`.
    """

    data: Bytes
    bounds: Int64s
    frames: list[int]

    def __len__(self) -> int:
        return len(self.frames)

    @overload
    def __getitem__(self, index: int) -> DiscriminativeSupervision: ...
    @overload
    def __getitem__(self, index: slice) -> list[DiscriminativeSupervision]: ...
    def __getitem__(self, index: int | slice) -> object:
        if isinstance(index, slice):
            return list(self)[index]
        start, end = self.bounds[:-1][index], self.bounds[1:][index]
        return read_supervision(Reader(self.data[start:end].tobytes()))


def encoded_for(
    plan: ChunkPlan, supervisions: Sequence[DiscriminativeSupervision]
) -> ChunkSupervisions:
    """Refuses supervisions that do not fit the chunks of the plan."""
    if not isinstance(supervisions, ChunkSupervisions):
        writer, bounds = Writer(), [0]
        for given in supervisions:
            if given.num_sequences != 1:
                raise DataError(f"a chunk has one sequence, not {given.num_sequences}")
            write_supervision(writer, given)
            bounds.append(len(writer.data))
        lengths = [given.num_frames for given in supervisions]
        data = np.frombuffer(writer.data, np.uint8)
        supervisions = ChunkSupervisions(data, np.array(bounds, np.int64), lengths)
    if len(supervisions) != len(plan):
        raise DataError(f"has {len(plan)} chunks, but {len(supervisions)} supervisions")
    for (first, frames), length in zip(
        supervised_ranges(plan).tolist(), supervisions.frames, strict=True
    ):
        if not length == frames >= LEAST_FRAMES:
            raise DataError(
                f"the chunk at frame {first * plan.frame_subsampling_factor} has {frames} frames "
                f"to supervise, but its supervision has {length}; it needs that many, and at "
                f"least {LEAST_FRAMES}"
            )
    return supervisions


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

    `features` is frames x dimension, and `ivectors` has a row for every `ivector_period` frames.
    A frame that is in k chunks has the derivative weight 1/k in each. Compressed features are
    sliced, and so lose nothing more.
    """
    encoded = encoded_for(plan, supervisions)
    return chain.build_examples(
        utterance,
        plan,
        features,
        chain.EncodedSupervisions(encoded.data, encoded.bounds),
        framing=FRAMING,
        ivectors=ivectors,
        ivector_period=ivector_period,
        compress=compress,
    )
