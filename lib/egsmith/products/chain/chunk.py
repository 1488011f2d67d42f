"""Counting and making chain examples."""

import dataclasses
import functools
import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Floats, Int64s
from egsmith.corpus.catalog import Catalog
from egsmith.corpus.experiment import Experiment
from egsmith.corpus.options import Inputs
from egsmith.corpus.plan import Plan
from egsmith.corpus.selection import Selection
from egsmith.corpus.skips import Skip, write_skips
from egsmith.corpus.stored import save_arrays
from egsmith.errors import UnusableUtteranceError
from egsmith.examples.chain.building import build_examples
from egsmith.examples.chain.example import LEAST_FRAMES
from egsmith.examples.nnet3.chunks import TOO_SHORT
from egsmith.io.blocks import RecordBlock
from egsmith.io.matrices import VECTOR
from egsmith.io.streams import take
from egsmith.io.text import decode_text
from egsmith.products.chain import files
from egsmith.products.chain.chunk_list import CHUNK, MADE, UNSUPERVISED, plan_utterance
from egsmith.products.chain.options import Cutting, Supervising
from egsmith.products.chain.planning import lattice_transitions
from egsmith.products.chain.supervising import ChunkSupervisor
from egsmith.randomness import derive_key, permute
from egsmith.recipe import layout
from egsmith.steps.make import SpillJob


class Making(NamedTuple):
    inputs: Inputs
    cutting: Cutting
    supervising: Supervising
    compress: bool


class _Examples(NamedTuple):
    """Those of one utterance."""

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
    key = derive_key(making.cutting.seed, "chunk order")
    chunks, skips = bytearray(), []
    for utterance, numbers in _share(job):
        examples = _examples(job.catalog, utterance, making)
        chunks += examples.chunks.tobytes()
        skips += examples.skips
        if numbers is not None:
            places = permute(key, job.places, numbers)
            is_made = examples.chunks["outcome"] == MADE
            job.spill.add(examples.block, places[is_made])
            if examples.skips:
                job.spill.drop(places[~is_made])
    planned, remade = np.frombuffer(chunks, CHUNK), _remade_for_diagnostics(job, making)
    save_arrays(files.planned_chunks(job.number), chunks=planned, remade=remade)
    write_skips(files.job_skips(job.number), {files.NAME: skips})


def make_diagnostic(
    catalog: Catalog, utterance: int, numbers: Int64s, making: Making
) -> RecordBlock:
    examples = _examples(catalog, utterance, making)
    made = np.flatnonzero(examples.chunks["outcome"] == MADE)
    return take(examples.block, np.flatnonzero(np.isin(made, numbers)))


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
            for utterance in job.holdout.train_subset[job.number - 1 :: job.jobs].tolist():
                chunks.append(_examples(catalog, utterance, making).chunks)
    return np.concatenate(chunks)


def _share(job: SpillJob) -> Iterator[tuple[int, Int64s | None]]:
    """Held-out utterances have no numbers. They are made too, so that their losses are listed."""
    for utterance, first, end in job.utterances():
        yield utterance, np.arange(first, end)
    for utterance in job.holdout.validation[job.number - 1 :: job.jobs].tolist():
        yield utterance, None


@functools.lru_cache(maxsize=1)
def _supervisor(catalog: Catalog, making: Making) -> ChunkSupervisor:
    """One for each catalog that is opened, and so for each job."""
    lattice_model = lattice_transitions(Experiment(making.inputs))
    return ChunkSupervisor.of_run(layout.folder(files.NAME), lattice_model, making.supervising)


def _examples(catalog: Catalog, utterance: int, making: Making) -> _Examples:
    name, row = catalog.key(utterance), catalog.utterances[utterance]
    plan = plan_utterance(name, int(row["frames"]), int(row["labels"]), making.cutting)
    graphs, chunks, skips = _supervisor(catalog, making).supervise_utterance(
        catalog, utterance, plan, making.cutting.seed
    )
    if (chunks["outcome"] == UNSUPERVISED).all():
        return _Examples(RecordBlock.join([]), chunks, skips)

    features, ivectors = catalog.features(utterance), catalog.ivectors(utterance)
    weights = given_weights(catalog, utterance)
    with catalog.blame("features", utterance):
        block = build_examples(
            name,
            plan,
            features,
            graphs,
            ivectors=ivectors,
            ivector_period=catalog.plan.ivector_period or 1,
            deriv_weights=weights,
            compress=making.compress,
        )
    records = (block.data.data[start:end] for start, end in pairwise(block.bounds.tolist()))
    chunks["checksum"][chunks["outcome"] == MADE] = list(map(zlib.crc32, records))
    return _Examples(block, chunks, skips)
