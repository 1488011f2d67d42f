"""The dataset over archives of chain examples."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple, Unpack

import numpy as np
import torch

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import DataError, OptionError, located
from egsmith.examples.chain import wire
from egsmith.examples.chain.codec import lay_out
from egsmith.examples.chain.editing import ChainEditOptions, edited
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.layout import (
    FRAMES,
    GRAPHS_END,
    IS_CONSTRAINED,
    POSITION,
    SEQUENCES,
    SUPERVISION_END,
    ChainLayout,
    scan_examples,
)
from egsmith.examples.chain.merging import lay_out_by_language, merge_inputs
from egsmith.examples.nnet3.layout import COLUMNS
from egsmith.examples.nnet3.merging import group_by_structure
from egsmith.io.blocks import RecordBlock
from egsmith.products.chain.format import FORMAT
from egsmith.torch.archive_dataset import ArchiveDataset
from egsmith.torch.batches import ChainBatch
from egsmith.torch.chain_windows import Windows, find_windows
from egsmith.torch.epochs import Share
from egsmith.torch.kaldi_indexes import IndexTables
from egsmith.torch.options import Context, Reading
from egsmith.torch.packing import RecordClass, packed
from egsmith.torch.resuming import Identity
from egsmith.torch.sources import Archives

_find_windows = functools.lru_cache(maxsize=256)(find_windows)


class _Record(NamedTuple):
    windows: Windows
    data: bytes


class ChainExamples(ArchiveDataset[ChainBatch]):
    """Minibatches of chain examples of one shape. Left-over examples make smaller ones.

    Context beyond what is asked for is dropped, and less is an error. By default each example
    keeps its own. With `frame_shifts`, epoch e has the inputs that Kaldi's `--frame-shift` of
    e mod the subsampling factor would give, in the same shapes. A merged record counts as its
    sequences and stays whole, even if they are more than `batch_size`.
    """

    _format = FORMAT

    def __init__(
        self,
        archives: Archives,
        *,
        left_context: int | None = None,
        right_context: int | None = None,
        frame_shifts: bool = True,
        **reading: Unpack[Reading],
    ) -> None:
        if not isinstance(frame_shifts, bool):
            raise OptionError(f"frame-shifts must be True or False, not {frame_shifts!r}")
        self._context = Context(left_context=left_context, right_context=right_context)
        self._frame_shifts = frame_shifts
        super().__init__(archives, {"batch_size": 64, "buffer_size": 5_000, **reading})

    def _identity(self) -> Identity:
        return super()._identity() | vars(self._context) | {"frame_shifts": self._frame_shifts}

    def _batches(self, share: Share) -> Iterator[ChainBatch]:
        for name, blocks in self._tables(share):
            records = self._records(name, blocks, share.epoch)
            for minibatch in packed(records, self._options.batch_size):
                if not share.skip.takes():
                    yield _chain_batch(name, minibatch)

    def _classify(self, block: RecordBlock) -> Iterable[tuple[RecordClass, Int64s]]:
        found = self._windows(lay_out(block), epoch=0)
        return [(windows.record_class, records) for windows, records in found]

    def _edited(
        self, blocks: Iterable[RecordBlock], tables: IndexTables, name: str
    ) -> Iterator[RecordBlock]:
        options = ChainEditOptions(weights=tables.weights, outputs=tables.outputs)
        for block in edited(blocks, options, name):
            if tables.has_languages and len(block):
                with located(name):
                    layout = lay_out_by_language(block)
                block = RecordBlock(layout.data, layout.bounds)
            yield block

    def _records(
        self, name: str, blocks: Iterable[RecordBlock], epoch: int
    ) -> Iterator[tuple[RecordClass, _Record]]:
        for block in blocks:
            with located(name):
                layout = lay_out(block)
                found = list(self._windows(layout, epoch))
            by_record = {n: windows for windows, records in found for n in records.tolist()}
            for number, (start, end) in enumerate(itertools.pairwise(layout.bounds.tolist())):
                windows = by_record[number]
                yield windows.record_class, _Record(windows, layout.data[start:end].tobytes())

    def _windows(self, layout: ChainLayout, epoch: int) -> Iterator[tuple[Windows, Int64s]]:
        """Each way of cutting, with the numbers of its records."""
        shifted_epoch = epoch if self._frame_shifts else None
        num_inputs = np.bincount(layout.owners()[~layout.is_output()])
        for structure, alike in group_by_structure(layout).items():
            # A structure does not say where its outputs start.
            for count in set(num_inputs[alike].tolist()):
                records = alike[num_inputs[alike] == count]
                inputs, outputs = structure[:count], structure[count:]
                with located(f"example {layout.key(records[0])}"):
                    windows = _find_windows(inputs, outputs, self._context, shifted_epoch)
                yield windows, records


def _chain_batch(archive: str, records: list[_Record]) -> ChainBatch:
    shape = records[0].windows
    features: dict[str, list[Float32s]] = {io.name: [] for io in shape.inputs}
    weights: dict[str, list[Float32s]] = {io.name: [] for io in shape.outputs}
    batch = ChainBatch({}, {name: [] for name in weights}, {}, {}, [])
    for windows, run in itertools.groupby(records, attrgetter("windows")):
        layout = scan_examples(RecordBlock.join([record.data for record in run]).data)
        names = _example_names(archive, layout, windows.sequences)
        batch.names.extend(names)
        for name, values in _features(layout, windows, names):
            features[name].append(values)
        outputs = zip(itertools.cycle(weights), layout.outputs().tolist(), _supervisions(layout))
        for name, output, supervision in outputs:
            batch.supervisions[name].append(supervision)
            weights[name].append(_deriv_weights(layout, output, supervision))
    for tensors, pieces in ((batch.features, features), (batch.deriv_weights, weights)):
        for name, arrays in pieces.items():
            joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
            tensors[name] = torch.from_numpy(np.ascontiguousarray(joined))
    for io in (*shape.inputs, *shape.outputs):
        batch.indexes[io.name] = torch.from_numpy(io.indexes.astype(np.int64))
    return batch


def _example_names(archive: str, layout: ChainLayout, sequences: int) -> list[str]:
    names = [f"{archive}: example {layout.key(record)}" for record in range(len(layout))]
    if sequences == 1:
        return names
    return [f"{name}, sequence {n}" for name in names for n in range(sequences)]


def _features(
    layout: ChainLayout, windows: Windows, names: list[str]
) -> Iterator[tuple[str, Float32s]]:
    """Each input, as examples x rows x dimension."""
    for io in merge_inputs(layout, windows.stored_inputs):
        stored = io.to_dense()
        # Rows outside the window count too, so that no fault waits for a later epoch.
        if not (is_finite := np.isfinite(stored)).all():
            example = io.indexes[is_finite.all(axis=1).argmin(), 0]
            raise DataError(f"{names[example]}: {io.name} has a value that is NaN or infinite")
        cut = stored.reshape(len(layout), -1, io.dim).take(windows.rows[io.name], axis=1)
        yield io.name, cut.reshape(len(names), -1, io.dim)


def _supervisions(layout: ChainLayout) -> Iterator[Supervision]:
    """That of each output."""
    outputs = layout.outputs()
    graphs = map(layout.graph, layout.graph_table()[:, POSITION].tolist())
    rows = layout.ios[outputs].tolist()
    for row, weight in zip(rows, layout.weights(outputs).tolist(), strict=True):
        sequences, frames, is_constrained = row[SEQUENCES], row[FRAMES], bool(row[IS_CONSTRAINED])
        own = tuple(itertools.islice(graphs, 1 if is_constrained else sequences))
        end = row[SUPERVISION_END] - len(wire.SUPERVISION_END)
        pdfs = None
        if end - row[GRAPHS_END] > len(wire.UNCONSTRAINED_END):
            pdfs = layout.data[end - 4 * sequences * frames : end].copy().view(np.int32)
        yield Supervision(own, frames, row[COLUMNS], is_constrained, sequences, weight, pdfs)


def _deriv_weights(layout: ChainLayout, output: int, supervision: Supervision) -> Float32s:
    """Sequences x frames. They are stored one time after another."""
    shape = supervision.frames_per_sequence, supervision.num_sequences
    stored = layout.deriv_weights(output)
    return (stored.reshape(shape) if len(stored) else np.ones(shape, np.float32)).T
