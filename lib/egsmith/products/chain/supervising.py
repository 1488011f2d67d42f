"""From an utterance's lattice to the normalized graph of each of its chunks."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from egsmith.errors import UnusableUtteranceError
from egsmith.examples.chain.building import EncodedSupervisions, encode_supervisions
from egsmith.examples.chain.chunks import supervised_ranges
from egsmith.examples.chain.cutting import ChunkCutter, CuttingTables, path_key
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.fused_cutting import cut_constrained, cut_unconstrained
from egsmith.examples.chain.fused_supervision import MOST_BYTES, fused_supervision
from egsmith.examples.chain.normalization import Normalizer
from egsmith.examples.chain.supervision import SupervisionBuilder
from egsmith.examples.nnet3.chunks import SIZE, START, ChunkPlan
from egsmith.fst.acceptor import Acceptor
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.blocks import grouped
from egsmith.jit.buffers import as_array
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.phone_alignment import PhoneAligner
from egsmith.lattice.pruning import pruned
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import DROPPED, UNSUPERVISED, list_chunks, plan_utterance
from egsmith.products.chain.graphs import ChainModel
from egsmith.products.chain.options import Cutting, Supervising
from egsmith.randomness import derive_key
from egsmith.shards.catalog import Catalog
from egsmith.shards.skips import Skip

_FRAMES = 1 << 14


class SupervisedChunks(NamedTuple):
    """Those of one utterance."""

    graphs: list[Supervision | None]
    chunks: NDArray[Any]
    """A CHUNK for each, without its checksum."""
    skips: list[Skip]
    """Why the utterance, or else each chunk without a graph, has none."""


class ChunkSupervisor:
    def __init__(
        self,
        lattice_model: TransitionModel,
        model: ChainModel,
        normalization: Acceptor | None,
        settings: Supervising,
    ) -> None:
        self._settings = settings
        self._aligner = PhoneAligner(lattice_model)
        self._builder = SupervisionBuilder(*model, settings.options, is_checked=True)
        normalizer = None
        if normalization is not None:
            normalizer = Normalizer(normalization, scale=1 - settings.options.lm_scale)
        self._cutter = ChunkCutter(
            normalizer, None if settings.is_constrained else model.transitions
        )

    def for_lattices_of(self, model: TransitionModel) -> "ChunkSupervisor":
        """It shares the tables of the tree and the graphs, which may be large."""
        other = copy.copy(self)
        other._aligner = PhoneAligner(model)
        return other

    def encode_usual(
        self, names: list[str], lattices: list[bytes], plans: list[ChunkPlan], seed: int
    ) -> list[EncodedSupervisions | None]:
        """What `supervise` gives, much sooner, where a lattice is usual and no chunk is dropped."""
        cutting = self._cutter.tables(self._builder.label_dim)
        if cutting is None or self._settings.prune_beam is not None:
            return [None] * len(lattices)
        tables = self._aligner.tables, self._builder.tables()
        graphs = [
            fused_supervision(as_array(stored), *tables) if len(stored) <= MOST_BYTES else None
            for stored in lattices
        ]
        return [
            None if graph is None else self._cut(graph, plan, cutting, seed, name)
            for name, graph, plan in zip(names, graphs, plans, strict=True)
        ]

    def _cut(
        self, graph: Acceptor, plan: ChunkPlan, tables: CuttingTables, seed: int, name: str
    ) -> EncodedSupervisions | None:
        ranges, bounds = supervised_ranges(plan), np.empty(len(plan) + 1, np.int64)
        if (loops := self._cutter.loops) is None:
            data = cut_constrained(graph, ranges, tables, bounds)
        else:
            key = derive_key(seed, name)
            keys = np.array([path_key(key, first) for first, _ in ranges.tolist()], np.int64)
            data = cut_unconstrained(graph, ranges, tables, loops, keys, bounds)
        return EncodedSupervisions(data, bounds) if len(data) else None

    def supervise_utterance(
        self, catalog: Catalog, utterance: int, plan: ChunkPlan, seed: int
    ) -> SupervisedChunks:
        name, chunks = catalog.key(utterance), list_chunks([plan], [utterance])
        lattice = catalog.stored(files.numerator_lattices.name, utterance)
        try:
            with catalog.blame(files.numerator_lattices.name, utterance):
                results = self.supervise(lattice, plan, derive_key(seed, name))
        except UnusableUtteranceError as error:
            chunks["outcome"] = UNSUPERVISED
            skip = Skip(name, error.reason, str(error))
            return SupervisedChunks([None] * len(plan), chunks, [skip])
        skips = []
        for number, result in enumerate(results):
            if isinstance(result, UnusableUtteranceError):
                chunks["outcome"][number] = DROPPED
                start, size = plan.chunks[number, [START, SIZE]].tolist()
                detail = f"utterance {name}: frames {start} to {start + size - 1}: {result}"
                skips.append(Skip(f"{name}-{start}", result.reason, detail))
        graphs = [result if isinstance(result, Supervision) else None for result in results]
        return SupervisedChunks(graphs, chunks, skips)

    def supervise(
        self, stored: bytes, plan: ChunkPlan, key: int
    ) -> list[Supervision | UnusableUtteranceError]:
        """For each chunk, its graph or why it has none. Raises if the utterance has none at all."""
        lattice, settings = COMPACT_LATTICE.decode(stored), self._settings
        if settings.prune_beam is not None:
            lattice = pruned(
                lattice, beam=settings.prune_beam, acoustic_scale=settings.acoustic_scale
            )
        supervision = self._builder.from_lattice(self._aligner.phone_lattice(lattice))
        return self._cutter.cut(supervision, supervised_ranges(plan), key)


class SupervisedBatch(NamedTuple):
    """The first four have an entry for each utterance."""

    utterances: list[int]
    names: list[str]
    plans: list[ChunkPlan]
    supervisions: list[EncodedSupervisions]
    chunks: NDArray[Any]
    """A CHUNK for each that was planned, without its checksum."""
    skips: list[Skip]


class Supervisor(Protocol):
    """Makes graphs from a catalog's lattices, or from its transcripts."""

    def supervise_batch(
        self, catalog: Catalog, utterances: list[int], cutting: Cutting
    ) -> SupervisedBatch: ...

    def supervise_utterance(
        self, catalog: Catalog, utterance: int, plan: ChunkPlan, seed: int
    ) -> SupervisedChunks: ...


class CorpusSupervisor:
    """The `Supervisor` of lattices. `models` has those of the corpora that are not `first`'s."""

    def __init__(self, first: ChunkSupervisor, models: Mapping[str, TransitionModel]) -> None:
        self._first = first
        self._others = {name: first.for_lattices_of(model) for name, model in models.items()}

    def supervise_batch(
        self, catalog: Catalog, utterances: list[int], cutting: Cutting
    ) -> SupervisedBatch:
        return _supervised(self._of(catalog, utterances[0]), catalog, utterances, cutting)

    def supervise_utterance(
        self, catalog: Catalog, utterance: int, plan: ChunkPlan, seed: int
    ) -> SupervisedChunks:
        return self._of(catalog, utterance).supervise_utterance(catalog, utterance, plan, seed)

    def _of(self, catalog: Catalog, utterance: int) -> ChunkSupervisor:
        return self._others.get(catalog.corpus(utterance).name, self._first)


def supervise_batches(
    supervisor: Supervisor, catalog: Catalog, utterances: Iterable[int], cutting: Cutting
) -> Iterator[SupervisedBatch]:
    """No batch has utterances of two corpora."""
    for _, of_corpus in groupby(utterances, catalog.corpus):
        for batch in grouped(of_corpus, catalog.frames.item, _FRAMES):
            yield supervisor.supervise_batch(catalog, batch, cutting)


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
    lattices = [
        catalog.stored(files.numerator_lattices.name, utterance) for utterance in utterances
    ]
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
