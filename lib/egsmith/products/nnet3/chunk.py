"""Counting, sizing and making nnet3 examples."""

import dataclasses
from functools import partial

import numpy as np

from egsmith.arrays import Float32s, Int64s
from egsmith.errors import OptionError
from egsmith.examples.lengths import label_step
from egsmith.examples.nnet3.assembly import MAX_UTTERANCE_BYTES
from egsmith.examples.nnet3.building import build_examples
from egsmith.examples.nnet3.chunks import ChunkPlan, plan_chunks
from egsmith.examples.nnet3.dense_targets import build_dense_examples, fit_targets
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.features.plan import Plan
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock
from egsmith.io.matrices import MATRIX
from egsmith.io.streams import take
from egsmith.products.nnet3.inputs import target_dim, targets
from egsmith.randomness import derive_key, permute
from egsmith.shards.catalog import Catalog
from egsmith.shards.selection import Selection
from egsmith.steps.output_size import ExampleSize
from egsmith.steps.shuffle import SpillJob

_RECORD_BYTES = 200


@dataclasses.dataclass(frozen=True)
class Nnet3Settings:
    """Where the chunks lie. Runs store it, so its fields and theirs are part of the format."""

    chunking: ChunkOptions
    seed: int


def count(
    plan: Plan, selection: Selection, chunking: ChunkOptions, compress: bool, seed: int
) -> tuple[Selection, Int64s]:
    """Skip the utterances that are too short for a chunk, and count the chunks of the rest."""
    kept, counts = selection.with_counts(
        lambda key, length, _: len(_chunks(key, length, chunking, seed))
    )
    utterances = kept.utterances
    # An utterance's chunks are built at once, in room for their largest form.
    rows = counts * (chunking.left_context + chunking.right_context) + utterances["frames"]
    each_value = 2 if compress else 4
    outputs = utterances["frames"].astype(np.int64) // chunking.frame_subsampling_factor
    room = rows * (1 + plan.feature_dim * each_value)
    room += (8 * counts + each_value * outputs) * target_dim(plan)
    if room.max(initial=0) > MAX_UTTERANCE_BYTES:
        raise OptionError(
            f"nnet3: with {describe_shape(chunking)}, the examples of an utterance of "
            f"{utterances['frames'][room.argmax()]} frames would pass the limit of 8 GiB"
        )
    return kept, counts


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
    given = MATRIX.decode(catalog.stored(targets.name, utterance))
    step = label_step(len(given), chunks.num_frames, chunks.frame_subsampling_factor)
    return fit_targets(chunks, given, step)


def _chunks(key: str, frames: int, chunking: ChunkOptions, seed: int) -> ChunkPlan:
    return plan_chunks(frames, chunking, chunk_key(key, seed))


def _examples(
    catalog: Catalog, utterance: int, chunking: ChunkOptions, compress: bool, seed: int
) -> tuple[RecordBlock, ChunkPlan, Posteriors | Float32s]:
    key = catalog.key(utterance)
    chunks = _chunks(key, int(catalog.frames[utterance]), chunking, seed)
    features, ivectors = catalog.features(utterance), catalog.ivectors(utterance)
    labels: Posteriors | Float32s
    if target_dim(catalog.plan):
        labels = dense_targets(catalog, utterance, chunks)
        build = partial(build_dense_examples, key, chunks, features, labels)
    else:
        labels = catalog.labels(utterance)
        build = partial(build_examples, key, chunks, features, labels, catalog.plan.num_pdfs)
    period = catalog.plan.ivector_period or 1
    with catalog.blame("features", utterance):
        return build(ivectors=ivectors, ivector_period=period, compress=compress), chunks, labels


def example_size(plan: Plan, frames: float, chunking: ChunkOptions, compress: bool) -> ExampleSize:
    chunk = stride = frames
    if chunking.num_frames != WHOLE_UTTERANCE:
        chunk = min(chunking.chunk_sizes[0], frames)
        stride = chunking.chunk_sizes[0] - chunking.num_frames_overlap
    rows = chunking.left_context + chunk + chunking.right_context
    values = (rows + (8 if compress else 0)) * plan.feature_dim + 2 * plan.ivector_dim
    outputs = chunk / chunking.frame_subsampling_factor
    labels = (
        _target_bytes(outputs, target_dim(plan), compress) if target_dim(plan) else 24 * outputs
    )
    size = _RECORD_BYTES + values * (1 if compress else 4) + rows + labels
    return ExampleSize(chunk, stride, size, describe_shape(chunking))


def _target_bytes(rows: float, dim: int, compress: bool) -> float:
    """Compressed, up to 8 rows take 2 bytes a value. More take one, and 8 for each column."""
    return rows + dim * (min(2 * rows, rows + 8) if compress else 4 * rows)


def describe_shape(chunking: ChunkOptions) -> str:
    shape = f"frames-per-eg {','.join(map(str, chunking.num_frames))}"
    if chunking.num_frames_overlap:
        shape += f", num-frames-overlap {chunking.num_frames_overlap}"
    return (
        f"{shape}, left-context {chunking.left_context} and right-context {chunking.right_context}"
    )
