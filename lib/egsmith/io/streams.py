"""Shuffling, sampling and distributing records of any kind, without decoding them.

Each result depends on the records and the seed, never on how the records came in blocks.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from egsmith.arrays import Bytes, Int64s
from egsmith.io.blocks import RecordBlock
from egsmith.io.options import CopyOptions, ShuffleOptions, SubsetOptions
from egsmith.io.table_writer import TableWriter
from egsmith.jit import kernel
from egsmith.jit.buffers import read_only
from egsmith.jit.unaligned import copy_bytes
from egsmith.randomness import derive_key, permutation, uniform

_BLOCK_BYTES = 1 << 20


def take(block: RecordBlock, indexes: Int64s) -> RecordBlock:
    """The records at `indexes`, which may repeat."""
    return gather(block.data, block.bounds[:-1][indexes], block.bounds[1:][indexes])


def gather(data: Bytes, starts: Int64s, ends: Int64s) -> RecordBlock:
    """A block of the records `data[starts[i]:ends[i]]`."""
    bounds = np.zeros(len(starts) + 1, np.int64)
    np.cumsum(ends - starts, out=bounds[1:])
    if len(starts) and (starts.min() < 0 or ends.max() > len(data) or (ends < starts).any()):
        raise IndexError("records lie outside their data")
    gathered = np.empty(bounds[-1], np.uint8)
    _gather(read_only(data), np.ascontiguousarray(starts, np.int64), bounds, gathered)
    return RecordBlock(gathered, bounds)


def gather_in_blocks(data: Bytes, starts: Int64s, ends: Int64s) -> Iterator[RecordBlock]:
    """`gather`, in blocks small enough to stay in the CPU's cache."""
    step = max(1, _BLOCK_BYTES * len(starts) // max(1, int((ends - starts).sum())))
    for first in range(0, len(starts), step):
        yield gather(data, starts[first : first + step], ends[first : first + step])


def shuffled(blocks: Iterable[RecordBlock], options: ShuffleOptions) -> Iterator[RecordBlock]:
    """The records in random order. With a buffer, each new one pushes a random one out."""
    key = derive_key(options.srand, "shuffle buffer")
    pool = _Pool(options.buffer_size or None)
    for block in blocks:
        numbers, overflow = pool.fill(block)
        if len(overflow):
            slots = (uniform(key, numbers) * options.buffer_size).astype(np.int64)
            yield pool.exchange(overflow, slots)
    yield from pool.drain(derive_key(options.srand, "shuffle"))


def subset(blocks: Iterable[RecordBlock], options: SubsetOptions) -> Iterator[RecordBlock]:
    """A uniform sample of the records, holding no others in memory."""
    key = derive_key(options.srand, "subset")
    pool = _Pool(options.n)
    for block in blocks:
        numbers, overflow = pool.fill(block)
        slots = (uniform(key, numbers) * (numbers + 1)).astype(np.int64)
        if len(chosen := np.flatnonzero(slots < options.n)):
            pool.exchange(take(overflow, chosen), slots[chosen])
    yield from pool.drain(derive_key(options.srand, "order") if options.randomize_order else None)


def resampled(blocks: Iterable[RecordBlock], options: CopyOptions) -> Iterator[RecordBlock]:
    """Each record `keep_proportion` times on average."""
    key = derive_key(options.srand, "keep")
    whole, fraction = divmod(options.keep_proportion, 1.0)
    seen = 0
    for block in blocks:
        if options.keep_proportion == 1:
            yield block
            continue
        indexes = np.arange(len(block))
        copies = int(whole) + (uniform(key, seen + indexes) < fraction)
        seen += len(block)
        yield take(block, np.repeat(indexes, copies))


def deal(
    blocks: Iterable[RecordBlock], writers: Sequence[TableWriter[Any]], options: CopyOptions
) -> int:
    """Write each record to one of the tables, in turn or at random. Returns their number."""
    key = derive_key(options.srand, "output")
    written = 0
    for block in blocks:
        if len(writers) == 1:
            writers[0].write_block(block)
        else:
            numbers = written + np.arange(len(block))
            drawn = uniform(key, numbers) * len(writers) if options.random else numbers
            targets = drawn.astype(np.int64) % len(writers)
            for target in np.unique(targets):
                writers[target].write_block(take(block, np.flatnonzero(targets == target)))
        written += len(block)
    return written


class _Pool:
    """Records in numbered slots. Their bytes stay in order of arrival."""

    def __init__(self, capacity: int | None) -> None:
        self._capacity = capacity
        self._seen = 0
        self._count = 0
        self._dead_bytes = 0
        self._used_bytes = 0
        self._data = bytearray()
        self._spans = np.empty((1024, 2), np.int64)

    def fill(self, block: RecordBlock) -> tuple[Int64s, RecordBlock]:
        """Take records while there is room. Returns the rest, and their numbers in the input."""
        room = len(block) if self._capacity is None else self._capacity - self._count
        taken = min(room, len(block))
        cut = block.bounds[taken]
        if self._count + taken > len(self._spans):
            self._spans = np.resize(self._spans, (2 * (self._count + taken), 2))
        spans = self._store(RecordBlock(block.data[:cut], block.bounds[: taken + 1]))
        self._spans[self._count : self._count + taken] = spans
        self._count += taken
        numbers = np.arange(self._seen + taken, self._seen + len(block))
        self._seen += len(block)
        return numbers, RecordBlock(block.data[cut:], block.bounds[taken:] - cut)

    def exchange(self, block: RecordBlock, slots: Int64s) -> RecordBlock:
        """Put each record in its slot, and return those pushed out."""
        spans = self._store(block)
        _swap(self._spans, slots, spans)
        evicted = gather(np.frombuffer(self._data, np.uint8), spans[:, 0], spans[:, 1])
        self._dead_bytes += len(evicted.data)
        if self._dead_bytes > self._used_bytes // 2 + _BLOCK_BYTES:
            self._close_gaps()
        return evicted

    def drain(self, key: int | None) -> Iterator[RecordBlock]:
        """All records, permuted by `key`, or without one in order of arrival."""
        spans = self._spans[: self._count]
        order = np.argsort(spans[:, 0]) if key is None else permutation(key, self._count)
        return gather_in_blocks(np.frombuffer(self._data, np.uint8), *spans[order].T)

    def _close_gaps(self) -> None:
        """In place, since the system takes longer to give new memory than this takes to fill it."""
        order = np.argsort(self._spans[: self._count, 0])
        starts, ends = self._spans[order].T.copy()
        bounds = np.append(0, np.cumsum(ends - starts))
        data = np.frombuffer(self._data, np.uint8)
        _gather(read_only(data), starts, bounds, data)
        self._spans[order, 0] = bounds[:-1]
        self._spans[order, 1] = bounds[1:]
        self._used_bytes = int(bounds[-1])
        self._dead_bytes = 0

    def _store(self, block: RecordBlock) -> Int64s:
        start = self._used_bytes
        block.copy_into(self._data, start)
        self._used_bytes += len(block.data)
        bounds = start + block.bounds
        return np.stack([bounds[:-1], bounds[1:]], axis=1)


@kernel
def _gather(data: Bytes, starts: Int64s, bounds: Int64s, gathered: Bytes) -> None:
    for i in range(len(starts)):
        copy_bytes(gathered, bounds[i], data, starts[i], bounds[i + 1] - bounds[i])


@kernel
def _swap(held: Int64s, slots: Int64s, spans: Int64s) -> None:
    for i in range(len(slots)):
        for side in range(2):
            held[slots[i], side], spans[i, side] = spans[i, side], held[slots[i], side]
