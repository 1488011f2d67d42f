"""The examples of the held-out utterances and the training subset, kept for the diagnostic sets.

Each job of `supervise` makes them anyway, and stores them as a shard. So no utterance is supervised
again, however long it is and however many sets draw on it.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int64s
from egsmith.io.blocks import RecordBlock
from egsmith.io.sinks import Sink
from egsmith.products.chain.chunk_list import MADE
from egsmith.products.chain.options import FILES
from egsmith.shards.catalog import Catalog
from egsmith.shards.files import PLACE, Place, ShardReader, ShardWriter
from egsmith.shards.stored import load_arrays

_KEPT = np.dtype([("utterance", "<i4"), ("place", PLACE)])
"""A planned chunk, and where its record lies."""
_DROPPED = Place(0, 0, 0, 0, 0)
_TABLE = FILES.subset_examples.pattern.name.partition(".")[0]


class SubsetWriter:
    """Writes the shard of one job to `sink`. The job stores `listed()` with its chunks."""

    def __init__(self, sink: Sink, job: int) -> None:
        self._shard = ShardWriter(sink, job)
        self._rows: list[tuple[int, Place]] = []

    def keep(self, block: RecordBlock, chunks: NDArray[Any], utterances: set[int]) -> None:
        """Those of these `utterances`. `block` has a record for each of `chunks` that was made."""
        owners = chunks["utterance"].tolist()
        if utterances.isdisjoint(owners):
            return
        is_made = chunks["outcome"] == MADE
        ends = np.cumsum(is_made).tolist()
        for owner, end, has_record in zip(owners, ends, is_made.tolist(), strict=True):
            if owner in utterances and has_record:
                record = block.data[block.bounds[end - 1] : block.bounds[end]]
                self._rows.append((owner, self._shard.write(record.tobytes())))
            elif owner in utterances:
                self._rows.append((owner, _DROPPED))

    def listed(self) -> NDArray[Any]:
        return np.array(self._rows, _KEPT)


def fetch(catalog: Catalog, utterance: int, numbers: Int64s, jobs: int) -> RecordBlock:
    """The records of these chunks of the utterance. One that was dropped has no bytes."""
    owners, places, shards = _opened(catalog, jobs)
    chosen = map(Place._make, places[owners.searchsorted(utterance) + numbers].tolist())
    return RecordBlock.join([shards.read(_TABLE, place) if place.size else b"" for place in chosen])


@functools.lru_cache(maxsize=1)
def _opened(catalog: Catalog, jobs: int) -> tuple[Int64s, NDArray[Any], ShardReader]:
    """It is done once for each catalog, and so job."""
    kept = np.concatenate([load_arrays(path)["kept"] for path in FILES.chunks.of_all(jobs)])
    kept = kept[np.argsort(kept["utterance"], kind="stable")]
    return kept["utterance"].astype(np.int64), kept["place"], ShardReader(FILES.work)
