"""A block of binary nnet2 examples whose fields have been found."""

from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Bools, Bytes, Float32s, Int32s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.frames.layout import Layouts, locate_records
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.text import decode_text
from egsmith.jit import kernel
from egsmith.jit.buffers import read_only
from egsmith.jit.unaligned import load_float32, load_int32


@dataclass(frozen=True)
class ExampleRecords:
    """Records that are safe to hand to a kernel, with one `LAYOUT` each."""

    block: RecordBlock
    layouts: Layouts

    @classmethod
    def of(cls, block: RecordBlock) -> "ExampleRecords":
        bounds, layouts = locate_records(block.data, 0, len(block))
        if not np.array_equal(bounds, block.bounds):
            # Plain matrices and doubles are legal but rare. Anything worse is refused here.
            block = RecordBlock.join([_rewritten(key, value) for key, value in block.items()])
            bounds, layouts = locate_records(block.data, 0, len(block))
            if len(layouts) < len(block):
                raise DataError(f"corrupt: record {len(layouts)} of a block has no valid key")
        return cls(RecordBlock(read_only(block.data), bounds), layouts)

    def key(self, record: int) -> str:
        start, end = self.block.bounds[record], self.layouts["key_end"][record]
        return decode_text(self.block.data[start:end].tobytes())

    def right_contexts(self) -> Int64s:
        """The rows after each example's labelled frames. Refuses contexts that cannot be."""
        left, frames, rows = (self.layouts[name] for name in ("left_context", "frames", "rows"))
        right: Int64s = rows - left - frames
        if (bad := first_true((left < 0) | (right < 0))) is not None:
            raise DataError(
                f"example {self.key(bad)}: a left context of {left[bad]} and {frames[bad]} "
                f"labelled frames do not fit in {rows[bad]} input frames"
            )
        return right

    def labels(self) -> Posteriors:
        """The labelled frames of all the examples, one example after another."""
        bounds = np.zeros(self.layouts["frames"].sum() + 1, np.int64)
        labels = np.empty(self.layouts["entries"].sum(), np.int32)
        weights = np.ones(len(labels), np.float32)
        _unpack_labels(self.block.data, self.layouts, bounds, labels, weights)
        return Posteriors(bounds, labels, weights)


def first_true(flags: Bools) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def _rewritten(key: str, encoded: bytes) -> bytes:
    with located(f"example {key}"):
        return make_record(key, FRAME_EXAMPLE.encode(FRAME_EXAMPLE.decode(encoded)))


@kernel
def _unpack_labels(
    data: Bytes, layouts: Layouts, bounds: Int64s, labels: Int32s, weights: Float32s
) -> None:
    frame = entry = 0
    for record in range(len(layouts)):
        at = layouts[record]["labels_at"]
        for _ in range(layouts[record]["frames"]):
            if layouts[record]["simple"]:
                labels[entry] = load_int32(data, at)
                entry += 1
                at += 4
            else:
                at += 5
                for _ in range(load_int32(data, at - 4)):
                    labels[entry] = load_int32(data, at + 1)
                    weights[entry] = load_float32(data, at + 6)
                    entry += 1
                    at += 10
            frame += 1
            bounds[frame] = entry
