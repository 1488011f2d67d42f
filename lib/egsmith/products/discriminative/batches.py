"""Splitting a catalog's utterances some dozens at a time.

Each stage runs for all of a batch before the next begins. Its code then stays in the processor's
caches, which saves a third of the time of short utterances.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from egsmith.arrays import Float32s
from egsmith.corpus.catalog import Catalog
from egsmith.examples.discriminative.hashing import UtteranceGradient
from egsmith.examples.discriminative.segmentation import Segmentation
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.hmm.paths import HmmPaths
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.paths import check_paths
from egsmith.nnet.model import AcousticModel
from egsmith.products.discriminative.likelihoods import LikelihoodTable, likelihoods_of

_MOST_FRAMES = 1 << 14
_MOST_PACKED_LATTICE_BYTES = 1 << 17


class SplitUtterance(NamedTuple):
    number: int
    split: Segmentation
    gradient: UtteranceGradient
    features: Float32s | None
    """Of `gradient.rows`, if there are any."""


def in_batches(catalog: Catalog, utterances: Iterable[int], max_length: int) -> Iterator[list[int]]:
    """One that may need a forced cut is alone, since its result then holds log-likelihoods."""
    lattice_sizes = catalog.utterances["lattices"]["size"]
    batch: list[int] = []
    frames = packed = 0
    for utterance in utterances:
        length = catalog.frames.item(utterance)
        length = _MOST_FRAMES if length > max_length else length
        size = lattice_sizes.item(utterance)
        if batch and (frames + length > _MOST_FRAMES or packed + size > _MOST_PACKED_LATTICE_BYTES):
            yield batch
            batch = []
            frames = packed = 0
        batch.append(utterance)
        frames += length
        packed += size
    if batch:
        yield batch


@dataclass(frozen=True)
class BatchSplitter:
    catalog: Catalog
    splitter: Splitter
    hmms: HmmPaths
    hashed: Criterion
    table: LikelihoodTable
    model: AcousticModel | None

    def split(self, utterances: list[int]) -> list[SplitUtterance]:
        catalog, splitter = self.catalog, self.splitter
        names = [f"utterance {catalog.key(utterance)}" for utterance in utterances]
        blames = [catalog.blame("lattices", utterance) for utterance in utterances]
        alignments = [catalog.alignment(utterance) for utterance in utterances]
        stored = [catalog.stored("lattices", utterance) for utterance in utterances]
        lattices, prepared, splits, gradients = [], [], [], []
        for blame, data in zip(blames, stored, strict=True):
            with blame:
                lattices.append(COMPACT_LATTICE.decode(data))
                check_paths(lattices[-1], self.hmms)
        for blame, name, lattice, labels in zip(blames, names, lattices, alignments, strict=True):
            with blame:
                prepared.append(splitter.prepare(lattice, labels, name))
        for blame, name, utterance, whole in zip(blames, names, utterances, prepared, strict=True):
            scores = functools.partial(likelihoods_of, self.table, self.model, catalog, utterance)
            with blame:
                splits.append(splitter.divide(whole, scores, name))
        for blame, split in zip(blames, splits, strict=True):
            with blame:
                gradients.append(UtteranceGradient(split, self.hashed))
        features = [
            catalog.network_input(utterance, gradient.rows) if len(gradient.rows) else None
            for utterance, gradient in zip(utterances, gradients, strict=True)
        ]
        return list(map(SplitUtterance, utterances, splits, gradients, features))
