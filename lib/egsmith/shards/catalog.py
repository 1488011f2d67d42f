"""The utterances that a product uses, read from the shards through its feature pipeline."""

import bisect
import functools
import os
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Float32s, Float64s, Int32s, Int64s
from egsmith.errors import DataError, located
from egsmith.examples.lengths import LengthRule
from egsmith.experiment.speakers import Keys
from egsmith.features.pipeline import FeatureSource
from egsmith.features.plan import Plan
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.closing import Closable
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.ranges import Extent, StoredRows
from egsmith.io.text import decode_text
from egsmith.shards import layout, migration
from egsmith.shards.corpora import StoredCorpus, features_index
from egsmith.shards.files import Place, ShardReader, TableIndex
from egsmith.shards.histories import HistoryReader, save_histories, sum_histories
from egsmith.shards.stored import load_document, map_rows, save_document, save_rows

_SPEAKERS_REMEMBERED = 1024
_BYTES_BESIDE_AN_ARRAY = 1000
# Up to this length, decoding all of an utterance is as quick as fetching some of its rows.
_MOST_FRAMES_READ_WHOLE = 2048


@dataclass(frozen=True)
class CorpusSizes:
    """Of the utterances in a catalog."""

    utterances: int = 0
    frames: int = 0
    longest: int = 0
    """In frames."""
    key_bytes: int = 0
    largest: dict[str, int] = field(default_factory=dict)
    """For each table, the most bytes that a value takes in its shard."""


@dataclass(frozen=True, kw_only=True)
class StoredHeader:
    """`catalog.json`, which describes the list of utterances beside it."""

    plan: Plan
    shards: str
    """The shard folder, relative to the catalog's."""
    sources: dict[str, list[str]]
    """The input files of each table, for messages."""
    lengths: LengthRule
    """The rule that the utterances were selected by."""
    corpora: tuple[StoredCorpus, ...] = (StoredCorpus(),)
    """In the order of their keys."""
    sizes: CorpusSizes
    checksum: int
    """The CRC-32 of the list."""
    columns: str
    """The type of a row of the list, by which the bytes that `checksum` covers are read."""
    fingerprint: int
    """The CRC-32 of the list and the plan."""


def save_catalog(
    folder: Path,
    utterances: NDArray[Any],
    plan: Plan,
    sources: dict[str, list[str]],
    lengths: LengthRule,
    corpora: tuple[StoredCorpus, ...],
) -> None:
    """`folder` is relative to the output directory."""
    save_rows(folder / layout.CATALOG_ROWS, utterances)
    checksum = _checksum(utterances)
    header = StoredHeader(
        plan=plan,
        shards=os.path.relpath(layout.SHARDS, folder),
        sources=sources,
        lengths=lengths,
        corpora=corpora,
        sizes=CorpusSizes(
            utterances=len(utterances),
            frames=int(utterances["frames"].sum(dtype=np.int64)),
            longest=int(utterances["frames"].max(initial=0)),
            key_bytes=utterances["key"].itemsize,
            largest={table: int(utterances[table]["size"].max(initial=0)) for table in sources},
        ),
        checksum=checksum,
        columns=_columns(utterances),
        fingerprint=zlib.crc32(msgspec.json.encode(plan), checksum),
    )
    save_document(folder / layout.CATALOG_HEADER, header)


def _checksum(utterances: NDArray[Any]) -> int:
    return zlib.crc32(np.ascontiguousarray(utterances).view(np.uint8).data)


def _columns(utterances: NDArray[Any]) -> str:
    return repr(utterances.dtype.descr)


class Catalog(FeatureSource[int], Closable):
    """Utterances by number, in order of their keys. Its list is mapped, not loaded.

    With online CMVN, the diagnostic sets have features of their own: see `histories.py`.
    """

    def __init__(self, folder: Path, *, for_diagnostics: bool = False) -> None:
        self._folder = folder
        header = load_document(folder / layout.CATALOG_HEADER, StoredHeader)
        self._header, self.utterances = migration.catalog(
            header, map_rows(folder / layout.CATALOG_ROWS)
        )
        super().__init__(header.plan)
        if self._header.columns != _columns(self.utterances):
            raise self._damaged_list()
        self.frames: Int32s = self.utterances["frames"]
        self._keys = self.utterances["key"]
        self._places = {table: self.utterances[table] for table in self._header.sources}
        self.corpora = header.corpora
        self._ends = [corpus.rows(self._keys).stop for corpus in self.corpora]
        self._shards_folder = shards = folder / header.shards
        self._shards = ShardReader(*(layout.shards_of(each.name, shards) for each in self.corpora))
        self._pdfs = np.array(self.plan.pdfs, np.int32)
        self._prepared = functools.lru_cache(_SPEAKERS_REMEMBERED)(self._prepare)
        self._for_diagnostics = for_diagnostics
        self._histories: HistoryReader | None = None

    def remember_speakers(self, most_bytes: int) -> None:
        """Keep more speakers' statistics and transforms, for utterances that come in any order."""
        dim = max(self.plan.stored_dim, self.plan.feature_dim)
        count = most_bytes // (4 * dim * (dim + 2) + _BYTES_BESIDE_AN_ARRAY)
        entries = max(count * len(self.plan.pipeline.tables), _SPEAKERS_REMEMBERED)
        self._prepared = functools.lru_cache(entries)(self._prepare)

    def __len__(self) -> int:
        return len(self.utterances)

    def fingerprint(self) -> int:
        """Differs for catalogs of other utterances, values or plans. It checks the whole list."""
        if self._header.checksum != _checksum(self.utterances):
            raise self._damaged_list()
        return self._header.fingerprint

    def corpus(self, utterance: int) -> StoredCorpus:
        return self.corpora[bisect.bisect(self._ends, utterance)]

    def rows_of(self, corpus: StoredCorpus) -> range:
        """The numbers of its utterances."""
        return range(len(self))[corpus.rows(self._keys)]

    def features_index(self) -> TableIndex:
        """Of every entry of `feats.scp`, used or not."""
        return features_index(self._shards_folder, self.corpora)

    def write_histories(
        self, utt2spk: tuple[Keys, Keys], validation: Int64s, train_subset: Int64s
    ) -> None:
        """Store what online CMVN needs. `utt2spk` is the sorted keys, and their speakers."""
        dim, features = self.plan.stored_dim, self.features_index()
        histories = sum_histories(
            utt2spk, features, self._shards, dim, self._keys, validation, train_subset
        )
        save_histories(self._folder, histories, dim, self.fingerprint())

    def check_shards(self, section: str) -> None:
        """A run ingests anew for the sections in its config, and leaves other catalogs behind."""
        used = ((table, places[places["job"] > 0]) for table, places in self._places.items())
        if not all(self._shards.holds(table, places) for table, places in used):
            raise DataError(
                f"{self._folder}: its shards are gone or hold other inputs now, as after a run "
                f"without `{section}:`; run `egsmith run CONFIG shards` with that section in the "
                "config"
            )

    def key(self, utterance: int) -> str:
        return decode_text(self._keys[utterance])

    def blame(self, table: str, utterance: int) -> located:
        """A context that names the input file and the utterance in any error."""
        source = self._header.sources[table][self._place(table, utterance).source]
        return located(f"{source}: utterance {self.key(utterance)}")

    def share(self, job: int, jobs: int) -> range:
        """The utterances of job `job` (from 1): consecutive ones, with about equal frames."""
        return share_by_weight(self.frames, job, jobs)

    def has(self, table: str, utterance: int) -> bool:
        """Whether the run reads the table for the corpus of this utterance."""
        return table in self._places and self._place(table, utterance).job > 0

    def stored(self, table: str, utterance: int) -> bytes:
        return self._shards.read(table, self._place(table, utterance))

    def alignment(self, utterance: int) -> Int32s:
        """Transition-ids, which are all the model's."""
        alignment = INT_VECTOR.decode(self.stored("alignments", utterance))
        if alignment.min() < 1 or alignment.max() >= len(self._pdfs):
            with self.blame("alignments", utterance):
                raise DataError(
                    f"has transition-ids {alignment.min()} to {alignment.max()}, but the model's "
                    f"run from 1 to {len(self._pdfs) - 1}: is it from another tree?"
                )
        return alignment

    def labels(self, utterance: int) -> Posteriors:
        """The given pdf posteriors, or else the alignment's, times the weight of its corpus."""
        if self.has("posteriors", utterance):
            posteriors = POSTERIORS.decode(self.stored("posteriors", utterance))
            with self.blame("posteriors", utterance):
                posteriors.check_labels(self.plan.num_pdfs)
        else:
            posteriors = Posteriors.from_labels(self._pdfs[self.alignment(utterance)])
        if (weight := self.corpus(utterance).weight) == 1:
            return posteriors
        return replace(posteriors, weights=posteriors.weights * np.float32(weight))

    def _damaged_list(self) -> DataError:
        path = self._folder / layout.CATALOG_ROWS
        return DataError(f"{path}: is damaged, or is from another run; delete it and run again")

    def _place(self, table: str, utterance: int) -> Place:
        return Place(*self._places[table].item(utterance))

    def _around(
        self, table: str, utterance: int, rows: NDArray[Any], context: tuple[int, int] = (0, 0)
    ) -> tuple[Float32s, NDArray[Any]]:
        """Of a long utterance, only that stretch is read."""
        place = self._place(table, utterance)
        if self.frames.item(utterance) > _MOST_FRAMES_READ_WHOLE and len(rows):
            matrix = self._stored_rows(table, place)
            last = matrix.shape[0] - 1
            first = max(min(int(rows.min()), last) - context[0], 0)
            end = min(max(int(rows.max()), 0) + context[1], last) + 1
            if end - first < matrix.shape[0] // 2:
                return MATRIX.decode(matrix.cut(first, end)), rows - first
        return MATRIX.decode(self._shards.read(table, place)), rows

    def _stored_rows(self, table: str, place: Place) -> StoredRows:
        def read_at(offset: int, count: int) -> bytes:
            return self._shards.read_part(table, place, offset, offset + count)

        stored = StoredRows.at(Extent(read_at, 0, place.size))
        if stored is None or len(stored.shape) != 2:
            raise DataError("corrupt: a shard holds something else where a matrix should be")
        return stored

    def _of_speaker(self, table: str, utterance: int) -> Float32s:
        place = self._place(table, utterance)
        try:
            return self._prepared(table, place)
        except DataError:
            # A damaged shard raises here, since it is no fault of the input file.
            self._shards.read(table, place)
            with self.blame(table, utterance):
                raise

    def _history(self, utterance: int) -> Float64s:
        # The file is opened late, since it is made from the catalog.
        if self._histories is None:
            self._histories = HistoryReader(
                self._folder,
                self.plan.stored_dim,
                len(self),
                self.fingerprint(),
                for_diagnostics=self._for_diagnostics,
            )
        return self._histories.read(int(utterance))

    def _prepare(self, table: str, place: Place) -> Float32s:
        return self._pipeline.prepare(table, self._shards.read(table, place))

    def close(self) -> None:
        self._shards.close()
        if self._histories is not None:
            self._histories.close()
            self._histories = None


def share_by_weight(weights: NDArray[np.integer[Any]], job: int, jobs: int) -> range:
    """Cut a list into `jobs` runs of about equal weight, and give run `job` (from 1)."""
    ends = np.cumsum(weights, dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    first, end = np.searchsorted(ends, [total * k // jobs for k in (job - 1, job)], side="right")
    return range(0 if job == 1 else int(first), int(end))
