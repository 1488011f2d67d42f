"""Padding whole utterances to a few lengths, since a minibatch holds only examples of one."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.examples.chain.chunks import choose_ivectors, one_chunk
from egsmith.examples.chain.example import LEAST_FRAMES
from egsmith.examples.nnet3.chunks import ChunkPlan
from egsmith.examples.nnet3.options import ChunkOptions

# Lengths that agree in so many leading bits differ by under 1%, and only the longest is tried.
_BITS_COMPARED = 8


def own_length(frames: int, factor: int) -> int:
    """The least length of an example that holds so many input frames."""
    return factor * max(-(-frames // factor), LEAST_FRAMES)


def choose_lengths(frames: Int32s, count: int, factor: int) -> tuple[int, ...]:
    """At most `count` lengths, with which utterances of (utterances,) `frames` need least padding.

    They are multiples of `factor`, in rising order, and the last holds the longest utterance.
    """
    outputs = np.maximum(-(-frames.astype(np.int64) // factor), LEAST_FRAMES)
    lengths, utterances = np.unique(outputs, return_counts=True)
    within = np.cumsum(utterances)
    if len(lengths) > count:
        spare = np.maximum(np.frexp(lengths)[1] - _BITS_COMPARED, 0)
        is_tried = np.append(np.diff(lengths >> spare << spare) > 0, True)
        lengths = _cheapest(lengths[is_tried], within[is_tried], count)
    return tuple((factor * lengths).tolist())


def _cheapest(lengths: Int64s, within: Int64s, count: int) -> Int64s:
    """`within` counts the utterances that each of the rising `lengths` holds."""
    # Row i and column j: the frames that length j gives the utterances too long for length i.
    added = (within - within[:, None]) * lengths
    added[np.tril_indices(len(lengths))] = np.iinfo(np.int64).max // 4
    # For each length: the least frames of all that it holds, if it is the last of those chosen.
    least, choices = within * lengths, []
    for _ in range(min(count, len(lengths)) - 1):
        totals = least[:, None] + added
        choices.append(np.where(totals.min(axis=0) < least, totals.argmin(axis=0), -1))
        least = np.minimum(least, totals.min(axis=0))
    chosen = [len(lengths) - 1]
    for before in reversed(choices):
        if before[chosen[-1]] >= 0:
            chosen.append(before[chosen[-1]])
    return lengths[chosen[::-1]]


def next_length(lengths: Sequence[int], frames: int) -> int:
    """The first of some rising `lengths` that holds `frames`. The last one must."""
    return lengths[bisect.bisect_left(lengths, frames)]


def plan_padded(frames: int, length: int, options: ChunkOptions, key: int) -> ChunkPlan:
    """One chunk of `length` for an utterance of `frames`, whose last frame fills what is left.

    `length` is a multiple of the subsampling factor. `key` chooses the frame of the iVector.
    """
    plan = one_chunk(frames, length, options)
    choose_ivectors(plan.chunks, frames, key)
    return plan


@dataclass(frozen=True)
class Padding:
    """Each list has an entry for each length that any example has."""

    lengths: list[int]
    examples: list[int]
    added: list[int]
    """The input frames of padding."""
    largest_share: float
    """Of one example's frames."""

    @classmethod
    def of(cls, frames: Int32s, padded: Int32s) -> Self:
        """Both are (examples,): the utterances' own frames, and those of their examples."""
        lengths, kinds, examples = np.unique(padded, return_inverse=True, return_counts=True)
        added = np.bincount(kinds, padded - frames).astype(np.int64)
        largest = float(((padded - frames) / padded).max(initial=0))
        return cls(lengths.tolist(), examples.tolist(), added.tolist(), largest)

    @property
    def frames(self) -> int:
        """Of all examples, with their padding."""
        return sum(n * length for n, length in zip(self.examples, self.lengths, strict=True))
