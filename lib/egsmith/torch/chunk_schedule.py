"""Which minibatches an epoch of chunks has, worked out from the utterances' lengths alone."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int64s
from egsmith.examples.nnet3.chunks import count_choices
from egsmith.examples.nnet3.options import ChunkOptions
from egsmith.jit import inline_kernel, kernel
from egsmith.randomness import derive_key, permutation, random_fraction, uniform
from egsmith.torch.epochs import Share
from egsmith.torch.options import DatasetOptions

Shape = tuple[int, int, int]
"""A chunk's input frames, its left context and its right context."""

# With room for this many minibatches, as many shapes each fill theirs however small the buffer is.
_LEAST_MINIBATCHES_HELD = 8


class Schedule(NamedTuple):
    """A worker's part of an epoch."""

    utterances: Int64s
    """Their numbers in the catalog, in the order of reading."""
    keys: Int64s
    """That which cuts each of them."""
    minibatches: Int64s
    """Minibatches x 3: the utterances that are read before it, its shape's number, and its size."""


class Scheduler:
    """For `utterances` of these `lengths`, which `first_keys` cut in epoch 0.

    `shapes_of(length, key)` gives those of an utterance's chunks. A length allows only a few sets
    of shapes. All are tabulated here, so that scheduling an epoch cuts no utterance.
    """

    def __init__(
        self,
        utterances: Int64s,
        lengths: Int64s,
        first_keys: Int64s,
        options: ChunkOptions,
        shapes_of: Callable[[int, int], list[Shape]],
    ) -> None:
        self._utterances = utterances
        self._lengths = lengths
        self._first_keys = first_keys
        self._distinct_lengths = np.unique(lengths)
        self.shapes: dict[Shape, int] = {}
        """Each with its number."""
        first_rows, bounds, entries = [0], [0], []
        for length in self._distinct_lengths.tolist():
            for choice in range(count_choices(length, options)):
                for shape, count in Counter(shapes_of(length, choice)).items():
                    entries.append((self.shapes.setdefault(shape, len(self.shapes)), count))
                bounds.append(len(entries))
            first_rows.append(len(bounds) - 1)
        # A length has a row for each choice, and a row has entries of a shape and its chunks.
        self._first_rows = np.array(first_rows, np.int64)
        self._bounds = np.array(bounds, np.int64)
        self._entries = np.array(entries, np.int64)
        self._row_chunks = np.add.reduceat(self._entries[:, 1], self._bounds[:-1])

    def schedule(self, share: Share, options: DatasetOptions) -> Schedule:
        order, middles = _ordered(self, share.key if options.shuffle else None)
        frames = int(middles[-1] + (self._lengths[order[-1]] + 1) // 2)
        own = order[slice(*np.searchsorted(middles, share.of(frames)))]
        utterances = self._utterances[own]
        keys = self._first_keys[own]
        if options.shuffle and share.epoch != 0:
            # For equal batches, each rank must know how the others cut.
            cutting_key = share.key if options.equal_batches else share.seeded_key
            # A first key stands for the run's seed, as the share's key does for the dataset's.
            key = derive_key(cutting_key, "chunks of", int(self._first_keys[0]))
            keys = (uniform(key, utterances) * 2**53).astype(np.int64)

        kinds = np.searchsorted(self._distinct_lengths, self._lengths[own])
        rows = self._first_rows[kinds] + keys % np.diff(self._first_rows)[kinds]
        chunks = int(self._row_chunks[rows].sum())
        size = min(options.batch_size, chunks + 1)
        room = min(max(options.buffer_size, _LEAST_MINIBATCHES_HELD * size), chunks + 1)
        # A full buffer has at least this many chunks of its commonest shape.
        smallest = min(size, -(-room // len(self.shapes)))
        minibatches = np.empty((chunks // smallest + len(self.shapes), 3), np.int64)
        rule = _Rule(size, room, options.shuffle, derive_key(share.key, "shapes", share.index))
        count = _fill(rows, self._bounds, self._entries, len(self.shapes), rule, minibatches)
        return Schedule(utterances, keys, minibatches[:count])


@functools.lru_cache(maxsize=1)
def _ordered(scheduler: Scheduler, key: int | None) -> tuple[Int64s, Int64s]:
    """An epoch's order, and the frames before the middle of each utterance. All shares ask."""
    count = len(scheduler._lengths)
    order = np.arange(count) if key is None else permutation(derive_key(key, "utterances"), count)
    lengths = scheduler._lengths[order]
    return order, np.cumsum(lengths) - (lengths + 1) // 2


class _Rule(NamedTuple):
    batch_size: int
    buffer_size: int
    shuffle: bool
    key: int


@kernel
def _fill(
    rows: Int64s, bounds: Int64s, entries: Int64s, shapes: int, rule: _Rule, minibatches: Int64s
) -> int:
    """Add each utterance's chunks to a buffer, and take minibatches out whenever that is full.

    One is partial only if no shape can fill it, and the buffer is full or the input has ended.
    """
    held = np.zeros(shapes, np.int64)
    total = count = 0
    for read in range(1, len(rows) + 1):
        for entry in range(bounds[rows[read - 1]], bounds[rows[read - 1] + 1]):
            held[entries[entry, 0]] += entries[entry, 1]
            total += entries[entry, 1]
        while total > 0:
            is_due = total >= rule.buffer_size or read == len(rows)
            if rule.shuffle and not is_due:
                break
            shape = _next_shape(held, rule.batch_size, random_fraction(rule.key, count))
            size = min(held[shape], rule.batch_size)
            if size < rule.batch_size and not is_due:
                break
            minibatches[count, 0] = read
            minibatches[count, 1] = shape
            minibatches[count, 2] = size
            held[shape] -= size
            total -= size
            count += 1
    return count


@inline_kernel
def _next_shape(held: Int64s, batch_size: int, fraction: float) -> int:
    """That of a random chunk among the shapes that fill a minibatch, or else the commonest."""
    candidates = commonest = 0
    for shape in range(len(held)):
        if held[shape] >= batch_size:
            candidates += held[shape]
        if held[shape] > held[commonest]:
            commonest = shape
    place = int(fraction * candidates)
    for shape in range(len(held)):
        if held[shape] >= batch_size:
            place -= held[shape]
            if place < 0:
                return shape
    return commonest
