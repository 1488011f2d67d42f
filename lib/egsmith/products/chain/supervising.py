"""From an utterance's lattice to the normalized graph of each of its chunks."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from egsmith.errors import UnusableUtteranceError
from egsmith.examples.chain.building import EncodedSupervisions
from egsmith.examples.chain.chunks import supervised_ranges
from egsmith.examples.chain.cutting import ChunkCutter, CuttingTables, path_key
from egsmith.examples.chain.example import Supervision
from egsmith.examples.chain.fused_cutting import cut_constrained, cut_unconstrained
from egsmith.examples.chain.fused_supervision import MOST_BYTES, fused_supervision
from egsmith.examples.chain.normalization import Normalizer
from egsmith.examples.chain.supervision import SupervisionBuilder
from egsmith.examples.nnet3.chunks import SIZE, START, ChunkPlan
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import TRANSITION_MODEL, TransitionModel
from egsmith.hmm.tree import TREE
from egsmith.io.codec import read_object
from egsmith.jit.buffers import as_array
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.phone_alignment import PhoneAligner
from egsmith.lattice.pruning import pruned
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import DROPPED, UNSUPERVISED, list_chunks
from egsmith.products.chain.graphs import ChainModel
from egsmith.products.chain.options import Supervising
from egsmith.randomness import derive_key
from egsmith.shards.catalog import Catalog
from egsmith.shards.skips import Skip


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

    @classmethod
    def of_run(cls, folder: Path, lattice_model: TransitionModel, settings: Supervising) -> Self:
        """With what the rule `graphs` has left in `folder`."""
        model = ChainModel(
            read_object(folder / files.TREE, TREE),
            read_object(folder / files.TRANSITIONS, TRANSITION_MODEL),
        )
        return cls(lattice_model, model, read_object(folder / files.NORMALIZATION, FST), settings)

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
        lattice = catalog.stored(files.LATTICES, utterance)
        try:
            with catalog.blame(files.LATTICES, utterance):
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
