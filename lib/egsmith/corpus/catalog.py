"""The utterances that a product uses, read from the shards through its feature chain."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Float32s, Int32s, Int64s
from egsmith.corpus.chain import FeatureChain
from egsmith.corpus.plan import Plan
from egsmith.corpus.shards import ShardReader
from egsmith.corpus.stored import load_document, map_rows, save_document, save_rows
from egsmith.errors import DataError, located
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.matrices import DOUBLE_MATRIX, INT_VECTOR, MATRIX, VECTOR
from egsmith.io.text import decode_text

_SPEAKERS_REMEMBERED = 1024


@dataclass(frozen=True)
class CatalogHeader:
    plan: Plan
    shards: str
    """The shard folder, relative to the catalog's."""
    sources: dict[str, list[str]]
    """The input files of each table, for messages."""


def save_catalog(folder: Path, header: CatalogHeader, utterances: NDArray[Any]) -> None:
    save_rows(folder / "catalog.npy", utterances)
    save_document(folder / "catalog.json", header)


class Catalog:
    """Utterances by number, in order of their keys. Its list is mapped, not loaded."""

    def __init__(self, folder: Path) -> None:
        self._header = load_document(folder / "catalog.json", CatalogHeader)
        self.plan = self._header.plan
        self.utterances = map_rows(folder / "catalog.npy")
        self.frames: Int32s = self.utterances["frames"]
        self._keys = self.utterances["key"]
        self._places = {table: self.utterances[table] for table in self._header.sources}
        self._shards = ShardReader(folder / self._header.shards)
        self._chain = FeatureChain(self.plan.chain, self.plan.stored_dim)
        self._pdfs = np.array(self.plan.pdfs, np.int32)
        self._prepared = functools.lru_cache(_SPEAKERS_REMEMBERED)(self._prepare)

    def __len__(self) -> int:
        return len(self.utterances)

    def key(self, utterance: int) -> str:
        return decode_text(self._keys[utterance])

    def blame(self, table: str, utterance: int) -> located:
        """A context that names the input file and the utterance in any error."""
        source = self._header.sources[table][self._places[table].item(utterance)[3]]
        return located(f"{source}: utterance {self.key(utterance)}")

    def share(self, job: int, jobs: int) -> range:
        """The utterances of job `job` (from 1): consecutive ones, with about equal frames."""
        return share_by_weight(self.frames, job, jobs)

    def stored(self, table: str, utterance: int) -> bytes:
        """A value in Kaldi's binary form."""
        return self._shards.read(table, *self._places[table].item(utterance)[:3])

    def features(self, utterance: int, rows: Int32s | Int64s | None = None) -> Float32s:
        """The chain's output for the frames `rows`, or for all."""
        chain = self.plan.chain
        stored = MATRIX.decode(self.stored("features", utterance))
        cmvn = self._of_speaker("cmvn", utterance) if chain.cmvn.norm_means else None
        transform = self._of_speaker(chain.transforms, utterance) if chain.transforms else None
        return self._chain.apply(stored, cmvn, transform, rows)

    def features_with_ivectors(
        self, utterance: int, rows: Int32s | Int64s | None = None
    ) -> Float32s:
        """`features`, and then each frame's online iVector as further columns."""
        features, ivectors = self.features(utterance, rows), self.ivectors(utterance)
        if ivectors is None:
            return features
        times = np.arange(len(features)) if rows is None else rows
        repeated = ivectors.take(times // self.plan.ivector_period, axis=0, mode="clip")
        return np.concatenate([features, repeated], axis=1)

    def network_input(self, utterance: int, rows: Int32s | Int64s | None = None) -> Float32s:
        """`features_with_ivectors`, and then the speaker vector."""
        features = self.features_with_ivectors(utterance, rows)
        if (vector := self.speaker_vector(utterance)) is None:
            return features
        return np.hstack([features, np.broadcast_to(vector, (len(features), len(vector)))])

    def ivectors(self, utterance: int) -> Float32s | None:
        return MATRIX.decode(self.stored("ivectors", utterance)) if self.plan.ivector_dim else None

    def speaker_vector(self, utterance: int) -> Float32s | None:
        if not self.plan.speaker_dim:
            return None
        return VECTOR.decode(self.stored("speaker_vectors", utterance))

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
        """The pdf posteriors that were given, or else those of the alignment."""
        if "posteriors" not in self._places:
            return Posteriors.from_labels(self._pdfs[self.alignment(utterance)])
        posteriors = POSTERIORS.decode(self.stored("posteriors", utterance))
        with self.blame("posteriors", utterance):
            posteriors.check_labels(self.plan.num_pdfs)
        return posteriors

    def _of_speaker(self, table: str, utterance: int) -> Float32s:
        try:
            return self._prepared(table, self._places[table].item(utterance)[:3])
        except DataError:
            with self.blame(table, utterance):
                raise

    def _prepare(self, table: str, place: tuple[int, int, int]) -> Float32s:
        data = self._shards.read(table, *place)
        if table == "cmvn":
            return self._chain.prepare_cmvn(DOUBLE_MATRIX.decode(data))
        return self._chain.prepare_transform(MATRIX.decode(data))

    def close(self) -> None:
        self._shards.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def share_by_weight(weights: NDArray[np.integer[Any]], job: int, jobs: int) -> range:
    """Cut a list into `jobs` runs of about equal weight, and give run `job` (from 1)."""
    ends = np.cumsum(weights, dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    first, end = np.searchsorted(ends, [total * k // jobs for k in (job - 1, job)], side="right")
    return range(0 if job == 1 else int(first), int(end))
