"""Supervising utterances some dozens at a time.

A stage that runs for all of them before the next begins keeps its code and tables in the
processor's caches, which for short utterances is most of its speed.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egsmith.examples.chain.building import EncodedSupervisions, encode_supervisions
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.io.blocks import grouped
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import list_chunks, plan_utterance
from egsmith.products.chain.options import Cutting
from egsmith.products.chain.supervising import ChunkSupervisor
from egsmith.shards.catalog import Catalog
from egsmith.shards.skips import Skip

_FRAMES = 1 << 14


class SupervisedBatch(NamedTuple):
    """The first four have an entry for each utterance."""

    utterances: list[int]
    names: list[str]
    plans: list[ChunkPlan]
    supervisions: list[EncodedSupervisions]
    chunks: NDArray[Any]
    """A CHUNK for each that was planned, without its checksum."""
    skips: list[Skip]


def supervise_batches(
    supervisor: ChunkSupervisor, catalog: Catalog, utterances: Iterable[int], cutting: Cutting
) -> Iterator[SupervisedBatch]:
    for batch in grouped(utterances, catalog.frames.item, _FRAMES):
        yield _supervised(supervisor, catalog, batch, cutting)


def _supervised(
    supervisor: ChunkSupervisor, catalog: Catalog, utterances: list[int], cutting: Cutting
) -> SupervisedBatch:
    names = [catalog.key(utterance) for utterance in utterances]
    lengths = catalog.utterances[["frames", "labels"]][utterances].tolist()
    plans = [
        plan_utterance(name, frames, labels, cutting)
        for name, (frames, labels) in zip(names, lengths, strict=True)
    ]
    chunks = list_chunks(plans, utterances)
    lattices = [catalog.stored(files.LATTICES, utterance) for utterance in utterances]
    usual = supervisor.encode_usual(names, lattices, plans, cutting.seed)
    bounds = pairwise(np.cumsum([0, *map(len, plans)]).tolist())
    supervisions, skips = [], []
    for utterance, plan, encoded, (first, end) in zip(
        utterances, plans, usual, bounds, strict=True
    ):
        if encoded is None:
            made = supervisor.supervise_utterance(catalog, utterance, plan, cutting.seed)
            chunks[first:end] = made.chunks
            skips += made.skips
        supervisions.append(encoded or encode_supervisions(plan, made.graphs))
    return SupervisedBatch(utterances, names, plans, supervisions, chunks, skips)
