"""What the datasets over chain and nnet3 discriminative examples share: inputs cut to a context."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from egsmith.arrays import Bytes, Float32s, Int64s
from egsmith.errors import DataError, OptionError, located
from egsmith.examples.nnet3.merging import group_by_structure
from egsmith.examples.nnet3.sequence_layout import SequenceLayout
from egsmith.examples.nnet3.sequences import S
from egsmith.io.blocks import RecordBlock
from egsmith.torch.archive_dataset import ArchiveDataset
from egsmith.torch.chain_windows import Windows, find_windows
from egsmith.torch.epochs import Batch, Share
from egsmith.torch.options import Context
from egsmith.torch.packing import RecordClass, packed
from egsmith.torch.resuming import Identity
from egsmith.torch.sources import Archives

L = TypeVar("L", bound=SequenceLayout)

_find_windows = functools.lru_cache(maxsize=256)(find_windows)


class Record(NamedTuple):
    windows: Windows
    data: bytes


class WindowedDataset(ArchiveDataset[Batch]):
    """A subclass has a `_lay_out` for its records, and hands `_minibatches` to `stacked`."""

    _lay_out: Callable[[RecordBlock], SequenceLayout]

    def __init__(
        self, archives: Archives, context: Context, frame_shifts: bool, options: Mapping[str, Any]
    ) -> None:
        if not isinstance(frame_shifts, bool):
            raise OptionError(f"frame-shifts must be True or False, not {frame_shifts!r}")
        self._context = context
        self._frame_shifts = frame_shifts
        super().__init__(archives, options)

    def _identity(self) -> Identity:
        return super()._identity() | vars(self._context)

    def _minibatches(
        self, name: str, blocks: Iterable[RecordBlock], share: Share
    ) -> Iterator[list[Record]]:
        """The records of each minibatch of one archive, less those that resuming skips."""
        for records in packed(self._records(name, blocks, share.epoch), self._options.batch_size):
            if not share.skip.takes():
                yield records

    def _classify(self, block: RecordBlock) -> Iterable[tuple[RecordClass, Int64s]]:
        found = self._windows(self._lay_out(block), epoch=0)
        return [(windows.record_class, records) for windows, records in found]

    def _records(
        self, name: str, blocks: Iterable[RecordBlock], epoch: int
    ) -> Iterator[tuple[RecordClass, Record]]:
        for block in blocks:
            with located(name):
                layout = self._lay_out(block)
                found = list(self._windows(layout, epoch))
            by_record = {n: windows for windows, records in found for n in records.tolist()}
            for number, (start, end) in enumerate(itertools.pairwise(layout.bounds.tolist())):
                windows = by_record[number]
                yield windows.record_class, Record(windows, layout.data[start:end].tobytes())

    def _windows(self, layout: SequenceLayout, epoch: int) -> Iterator[tuple[Windows, Int64s]]:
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


def stacked(
    archive: str,
    records: list[Record],
    scan: Callable[[Bytes], L],
    read_outputs: Callable[[L], Iterable[tuple[S, Float32s]]],
) -> tuple[dict[str, Tensor], dict[str, list[S]], dict[str, Tensor], dict[str, Tensor], list[str]]:
    """A minibatch's features, supervisions, derivative weights, indexes and names.

    `read_outputs` gives the supervision and the stored derivative weights of each output.
    """
    shape = records[0].windows
    features: dict[str, list[Float32s]] = {io.name: [] for io in shape.inputs}
    weights: dict[str, list[Float32s]] = {io.name: [] for io in shape.outputs}
    supervisions: dict[str, list[S]] = {name: [] for name in weights}
    all_names = []
    for windows, run in itertools.groupby(records, attrgetter("windows")):
        layout = scan(RecordBlock.join([record.data for record in run]).data)
        names = _example_names(archive, layout, windows.sequences)
        all_names += names
        for name, values in _features(layout, windows, names):
            features[name].append(values)
        for name, (supervision, stored) in zip(itertools.cycle(weights), read_outputs(layout)):
            supervisions[name].append(supervision)
            # They are stored one time after another.
            size = supervision.frames_per_sequence, supervision.num_sequences
            weights[name].append(
                (stored.reshape(size) if len(stored) else np.ones(size, np.float32)).T
            )
    parts = (*shape.inputs, *shape.outputs)
    indexes = {io.name: torch.from_numpy(io.indexes.astype(np.int64)) for io in parts}
    return _joined(features), supervisions, _joined(weights), indexes, all_names


def _joined(pieces: dict[str, list[Float32s]]) -> dict[str, Tensor]:
    tensors = {}
    for name, arrays in pieces.items():
        joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
        tensors[name] = torch.from_numpy(np.ascontiguousarray(joined))
    return tensors


def _example_names(archive: str, layout: SequenceLayout, sequences: int) -> list[str]:
    names = [f"{archive}: example {layout.key(record)}" for record in range(len(layout))]
    if sequences == 1:
        return names
    return [f"{name}, sequence {n}" for name in names for n in range(sequences)]


def _features(
    layout: SequenceLayout, windows: Windows, names: list[str]
) -> Iterator[tuple[str, Float32s]]:
    """Each input, as examples x rows x dimension."""
    for io in layout.merged_inputs(windows.stored_inputs):
        stored = io.to_dense()
        # Rows outside the window count too, so that no fault waits for a later epoch.
        if not (is_finite := np.isfinite(stored)).all():
            example = io.indexes[is_finite.all(axis=1).argmin(), 0]
            raise DataError(f"{names[example]}: {io.name} has a value that is NaN or infinite")
        cut = stored.reshape(len(layout), -1, io.dim).take(windows.rows[io.name], axis=1)
        yield io.name, cut.reshape(len(names), -1, io.dim)
