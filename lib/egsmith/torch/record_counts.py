"""Counting the records of archives, so that an epoch can be divided into equal minibatches."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from egsmith.arrays import Bools, Int32s, Int64s
from egsmith.errors import DataError, located
from egsmith.io.blocks import RecordBlock
from egsmith.io.formats import BlockReader
from egsmith.io.tables import table_name
from egsmith.randomness import derive_key, permutation
from egsmith.torch.epochs import Share
from egsmith.torch.packing import RecordClass
from egsmith.torch.sources import archive_order, file_of, is_command

Classifier: TypeAlias = Callable[[RecordBlock], Iterable[tuple[RecordClass, Int64s]]]
"""Gives each class in a block, with the numbers of its records."""

# A share may end inside a minibatch, so lengths are in such parts of one.
_PARTS = 1 << 32


@dataclass(frozen=True)
class _Archive:
    specifier: str
    file_size: int | None
    checksum: int
    counts: dict[int, int]
    """The number of records with each class's code."""
    codes: NDArray[Any] | None
    """That of each record, in the smallest type. None unless they differ."""

    def __len__(self) -> int:
        return sum(self.counts.values())


class RecordCounts:
    """One pass over the archives. It keeps a byte or two for a record, if an archive has a mix."""

    def __init__(self, specifiers: Iterable[str], read: BlockReader, classify: Classifier) -> None:
        self._codes: dict[RecordClass, int] = {}
        self._archives = [self._count(specifier, read, classify) for specifier in specifiers]
        self.classes = list(self._codes)
        self.has_merged = any(each.examples > 1 for each in self.classes)

    def is_mixed(self, number: int) -> bool:
        """Whether an archive has records of several classes."""
        return len(self._archives[number].counts) > 1

    def codes(self, number: int) -> Int32s:
        """For each record of an archive, the place of its class in `classes`."""
        archive = self._archives[number]
        if archive.codes is not None:
            return archive.codes.astype(np.int32)
        return np.full(len(archive), min(archive.counts, default=0), np.int32)

    def portions(
        self, share: Share, batch_size: int, *, shuffle: bool
    ) -> Iterator[tuple[int, Bools | None]]:
        """The archives that a worker reads, each with the records that are its own (None: all).

        The archives lie end to end, and in each the classes do. Each class is as long as the
        minibatches that it fills or starts. So equal shares have nearly equal numbers of
        minibatches, however many of those are left-overs.
        """
        lengths = [self._lengths(archive, batch_size) for archive in self._archives]
        if _total(lengths) < share.ranks * _PARTS:
            # With fewer minibatches than ranks, some shares would lie inside one record.
            lengths = [self._lengths(archive, 1) for archive in self._archives]
        start, end = share.of(_total(lengths))
        for number in archive_order(len(lengths), share, shuffle=shuffle):
            length = sum(lengths[number].values())
            if start <= 0 < length <= end:
                yield number, None
            elif max(start, 0) < min(end, length):
                key = derive_key(share.key, "records", number) if shuffle else None
                yield number, self._records_between(number, lengths[number], start, end, key)
            start -= length
            end -= length

    def check_sizes(self) -> None:
        """Any rank can see this much without reading, so that all stop, and none waits."""
        for archive in self._archives:
            if _file_size(archive.specifier) != archive.file_size:
                raise _changed(archive)

    def checked(self, number: int, blocks: Iterable[RecordBlock]) -> Iterator[RecordBlock]:
        """An archive's blocks, if they are the ones that were counted."""
        archive = self._archives[number]
        remaining, checksum = len(archive), 0
        for block in blocks:
            remaining -= len(block)
            if remaining < 0:
                break
            checksum = crc32(block.data.data, checksum)
            yield block
        if remaining or checksum != archive.checksum:
            raise _changed(archive)

    def _count(self, specifier: str, read: BlockReader, classify: Classifier) -> _Archive:
        file_size, checksum = _file_size(specifier), 0
        pieces = [np.empty(0, np.uint8)]
        for block in read(specifier):
            checksum = crc32(block.data.data, checksum)
            codes = np.empty(len(block), np.int64)
            with located(table_name(specifier)):
                for record_class, records in classify(block):
                    codes[records] = self._codes.setdefault(record_class, len(self._codes))
            pieces.append(codes.astype(np.min_scalar_type(len(self._codes))))
        joined = np.concatenate(pieces)
        present, numbers = np.unique(joined, return_counts=True)
        counts = dict(zip(present.tolist(), numbers.tolist(), strict=True))
        return _Archive(specifier, file_size, checksum, counts, joined if len(counts) > 1 else None)

    def _lengths(self, archive: _Archive, batch_size: int) -> dict[int, int]:
        lengths = {}
        for code, count in archive.counts.items():
            records_in_a_minibatch = max(1, batch_size // self.classes[code].examples)
            lengths[code] = _PARTS * -(-count // records_in_a_minibatch)
        return lengths

    def _records_between(
        self, number: int, lengths: dict[int, int], start: int, end: int, key: int | None
    ) -> Bools:
        """`start` and `end` count from the archive's beginning. A `key` shuffles its layout."""
        codes = self.codes(number)
        chosen = np.zeros(len(codes), np.bool_)
        order = _ordered(np.array(list(lengths)), key, "classes").tolist()
        ends = itertools.accumulate(lengths[code] for code in order)
        for code, class_end in zip(order, ends, strict=True):
            length = lengths[code]
            first, last = (min(max(at - class_end + length, 0), length) for at in (start, end))
            if first < last:
                records = _ordered(np.flatnonzero(codes == code), key, code)
                count = len(records)
                chosen[records[count * first // length : count * last // length]] = True
        return chosen


def _total(lengths: list[dict[int, int]]) -> int:
    return sum(sum(archive.values()) for archive in lengths)


def _ordered(values: Int64s, key: int | None, label: str | int) -> Int64s:
    return values if key is None else values[permutation(derive_key(key, label), len(values))]


def _file_size(specifier: str) -> int | None:
    """None for a command, or for a file that is gone."""
    try:
        return file_of(specifier).stat().st_size
    except OSError:
        return None


def _changed(archive: _Archive) -> DataError:
    advice = "make the dataset again"
    if is_command(archive.specifier):
        advice = "with equal_batches, a command must always give the same records in the same order"
    return DataError(
        f"{table_name(archive.specifier)}: has changed since its {len(archive)} records were "
        f"counted; {advice}"
    )
