"""For online CMVN, the statistics of what each utterance's speaker has said before it.

They are summed once and stored, so any job can read any utterance. The file has a record for each
utterance of the catalog, in its order, and then another for each one of the training subset.
"""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from egsmith.arrays import Float64s
from egsmith.errors import DataError
from egsmith.io.closing import Closable
from egsmith.io.sinks import Sink

History = tuple[int, Float64s]
"""An utterance's number in the catalog, and the statistics."""

_FILE = "histories.data"


def _record_type(dim: int) -> np.dtype[Any]:
    return np.dtype([("utterance", "<i8"), ("stats", "<f8", (2, dim + 1)), ("checksum", "<u4")])


def _checksum(record: bytes, fingerprint: int) -> int:
    """It starts from the catalog's, so the file of another run passes for damaged."""
    return zlib.crc32(record[:-4], fingerprint)


def save_histories(folder: Path, histories: Iterable[History], dim: int, fingerprint: int) -> None:
    record = np.zeros((), _record_type(dim))
    with Sink(folder / _FILE) as sink:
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
        self._path = (folder / _FILE).resolve()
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
