"""A shard's `.data` file, from which any value, or any stretch of one, is read and checked.

After a first line come the values, in Kaldi's binary form. Those of a packed table are each in a
Zstandard frame. A value's CRC-32 is kept in its `Place`, so whoever holds the place notices damage
and another ingestion alike. A long value that is not packed is followed by a CRC-32 for each of
its pages, which starts from the value's own.

Files without the first line hold only values, and their places have no checksums.
"""

import os
import struct
import zlib
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import zstandard

from egsmith.corpus.tables import TABLES
from egsmith.errors import DataError
from egsmith.io.sinks import Sink

NO_CHECKSUM = -1

_PACKED_TABLES = {name for name, table in TABLES.items() if table.is_labels}
_FIRST_LINE = b"egsmith shard 1\n"
_PAGE_BYTES = 1 << 10
_MOST_UNPAGED_BYTES = 1 << 14
_CHECKSUM_BYTES = 4
_MOST_OPEN_FILES = 24


class Place(NamedTuple):
    """Where a value lies, and the number of the input file that it came from."""

    job: int
    size: int
    offset: int
    source: int = 0
    checksum: int = NO_CHECKSUM


def data_path(folder: Path, table: str, job: int | str) -> Path:
    return folder / f"{table}.{job}.data"


class ShardWriter:
    """Appends values to the sink of one job's shard."""

    def __init__(self, sink: Sink, table: str, job: int) -> None:
        self._sink = sink
        self._job = job
        self._is_packed = table in _PACKED_TABLES
        self._packer = zstandard.ZstdCompressor(level=1, write_checksum=True)
        sink.write(_FIRST_LINE)

    def write(self, value: bytes, source: int = 0) -> Place:
        data = self._packer.compress(value) if self._is_packed else value
        place = Place(self._job, len(data), self._sink.position, source, zlib.crc32(data))
        self._sink.write(data)
        if not self._is_packed and place.size > _MOST_UNPAGED_BYTES:
            self._sink.write(_page_checksums(data, 0, place))
        return place


class ShardReader:
    """Reads values from the shards of a folder, with few files open at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: OrderedDict[tuple[str, int], int] = OrderedDict()
        self._unpacker = zstandard.ZstdDecompressor()

    def read(self, table: str, place: Place) -> bytes:
        data = self._bytes_at(table, place, 0, place.size)
        if place.checksum not in (NO_CHECKSUM, zlib.crc32(data)):
            raise self._damage(table, place)
        if table not in _PACKED_TABLES:
            return data
        try:
            return self._unpacker.decompress(data)
        except zstandard.ZstdError:
            raise self._damage(table, place) from None

    def read_part(self, table: str, place: Place, start: int, end: int) -> bytes:
        """`read(table, place)[start:end]`, without reading the rest of a long, unpacked value."""
        if table in _PACKED_TABLES or place.size <= _MOST_UNPAGED_BYTES:
            return self.read(table, place)[start:end]
        first_page = start // _PAGE_BYTES
        first_byte = first_page * _PAGE_BYTES
        end_byte = min(end + -end % _PAGE_BYTES, place.size)
        pages = self._bytes_at(table, place, first_byte, end_byte - first_byte)
        if place.checksum != NO_CHECKSUM:
            found = _page_checksums(pages, first_page, place)
            listed_at = place.size + _CHECKSUM_BYTES * first_page
            if found != self._bytes_at(table, place, listed_at, len(found)):
                raise self._damage(table, place)
        return pages[start - first_byte : end - first_byte]

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def _bytes_at(self, table: str, place: Place, start: int, count: int) -> bytes:
        descriptor = self._open.get((table, place.job))
        if descriptor is None:
            descriptor = self._open_shard(table, place)
        data = os.pread(descriptor, count, place.offset + start)
        if len(data) != count:
            raise self._damage(table, place)
        return data

    def _open_shard(self, table: str, place: Place) -> int:
        if len(self._open) >= _MOST_OPEN_FILES:
            os.close(self._open.popitem(last=False)[1])
        try:
            descriptor = os.open(data_path(self._folder, table, place.job), os.O_RDONLY)
        except FileNotFoundError:
            raise DataError(f"{self._name(table, place)}: is missing; run again") from None
        has_checksums = os.pread(descriptor, len(_FIRST_LINE), 0) == _FIRST_LINE
        if has_checksums != (place.checksum != NO_CHECKSUM):
            os.close(descriptor)
            raise self._damage(table, place._replace(offset=0))
        self._open[table, place.job] = descriptor
        return descriptor

    def _damage(self, table: str, place: Place) -> DataError:
        return DataError(
            f"{self._name(table, place)}: is damaged at byte {place.offset} or after, or is from "
            "another run; delete it and run again"
        )

    def _name(self, table: str, place: Place) -> Path:
        """A full path, since steps do not run where the user stands."""
        return data_path(self._folder.resolve(), table, place.job)


def _page_checksums(pages: bytes, first_page: int, place: Place) -> bytes:
    """Each depends on the page's value and number, so no page can pass for another."""
    view = memoryview(pages)
    checksums = [
        zlib.crc32(view[start : start + _PAGE_BYTES], place.checksum ^ number)
        for number, start in enumerate(range(0, len(pages), _PAGE_BYTES), first_page)
    ]
    return struct.pack(f"<{len(checksums)}I", *checksums)
