"""Shards: one job's share of one input table, stored so that any value can be read at once.

`TABLE.JOB.data` holds the values, as `shard_data` describes. `TABLE.JOB.npz` is its index.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.corpus.shard_data import NO_CHECKSUM, Place
from egsmith.corpus.shard_data import data_path as data_path
from egsmith.corpus.stored import load_arrays, save_arrays
from egsmith.errors import DataError
from egsmith.io.text import decode_text, encode_text

PLACE = np.dtype(
    [("job", "<i4"), ("size", "<i4"), ("offset", "<i8"), ("source", "<i4"), ("checksum", "<i8")]
)
"""A `Place` in an array."""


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
        stored = arrays["places"]
        places = np.zeros(len(stored), PLACE)
        places["checksum"] = NO_CHECKSUM
        places[list(stored.dtype.names or ())] = stored
        return cls(arrays["keys"], places, arrays["shapes"], sources)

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


def holds_places(folder: Path, table: str, places: NDArray[Any]) -> bool:
    """Whether the shards' indexes list all these values of a table, with the same checksums."""
    places = places[np.argsort(places["job"], kind="stable")]
    jobs, firsts = np.unique(places["job"], return_index=True)
    for job, own in zip(jobs.tolist(), np.split(places, firsts[1:]), strict=False):
        if not (path := index_path(folder, table, job)).is_file():
            return False
        listed = TableIndex.load(path).places
        entries = find_sorted(listed["offset"], own["offset"])
        if entries.min() < 0:
            return False
        fields = {"size", "checksum"}.intersection(own.dtype.names or ())
        if not all(np.array_equal(listed[field][entries], own[field]) for field in fields):
            return False
    return True


def find_sorted(sorted_keys: NDArray[Any], keys: NDArray[Any]) -> NDArray[np.int64]:
    if len(sorted_keys) == 0:
        return np.full(len(keys), -1)
    entries = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[entries] == keys, entries, -1)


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
