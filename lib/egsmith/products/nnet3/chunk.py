"""Planning, counting and making nnet3 examples."""

import dataclasses

import msgspec
import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import OptionError, UnusableUtteranceError
from egsmith.examples.lengths import label_step
from egsmith.examples.nnet3.assembly import MAX_UTTERANCE_BYTES
from egsmith.examples.nnet3.building import build_examples
from egsmith.examples.nnet3.chunks import ChunkPlan, plan_chunks
from egsmith.examples.nnet3.dense_targets import build_dense_examples, fit_targets
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.experiment.files import Experiment
from egsmith.features.cmvn_keys import CmvnChoice
from egsmith.features.plan import PipelineSpec, Plan
from egsmith.features.planning import (
    cmvn_pipeline,
    first_dim,
    load_transitions,
    plan_features,
    plan_for_model,
    with_ivectors,
)
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock
from egsmith.io.streams import take
from egsmith.io.text import decode_text
from egsmith.products.nnet3.outputs import output_table
from egsmith.products.nnet3.sizes import describe_shape
from egsmith.randomness import derive_key, permute
from egsmith.shards.catalog import Catalog
from egsmith.shards.selection import Selection
from egsmith.shards.skips import Skip
from egsmith.steps.make import SpillJob


@dataclasses.dataclass(frozen=True)
class Nnet3Settings:
    """Where the chunks lie. Runs store it, so its fields and theirs are part of the format."""

    chunking: ChunkOptions
    seed: int


def make_plan(
    experiment: Experiment, cmvn: CmvnChoice, context: tuple[int, int], num_pdfs: int | None = None
) -> tuple[Plan, list[str]]:
    pipeline = cmvn_pipeline(experiment, cmvn)
    plan = with_ivectors(experiment, _plan_outputs(experiment, pipeline, num_pdfs))
    return msgspec.structs.replace(plan, left_context=context[0], right_context=context[1]), []


def _plan_outputs(experiment: Experiment, pipeline: PipelineSpec, num_pdfs: int | None) -> Plan:
    labels = output_table(experiment)
    if labels == ["targets"]:
        plan = plan_features(experiment, pipeline, labels)
        dim, origin = first_dim(experiment, "targets"), experiment.inputs.targets
    elif labels == ["posteriors"] and num_pdfs:
        plan = plan_features(experiment, pipeline, labels)
        dim, origin = num_pdfs, None
    else:
        plan = plan_for_model(experiment, pipeline, labels, load_transitions(experiment))
        dim, origin = plan.num_pdfs, str(experiment.model)
    if num_pdfs not in (None, dim):
        raise OptionError(f"nnet3: num-pdfs is {num_pdfs}, but {origin} gives {dim} outputs")
    return msgspec.structs.replace(plan, num_pdfs=dim)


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
    each_value = 2 if compress else 4
    outputs = utterances["frames"].astype(np.int64) // chunking.frame_subsampling_factor
    room = rows * (1 + plan.feature_dim * each_value)
    room += (8 * counts + each_value * outputs) * plan.target_dim
    if room.max(initial=0) > MAX_UTTERANCE_BYTES:
        raise OptionError(
            f"nnet3: with {describe_shape(chunking)}, the examples of an utterance of "
            f"{utterances['frames'][room.argmax()]} frames would pass the limit of 8 GiB"
        )
    kept = dataclasses.replace(selection, utterances=utterances[counts > 0], skips=sorted(skips))
    return kept, counts[counts > 0]


def make(job: SpillJob, chunking: ChunkOptions, compress: bool, seed: int) -> None:
    key = derive_key(seed, "chunk order")
    for utterance, first, end in job.utterances():
        block, chunks, labels = _examples(job.catalog, utterance, chunking, compress, seed)
        job.spill.add(block, permute(key, job.places, np.arange(first, end)))
        if isinstance(labels, Posteriors):
            job.count_labels(labels)
        else:
            job.label_weights += labels.sum(axis=0, dtype=np.float64)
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


def dense_targets(catalog: Catalog, utterance: int, chunks: ChunkPlan) -> Float32s:
    """A row for each label frame, though the table may have one for every frame."""
    given = catalog.targets(utterance)
    step = label_step(len(given), chunks.num_frames, chunks.frame_subsampling_factor)
    return fit_targets(chunks, given, step)


def _chunks(key: str, frames: int, chunking: ChunkOptions, seed: int) -> ChunkPlan:
    return plan_chunks(frames, chunking, chunk_key(key, seed))


def _examples(
    catalog: Catalog, utterance: int, chunking: ChunkOptions, compress: bool, seed: int
) -> tuple[RecordBlock, ChunkPlan, Posteriors | Float32s]:
    key = catalog.key(utterance)
    chunks = _chunks(key, int(catalog.frames[utterance]), chunking, seed)
    features = catalog.features(utterance)
    ivectors = catalog.ivectors(utterance)
    period = catalog.plan.ivector_period or 1
    if catalog.plan.target_dim:
        targets = dense_targets(catalog, utterance, chunks)
        with catalog.blame("features", utterance):
            block = build_dense_examples(
                key,
                chunks,
                features,
                targets,
                ivectors=ivectors,
                ivector_period=period,
                compress=compress,
            )
        return block, chunks, targets
    labels = catalog.labels(utterance)
    with catalog.blame("features", utterance):
        block = build_examples(
            key,
            chunks,
            features,
            labels,
            catalog.plan.num_pdfs,
            ivectors=ivectors,
            ivector_period=period,
            compress=compress,
        )
    return block, chunks, labels
