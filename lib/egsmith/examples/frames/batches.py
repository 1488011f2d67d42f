"""nnet2 examples as arrays, for scoring and training."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Bytes, Float32s, Int64s
from egsmith.errors import DataError, OptionError, located
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.frames.layout import Layouts
from egsmith.examples.frames.records import ExampleRecords, first_true
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock, read_blocks
from egsmith.io.quantization import decompress_into
from egsmith.io.tables import table_name
from egsmith.jit import kernel
from egsmith.jit.unaligned import load_float32


@dataclass(frozen=True, eq=False)
class DecodedFrames:
    """One row for each labelled frame: an example with several gives several rows."""

    inputs: Float32s
    """Frames x (left context + 1 + right context) x feature dimension."""
    speaker_vectors: Float32s
    """Frames x speaker dimension, which may be 0."""
    labels: Posteriors
    examples: Int64s
    """For each row, the number of its example in this batch."""
    _records: ExampleRecords

    def __len__(self) -> int:
        return len(self.inputs)

    def key(self, row: int) -> str:
        """The key of the example that a row came from."""
        return self._records.key(int(self.examples[row]))

    def network_inputs(self) -> Float32s:
        """`inputs`, with the speaker vector after the features of every frame in a window."""
        vectors = self.speaker_vectors
        if vectors.size == 0:
            return self.inputs
        repeated = np.broadcast_to(vectors[:, None], (*self.inputs.shape[:2], vectors.shape[1]))
        return np.concatenate([self.inputs, repeated], axis=2)


@dataclass
class FrameDecoder:
    """Decodes and checks examples. Context beyond what is asked for is dropped; less is an error.

    `dimensions` are those of the features and the speaker vector. They and the contexts default
    to those of the first example decoded. Labels must lie below `num_pdfs`, if it is given.
    """

    left_context: int | None = None
    right_context: int | None = None
    num_pdfs: int | None = None
    dimensions: tuple[int, int] | None = None

    def decode(self, block: RecordBlock) -> DecodedFrames:
        if len(block) == 0:
            raise DataError("a batch needs at least one example")
        records = ExampleRecords.of(block)
        layouts = records.layouts
        right_contexts = records.right_contexts()
        left = _common_context(records, "left", layouts["left_context"], self.left_context)
        right = _common_context(records, "right", right_contexts, self.right_context)
        if left < 0 or right < 0:
            raise OptionError(f"contexts cannot be negative, as {left} and {right} are")
        self.left_context, self.right_context = left, right
        self.dimensions = self.dimensions or (layouts["columns"][0], layouts["speaker_dim"][0])
        columns, speaker_dim = self.dimensions
        _check_dimension(records, "features", layouts["columns"], columns)
        _check_dimension(records, "a speaker vector", layouts["speaker_dim"], speaker_dim)
        examples = np.repeat(np.arange(len(layouts)), layouts["frames"])
        inputs = np.empty((len(examples), left + 1 + right, columns), np.float32)
        vectors = np.empty((len(examples), speaker_dim), np.float32)
        whole = np.empty((layouts["rows"].max(), columns), np.float32)
        if (bad := _decode(records.block.data, layouts, left, whole, inputs, vectors)) >= 0:
            raise DataError(f"example {records.key(bad)}: has input that is NaN or infinite")
        batch = DecodedFrames(inputs, vectors, records.labels(), examples, records)
        _check_labels(batch, self.num_pdfs)
        return batch


def read_batches(
    specifier: str, batch_size: int = 1024, decoder: FrameDecoder | None = None
) -> Iterator[DecodedFrames]:
    """Yield a table, `batch_size` examples at a time."""
    decoder = decoder or FrameDecoder()
    for block in regrouped(read_blocks(specifier, FRAME_EXAMPLE), batch_size):
        with located(table_name(specifier)):
            batch = decoder.decode(block)
        yield batch


def regrouped(blocks: Iterable[RecordBlock], size: int) -> Iterator[RecordBlock]:
    """The same records in blocks of `size`, and a last one with the rest."""
    if size < 1:
        raise OptionError(f"the batch size must be at least 1, not {size}")
    pieces: list[tuple[Bytes, Int64s]] = []
    room = size
    for block in blocks:
        done = 0
        while done < len(block):
            bounds = block.bounds[done : done + room + 1]
            pieces.append((block.data[bounds[0] : bounds[-1]], np.diff(bounds)))
            done, room = done + len(bounds) - 1, room - len(bounds) + 1
            if room == 0:
                yield _joined(pieces)
                pieces = []
                room = size
    if pieces:
        yield _joined(pieces)


def _joined(pieces: list[tuple[Bytes, Int64s]]) -> RecordBlock:
    data, sizes = zip(*pieces, strict=True)
    return RecordBlock(np.concatenate(data), np.cumsum(np.concatenate([[0], *sizes])))


def _common_context(records: ExampleRecords, side: str, held: Int64s, wanted: int | None) -> int:
    needed = int(held[0] if wanted is None else wanted)
    if (bad := first_true(held < needed)) is not None:
        raise DataError(
            f"example {records.key(bad)}: has a {side} context of {held[bad]}, "
            f"but {needed} is needed"
        )
    return needed


def _check_dimension(records: ExampleRecords, what: str, held: Int64s, wanted: int) -> None:
    if (bad := first_true(held != wanted)) is not None:
        raise DataError(
            f"example {records.key(bad)}: has {what} of dimension {held[bad]}, "
            f"but {wanted} is expected"
        )


def _check_labels(batch: DecodedFrames, num_pdfs: int | None) -> None:
    labels = batch.labels
    faulty = (labels.labels < 0) | ~np.isfinite(labels.weights)
    if num_pdfs is not None:
        faulty |= labels.labels >= num_pdfs
    if (entry := first_true(faulty)) is not None:
        row = int(np.searchsorted(labels.bounds, entry, "right")) - 1
        with located(f"example {batch.key(row)}"):
            labels.frames(row, row + 1).check_labels(num_pdfs)


@kernel
def _decode(
    data: Bytes, layouts: Layouts, left: int, whole: Float32s, inputs: Float32s, vectors: Float32s
) -> int:
    """Returns the first example with a value that is not finite, or -1."""
    _, window, columns = inputs.shape
    flat_whole, flat_inputs = whole.reshape(whole.size), inputs.reshape(inputs.size)
    size = window * columns
    row = 0
    for record in range(len(layouts)):
        layout = layouts[record]
        decompress_into(layout["form"], data, layout["matrix_at"], whole[: layout["rows"]])
        finite = True
        for frame in range(layout["frames"]):
            source = flat_whole[(layout["left_context"] - left + frame) * columns :]
            target = flat_inputs[row * size :]
            for i in range(size):
                target[i] = source[i]
                finite &= abs(source[i]) < np.inf
            for i in range(vectors.shape[1]):
                vectors[row, i] = load_float32(data, layout["speaker_at"] + 4 * i)
                finite &= abs(vectors[row, i]) < np.inf
            row += 1
        if not finite:
            return record
    return -1
