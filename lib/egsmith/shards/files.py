"""Shards: one job's share of one input table, stored so that any value can be read and checked.

`TABLE.JOB.npz` is the index, and `TABLE.JOB.data` holds the values in Kaldi's binary form. Its
first line says whether they are packed, each in a Zstandard frame. A value's CRC-32 is kept in its
`Place`, so whoever holds the place notices damage and another ingestion alike. A long value that is
not packed is followed by a CRC-32 for each of its pages, which starts from the value's own.
"""

import os
import struct
from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from egsmith.errors import DataError
from egsmith.experiment.speakers import find_sorted
from egsmith.io.sinks import Sink
from egsmith.io.text import decode_text, encode_text
from egsmith.shards import migration
from egsmith.shards.stored import load_arrays, save_arrays

# Their length never changes, so that a catalog still finds its values when they are ingested again.
_PLAIN_LINE = b"egsmith shard 2\n"
_PACKED_LINE = b"egsmith zpack 2\n"
_PAGE_BYTES = 1 << 10
_MOST_UNPAGED_BYTES = 1 << 14
_CHECKSUM_BYTES = 4
_MOST_OPEN_FILES = 24
JOBS_PER_CORPUS = 10_000
"""In a catalog, the jobs of each corpus's shards are numbered on from a multiple of this."""


PLACE = np.dtype(
    [("job", "<i4"), ("size", "<i4"), ("offset", "<i8"), ("source", "<i4"), ("checksum", "<i8")]
)
"""A `Place` in an array."""


class Place(NamedTuple):
    """Where a value lies, and the number of the input file that it came from."""

    job: int
    size: int
    offset: int
    source: int
    checksum: int


def data_path(folder: Path, table: str, job: int | str) -> Path:
    return folder / f"{table}.{job}.data"


class ShardWriter:
    """Appends values to the sink of one job's shard."""

    def __init__(self, sink: Sink, job: int, *, is_packed: bool = False) -> None:
        self._sink = sink
        self._job = job
        self._is_packed = is_packed
        # With other settings, a stored catalog would not find its values after a new ingestion.
        self._packer = zstandard.ZstdCompressor(level=1, write_checksum=True)
        sink.write(_PACKED_LINE if is_packed else _PLAIN_LINE)

    def write(self, value: bytes, source: int = 0) -> Place:
        data = self._packer.compress(value) if self._is_packed else value
        place = Place(self._job, len(data), self._sink.position, source, crc32(data))
        self._sink.write(data)
        if not self._is_packed and place.size > _MOST_UNPAGED_BYTES:
            self._sink.write(_page_checksums(data, 0, place))
        return place


class _OpenShard(NamedTuple):
    descriptor: int
    is_packed: bool
    fetch: migration.Fetch


class ShardReader:
    """Reads values from the shards of a folder for each corpus, with few files open at a time."""

    def __init__(self, *folders: Path) -> None:
        self._folders = folders
        self._open: OrderedDict[tuple[str, int], _OpenShard] = OrderedDict()
        self._unpacker = zstandard.ZstdDecompressor()

    def read(self, table: str, place: Place) -> bytes:
        shard = self._open.get((table, place.job)) or self._open_shard(table, place)
        if (data := shard.fetch(shard.descriptor, place, 0, place.size)) is None:
            raise self._damage(table, place)
        try:
            return self._unpacker.decompress(data) if shard.is_packed else data
        except zstandard.ZstdError:
            raise self._damage(table, place) from None

    def read_part(self, table: str, place: Place, start: int, end: int) -> bytes:
        """`read(table, place)[start:end]`, without reading the rest of a long, unpacked value."""
        shard = self._open.get((table, place.job)) or self._open_shard(table, place)
        if shard.is_packed:
            return self.read(table, place)[start:end]
        if (data := shard.fetch(shard.descriptor, place, start, min(end, place.size))) is None:
            raise self._damage(table, place)
        return data

    def holds(self, table: str, places: NDArray[Any]) -> bool:
        """Whether the shards' indexes list all these values of a table, with the same checksums."""
        places = places[np.argsort(places["job"], kind="stable")]
        jobs, firsts = np.unique(places["job"], return_index=True)
        for job, own in zip(jobs.tolist(), np.split(places, firsts[1:]), strict=False):
            if not (path := self._path(index_path, table, job)).is_file():
                return False
            listed = TableIndex.load(path).places
            entries = find_sorted(listed["offset"], own["offset"])
            if entries.min() < 0:
                return False
            if not np.array_equal(listed[["size", "checksum"]][entries], own[["size", "checksum"]]):
                return False
        return True

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1].descriptor)

    __del__ = close

    def _open_shard(self, table: str, place: Place) -> _OpenShard:
        if len(self._open) >= _MOST_OPEN_FILES:
            os.close(self._open.popitem(last=False)[1].descriptor)
        try:
            descriptor = os.open(self._path(data_path, table, place.job), os.O_RDONLY)
        except FileNotFoundError:
            raise DataError(f"{self._name(table, place)}: is missing; run again") from None
        line = os.pread(descriptor, len(_PLAIN_LINE), 0)
        if line in (_PLAIN_LINE, _PACKED_LINE):
            shard = _OpenShard(descriptor, line == _PACKED_LINE, _fetch)
        else:
            shard = _OpenShard(descriptor, *migration.shard(line, table, _fetch))
        self._open[table, place.job] = shard
        return shard

    def _damage(self, table: str, place: Place) -> DataError:
        return DataError(
            f"{self._name(table, place)}: is damaged at byte {place.offset} or after, or is from "
            "another run; delete it and run again"
        )

    def _name(self, table: str, place: Place) -> Path:
        """A full path, since steps do not run where the user stands."""
        path = self._path(data_path, table, place.job)
        return path.parent.resolve() / path.name

    def _path(self, kind: Callable[[Path, str, int], Path], table: str, job: int) -> Path:
        corpus, own = divmod(job, JOBS_PER_CORPUS)
        if not 0 <= corpus < len(self._folders):
            raise DataError(f"corrupt: a catalog refers to the shard {job} of {table}")
        return kind(self._folders[corpus], table, own)


def _fetch(descriptor: int, place: Place, start: int, end: int) -> bytes | None:
    """A value's stored bytes from `start` up to `end`, or None if a checksum does not match."""
    if place.size <= _MOST_UNPAGED_BYTES or end - start == place.size:
        data = os.pread(descriptor, place.size, place.offset)
        return data[start:end] if crc32(data) == place.checksum else None
    first_page = start // _PAGE_BYTES
    first_byte = first_page * _PAGE_BYTES
    size = min(end + -end % _PAGE_BYTES, place.size) - first_byte
    pages = os.pread(descriptor, size, place.offset + first_byte)
    found = _page_checksums(pages, first_page, place)
    listed_at = place.offset + place.size + _CHECKSUM_BYTES * first_page
    if len(pages) != size or found != os.pread(descriptor, len(found), listed_at):
        return None
    return pages[start - first_byte : end - first_byte]


def _page_checksums(pages: bytes, first_page: int, place: Place) -> bytes:
    """Each depends on the page's value and number, so no page can pass for another."""
    view = memoryview(pages)
    checksums = [
        crc32(view[start : start + _PAGE_BYTES], place.checksum ^ number)
        for number, start in enumerate(range(0, len(pages), _PAGE_BYTES), first_page)
    ]
    return struct.pack(f"<{len(checksums)}I", *checksums)


def index_path(folder: Path, table: str, job: int | str) -> Path:
    return folder / f"{table}.{job}.npz"


@dataclass(frozen=True)
class TableIndex:
    """The key, place and shape of each value of a table, or of one shard of it."""

    keys: NDArray[np.bytes_]
    places: NDArray[Any]
    shapes: NDArray[np.int32]
    sources: list[str]

    def save(self, path: Path) -> None:
        sources = np.array([encode_text(source) for source in self.sources], np.bytes_)
        save_arrays(path, keys=self.keys, places=self.places, shapes=self.shapes, sources=sources)

    @classmethod
    def load(cls, path: Path) -> "TableIndex":
        arrays = load_arrays(path)
        sources = list(map(decode_text, arrays["sources"].tolist()))
        return cls(arrays["keys"], arrays["places"], arrays["shapes"], sources)

    @classmethod
    def merge(cls, shards: Sequence["TableIndex"]) -> "TableIndex":
        """The whole table, sorted by key. A duplicate key is an error."""
        keys = np.concatenate([shard.keys for shard in shards])
        order = np.argsort(keys, kind="stable")
        places = np.concatenate([shard.places for shard in shards])[order]
        shapes = np.concatenate([shard.shapes for shard in shards])[order]
        merged = cls(keys[order], places, shapes, shards[0].sources)
        for first in np.flatnonzero(merged.keys[1:] == merged.keys[:-1])[:1]:
            one, other = merged.source(first), merged.source(first + 1)
            where = "twice" if one == other else f"in {other} too"
            raise DataError(f"{one}: the key {decode_text(merged.keys[first])} appears {where}")
        return merged

    def source(self, entry: int | np.integer[Any]) -> str:
        return self.sources[int(self.places["source"][entry])]

    def find(self, keys: NDArray[np.bytes_]) -> NDArray[np.int64]:
        """The entry of each key in a sorted index, or -1."""
        return find_sorted(self.keys, keys)


class IndexBuilder:
    """Collects the index of a shard."""

    def __init__(self, sources: list[str]) -> None:
        self._sources = sources
        self._keys: list[bytes] = []
        self._places = array("q")
        self._shapes = array("i")

    def add(self, key: str, place: Place, shape: tuple[int, int]) -> None:
        self._keys.append(encode_text(key))
        self._places.extend(place)
        self._shapes.extend(shape)

    def build(self) -> TableIndex:
        places = np.zeros(len(self._keys), PLACE)
        for column, name in enumerate(Place._fields):
            places[name] = self._places[column :: len(Place._fields)]
        shapes = np.array(self._shapes, np.int32).reshape(-1, 2)
        return TableIndex(np.array(self._keys, np.bytes_), places, shapes, self._sources)
