"""From an utterance's lattice to the normalized graph of each of its chunks."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from egsmith.errors import UnusableUtteranceError
from egsmith.examples.chain.building import EncodedSupervisions, encode_supervisions
from egsmith.examples.chain.chunks import running_totals, supervised_ranges
from egsmith.examples.chain.cutting import ChunkCutter, path_key
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.fused_cutting import cut_constrained, cut_unconstrained
from egsmith.examples.chain.fused_supervision import MOST_BYTES, fused_supervisions
from egsmith.examples.chain.normalization import Normalizer
from egsmith.examples.chain.supervision import SupervisionBuilder
from egsmith.examples.nnet3.chunks import SIZE, START, ChunkPlan
from egsmith.fst.acceptor import Acceptor
from egsmith.hmm.transition_model import TransitionModel
from egsmith.io.blocks import RecordBlock, grouped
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

_FRAMES = 1 << 15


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
    ) -> EncodedSupervisions:
        """What `supervise` gives for the chunks of all, much sooner.

        If a lattice is unusual or a chunk of it is dropped, at least one of its chunks gets no
        bytes, and the utterance is left to `supervise`.
        """
        counts = [len(plan.chunks) for plan in plans]
        owned, sizes = running_totals(counts), np.zeros(sum(counts), np.int64)
        tables = self._cutter.tables(self._builder.label_dim)
        small = RecordBlock.join([each if len(each) <= MOST_BYTES else b"" for each in lattices])
        if tables is None or self._settings.prune_beam is not None or not len(small.data):
            return EncodedSupervisions.of_sizes(np.empty(0, np.uint8), sizes)
        graphs = fused_supervisions(
            small.data, small.bounds, self._aligner.tables, self._builder.tables()
        )
        chunks = np.concatenate([plan.chunks for plan in plans])
        ranges = supervised_ranges(dataclasses.replace(plans[0], chunks=chunks))
        if (loops := self._cutter.loops) is None:
            data = cut_constrained(graphs, owned, ranges, tables, sizes)
        else:
            keys = np.repeat([derive_key(seed, name) for name in names], counts).tolist()
            path_keys = np.array(list(map(path_key, keys, ranges[:, 0].tolist())), np.int64)
            data = cut_unconstrained(graphs, owned, ranges, tables, loops, path_keys, sizes)
        return EncodedSupervisions.of_sizes(data, sizes)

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


class PlannedBatch(NamedTuple):
    """A few utterances of one corpus: their numbers in the catalog, their keys and their chunks."""

    utterances: list[int]
    names: list[str]
    plans: list[ChunkPlan]


class SupervisedBatch(NamedTuple):
    supervisions: EncodedSupervisions
    """Those of all chunks of a `PlannedBatch`."""
    chunks: NDArray[Any]
    """A CHUNK for each that was planned, without its checksum."""
    skips: list[Skip]


class Supervisor(Protocol):
    """Makes graphs from a catalog's lattices, or from its transcripts."""

    def plan(self, name: str, frames: int, labels: int, cutting: Cutting) -> ChunkPlan: ...

    def supervise_batch(
        self, catalog: Catalog, planned: PlannedBatch, seed: int
    ) -> SupervisedBatch: ...

    def supervise_utterance(
        self, catalog: Catalog, utterance: int, plan: ChunkPlan, seed: int
    ) -> SupervisedChunks: ...


class CorpusSupervisor:
    """The `Supervisor` of lattices. `models` has those of the corpora that are not `first`'s."""

    def __init__(self, first: ChunkSupervisor, models: Mapping[str, TransitionModel]) -> None:
        self._first = first
        self._others = {name: first.for_lattices_of(model) for name, model in models.items()}

    def plan(self, name: str, frames: int, labels: int, cutting: Cutting) -> ChunkPlan:
        return plan_utterance(name, frames, labels, cutting)

    def supervise_batch(
        self, catalog: Catalog, planned: PlannedBatch, seed: int
    ) -> SupervisedBatch:
        supervisor = self._of(catalog, planned.utterances[0])
        table = files.numerator_lattices.name
        lattices = [catalog.stored(table, utterance) for utterance in planned.utterances]
        usual = supervisor.encode_usual(planned.names, lattices, planned.plans, seed)
        return complete_batch(supervisor.supervise_utterance, catalog, planned, usual, seed)

    def supervise_utterance(
        self, catalog: Catalog, utterance: int, plan: ChunkPlan, seed: int
    ) -> SupervisedChunks:
        return self._of(catalog, utterance).supervise_utterance(catalog, utterance, plan, seed)

    def _of(self, catalog: Catalog, utterance: int) -> ChunkSupervisor:
        return self._others.get(catalog.corpus(utterance).name, self._first)


def planned_batches(
    supervisor: Supervisor, catalog: Catalog, utterances: Iterable[int], cutting: Cutting
) -> Iterator[PlannedBatch]:
    lengths = catalog.utterances[["frames", "labels"]]
    for _, of_corpus in groupby(utterances, catalog.corpus):
        for batch in grouped(of_corpus, catalog.frames.item, _FRAMES):
            names = [catalog.key(utterance) for utterance in batch]
            plans = [
                supervisor.plan(name, frames, labels, cutting)
                for name, (frames, labels) in zip(names, lengths[batch].tolist(), strict=True)
            ]
            yield PlannedBatch(batch, names, plans)


def complete_batch(
    supervise_utterance: Callable[[Catalog, int, ChunkPlan, int], SupervisedChunks],
    catalog: Catalog,
    planned: PlannedBatch,
    usual: EncodedSupervisions | None,
    seed: int,
) -> SupervisedBatch:
    """Supervise each utterance by itself, unless `usual` has all of its chunks."""
    chunks = list_chunks(planned.plans, planned.utterances)
    if usual is not None and (usual.bounds[1:] > usual.bounds[:-1]).all():
        return SupervisedBatch(usual, chunks, [])
    bounds = pairwise(running_totals([len(plan) for plan in planned.plans]).tolist())
    parts, skips = [], []
    for utterance, plan, (first, end) in zip(
        planned.utterances, planned.plans, bounds, strict=True
    ):
        part = None if usual is None else usual.part(first, end)
        if part is None or not np.diff(part.bounds).all():
            made = supervise_utterance(catalog, utterance, plan, seed)
            chunks[first:end] = made.chunks
            skips += made.skips
            part = encode_supervisions(plan, made.graphs)
        parts.append(part)
    return SupervisedBatch(EncodedSupervisions.concatenate(parts), chunks, skips)
