"""Shards: one job's share of one input table, stored so that any value can be read at once.

`TABLE.JOB.data` holds the values back to back in Kaldi's binary form, each in a Zstandard frame
if the table is a packed one. `TABLE.JOB.npz` is its index.
"""

import os
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from egsmith.corpus.experiment import Table
from egsmith.corpus.stored import load_arrays, save_arrays
from egsmith.errors import DataError
from egsmith.io.text import decode_text, encode_text

PACKED_TABLES = frozenset({"alignments", "posteriors", "lattices"})
PLACE = np.dtype([("job", "<i4"), ("size", "<i4"), ("offset", "<i8"), ("source", "<i4")])
"""Where a value lies, and the number of the input file that it came from."""

_MOST_OPEN_FILES = 24


def data_path(folder: Path, table: str, job: int | str) -> Path:
    return folder / f"{table}.{job}.data"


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


def find_sorted(sorted_keys: NDArray[np.bytes_], keys: NDArray[np.bytes_]) -> NDArray[np.int64]:
    if len(sorted_keys) == 0:
        return np.full(len(keys), -1)
    entries = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[entries] == keys, entries, -1)


class IndexBuilder:
    """Collects the index of a shard whose values are written back to back."""

    def __init__(self, job: int, sources: list[str]) -> None:
        self._job = job
        self._sources = sources
        self._keys: list[bytes] = []
        self._numbers = array("i")

    def add(self, key: str, source: int, size: int, shape: tuple[int, int]) -> None:
        self._keys.append(encode_text(key))
        self._numbers.extend((source, size, *shape))

    def build(self) -> TableIndex:
        numbers = np.array(self._numbers, np.int32).reshape(-1, 4)
        places = np.zeros(len(numbers), PLACE)
        places["job"], places["source"], places["size"] = self._job, numbers[:, 0], numbers[:, 1]
        places["offset"] = np.cumsum(places["size"], dtype=np.int64) - places["size"]
        return TableIndex(np.array(self._keys, np.bytes_), places, numbers[:, 2:], self._sources)


class ShardReader:
    """Reads values from the shards of a folder, with few files open at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: OrderedDict[tuple[str, int], int] = OrderedDict()
        self._unpacker = zstandard.ZstdDecompressor()

    def read(self, table: Table | str, job: int, size: int, offset: int) -> bytes:
        descriptor = self._open.get((table, job))
        if descriptor is None:
            if len(self._open) >= _MOST_OPEN_FILES:
                os.close(self._open.popitem(last=False)[1])
            descriptor = os.open(data_path(self._folder, table, job), os.O_RDONLY)
            self._open[table, job] = descriptor
        data = os.pread(descriptor, size, offset)
        try:
            if len(data) == size:
                return self._unpacker.decompress(data) if table in PACKED_TABLES else data
        except zstandard.ZstdError:
            pass
        path = data_path(self._folder, table, job)
        raise DataError(f"{path}: is damaged at byte {offset}; delete it and run again")

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])
