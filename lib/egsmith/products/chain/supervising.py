"""From an utterance's lattice, or its transcript, to the normalized graph of each of its chunks."""

import abc
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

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
from egsmith.examples.chain.padding import choose_lengths, next_length, plan_padded
from egsmith.examples.chain.supervision import SupervisionBuilder
from egsmith.examples.chain.transcribed import TOO_LONG, pdf_graph, whole_supervision
from egsmith.examples.nnet3.chunks import SIZE, START, ChunkPlan
from egsmith.experiment.files import Experiment
from egsmith.fst.acceptor import Acceptor
from egsmith.fst.codec import FST
from egsmith.fst.minimization import minimized
from egsmith.hmm.expansion import HmmExpansion
from egsmith.hmm.transition_model import TRANSITION_MODEL, TransitionModel
from egsmith.io.blocks import RecordBlock, grouped
from egsmith.io.codec import read_object
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.phone_alignment import PhoneAligner
from egsmith.lattice.pruning import pruned
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import (
    DROPPED,
    UNSUPERVISED,
    chunk_key,
    list_chunks,
    plan_utterance,
)
from egsmith.products.chain.e2e.lexicon import Lexicon
from egsmith.products.chain.files import TRANSCRIPT, transcripts
from egsmith.products.chain.graphs import ChainModel, lattice_transitions, stored_model
from egsmith.products.chain.options import FILES, ChainInputs, Cutting, Supervising
from egsmith.randomness import derive_key
from egsmith.shards.catalog import Catalog
from egsmith.shards.skips import Skip
from egsmith.shards.stored import load_settings

_FRAMES = 1 << 15


class SupervisedChunks(NamedTuple):
    """Those of one utterance."""

    graphs: list[Supervision | None]
    chunks: NDArray[Any]
    """A CHUNK for each, without its checksum."""
    skips: list[Skip]
    """Why the utterance, or else each chunk without a graph, has none."""


class SupervisedBatch(NamedTuple):
    """A few utterances of one corpus: their numbers in the catalog, their keys and their chunks."""

    utterances: list[int]
    names: list[str]
    plans: list[ChunkPlan]
    supervisions: EncodedSupervisions
    chunks: NDArray[Any]
    """A CHUNK for each that was planned, without its checksum."""
    skips: list[Skip]


class Supervisor(abc.ABC):
    """Makes the graphs of a catalog's chunks from the utterances' entries in one `table`."""

    table: ClassVar[str]

    @abc.abstractmethod
    def plan(self, name: str, frames: int, labels: int, cutting: Cutting) -> ChunkPlan: ...

    @abc.abstractmethod
    def supervise(
        self, stored: bytes, plan: ChunkPlan, key: int, corpus: str = ""
    ) -> Sequence[Supervision | UnusableUtteranceError]:
        """For each chunk, its graph or why it has none. Raises if the utterance has none at all."""

    def encode_usual(
        self,
        names: list[str],
        stored: list[bytes],
        plans: list[ChunkPlan],
        seed: int,
        corpus: str = "",
    ) -> EncodedSupervisions:
        """What `supervise` gives for the chunks of all, where there is a much quicker way.

        If an entry is unusual or a chunk of it is dropped, at least one of its chunks gets no
        bytes, and the utterance is left to `supervise`.
        """
        sizes = np.zeros(sum(map(len, plans)), np.int64)
        return EncodedSupervisions.of_sizes(np.empty(0, np.uint8), sizes)

    def supervise_utterance(
        self, catalog: Catalog, utterance: int, plan: ChunkPlan, seed: int
    ) -> SupervisedChunks:
        name, chunks = catalog.key(utterance), list_chunks([plan], [utterance])
        stored, corpus = catalog.stored(self.table, utterance), catalog.corpus(utterance).name
        try:
            with catalog.blame(self.table, utterance):
                results = self.supervise(stored, plan, derive_key(seed, name), corpus)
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

    def batches(
        self, catalog: Catalog, utterances: Iterable[int], cutting: Cutting
    ) -> Iterator[SupervisedBatch]:
        for corpus, own in groupby(utterances, catalog.corpus):
            for batch in grouped(own, catalog.frames.item, _FRAMES):
                yield self._batch(catalog, batch, cutting, corpus.name)

    def _batch(
        self, catalog: Catalog, utterances: list[int], cutting: Cutting, corpus: str
    ) -> SupervisedBatch:
        names = [catalog.key(utterance) for utterance in utterances]
        lengths = catalog.utterances[["frames", "labels"]][utterances].tolist()
        plans = [
            self.plan(name, frames, labels, cutting)
            for name, (frames, labels) in zip(names, lengths, strict=True)
        ]
        stored = [catalog.stored(self.table, utterance) for utterance in utterances]
        encoded = self.encode_usual(names, stored, plans, cutting.seed, corpus)
        chunks, skips = list_chunks(plans, utterances), []
        if not np.diff(encoded.bounds).all():
            bounds, parts = pairwise(running_totals(list(map(len, plans))).tolist()), []
            for utterance, plan, (first, end) in zip(utterances, plans, bounds, strict=True):
                part = encoded.part(first, end)
                if not np.diff(part.bounds).all():
                    made = self.supervise_utterance(catalog, utterance, plan, cutting.seed)
                    chunks[first:end] = made.chunks
                    skips += made.skips
                    part = encode_supervisions(plan, made.graphs)
                parts.append(part)
            encoded = EncodedSupervisions.concatenate(parts)
        return SupervisedBatch(utterances, names, plans, encoded, chunks, skips)


class ChunkSupervisor(Supervisor):
    """That of lattices. `other_models` has those of the corpora that are not of `lattice_model`."""

    table = files.numerator_lattices.name

    def __init__(
        self,
        lattice_model: TransitionModel,
        model: ChainModel,
        normalization: Acceptor | None,
        settings: Supervising,
        other_models: Mapping[str, TransitionModel] = {},
    ) -> None:
        self._settings = settings
        self._aligner = PhoneAligner(lattice_model)
        self._other_aligners = {name: PhoneAligner(each) for name, each in other_models.items()}
        self._builder = SupervisionBuilder(*model, settings.options, is_checked=True)
        normalizer = None
        if normalization is not None:
            normalizer = Normalizer(normalization, scale=1 - settings.options.lm_scale)
        self._cutter = ChunkCutter(
            normalizer, None if settings.is_constrained else model.transitions
        )

    def plan(self, name: str, frames: int, labels: int, cutting: Cutting) -> ChunkPlan:
        return plan_utterance(name, frames, labels, cutting)

    def encode_usual(
        self,
        names: list[str],
        stored: list[bytes],
        plans: list[ChunkPlan],
        seed: int,
        corpus: str = "",
    ) -> EncodedSupervisions:
        tables = self._cutter.tables(self._builder.label_dim)
        small = RecordBlock.join([each if len(each) <= MOST_BYTES else b"" for each in stored])
        if tables is None or self._settings.prune_beam is not None or not len(small.data):
            return super().encode_usual(names, stored, plans, seed)
        counts = [len(plan.chunks) for plan in plans]
        owned, sizes = running_totals(counts), np.zeros(sum(counts), np.int64)
        aligner = self._other_aligners.get(corpus, self._aligner)
        graphs = fused_supervisions(
            small.data, small.bounds, aligner.tables, self._builder.tables()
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

    def supervise(
        self, stored: bytes, plan: ChunkPlan, key: int, corpus: str = ""
    ) -> list[Supervision | UnusableUtteranceError]:
        lattice, settings = COMPACT_LATTICE.decode(stored), self._settings
        if settings.prune_beam is not None:
            lattice = pruned(
                lattice, beam=settings.prune_beam, acoustic_scale=settings.acoustic_scale
            )
        aligner = self._other_aligners.get(corpus, self._aligner)
        supervision = self._builder.from_lattice(aligner.phone_lattice(lattice))
        return self._cutter.cut(supervision, supervised_ranges(plan), key)


class TranscriptSupervisor(Supervisor):
    """That of end-to-end examples, which have one chunk each."""

    table = transcripts.name

    def __init__(
        self,
        settings: "EndToEndSettings",
        lexicon: Lexicon,
        model: ChainModel,
        normalization: Acceptor | None,
    ) -> None:
        self._settings = settings
        self._lexicon = lexicon
        self._transitions = model.transitions
        self._expansion = HmmExpansion(*model, is_checked=True)
        self._normalizer = None if normalization is None else Normalizer(normalization)

    def plan(self, name: str, frames: int, labels: int, cutting: Cutting) -> ChunkPlan:
        return self._settings.plan(frames, chunk_key(name, cutting))

    def graph(self, words: list[str]) -> Acceptor:
        """The pdfs plus one that can say these words, with the lexicon's costs and no others."""
        ids = self._expansion.expand(self._lexicon.phone_graph(words), weighted=False)
        return minimized(pdf_graph(ids, self._transitions))

    def supervise(
        self, stored: bytes, plan: ChunkPlan, key: int, corpus: str = ""
    ) -> list[Supervision]:
        words = TRANSCRIPT.decode(stored)
        if len(words) > plan.label_frames:
            raise UnusableUtteranceError(
                f"its transcript has {len(words)} words, but it has only {plan.label_frames} "
                "frames after subsampling",
                TOO_LONG,
            )
        pdfs = self._transitions.num_pdfs
        return [whole_supervision(self.graph(words), plan, pdfs, self._normalizer)]


@dataclass(frozen=True)
class ChainSettings:
    """All that chain examples are made from, beside the catalog and the graphs.

    Runs store it, so its fields and theirs are part of the format.
    """

    cutting: Cutting
    supervising: Supervising
    lattice_model: bytes
    """The transition model of the numerator lattices, in Kaldi's binary form."""
    other_models: dict[str, bytes] = field(default_factory=dict)
    """Those of the corpora whose lattices are of another model than the first one's."""

    def supervisor(self, folder: Path) -> Supervisor:
        """With the tree and the graphs that the rule `graphs` has left in `folder`."""
        normalization = read_object(folder / files.NORMALIZATION, FST)
        lattice_model = TRANSITION_MODEL.decode(self.lattice_model)
        others = {name: TRANSITION_MODEL.decode(each) for name, each in self.other_models.items()}
        model = stored_model(folder)
        return ChunkSupervisor(lattice_model, model, normalization, self.supervising, others)


@dataclass(frozen=True)
class EndToEndSettings:
    """All that end-to-end examples are made from, beside the catalog, the lexicon and the graphs.

    Runs store it, so its fields and theirs are part of the format.
    """

    cutting: Cutting
    lengths: tuple[int, ...]
    """Those that utterances are padded to, in input frames and in rising order."""

    def plan(self, frames: int, key: int) -> ChunkPlan:
        return plan_padded(frames, next_length(self.lengths, frames), self.cutting.chunks, key)

    def supervisor(self, folder: Path) -> TranscriptSupervisor:
        """With the files that the rule `graphs` has left in `folder`."""
        normalization = read_object(folder / files.NORMALIZATION, FST)
        lexicon = Lexicon.load(folder / FILES.lexicon.name)
        return TranscriptSupervisor(self, lexicon, stored_model(folder), normalization)


def stored_settings(path: Path) -> ChainSettings | EndToEndSettings:
    is_e2e = "lengths" in load_settings(path, dict)
    return load_settings(path, EndToEndSettings) if is_e2e else load_settings(path, ChainSettings)


def chain_settings(
    corpora: dict[str, ChainInputs], cutting: Cutting, supervising: Supervising
) -> ChainSettings:
    models = {
        name: TRANSITION_MODEL.encode(lattice_transitions(Experiment(inputs)))
        for name, inputs in corpora.items()
    }
    first = next(iter(models.values()))
    others = {name: model for name, model in models.items() if model != first}
    return ChainSettings(cutting, supervising, first, others)


def end_to_end_settings(cutting: Cutting, num_lengths: int) -> EndToEndSettings:
    with Catalog(FILES.work) as catalog:
        factor = cutting.chunks.frame_subsampling_factor
        return EndToEndSettings(cutting, choose_lengths(catalog.frames, num_lengths, factor))
