"""Counting, sizing and making chain examples.

Each job of `supervise` also stores its examples of the held-out utterances and the training subset
as a shard, from which the diagnostic sets are drawn. So no utterance is supervised again, however
long it is and however many sets draw on it.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Floats, Int64s
from egsmith.errors import EgsmithError, UnusableUtteranceError
from egsmith.examples.chain.building import PlannedUtterance, build_batch, build_examples
from egsmith.examples.chain.chunks import running_totals
from egsmith.examples.chain.example import LEAST_FRAMES
from egsmith.examples.nnet3.chunks import TOO_SHORT, ChunkPlan
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.features.plan import Plan
from egsmith.io.blocks import RecordBlock
from egsmith.io.matrices import VECTOR
from egsmith.io.sinks import Sink
from egsmith.process import keep_freed_memory
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import CHUNK, MADE, chunk_counter
from egsmith.products.chain.options import FILES, Cutting, in_own_keys
from egsmith.products.chain.supervising import SupervisedBatch, Supervisor, stored_settings
from egsmith.products.nnet3 import chunk as nnet3
from egsmith.progress import tracked
from egsmith.randomness import derive_key, permute
from egsmith.shards.catalog import Catalog
from egsmith.shards.files import PLACE, Place, ShardReader, ShardWriter
from egsmith.shards.selection import Selection
from egsmith.shards.skips import write_skips
from egsmith.shards.stored import load_arrays, save_arrays
from egsmith.steps.output_size import ExampleSize
from egsmith.steps.shuffle import SpillJob

_MOST_FRAMES_JOINED = 1 << 16
"""Joining the features of utterances copies them, which only short ones repay."""

_USUAL_GRAPH_BYTES = 45
"""For each supervised frame, from the lattice of a transcript. `check` measures the real figure."""
# nnet3's size counts a label for each supervised frame, where this one has a weight and an index.
_LABEL_BYTES, _WEIGHT_BYTES = 24, 5
_GRAPH_HEADER_BYTES = 120

_KEPT = np.dtype([("utterance", "<i4"), ("place", PLACE)])
"""A planned chunk of the subsets, and where its record lies."""
_DROPPED = Place(0, 0, 0, 0, 0)
_SUBSET_TABLE = FILES.subset_examples.pattern.name.partition(".")[0]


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
    share = slice(job.number - 1, None, job.jobs)
    planned, remade, skips, kept = bytearray(), bytearray(), [], []
    with Sink(FILES.subset_examples(job.number)) as sink:
        shard = ShardWriter(sink, job.number)
        training = (utterance for utterance, _, _ in job.utterances())
        for block, batch in _examples(job.catalog, training, compress):
            planned += batch.chunks.tobytes()
            skips += batch.skips
            numbers = firsts[batch.utterances[0]] + np.arange(len(batch.chunks))
            places, is_made = permute(key, job.places, numbers), batch.chunks["outcome"] == MADE
            job.spill.add(block, places[is_made])
            if not is_made.all():
                job.spill.drop(places[~is_made])
            kept += _keep(shard, block, batch.chunks, subset)
        for block, batch in _examples(job.catalog, holdout.validation[share].tolist(), compress):
            planned += batch.chunks.tobytes()
            skips += batch.skips
            kept += _keep(shard, block, batch.chunks, set(batch.utterances))
        if needs_histories:
            with Catalog(FILES.work, for_diagnostics=True) as catalog:
                again = holdout.train_subset[share].tolist()
                for block, batch in _examples(catalog, again, compress):
                    remade += batch.chunks.tobytes()
                    kept += _keep(shard, block, batch.chunks, set(batch.utterances))
    save_arrays(
        FILES.chunks(job.number),
        chunks=np.frombuffer(planned, CHUNK),
        remade=np.frombuffer(remade, CHUNK),
        kept=np.array(kept, _KEPT),
    )
    write_skips(FILES.job_skips(job.number), {FILES.name: skips})


def _keep(
    shard: ShardWriter, block: RecordBlock, chunks: NDArray[Any], utterances: set[int]
) -> list[tuple[int, Place]]:
    """Store the chunks of these `utterances`. `block` has a record for each that was made."""
    owners = chunks["utterance"].tolist()
    if utterances.isdisjoint(owners):
        return []
    is_made, rows = chunks["outcome"] == MADE, []
    ends = np.cumsum(is_made).tolist()
    for owner, end, has_record in zip(owners, ends, is_made.tolist(), strict=True):
        if owner in utterances and has_record:
            record = block.data[block.bounds[end - 1] : block.bounds[end]]
            rows.append((owner, shard.write(record.tobytes())))
        elif owner in utterances:
            rows.append((owner, _DROPPED))
    return rows


def make_diagnostic(catalog: Catalog, utterance: int, numbers: Int64s, jobs: int) -> RecordBlock:
    """The stored records of these chunks of the utterance. One that was dropped has no bytes."""
    owners, places, shards = _kept(catalog, jobs)
    chosen = map(Place._make, places[owners.searchsorted(utterance) + numbers].tolist())
    return RecordBlock.join([shards.read(_SUBSET_TABLE, at) if at.size else b"" for at in chosen])


@functools.lru_cache(maxsize=1)
def _kept(catalog: Catalog, jobs: int) -> tuple[Int64s, NDArray[Any], ShardReader]:
    """It is done once for each catalog, and so job."""
    kept = np.concatenate([load_arrays(path)["kept"] for path in FILES.chunks.of_all(jobs)])
    kept = kept[np.argsort(kept["utterance"], kind="stable")]
    return kept["utterance"].astype(np.int64), kept["place"], ShardReader(FILES.work)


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


def _examples(
    catalog: Catalog, utterances: Iterable[int], compress: bool
) -> Iterator[tuple[RecordBlock, SupervisedBatch]]:
    """The records of a few utterances at a time. The batch's chunks have their checksums."""
    cutting, supervisor = _prepared(catalog)
    for batch in supervisor.batches(catalog, utterances, cutting):
        block = _records(catalog, batch, compress)
        batch.chunks["checksum"][batch.chunks["outcome"] == MADE] = block.checksums()
        yield block, batch


def _records(catalog: Catalog, batch: SupervisedBatch, compress: bool) -> RecordBlock:
    """A batch is built at once if it can be.

    Otherwise its utterances are built one by one. That names the one that has a fault, and does
    not read the features of one that has no chunk left.
    """
    utterances, names, plans, supervisions, *_ = batch
    owned = running_totals([len(plan.chunks) for plan in plans])
    period = catalog.plan.ivector_period or 1
    is_small = catalog.frames[utterances].sum() <= _MOST_FRAMES_JOINED
    if is_small and np.diff(supervisions.bounds[owned]).all():
        features = [catalog.features(utterance) for utterance in utterances]
        ivectors = [catalog.ivectors(utterance) for utterance in utterances]
        # The utterances of a corpus all have weights, or none has.
        weights = [given_weights(catalog, utterances[0])] * len(utterances)
        if weights[0] is not None:
            weights = [given_weights(catalog, utterance) for utterance in utterances]
        inputs = list(map(PlannedUtterance, names, plans, features, ivectors, weights))
        with contextlib.suppress(EgsmithError):
            return build_batch(inputs, supervisions, ivector_period=period, compress=compress)

    def records_of(utterance: int, name: str, plan: ChunkPlan, own: tuple[int, int]) -> RecordBlock:
        if not len((graphs := supervisions.part(*own)).data):
            return RecordBlock.join([])
        features, ivectors = catalog.features(utterance), catalog.ivectors(utterance)
        weights = given_weights(catalog, utterance)
        try:
            return build_examples(
                name,
                plan,
                features,
                graphs,
                ivectors=ivectors,
                ivector_period=period,
                deriv_weights=weights,
                compress=compress,
            )
        except EgsmithError:
            # Naming the file is too slow to do for every utterance.
            with catalog.blame("features", utterance):
                raise

    blocks = map(records_of, utterances, names, plans, pairwise(owned.tolist()))
    return RecordBlock.concatenate(list(blocks))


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
        for batch in supervisor.batches(catalog, utterances, cutting):
            chunks += batch.chunks.tobytes()
            skips += batch.skips
    save_arrays(FILES.trial_chunks(job), chunks=np.frombuffer(chunks, CHUNK))
    write_skips(FILES.trial_job_skips(job), {FILES.name: skips})
