"""Planning, counting and making nnet3 examples."""

import dataclasses

import msgspec
import numpy as np

from egsmith.arrays import Int64s
from egsmith.corpus.catalog import Catalog
from egsmith.corpus.cmvn_keys import CmvnChoice
from egsmith.corpus.experiment import Experiment
from egsmith.corpus.plan import Plan
from egsmith.corpus.planning import cmvn_pipeline, load_transitions, plan_for_model, with_ivectors
from egsmith.corpus.selection import Selection
from egsmith.corpus.skips import Skip
from egsmith.errors import OptionError, UnusableUtteranceError
from egsmith.examples.nnet3.assembly import MAX_UTTERANCE_BYTES
from egsmith.examples.nnet3.building import build_examples
from egsmith.examples.nnet3.chunks import ChunkPlan, plan_chunks
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock
from egsmith.io.streams import take
from egsmith.io.text import decode_text
from egsmith.products.nnet3.sizes import describe_shape
from egsmith.randomness import derive_key, permute
from egsmith.steps.make import SpillJob


@dataclasses.dataclass(frozen=True)
class Nnet3Settings:
    """Where the chunks lie. Runs store it, so its fields and theirs are part of the format."""

    chunking: ChunkOptions
    seed: int


def make_plan(
    experiment: Experiment, cmvn: CmvnChoice, context: tuple[int, int]
) -> tuple[Plan, list[str]]:
    pipeline = cmvn_pipeline(experiment, cmvn)
    labels = experiment.frame_labels()
    transitions = load_transitions(experiment)
    plan = with_ivectors(experiment, plan_for_model(experiment, pipeline, labels, transitions))
    return msgspec.structs.replace(plan, left_context=context[0], right_context=context[1]), []


def count(
    plan: Plan, selection: Selection, chunking: ChunkOptions, compress: bool, seed: int
) -> tuple[Selection, Int64s]:
    """Skip the utterances that are too short for a chunk, and count the chunks of the rest."""
    utterances, skips = selection.utterances, list(selection.skips)
    counts = np.zeros(len(utterances), np.int64)
    for number, (key, length) in enumerate(utterances[["key", "frames"]].tolist()):
        name = decode_text(key)
        try:
            counts[number] = len(_chunks(name, length, chunking, seed).chunks)
        except UnusableUtteranceError as error:
            skips.append(Skip(name, error.reason, f"utterance {name}: {error}"))
    # An utterance's chunks are built at once, in room for their largest form.
    rows = counts * (chunking.left_context + chunking.right_context) + utterances["frames"]
    if rows.max(initial=0) * (1 + plan.feature_dim * (2 if compress else 4)) > MAX_UTTERANCE_BYTES:
        raise OptionError(
            f"nnet3: with {describe_shape(chunking)}, the examples of an utterance of "
            f"{utterances['frames'][rows.argmax()]} frames would pass the limit of 8 GiB"
        )
    kept = dataclasses.replace(selection, utterances=utterances[counts > 0], skips=sorted(skips))
    return kept, counts[counts > 0]


def make(job: SpillJob, chunking: ChunkOptions, compress: bool, seed: int) -> None:
    key = derive_key(seed, "chunk order")
    for utterance, first, end in job.utterances():
        block, chunks, labels = _examples(job.catalog, utterance, chunking, compress, seed)
        job.spill.add(block, permute(key, job.places, np.arange(first, end)))
        job.count_labels(labels)
        job.lost_frames += int(chunks.lost_frames)


def make_diagnostic(
    catalog: Catalog,
    utterance: int,
    numbers: Int64s,
    chunking: ChunkOptions,
    compress: bool,
    seed: int,
) -> RecordBlock:
    return take(_examples(catalog, utterance, chunking, compress, seed)[0], numbers)


def chunk_key(name: str, seed: int) -> int:
    return derive_key(seed, "chunks", name)


def _chunks(key: str, frames: int, chunking: ChunkOptions, seed: int) -> ChunkPlan:
    return plan_chunks(frames, chunking, chunk_key(key, seed))


def _examples(
    catalog: Catalog, utterance: int, chunking: ChunkOptions, compress: bool, seed: int
) -> tuple[RecordBlock, ChunkPlan, Posteriors]:
    key = catalog.key(utterance)
    labels = catalog.labels(utterance)
    chunks = _chunks(key, int(catalog.frames[utterance]), chunking, seed)
    features = catalog.features(utterance)
    ivectors = catalog.ivectors(utterance)
    with catalog.blame("features", utterance):
        block = build_examples(
            key,
            chunks,
            features,
            labels,
            catalog.plan.num_pdfs,
            ivectors=ivectors,
            ivector_period=catalog.plan.ivector_period or 1,
            compress=compress,
        )
    return block, chunks, labels
