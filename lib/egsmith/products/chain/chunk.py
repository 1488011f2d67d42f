"""Counting, sizing and making chain examples."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Floats, Int64s
from egsmith.errors import EgsmithError, UnusableUtteranceError
from egsmith.examples.chain.building import (
    EncodedSupervisions,
    PlannedUtterance,
    build_batch,
    build_examples,
)
from egsmith.examples.chain.chunks import running_totals
from egsmith.examples.chain.example import LEAST_FRAMES
from egsmith.examples.nnet3.chunks import TOO_SHORT
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.experiment.files import Experiment
from egsmith.features.plan import Plan
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import read_object
from egsmith.io.matrices import VECTOR
from egsmith.io.sinks import Sink
from egsmith.process import keep_freed_memory
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import CHUNK, MADE, chunk_counter
from egsmith.products.chain.e2e.supervising import EndToEndSettings
from egsmith.products.chain.graphs import lattice_transitions, stored_model
from egsmith.products.chain.options import FILES, ChainInputs, Cutting, Supervising, in_own_keys
from egsmith.products.chain.subset_examples import SubsetWriter
from egsmith.products.chain.supervising import (
    ChunkSupervisor,
    CorpusSupervisor,
    PlannedBatch,
    Supervisor,
    planned_batches,
)
from egsmith.products.nnet3 import chunk as nnet3
from egsmith.progress import tracked
from egsmith.randomness import derive_key, permute
from egsmith.shards.catalog import Catalog
from egsmith.shards.selection import Selection
from egsmith.shards.skips import Skip, write_skips
from egsmith.shards.stored import load_settings, save_arrays
from egsmith.steps.output_size import ExampleSize
from egsmith.steps.shuffle import SpillJob

_MOST_FRAMES_JOINED = 1 << 16
"""Joining the features of utterances copies them, which only short ones repay."""

_USUAL_GRAPH_BYTES = 45
"""For each supervised frame, from the lattice of a transcript. `check` measures the real figure."""
# nnet3's size counts a label for each supervised frame, where this one has a weight and an index.
_LABEL_BYTES, _WEIGHT_BYTES = 24, 5
_GRAPH_HEADER_BYTES = 120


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
        first = ChunkSupervisor(
            lattice_model, stored_model(folder), normalization, self.supervising
        )
        others = {name: TRANSITION_MODEL.decode(each) for name, each in self.other_models.items()}
        return CorpusSupervisor(first, others)


def stored_settings(path: Path) -> ChainSettings | EndToEndSettings:
    is_e2e = "lengths" in load_settings(path, dict)
    return load_settings(path, EndToEndSettings) if is_e2e else load_settings(path, ChainSettings)


def collect(
    corpora: dict[str, ChainInputs], cutting: Cutting, supervising: Supervising
) -> ChainSettings:
    models = {
        name: TRANSITION_MODEL.encode(lattice_transitions(Experiment(inputs)))
        for name, inputs in corpora.items()
    }
    first = next(iter(models.values()))
    others = {name: model for name, model in models.items() if model != first}
    return ChainSettings(cutting, supervising, first, others)


class _Examples(NamedTuple):
    """Those of a few utterances."""

    block: RecordBlock
    chunks: NDArray[Any]
    """A CHUNK for each that was planned."""
    skips: list[Skip]


def count(plan: Plan, selection: Selection, cutting: Cutting) -> tuple[Selection, Int64s]:
    """Skip the utterances that are too short for a chunk, and count the chunks of the rest."""
    least = LEAST_FRAMES * cutting.chunks.frame_subsampling_factor
    counted = chunk_counter(cutting)

    def chunks(name: str, frames: int, labels: int) -> int:
        try:
            return counted(name, frames, labels)
        except UnusableUtteranceError as error:
            if frames < least or cutting.keep_short:
                raise
            remedy = "a narrower width in frames-per-eg would keep it, as would keep-short"
            raise UnusableUtteranceError(f"{error}; {remedy}", error.reason) from None

    return dataclasses.replace(selection, tolerated=(TOO_SHORT,)).with_counts(chunks)


def count_whole(plan: Plan, selection: Selection) -> tuple[Selection, Int64s]:
    """Padding makes an example of any utterance, however short."""
    return selection, np.ones(len(selection.utterances), np.int64)


def make(job: SpillJob, compress: bool) -> None:
    keep_freed_memory()
    key = derive_key(_prepared(job.catalog)[0].seed, "chunk order")
    counts = job.holdout.training_examples()
    firsts = np.cumsum(counts) - counts
    holdout, needs_histories = job.holdout, job.catalog.plan.pipeline.needs_histories
    # With online CMVN, the training subset has other bytes in the diagnostic sets than in training.
    subset = set() if needs_histories else set(holdout.train_subset.tolist())
    chunks, skips = bytearray(), []
    with Sink(FILES.subset_examples(job.number)) as sink:
        kept = SubsetWriter(sink, job.number)
        for examples in _examples(job.catalog, (share[0] for share in job.utterances()), compress):
            chunks += examples.chunks.tobytes()
            skips += examples.skips
            numbers = firsts[examples.chunks["utterance"][0]] + np.arange(len(examples.chunks))
            places, is_made = permute(key, job.places, numbers), examples.chunks["outcome"] == MADE
            job.spill.add(examples.block, places[is_made])
            if not is_made.all():
                job.spill.drop(places[~is_made])
            kept.keep(examples.block, examples.chunks, subset)
        for examples in _kept_share(job, job.catalog, holdout.validation, kept, compress):
            chunks += examples.chunks.tobytes()
            skips += examples.skips
        remade = [np.zeros(0, CHUNK)]
        if needs_histories:
            with Catalog(FILES.work, for_diagnostics=True) as catalog:
                again = _kept_share(job, catalog, holdout.train_subset, kept, compress)
                remade += [examples.chunks for examples in again]
    planned = np.frombuffer(chunks, CHUNK)
    save_arrays(
        FILES.chunks(job.number), chunks=planned, remade=np.concatenate(remade), kept=kept.listed()
    )
    write_skips(FILES.job_skips(job.number), {FILES.name: skips})


def _kept_share(
    job: SpillJob, catalog: Catalog, utterances: Int64s, kept: SubsetWriter, compress: bool
) -> Iterator[_Examples]:
    """Make this job's share of some utterances, for the diagnostic sets and the list of losses."""
    share = utterances[job.number - 1 :: job.jobs].tolist()
    for examples in _examples(catalog, share, compress):
        kept.keep(examples.block, examples.chunks, set(share))
        yield examples


def given_weights(catalog: Catalog, utterance: int) -> Floats | None:
    """The utterance's entry in any `deriv-weights`, times the weight of its corpus.

    A supervision has a weight of its own, but Kaldi cannot merge examples that differ in that.
    """
    weight = np.float32(catalog.corpus(utterance).weight)
    if catalog.has(files.deriv_weights.name, utterance):
        return weight * VECTOR.decode(catalog.stored(files.deriv_weights.name, utterance))
    return None if weight == 1 else np.full(catalog.frames.item(utterance), weight)


@functools.lru_cache(maxsize=1)
def _prepared(catalog: Catalog) -> tuple[Cutting, Supervisor]:
    """From the stored settings, as for a dataset. It is done once for each catalog, and so job."""
    settings = stored_settings(FILES.settings)
    return settings.cutting, settings.supervisor(FILES.work)


def _examples(catalog: Catalog, utterances: Iterable[int], compress: bool) -> Iterator[_Examples]:
    cutting, supervisor = _prepared(catalog)
    for planned in planned_batches(supervisor, catalog, utterances, cutting):
        supervisions, chunks, skips = supervisor.supervise_batch(catalog, planned, cutting.seed)
        block = _records(catalog, planned, supervisions, compress)
        chunks["checksum"][chunks["outcome"] == MADE] = block.checksums()
        yield _Examples(block, chunks, skips)


def _records(
    catalog: Catalog, planned: PlannedBatch, supervisions: EncodedSupervisions, compress: bool
) -> RecordBlock:
    """A batch is built at once if it can be.

    Otherwise its utterances are built one by one. That names the one that has a fault, and does
    not read the features of one that has no chunk left.
    """
    utterances, names, plans = planned
    owned = running_totals([len(plan.chunks) for plan in plans])
    is_small = catalog.frames[utterances].sum() <= _MOST_FRAMES_JOINED
    if is_small and np.diff(supervisions.bounds[owned]).all():
        features = [catalog.features(utterance) for utterance in utterances]
        ivectors = [catalog.ivectors(utterance) for utterance in utterances]
        # The utterances of a corpus all have weights, or none has.
        weights = [given_weights(catalog, utterances[0])] * len(utterances)
        if weights[0] is not None:
            weights = [given_weights(catalog, utterance) for utterance in utterances]
        inputs = list(map(PlannedUtterance, names, plans, features, ivectors, weights))
        period = catalog.plan.ivector_period or 1
        with contextlib.suppress(EgsmithError):
            return build_batch(inputs, supervisions, ivector_period=period, compress=compress)
    blocks = [
        _records_of_one(catalog, planned, number, supervisions.part(first, end), compress)
        for number, (first, end) in enumerate(pairwise(owned.tolist()))
    ]
    return RecordBlock.concatenate(blocks)


def _records_of_one(
    catalog: Catalog,
    planned: PlannedBatch,
    number: int,
    supervisions: EncodedSupervisions,
    compress: bool,
) -> RecordBlock:
    """Of one of a batch's utterances, whose `supervisions` these are."""
    if not len(supervisions.data):
        return RecordBlock.join([])
    utterance = planned.utterances[number]
    features, ivectors = catalog.features(utterance), catalog.ivectors(utterance)
    weights = given_weights(catalog, utterance)
    try:
        return build_examples(
            planned.names[number],
            planned.plans[number],
            features,
            supervisions,
            ivectors=ivectors,
            ivector_period=catalog.plan.ivector_period or 1,
            deriv_weights=weights,
            compress=compress,
        )
    except EgsmithError:
        # Naming the file is too slow to do for every utterance.
        with catalog.blame("features", utterance):
            raise


def example_size(plan: Plan, frames: float, chunking: ChunkOptions, compress: bool) -> ExampleSize:
    size = nnet3.example_size(plan, frames, chunking, compress)
    supervised = size.frames / chunking.frame_subsampling_factor
    more = _GRAPH_HEADER_BYTES + supervised * (_USUAL_GRAPH_BYTES + _WEIGHT_BYTES - _LABEL_BYTES)
    return size._replace(bytes=size.bytes + more, cause=in_own_keys(size.cause))


def try_chunks(jobs: int, job: int) -> None:
    """Make every chunk's graph and keep none, so that a run without archives knows its losses."""
    chunks, skips = bytearray(), []
    with Catalog(FILES.work) as catalog:
        cutting, supervisor = _prepared(catalog)
        utterances = tracked(catalog.share(job, jobs), "utterances")
        for planned in planned_batches(supervisor, catalog, utterances, cutting):
            made = supervisor.supervise_batch(catalog, planned, cutting.seed)
            chunks += made.chunks.tobytes()
            skips += made.skips
    save_arrays(FILES.trial_chunks(job), chunks=np.frombuffer(chunks, CHUNK))
    write_skips(FILES.trial_job_skips(job), {FILES.name: skips})
