"""Datasets over archives of nnet2 and nnet3 examples."""

from collections.abc import Iterable, Iterator
from typing import Unpack

import numpy as np
import torch

from egsmith.arrays import Int64s
from egsmith.errors import DataError, located
from egsmith.examples.frames.batches import FrameDecoder, regrouped
from egsmith.examples.nnet3.codec import lay_out
from egsmith.examples.nnet3.editing import edited
from egsmith.examples.nnet3.example import Nnet3Example
from egsmith.examples.nnet3.merging import batched, group_by_structure
from egsmith.examples.nnet3.options import EditOptions
from egsmith.examples.nnet3.stacking import merge_records
from egsmith.io.blocks import RecordBlock
from egsmith.io.sparse import SparseMatrix
from egsmith.products.frames.format import FORMAT as FRAMES_FORMAT
from egsmith.products.nnet3.format import FORMAT as NNET3_FORMAT
from egsmith.torch.archive_dataset import ArchiveDataset
from egsmith.torch.batches import FrameBatch, Nnet3Batch, padded_labels
from egsmith.torch.epochs import Share
from egsmith.torch.kaldi_indexes import IndexTables
from egsmith.torch.options import Context, Reading
from egsmith.torch.packing import RecordClass
from egsmith.torch.resuming import Identity
from egsmith.torch.sources import Archives


class FrameExamples(ArchiveDataset[FrameBatch]):
    """Minibatches of nnet2 examples, with a row for each labelled frame.

    Context beyond what is asked for is dropped, and less is an error. It defaults to that of the
    first example read. A speaker vector is appended to every frame of its example.
    """

    _format = FRAMES_FORMAT

    def __init__(
        self,
        archives: Archives,
        *,
        left_context: int | None = None,
        right_context: int | None = None,
        **reading: Unpack[Reading],
    ) -> None:
        super().__init__(archives, reading)
        self._context = Context(left_context=left_context, right_context=right_context)

    def _identity(self) -> Identity:
        return super()._identity() | vars(self._context)

    def _batches(self, share: Share) -> Iterator[FrameBatch]:
        decoder = FrameDecoder(self._context.left_context, self._context.right_context)
        for name, blocks in self._tables(share):
            for block in regrouped(blocks, self._options.batch_size):
                # The first minibatch is always decoded, as it gives the default context.
                if decoder.dimensions is not None and share.skip.takes():
                    continue
                with located(name):
                    batch = decoder.decode(block)
                labels = batch.labels
                starts, ends = labels.bounds[:-1], labels.bounds[1:]
                yield FrameBatch(
                    torch.from_numpy(batch.network_inputs()),
                    padded_labels(starts, ends, labels.labels, labels.weights),
                )


class Nnet3Examples(ArchiveDataset[Nnet3Batch]):
    """Minibatches of nnet3 examples of one structure. Left-over examples make smaller ones."""

    _format = NNET3_FORMAT

    def __init__(self, archives: Archives, **reading: Unpack[Reading]) -> None:
        super().__init__(archives, {"batch_size": 64, "buffer_size": 20_000, **reading})

    def _batches(self, share: Share) -> Iterator[Nnet3Batch]:
        sizes = f"1:{self._options.batch_size}"
        for name, blocks in self._tables(share):
            for key, structure, records in batched(blocks, sizes, name, lay_out):
                if share.skip.takes():
                    continue
                # The key ends in the number of examples, as in Kaldi.
                with located(f"{name}: minibatch {key}"):
                    merged = merge_records(records, structure)
                    batch = _nnet3_batch(merged, int(key.rpartition("-")[2]))
                yield batch

    def _classify(self, block: RecordBlock) -> Iterable[tuple[RecordClass, Int64s]]:
        groups = group_by_structure(lay_out(block))
        return [(RecordClass(structure), records) for structure, records in groups.items()]

    def _edited(
        self, blocks: Iterable[RecordBlock], tables: IndexTables, name: str
    ) -> Iterator[RecordBlock]:
        return edited(blocks, EditOptions(weights=tables.weights, outputs=tables.outputs), name)


def _nnet3_batch(merged: Nnet3Example, size: int) -> Nnet3Batch:
    batch = Nnet3Batch({}, {}, {})
    for io in merged.io:
        matrix = io.matrix
        rows = len(io.indexes) // size
        batch.indexes[io.name] = torch.from_numpy(io.indexes[:rows].astype(np.int64))
        if isinstance(matrix, SparseMatrix):
            values = matrix.values
            starts, ends = matrix.bounds[:-1].reshape(size, -1), matrix.bounds[1:].reshape(size, -1)
            batch.labels[io.name] = padded_labels(starts, ends, matrix.columns, values)
        else:
            values = io.to_dense()
            batch.features[io.name] = torch.from_numpy(values.reshape(size, rows, -1))
        if not np.isfinite(values).all():
            raise DataError(f"{io.name} has a value that is NaN or infinite")
    return batch
