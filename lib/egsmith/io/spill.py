"""Shuffling out of core, by sorting: each record is given its place in the final order.

A job spills its records to one file as sorted runs, each grouped by destination, with an index. A
destination is an archive or, if those are few, a part of one. It then reads its ranges from each
job's file. In the file, a range is the records' places (int64), their sizes (int64) and their
bytes. A record of size 0 was dropped. The index has the CRC-32 of each range.
"""

import contextlib
import io
import mmap
import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from egsmith.arrays import Bytes, Int64s
from egsmith.errors import DataError
from egsmith.io.blocks import RecordBlock
from egsmith.io.closing import Closable
from egsmith.io.sinks import Sink, write_file
from egsmith.io.streams import gather_in_blocks

# A run is long enough for its ranges to be read quickly. More would only cost fresh memory.
_RANGE_BYTES, _LEAST_RUN_BYTES, _MOST_RUN_BYTES = 1 << 18, 1 << 23, 1 << 27
_MAGIC = b"egsmith spill 2\n"
_RANGE = np.dtype([(name, "<i8") for name in ("part", "offset", "count", "size", "checksum")])


@dataclass(frozen=True)
class Archives:
    """`records` places in a row, cut into `count` archives whose sizes differ by one at most."""

    records: int
    count: int

    def start(self, archive: int) -> int:
        """The first place of an archive, counting archives from 0."""
        return self.records * archive // self.count

    def of(self, places: Int64s) -> Int64s:
        starts = np.array([self.start(archive) for archive in range(self.count)])
        return np.searchsorted(starts, places, side="right") - 1

    def parts(self) -> "Archives":
        """Each archive cut evenly, as far as runs of the least length allow. It saves memory."""
        each = max(1, _LEAST_RUN_BYTES // _RANGE_BYTES // self.count)
        return Archives(self.records, self.count * each)

    def share(self, job: int, jobs: int) -> range:
        """The archives that job `job` (from 1) writes."""
        return range(self.count * (job - 1) // jobs, self.count * job // jobs)


def index_of(spill: Path) -> Path:
    return spill.with_suffix(".npy")


class SpillWriter(Closable):
    """Use it as a context: the file and its index appear at the end."""

    def __init__(self, path: Path, archives: Archives, run_bytes: int | None = None) -> None:
        self._path = path
        self._parts = archives.parts()
        usual = min(max(archives.count * _RANGE_BYTES, _LEAST_RUN_BYTES), _MOST_RUN_BYTES)
        self._run_bytes = run_bytes or usual
        self._sink = Sink(path)
        self._sink.write(_MAGIC)
        # Kept for all runs, since fresh memory costs more than filling it.
        self._data = bytearray()
        self._filled = 0
        self._ends: list[Int64s] = []
        self._places: list[Int64s] = []
        self._index = [np.zeros(0, _RANGE)]

    def add(self, block: RecordBlock, places: Int64s) -> None:
        if len(block):
            start, self._filled = self._filled, self._filled + len(block.data)
            self._ends.append(start + block.bounds[1:])
            self._places.append(places)
            block.copy_into(self._data, start)
        if self._filled >= self._run_bytes:
            self._write_run()

    def drop(self, places: Int64s) -> None:
        """Leave places empty, for records that were counted but could not be made."""
        self.add(RecordBlock.join([b""] * len(places)), places)

    def _write_run(self) -> None:
        if not self._places:
            return
        data = np.frombuffer(self._data, np.uint8)
        bounds = np.concatenate([[0], *self._ends])
        places = np.concatenate(self._places)
        order = np.argsort(places)
        places, starts, ends = places[order], bounds[order], bounds[order + 1]
        parts, firsts = np.unique(self._parts.of(places), return_index=True)
        ranges = []
        for part, (first, end) in zip(parts, pairwise([*firsts, len(places)]), strict=True):
            sizes = ends[first:end] - starts[first:end]
            offset = self._sink.position
            header = places[first:end].tobytes() + sizes.tobytes()
            self._sink.write(header)
            checksum = crc32(header)
            for block in gather_in_blocks(data, starts[first:end], ends[first:end]):
                self._sink.write(block.data.data)
                checksum = crc32(block.data.data, checksum)
            ranges.append((part, offset, end - first, sizes.sum(), checksum))
        self._index.append(np.array(ranges, _RANGE))
        self._filled, self._ends, self._places = 0, [], []

    def discard(self) -> None:
        self._sink.discard()

    def close(self) -> None:
        with self._sink:
            self._write_run()
        index = np.concatenate(self._index)
        stream = io.BytesIO()
        np.save(stream, index[np.argsort(index["part"], kind="stable")])
        write_file(index_of(self._path), stream.getvalue())


def read_spilled(spills: Sequence[Path], archives: Archives, archive: int) -> Iterator[RecordBlock]:
    """The records of one archive, in order. Each of its places must be filled or dropped, once."""
    parts = archives.parts()
    own = parts.share(archive + 1, archives.count)
    ranges = [_ranges(spill, own) for spill in spills]
    listed = np.concatenate(ranges)
    room = max(listed["size"][listed["part"] == part].sum() for part in own)
    # Unlike NumPy's huge pages, these can be the ones that `_release_cache` has just freed.
    data = np.frombuffer(mmap.mmap(-1, max(room, 1), mmap.MAP_PRIVATE), np.uint8)
    for part in own:
        places, sizes = _read_ranges(spills, [rows[rows["part"] == part] for rows in ranges], data)
        order = np.argsort(places)
        if not np.array_equal(places[order], np.arange(parts.start(part), parts.start(part + 1))):
            found = listed["count"].sum()
            expected = archives.start(archive + 1) - archives.start(archive)
            raise DataError(f"archive {archive + 1} gets {found} of {expected} examples")
        ends = np.cumsum(sizes)
        order = order[sizes[order] > 0]
        yield from gather_in_blocks(data, (ends - sizes)[order], ends[order])


def _read_ranges(spills: Sequence[Path], ranges: list[NDArray[Any]], data: Bytes) -> Int64s:
    """Put the records of each spill's ranges in `data`. Gives their places and sizes, as 2 rows."""
    headers, filled = [np.zeros((2, 0), np.int64)], 0
    for spill, rows in zip(spills, ranges, strict=True):
        if not len(rows):
            continue
        with spill.open("rb") as file:
            whole = file.read(len(_MAGIC)) == _MAGIC
            for _, offset, count, size, checksum in rows.tolist():
                header = np.zeros((2, count), np.int64)
                records = data[filled : filled + size]
                file.seek(offset)
                whole &= file.readinto(header.data) == header.nbytes
                whole &= file.readinto(records.data) == size
                whole &= crc32(records.data, crc32(header.data)) == checksum
                _release_cache(file.fileno(), offset, header.nbytes + size)
                headers.append(header)
                filled += size
        if not whole:
            raise _damage(spill)
    return np.concatenate(headers, axis=1)


def _release_cache(descriptor: int, offset: int, size: int) -> None:
    """A range is read once. The archive can then have its memory, which fills faster than new."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def _ranges(spill: Path, parts: range) -> NDArray[Any]:
    try:
        index = np.load(index_of(spill), "r")
    except (ValueError, EOFError):
        raise _damage(index_of(spill)) from None
    if index.dtype != _RANGE:
        raise _damage(index_of(spill))
    first, end = (bisect_left(index["part"], bound) for bound in (parts.start, parts.stop))
    return np.array(index[first:end])


def _damage(path: Path) -> DataError:
    return DataError(
        f"{path.absolute()}: is damaged, or is from another run; delete it and run again"
    )
