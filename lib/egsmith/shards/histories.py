"""For online CMVN, the statistics of what each utterance's speaker has said before it.

Kaldi normalizes the training set, the validation set and the training subset each on its own,
speaker by speaker, before it looks at any labels. So an utterance counts only within its set, and
one that a product skips still counts for training if it has features.

The statistics are stored, so any job can read any utterance. The file has a record for each
utterance of the catalog, in its order, and then another for each one of the training subset.
"""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Float64s, Int64s
from egsmith.errors import DataError
from egsmith.experiment.speakers import Keys, find_sorted
from egsmith.features.online_cmvn import accumulate
from egsmith.io.closing import Closable
from egsmith.io.matrices import MATRIX
from egsmith.io.sinks import Sink
from egsmith.progress import tracked
from egsmith.shards import layout
from egsmith.shards.files import Place, ShardReader, TableIndex

History = tuple[int, Float64s]
"""An utterance's number in the catalog, and the statistics."""


def sum_histories(
    utt2spk: tuple[Keys, Keys],
    features: TableIndex,
    reader: ShardReader,
    dim: int,
    keys: NDArray[np.bytes_],
    validation: Int64s,
    train_subset: Int64s,
) -> Iterator[History]:
    """In the order of the file. `keys` are the catalog's, and the two sets are numbers in it."""
    listed, speaker_names = utt2spk
    entries = features.find(listed)
    is_spoken = (entries >= 0) & (features.shapes[entries, 0] > 0)
    places = features.places[entries[is_spoken]]
    speakers = np.unique(speaker_names[is_spoken], return_inverse=True)[1]
    numbers = find_sorted(keys, listed[is_spoken])
    groups = 2 * speakers + np.isin(numbers, validation)
    subset = np.isin(numbers, train_subset)
    yield from _running_sums(reader, places, groups, numbers, dim)
    yield from _running_sums(reader, places[subset], speakers[subset], numbers[subset], dim)


def _running_sums(
    reader: ShardReader, places: NDArray[Any], groups: Int64s, numbers: Int64s, dim: int
) -> Iterator[History]:
    """For each utterance whose number is not -1, the sum over those before it in its group."""
    remaining = np.bincount(groups)
    totals: dict[int, Float64s] = {}
    for entry in tracked(range(len(places)), "histories", len(places)):
        group = groups.item(entry)
        stats = totals.pop(group, np.zeros((2, dim + 1)))
        if numbers[entry] >= 0:
            yield numbers.item(entry), stats.copy()
        remaining[group] -= 1
        if remaining[group]:
            accumulate(stats, MATRIX.decode(reader.read("features", Place(*places.item(entry)))))
            totals[group] = stats


def _record_type(dim: int) -> np.dtype[Any]:
    return np.dtype([("utterance", "<i8"), ("stats", "<f8", (2, dim + 1)), ("checksum", "<u4")])


def _checksum(record: bytes, fingerprint: int) -> int:
    """It starts from the catalog's, so the file of another run passes for damaged."""
    return zlib.crc32(record[:-4], fingerprint)


def save_histories(folder: Path, histories: Iterable[History], dim: int, fingerprint: int) -> None:
    record = np.zeros((), _record_type(dim))
    with Sink(folder / layout.HISTORIES) as sink:
        for utterance, stats in histories:
            record["utterance"] = utterance
            record["stats"] = stats
            record["checksum"] = _checksum(record.tobytes(), fingerprint)
            sink.write(record.tobytes())


class HistoryReader(Closable):
    """Reads those of a catalog of `size` utterances, for training or for the diagnostic sets."""

    def __init__(
        self, folder: Path, dim: int, size: int, fingerprint: int, *, for_diagnostics: bool
    ) -> None:
        self._path = (folder / layout.HISTORIES).resolve()
        self._type = _record_type(dim)
        self._fingerprint = fingerprint
        self._in_subset: dict[int, Float64s] = {}
        if not self._path.is_file():
            raise DataError(f"{self._path}: is missing; run again")
        self._file = self._path.open("rb")
        if for_diagnostics:
            self._in_subset = dict(self._records_from(size))
            if not self._in_subset:
                raise self._damage()

    def read(self, utterance: int) -> Float64s:
        if utterance in self._in_subset:
            return self._in_subset[utterance]
        found, stats = next(self._records_from(utterance), (None, None))
        if stats is None or found != utterance:
            raise self._damage()
        return stats

    def close(self) -> None:
        self._file.close()

    def _records_from(self, number: int) -> Iterator[History]:
        self._file.seek(number * self._type.itemsize)
        while data := self._file.read(self._type.itemsize):
            if len(data) < self._type.itemsize:
                raise self._damage()
            (record,) = np.frombuffer(data, self._type)
            if record["checksum"] != _checksum(data, self._fingerprint):
                raise self._damage()
            yield int(record["utterance"]), record["stats"].copy()

    def _damage(self) -> DataError:
        return DataError(
            f"{self._path}: is damaged, or is from another run; delete it and run again"
        )
