"""Planning an utterance's chunks for chain training, from its length alone."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from egsmith.arrays import Float32s, Floats, Int64s
from egsmith.errors import DataError, OptionError, UnusableUtteranceError
from egsmith.examples.chain.example import LEAST_FRAMES
from egsmith.examples.nnet3.chunk_labels import shared_weights
from egsmith.examples.nnet3.chunks import (
    IVECTOR_FRAME,
    SIZE,
    START,
    TOO_SHORT,
    ChunkPlan,
    plan_chunks,
)
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.jit import kernel
from egsmith.randomness import random_fraction

# `plan_chunks` uses the counters below this.
_IVECTOR_COUNTERS = 1 << 40


def plan_chain_chunks(
    num_frames: int, options: ChunkOptions, key: int, *, keep_short: bool = False
) -> ChunkPlan:
    """`plan_chunks`, but with each iVector taken from inside its chunk.

    An utterance that is shorter than every chunk raises UnusableUtteranceError or, with
    `keep_short`, gets one chunk of its own length.
    """
    check_widths(options)
    factor = options.frame_subsampling_factor
    is_whole = options.num_frames == WHOLE_UTTERANCE
    least = LEAST_FRAMES * factor
    if num_frames < least and (is_whole or keep_short):
        raise UnusableUtteranceError(
            f"has {num_frames} frames, but a chunk needs {least}", TOO_SHORT
        )
    if keep_short and num_frames < min(options.chunk_sizes):
        plan = one_chunk(num_frames, num_frames + -num_frames % factor, options)
    else:
        plan = plan_chunks(num_frames, options, key)
    choose_ivectors(plan.chunks, num_frames, key)
    return plan


def check_widths(options: ChunkOptions) -> None:
    factor = options.frame_subsampling_factor
    if options.num_frames != WHOLE_UTTERANCE and min(options.num_frames) <= factor:
        raise OptionError(
            f"a chunk of width {min(options.num_frames)} has one frame after subsampling by "
            f"{factor}, but a chain example needs {LEAST_FRAMES}"
        )


def supervised_ranges(plan: ChunkPlan) -> Int64s:
    """Chunks x 2: each one's first frame and number of frames, after subsampling."""
    return plan.chunks[:, START : SIZE + 1] // plan.frame_subsampling_factor


def frame_weights(plan: ChunkPlan, given: Floats | None) -> Float32s:
    """The derivative weight of each supervised frame. Those that `given` lacks get 0.

    Padding repeats the last frame, and so has the last of the weights.
    """
    end = int(plan.chunks[-1, START] + plan.chunks[-1, SIZE]) if len(plan) else 0
    outputs = end // plan.frame_subsampling_factor
    if outputs > plan.label_frames:
        if given is not None and given.ndim == 1 and len(given):
            given = given[: plan.label_frames].take(np.arange(outputs), mode="clip")
        plan = dataclasses.replace(plan, num_frames=end)
    weights = shared_weights(plan)
    if given is None:
        return weights
    if given.ndim != 1 or not ((given >= 0) & (given <= np.finfo(np.float32).max)).all():
        raise DataError("has derivative weights that are negative, NaN or infinite")
    weights[: len(given)] *= given[: len(weights)]
    weights[len(given) :] = 0
    return weights


def joined_frame_weights(
    plans: Sequence[ChunkPlan], given: Sequence[Floats | None]
) -> tuple[Float32s, Int64s]:
    """The `frame_weights` of several utterances in a row, and how many of them each has."""
    if any(weights is not None for weights in given):
        parts = list(map(frame_weights, plans, given))
        return np.concatenate(parts), np.array([len(part) for part in parts])
    # The weights are those of one long utterance, in which no two of these share a frame.
    chunks = np.concatenate([plan.chunks for plan in plans])
    factor = plans[0].frame_subsampling_factor
    counts = [len(plan.chunks) for plan in plans]
    ends = np.maximum.reduceat(chunks[:, START] + chunks[:, SIZE], running_totals(counts)[:-1])
    lengths = -(-ends // factor)
    firsts = factor * running_totals(lengths)
    chunks[:, START] += np.repeat(firsts[:-1], counts)
    joined = dataclasses.replace(plans[0], num_frames=int(firsts[-1]), chunks=chunks)
    return shared_weights(joined), lengths


def running_totals(counts: Sequence[int] | Int64s) -> Int64s:
    """(len(counts) + 1,): where each of things of these sizes begins, and where the last ends."""
    totals = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=totals[1:], dtype=np.int64)
    return totals


def one_chunk(num_frames: int, size: int, options: ChunkOptions) -> ChunkPlan:
    """A chunk of `size` frames from the utterance's start. Its iVector is yet to be chosen."""
    factor = options.frame_subsampling_factor
    initial, final = options.left_context_initial, options.right_context_final
    left = initial if initial >= 0 else options.left_context
    right = final if final >= 0 else options.right_context
    chunks = np.array([[0, size, left, right, 0]], np.int64)
    return ChunkPlan(num_frames, factor, chunks, 0, left + size + right)


@kernel
def choose_ivectors(chunks: Int64s, num_frames: int, key: int) -> None:
    """Give each of a plan's `chunks` a frame that is both its own and the utterance's."""
    for i in range(len(chunks)):
        frames = min(chunks[i, SIZE], num_frames - chunks[i, START])
        offset = int(random_fraction(key, _IVECTOR_COUNTERS + i) * frames)
        chunks[i, IVECTOR_FRAME] = chunks[i, START] + offset
