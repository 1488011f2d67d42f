"""Planning where an utterance's chunks lie, from its length alone."""

import functools
from collections import deque
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Int64s
from egsmith.errors import UnusableUtteranceError
from egsmith.examples.nnet3.chunk_sizes import SplitTable
from egsmith.examples.nnet3.options import WHOLE_UTTERANCE, ChunkOptions
from egsmith.jit import borrowing_kernel, inline_kernel
from egsmith.randomness import random_fraction

TOO_SHORT = "too short for a chunk"

# The columns of `ChunkPlan.chunks`, all in input frames.
START, SIZE, LEFT, RIGHT, IVECTOR_FRAME = range(5)


@dataclass(eq=False, slots=True)
class ChunkPlan:
    """The chunks of an utterance of `num_frames` input frames, in order.

    `chunks` is chunks x 5, with the columns START, SIZE, LEFT, RIGHT and IVECTOR_FRAME. Of the
    utterance's `label_frames`, those in several chunks share their weight equally between them,
    and `lost_frames` are in none. `shortest_input` is the fewest rows of a chunk with its context.
    """

    num_frames: int
    frame_subsampling_factor: int
    chunks: Int64s
    lost_frames: int
    shortest_input: int

    def __len__(self) -> int:
        return len(self.chunks)

    @property
    def label_frames(self) -> int:
        return -(-self.num_frames // self.frame_subsampling_factor)


def plan_chunks(num_frames: int, options: ChunkOptions, key: int) -> ChunkPlan:
    """Cut as Kaldi does, with every choice made by `key`, which comes from `derive_key`.

    No two chunks start at one frame, so their keys differ. Raises UnusableUtteranceError if the
    utterance is shorter than every chunk.
    """
    splits, extra = _candidates(num_frames, options)
    split = splits[(key >> 1) % len(splits)]
    return _plan(num_frames, options, split, extra, key, falling=key % 2 == 0, distinct=True)


def count_choices(num_frames: int, options: ChunkOptions) -> int:
    """Keys that are equal modulo this number give chunks of the same sizes and contexts."""
    try:
        return 2 * len(_candidates(num_frames, options)[0])
    except UnusableUtteranceError:
        return 1


class KaldiPlanner:
    """Plans successive utterances with the very choices of Kaldi's `nnet3-get-egs` on Linux.

    That program takes its splits and iVectors from the C library's generator, which it never
    seeds, so they repeat. It places gaps by a generator that does not repeat; here `key` does.
    """

    def __init__(self, options: ChunkOptions, *, has_ivectors: bool) -> None:
        self._options = options
        self._has_ivectors = has_ivectors
        # glibc's rand() adds the values 3 and 31 places back, and starts from powers of 16807.
        powers = [pow(16807, i, 2**31 - 1) for i in range(31)]
        self._history = deque(powers + powers[:3], maxlen=31)
        for _ in range(310):
            self._below(2)

    def plan(self, num_frames: int, key: int) -> ChunkPlan:
        options = self._options
        splits, extra = _candidates(num_frames, options)
        split = splits[self._below(len(splits))]
        falling = options.num_frames != WHOLE_UTTERANCE and self._below(2) == 0
        plan = _plan(num_frames, options, split, extra, key, falling=falling, distinct=False)
        if self._has_ivectors:
            offsets = [self._below(num_frames) for _ in range(len(plan))]
            plan.chunks[:, IVECTOR_FRAME] = plan.chunks[:, START] - plan.chunks[:, LEFT] + offsets
        return plan

    def _below(self, limit: int) -> int:
        if limit == 1:
            return 0
        value = (self._history[0] + self._history[-3]) & 0xFFFFFFFF
        self._history.append(value)
        return (value >> 1) % limit


@functools.lru_cache(maxsize=16)
def _split_table(num_frames: tuple[int, ...], overlap: int, factor: int) -> SplitTable:
    sizes = ChunkOptions(num_frames=num_frames, frame_subsampling_factor=factor).chunk_sizes
    return SplitTable(sizes, overlap)


def _candidates(length: int, options: ChunkOptions) -> tuple[list[Int64s], tuple[int, int]]:
    """The splits to choose from, and the size and number of the chunks to add to any."""
    factor = options.frame_subsampling_factor
    if options.num_frames == WHOLE_UTTERANCE:
        if length >= factor:
            return [np.array([length], np.int64)], (0, 0)
        least = factor
    else:
        table = _split_table(options.num_frames, options.num_frames_overlap, factor)
        splits, extra = table.candidates(length)
        if splits:
            return splits, (table.usual, extra)
        least = min(options.chunk_sizes)
    raise UnusableUtteranceError(f"has {length} frames, but a chunk needs {least}", TOO_SHORT)


def _plan(
    length: int,
    options: ChunkOptions,
    split: Int64s,
    extra: tuple[int, int],
    key: int,
    *,
    falling: bool,
    distinct: bool,
) -> ChunkPlan:
    factor = int(options.frame_subsampling_factor)
    length = int(length)
    chunks = np.empty((len(split) + extra[1], 5), np.int64)
    # A whole utterance loses a last label frame that is only partly there.
    room = length - length % factor if options.num_frames == WHOLE_UTTERANCE else length
    contexts = (
        options.left_context,
        options.right_context,
        options.left_context_initial,
        options.right_context_final,
    )
    # Named tuples would make the whole of this function a third slower.
    order = (int(extra[0]), falling, distinct)
    kept, lost, shortest = _fill_chunks(split, order, (length, room, factor), contexts, key, chunks)
    return ChunkPlan(length, factor, chunks[:kept], lost, shortest)


@borrowing_kernel
def _fill_chunks(
    split: Int64s,
    order: tuple[int, bool, bool],
    frames: tuple[int, int, int],
    contexts: tuple[int, int, int, int],
    key: int,
    chunks: Int64s,
) -> tuple[int, int, int]:
    usual, falling, distinct = order
    length, room, factor = frames
    _put_sizes(split, usual, falling, chunks)
    _place(room, factor, key, chunks)
    return _finish(chunks, distinct, contexts, length, factor, key)


@inline_kernel
def _smaller_neighbour(chunks: Int64s, i: int, factor: int) -> int:
    return int(min(chunks[i - 1, SIZE], chunks[i, SIZE]) // factor)


@inline_kernel
def _put_sizes(split: Int64s, usual: int, falling: bool, chunks: Int64s) -> None:
    """The sizes of `split`, and `usual` for all other chunks, in rising or falling order."""
    count = len(chunks)
    taken = 0
    for i in range(count):
        size = usual
        if taken < len(split) and (split[taken] < usual or count - i == len(split) - taken):
            size = split[taken]
            taken += 1
        chunks[count - 1 - i if falling else i, SIZE] = size


@inline_kernel
def _place(length: int, factor: int, key: int, chunks: Int64s) -> None:
    """Fill in the starts. The spare or missing room is shared out in label frames."""
    count = len(chunks)
    spare = (length + factor - 1) // factor
    for i in range(count):
        spare -= chunks[i, SIZE] // factor
    end = 0
    if spare >= 0:
        # Gaps, the two ends included, differ by at most 1; a random few are the wider.
        wider = spare % (count + 1)
        for i in range(count):
            widen = int(random_fraction(key, 2 * i) * (count + 1 - i) < wider)
            wider -= widen
            chunks[i, START] = end + (spare // (count + 1) + widen) * factor
            end = chunks[i, START] + chunks[i, SIZE]
        return
    # Overlaps go by the smaller chunk of each pair, and the first few pairs take the remainder.
    total = 0
    remainder = -spare
    for i in range(1, count):
        total += _smaller_neighbour(chunks, i, factor)
    for i in range(1, count):
        remainder -= -spare * _smaller_neighbour(chunks, i, factor) // total
    chunks[0, START] = 0
    for i in range(1, count):
        overlap = -spare * _smaller_neighbour(chunks, i, factor) // total + int(i <= remainder)
        chunks[i, START] = chunks[i - 1, START] + chunks[i - 1, SIZE] - overlap * factor


@inline_kernel
def _finish(
    chunks: Int64s,
    distinct: bool,
    contexts: tuple[int, int, int, int],
    length: int,
    factor: int,
    key: int,
) -> tuple[int, int, int]:
    """Fill in the other columns. Returns the chunks kept, the frames lost, the shortest input."""
    left, right, initial, final = contexts
    kept = 0
    for i in range(len(chunks)):
        if distinct and kept and chunks[i, START] == chunks[kept - 1, START]:
            chunks[kept - 1, SIZE] = max(chunks[kept - 1, SIZE], chunks[i, SIZE])
        else:
            chunks[kept, START], chunks[kept, SIZE] = chunks[i, START], chunks[i, SIZE]
            kept += 1
    lost = reached = 0
    shortest = 2**62
    for i in range(kept):
        start = chunks[i, START]
        lost += max(0, start // factor - reached)
        reached = max(reached, (start + chunks[i, SIZE]) // factor)
        chunks[i, LEFT] = initial if i == 0 and initial >= 0 else left
        chunks[i, RIGHT] = final if i == kept - 1 and final >= 0 else right
        shortest = min(shortest, chunks[i, LEFT] + chunks[i, SIZE] + chunks[i, RIGHT])
        # As in Kaldi, the range is as long as the utterance, so late iVectors are favoured.
        offset = int(random_fraction(key, 2 * i + 1) * length)
        chunks[i, IVECTOR_FRAME] = start - chunks[i, LEFT] + offset
    return kept, lost + (length + factor - 1) // factor - reached, shortest
