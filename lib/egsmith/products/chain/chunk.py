"""Counting and making chain examples."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Floats, Int64s
from egsmith.errors import EgsmithError, UnusableUtteranceError
from egsmith.examples.chain.building import build_examples
from egsmith.examples.chain.example import LEAST_FRAMES
from egsmith.examples.nnet3.chunks import TOO_SHORT
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.features.plan import Plan
from egsmith.io.blocks import RecordBlock
from egsmith.io.matrices import VECTOR
from egsmith.io.streams import take
from egsmith.io.text import decode_text
from egsmith.process import keep_freed_memory
from egsmith.products.chain import files
from egsmith.products.chain.batches import SupervisedBatch, supervise_batches
from egsmith.products.chain.chunk_list import CHUNK, MADE, plan_utterance
from egsmith.products.chain.options import Cutting, Supervising
from egsmith.products.chain.planning import lattice_transitions
from egsmith.products.chain.supervising import ChunkSupervisor
from egsmith.randomness import derive_key, permute
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.selection import Selection
from egsmith.shards.skips import Skip, write_skips
from egsmith.shards.stored import save_arrays
from egsmith.steps.make import SpillJob

_MOST_FRAMES_REMEMBERED = 1000


class Making(NamedTuple):
    inputs: Inputs
    cutting: Cutting
    supervising: Supervising
    compress: bool


class _Examples(NamedTuple):
    """Those of a few utterances."""

    block: RecordBlock
    chunks: NDArray[Any]
    """A CHUNK for each that was planned."""
    skips: list[Skip]


def count(plan: Plan, selection: Selection, cutting: Cutting) -> tuple[Selection, Int64s]:
    """Skip the utterances that are too short for a chunk, and count the chunks of the rest."""
    utterances, skips = selection.utterances, list(selection.skips)
    counts = np.zeros(len(utterances), np.int64)
    factor = cutting.chunks.frame_subsampling_factor
    for number, (key, frames, labels) in enumerate(
        utterances[["key", "frames", "labels"]].tolist()
    ):
        name = decode_text(key)
        try:
            counts[number] = len(plan_utterance(name, frames, labels, cutting))
        except UnusableUtteranceError as error:
            detail = f"utterance {name}: {error}"
            if frames >= LEAST_FRAMES * factor and not cutting.keep_short:
                detail += "; a narrower width in frames-per-eg would keep it, as would keep-short"
            skips.append(Skip(name, error.reason, detail))
    kept = dataclasses.replace(
        selection, utterances=utterances[counts > 0], skips=sorted(skips), tolerated=(TOO_SHORT,)
    )
    return kept, counts[counts > 0]


def make(job: SpillJob, making: Making) -> None:
    keep_freed_memory()
    key = derive_key(making.cutting.seed, "chunk order")
    counts = job.holdout.training_examples()
    firsts = np.cumsum(counts) - counts
    chunks, skips = bytearray(), []
    for examples in _examples(job.catalog, (share[0] for share in job.utterances()), making):
        chunks += examples.chunks.tobytes()
        skips += examples.skips
        numbers = firsts[examples.chunks["utterance"][0]] + np.arange(len(examples.chunks))
        places, is_made = permute(key, job.places, numbers), examples.chunks["outcome"] == MADE
        job.spill.add(examples.block, places[is_made])
        job.spill.drop(places[~is_made])
    # Held-out utterances are made too, so that their losses are listed.
    for examples in _examples(job.catalog, _share(job, job.holdout.validation), making):
        chunks += examples.chunks.tobytes()
        skips += examples.skips
    planned, remade = np.frombuffer(chunks, CHUNK), _remade_for_diagnostics(job, making)
    save_arrays(files.planned_chunks(job.number), chunks=planned, remade=remade)
    write_skips(files.job_skips(job.number), {files.NAME: skips})


def make_diagnostic(
    catalog: Catalog, utterance: int, numbers: Int64s, making: Making
) -> RecordBlock:
    is_short = catalog.frames[utterance] <= _MOST_FRAMES_REMEMBERED
    examples = (_remembered if is_short else _of_utterance)(catalog, utterance, making)
    made = np.flatnonzero(examples.chunks["outcome"] == MADE)
    return take(examples.block, np.flatnonzero(np.isin(made, numbers)))


def _of_utterance(catalog: Catalog, utterance: int, making: Making) -> _Examples:
    (examples,) = _examples(catalog, [utterance], making)
    return examples


# The diagnostic sets and the combine set draw on the same few hundred utterances.
_remembered = functools.lru_cache(maxsize=600)(_of_utterance)


def given_weights(catalog: Catalog, utterance: int) -> Floats | None:
    """The utterance's entry in `deriv-weights`, if the run has that input."""
    if "deriv_weights" not in catalog.plan.tables:
        return None
    return VECTOR.decode(catalog.stored("deriv_weights", utterance))


def _remade_for_diagnostics(job: SpillJob, making: Making) -> NDArray[Any]:
    """With online CMVN, the training subset's chunks have other bytes there than in training."""
    chunks = [np.zeros(0, CHUNK)]
    if job.catalog.plan.pipeline.needs_histories:
        with Catalog(layout.folder(files.NAME), for_diagnostics=True) as catalog:
            subset = _share(job, job.holdout.train_subset)
            chunks += [examples.chunks for examples in _examples(catalog, subset, making)]
    return np.concatenate(chunks)


def _share(job: SpillJob, utterances: Int64s) -> list[int]:
    share: list[int] = utterances[job.number - 1 :: job.jobs].tolist()
    return share


@functools.lru_cache(maxsize=1)
def _supervisor(catalog: Catalog, making: Making) -> ChunkSupervisor:
    """One for each catalog that is opened, and so for each job."""
    lattice_model = lattice_transitions(Experiment(making.inputs))
    return ChunkSupervisor.of_run(layout.folder(files.NAME), lattice_model, making.supervising)


def _examples(catalog: Catalog, utterances: Iterable[int], making: Making) -> Iterator[_Examples]:
    supervisor = _supervisor(catalog, making)
    for batch in supervise_batches(supervisor, catalog, utterances, making.cutting):
        block = _records(catalog, batch, compress=making.compress)
        batch.chunks["checksum"][batch.chunks["outcome"] == MADE] = block.checksums()
        yield _Examples(block, batch.chunks, batch.skips)


def _records(catalog: Catalog, batch: SupervisedBatch, *, compress: bool) -> RecordBlock:
    kept = [number for number, each in enumerate(batch.supervisions) if len(each.data)]
    utterances = [batch.utterances[number] for number in kept]
    inputs = [(catalog.features(each), catalog.ivectors(each)) for each in utterances]
    blocks = []
    for number, utterance, (features, ivectors) in zip(kept, utterances, inputs, strict=True):
        weights = given_weights(catalog, utterance)
        try:
            block = build_examples(
                batch.names[number],
                batch.plans[number],
                features,
                batch.supervisions[number],
                ivectors=ivectors,
                ivector_period=catalog.plan.ivector_period or 1,
                deriv_weights=weights,
                compress=compress,
            )
        except EgsmithError:
            # Naming the file is too slow to do for every utterance.
            with catalog.blame("features", utterance):
                raise
        blocks.append(block)
    return RecordBlock.concatenate(blocks)
