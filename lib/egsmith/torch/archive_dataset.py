"""What the datasets over archives share: which records a worker reads, and in what order."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.digests import short_digest
from egsmith.errors import DataError
from egsmith.io.blocks import RecordBlock
from egsmith.io.formats import Format
from egsmith.io.options import ShuffleOptions
from egsmith.io.streams import shuffled
from egsmith.io.tables import table_name
from egsmith.randomness import derive_key
from egsmith.torch.epochs import Batch, EpochDataset, LeftOut, Share
from egsmith.torch.kaldi_indexes import IndexTables, find_tables
from egsmith.torch.packing import RecordClass, packed_sizes
from egsmith.torch.record_counts import RecordCounts
from egsmith.torch.resuming import Identity
from egsmith.torch.sources import (
    Archives,
    empty_error,
    find_specifiers,
    is_command,
    portions,
    records_at,
    records_where,
    sample_digest,
)

_Selection = Callable[[Iterable[RecordBlock]], Iterator[RecordBlock]]
_CODES_AT_ONCE = 1 << 16


class ArchiveDataset(EpochDataset[Batch]):
    """A subclass names its `_format`, and makes minibatches of what `_tables` yields.

    No minibatch spans two archives, so every fault is reported with its file. The minibatches must
    be those that `packed` makes of the classes from `_classify`.
    """

    _format: ClassVar[Format]

    def __init__(self, archives: Archives, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._specifiers = find_specifiers(archives, self._format.stem)
        # Found now, so that a table that goes missing later is an error.
        self._index_tables = {each: find_tables(each) for each in self._specifiers}
        self._digest = short_digest(list(map(sample_digest, self._specifiers)))
        if self._options.equal_batches:
            _ = self._record_counts  # Counted now, so that workers inherit the counts.

    def left_out(self, num_workers: int = 0) -> LeftOut:
        """What the epoch last set or begun leaves out, if each DataLoader has `num_workers`."""
        self._record_counts.check_sizes()
        return super().left_out(num_workers)

    def _identity(self) -> Identity:
        return super()._identity() | {
            "number of archives": len(self._specifiers),
            "digest of the archives": self._digest,
        }

    @cached_property
    def _record_counts(self) -> RecordCounts:
        return RecordCounts(self._specifiers, self._read, self._classify)

    def _read(self, specifier: str) -> Iterator[RecordBlock]:
        """A table's records, with any weights and outputs that lie beside its index."""
        is_empty = True
        blocks = self._format.read_blocks(specifier)
        if any(tables := self._index_tables[specifier]):
            blocks = self._all_edited(blocks, tables, table_name(specifier))
        for block in blocks:
            is_empty = False
            yield block
        if is_empty:
            raise empty_error(specifier)

    def _all_edited(
        self, blocks: Iterable[RecordBlock], tables: IndexTables, name: str
    ) -> Iterator[RecordBlock]:
        """The copy commands skip an example that a table lacks, as Kaldi's do."""
        lengths: list[int] = []

        def measured() -> Iterator[RecordBlock]:
            for block in blocks:
                lengths.append(len(block))
                yield block

        for block in self._edited(measured(), tables, name):
            if len(block) != lengths.pop():
                raise DataError(f"{name}: some of its examples have no weight or output beside it")
            yield block

    def _edited(
        self, blocks: Iterable[RecordBlock], tables: IndexTables, name: str
    ) -> Iterator[RecordBlock]:
        """A block for each of `blocks`."""
        raise DataError(f"{name}: has weights or outputs, which {self._format.plural} cannot take")

    def _classify(self, block: RecordBlock) -> Iterable[tuple[RecordClass, Int64s]]:
        """Each class of records in a block, with their numbers."""
        return [(RecordClass(), np.arange(len(block)))]

    def _tables(self, share: Share) -> Iterator[tuple[str, Iterator[RecordBlock]]]:
        """The name of each archive that a worker reads, and the worker's records from it."""
        is_counted = self._options.equal_batches
        if is_counted:
            self._record_counts.check_sizes()
        for number, select in self._selections(share):
            specifier = self._specifiers[number]
            blocks = self._read(specifier)
            if is_counted:
                blocks = self._record_counts.checked(number, blocks)
            yield table_name(specifier), self._in_order(select(blocks), share, number)

    def _batch_sizes(self, share: Share) -> list[int]:
        sizes = []
        for number, select in self._selections(share):
            # Stand-ins for the records are chosen and shuffled as the records will be.
            blocks = select(_as_records(self._record_counts.codes(number)))
            if self._record_counts.is_mixed(number):
                blocks = self._in_order(blocks, share, number)
            codes = np.concatenate([np.empty(0, np.uint8), *(block.data for block in blocks)])
            sizes += packed_sizes(
                self._record_counts.classes, codes.view(np.int32), self._options.batch_size
            )
        return sizes

    def _selections(self, share: Share) -> Iterator[tuple[int, _Selection]]:
        """The number of each archive that a worker reads, and what picks out its own records."""
        shuffle = self._options.shuffle
        if self._options.equal_batches:
            batch_size = self._options.batch_size
            for number, is_chosen in self._record_counts.portions(
                share, batch_size, shuffle=shuffle
            ):
                yield number, partial(records_where, is_chosen=is_chosen)
        else:
            for number, places in portions(len(self._specifiers), share, shuffle=shuffle):
                key = derive_key(share.key, number)
                by_value = is_command(self._specifiers[number])
                yield number, partial(records_at, places=places, key=key, by_value=by_value)

    def _in_order(
        self, blocks: Iterator[RecordBlock], share: Share, number: int
    ) -> Iterator[RecordBlock]:
        if not self._options.shuffle:
            return blocks
        # The order of merged records decides the number of minibatches, which other ranks predict.
        is_predicted = self._options.equal_batches and self._record_counts.has_merged
        key = share.key if is_predicted else share.seeded_key
        seed = derive_key(derive_key(key, number), share.index)
        return shuffled(blocks, ShuffleOptions(buffer_size=self._options.buffer_size, srand=seed))


def _as_records(codes: Int32s) -> Iterator[RecordBlock]:
    """Blocks in which each code is a record of four bytes."""
    for first in range(0, len(codes), _CODES_AT_ONCE):
        data = codes[first : first + _CODES_AT_ONCE].view(np.uint8)
        yield RecordBlock(data, np.arange(0, len(data) + 1, 4))
