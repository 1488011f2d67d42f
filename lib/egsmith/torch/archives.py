"""Datasets over archives of nnet2, nnet3 and discriminative examples."""

import functools
from collections.abc import Iterable, Iterator
from typing import Unpack

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.discriminative.example import DiscriminativeExample
from egsmith.examples.frames.batches import FrameDecoder, regrouped
from egsmith.examples.nnet3.codec import lay_out
from egsmith.examples.nnet3.editing import edited
from egsmith.examples.nnet3.example import Nnet3Example
from egsmith.examples.nnet3.merging import batched, group_by_structure
from egsmith.examples.nnet3.options import EditOptions
from egsmith.examples.nnet3.stacking import merge_records
from egsmith.io.blocks import RecordBlock
from egsmith.io.sparse import SparseMatrix
from egsmith.io.tables import table_name
from egsmith.products.discriminative.format import FORMAT as DISCRIMINATIVE_FORMAT
from egsmith.products.frames.format import FORMAT as FRAMES_FORMAT
from egsmith.products.nnet3.format import FORMAT as NNET3_FORMAT
from egsmith.torch.archive_dataset import ArchiveDataset
from egsmith.torch.batches import FrameBatch, Nnet3Batch, SequenceBatch, padded_labels
from egsmith.torch.epochs import Share
from egsmith.torch.kaldi_indexes import IndexTables
from egsmith.torch.made_for import MadeFor, read_made_for
from egsmith.torch.options import Context, Reading
from egsmith.torch.packing import RecordClass
from egsmith.torch.resuming import Identity
from egsmith.torch.sources import Archives, file_of, is_command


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


class DiscriminativeExamples(ArchiveDataset[SequenceBatch]):
    """Minibatches for `SequenceLoss`. Context and speaker vectors are as in `FrameExamples`."""

    _format = DISCRIMINATIVE_FORMAT

    def __init__(
        self,
        archives: Archives,
        *,
        left_context: int | None = None,
        right_context: int | None = None,
        **reading: Unpack[Reading],
    ) -> None:
        super().__init__(archives, {"batch_size": 4, "buffer_size": 500, **reading})
        self._context = Context(left_context=left_context, right_context=right_context)
        read = functools.cache(read_made_for)
        self._made_for = {
            table_name(each): MadeFor() if is_command(each) else read(file_of(each).parent)
            for each in self._specifiers
        }

    def _identity(self) -> Identity:
        return super()._identity() | vars(self._context)

    def _batches(self, share: Share) -> Iterator[SequenceBatch]:
        left, right = self._context.left_context, self._context.right_context
        dim = None
        for name, blocks in self._tables(share):
            for block in regrouped(blocks, self._options.batch_size):
                # The first minibatch is always decoded, as it gives the default context.
                if dim is not None and share.skip.takes():
                    continue
                names, examples, inputs = [], [], []
                for key, encoded in block.items():
                    names.append(f"{name}: example {key}")
                    with located(names[-1]):
                        example = self._format.codec.decode(encoded)
                        left = example.left_context if left is None else left
                        right = example.right_context if right is None else right
                        inputs.append(_network_input(example, left, right, dim))
                    dim = inputs[-1].shape[1]
                    examples.append(example)
                yield _sequence_batch(names, examples, inputs, self._made_for[name])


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


def _network_input(
    example: DiscriminativeExample, left: int, right: int, dim: int | None
) -> Float32s:
    if example.left_context < left or example.right_context < right:
        raise DataError(
            f"has a context of {example.left_context} and {example.right_context}, "
            f"but {left} and {right} are needed"
        )
    first = example.left_context - left
    inputs = example.inputs()[first : example.left_context + example.num_frames + right]
    if dim is not None and inputs.shape[1] != dim:
        raise DataError(f"has input of dimension {inputs.shape[1]}, but others have {dim}")
    if not np.isfinite(inputs).all():
        raise DataError("has input that is NaN or infinite")
    return inputs


def _sequence_batch(
    names: list[str],
    examples: list[DiscriminativeExample],
    inputs: list[Float32s],
    made_for: MadeFor,
) -> SequenceBatch:
    alignments = [torch.from_numpy(example.alignment.astype(np.int64)) for example in examples]
    return SequenceBatch(
        pad_sequence([torch.tensor(rows, device="cpu") for rows in inputs], batch_first=True),
        torch.tensor([example.num_frames for example in examples], device="cpu"),
        torch.tensor([example.weight for example in examples], dtype=torch.float32, device="cpu"),
        pad_sequence(alignments, batch_first=True),
        [example.lattice for example in examples],
        names,
        made_for,
    )
