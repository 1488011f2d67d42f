"""The chunks that a worker holds, and the minibatches that it draws from them."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from egsmith.arrays import Int64s
from egsmith.randomness import uniform

Chunk = TypeVar("Chunk")


def drawn(
    utterances: Iterator[Iterable[tuple[int, Chunk | None]]], minibatches: Int64s, key: int | None
) -> Iterator[list[Chunk]]:
    """The chunks of each of a `Schedule`'s minibatches: random ones, or without `key` the oldest.

    An utterance gives each chunk with the number of its shape. One that was dropped is None, and
    keeps its place until it is drawn, so that the schedule holds.
    """
    pools: dict[int, list[Chunk | None]] = {}
    read = taken = 0
    for needed, shape, size in map(np.ndarray.tolist, minibatches):
        for chunks in itertools.islice(utterances, needed - read):
            for number, chunk in chunks:
                pools.setdefault(number, []).append(chunk)
        read = needed
        pool = pools[shape]
        if key is None:
            chosen = pool[:size]
            del pool[:size]
        else:
            chosen = _take_at_random(pool, uniform(key, np.arange(taken, taken + size)).tolist())
        taken += size
        yield [chunk for chunk in chosen if chunk is not None]


def none_empty(
    minibatches: Iterable[list[Chunk]], weightless: Callable[[Chunk], Chunk]
) -> Iterator[list[Chunk]]:
    """As many minibatches, unless all are empty. For each empty one, another is divided.

    If the last ones cannot be divided, a chunk is repeated without weight.
    """
    held: list[Chunk] = []
    owed = 0
    for minibatch in minibatches:
        if not minibatch:
            owed += 1
            continue
        if held:
            pieces = _divided(held, 1 + owed)
            owed -= len(pieces) - 1
            yield from pieces
        held = minibatch
    if held:
        pieces = _divided(held, 1 + owed)
        yield from pieces
        yield from ([weightless(held[0])] for _ in range(1 + owed - len(pieces)))


def _divided(chunks: list[Chunk], wanted: int) -> list[list[Chunk]]:
    count = min(wanted, len(chunks))
    return [chunks[first::count] for first in range(count)]


def _take_at_random(pool: list[Chunk], fractions: list[float]) -> list[Chunk]:
    chosen = []
    for fraction in fractions:
        place = int(fraction * len(pool))
        pool[place], pool[-1] = pool[-1], pool[place]
        chosen.append(pool.pop())
    return chosen
