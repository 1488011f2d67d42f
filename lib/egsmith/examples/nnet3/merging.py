"""Grouping a stream of examples by structure, into minibatches of Kaldi's sizes."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from egsmith.arrays import Bytes, Int64s
from egsmith.errors import located
from egsmith.examples.nnet3.codec import lay_out, read_records
from egsmith.examples.nnet3.example import IoStructure, Nnet3Example, Structure
from egsmith.examples.nnet3.indexes import read_indexes
from egsmith.examples.nnet3.layout import COLUMNS, MATRIX, NAME, Layout
from egsmith.examples.nnet3.minibatch_sizes import Rule, nearest_rule, parse_rules
from egsmith.examples.nnet3.options import MergeOptions
from egsmith.examples.nnet3.stacking import merge_records
from egsmith.io.blocks import RecordBlock
from egsmith.io.reader import Reader
from egsmith.io.streams import gather
from egsmith.io.tables import table_name
from egsmith.io.text import decode_text
from egsmith.jit import inline_kernel, kernel

_log = logging.getLogger(__name__)


def read_minibatches(
    specifier: str, options: MergeOptions, *, root: Path | None = None
) -> Iterator[tuple[str, Nnet3Example]]:
    """The minibatches of a table, with the keys that `nnet3-merge-egs` gives them.

    Each matrix is (examples x rows of one example) x dimension, one example after another.
    """
    return minibatches(read_records(specifier, root=root), options, table_name(specifier))


def minibatches(
    blocks: Iterable[RecordBlock], options: MergeOptions, name: str = "examples"
) -> Iterator[tuple[str, Nnet3Example]]:
    """Yield each minibatch as soon as it has its largest size, and smaller ones at the end.

    Examples too few for any allowed size are dropped, and counted in the log. `name` is the
    input's, for errors.
    """
    for key, structure, records in batched(blocks, options.minibatch_size, name, lay_out):
        with located(f"{name}: minibatch {key}"):
            minibatch = merge_records(records, structure)
            minibatch = minibatch.compressed() if options.compress else minibatch
        yield key, minibatch


def batched(
    blocks: Iterable[RecordBlock], sizes: str, name: str, lay_out: Callable[[RecordBlock], Layout]
) -> Iterator[tuple[str, Structure, Bytes]]:
    """The key, structure and unmerged records of each minibatch, for any kind of example."""
    queues = _Queues(parse_rules(sizes), lay_out)
    made = merged = 0
    for structure, records, size in queues.batches(blocks, name):
        yield f"merged-{made}-{size}", structure, records
        made += 1
        merged += size
    dropped = queues.seen - merged
    _log.info("merged %d examples into %d minibatches; %d were left over", merged, made, dropped)


@dataclass
class _Queue:
    """The waiting records of one structure."""

    rule: Rule
    data: bytearray = field(default_factory=bytearray)
    sizes: list[int] = field(default_factory=list)

    def pop(self, count: int) -> Bytes:
        size = sum(self.sizes[:count])
        records = np.frombuffer(self.data[:size], np.uint8)
        del self.data[:size], self.sizes[:count]
        return records


class _Queues:
    def __init__(self, rules: tuple[Rule, ...], lay_out: Callable[[RecordBlock], Layout]) -> None:
        self._lay_out = lay_out
        self.seen = 0
        self._rules = rules
        self._queues: dict[Structure, _Queue] = {}

    def batches(
        self, blocks: Iterable[RecordBlock], name: str
    ) -> Iterator[tuple[Structure, Bytes, int]]:
        for block in blocks:
            with located(name):
                layout = self._lay_out(block)
            for _, structure in sorted(self._add(layout)):
                queue = self._queues[structure]
                yield structure, queue.pop(queue.rule.largest), queue.rule.largest
        for structure, queue in self._queues.items():
            while size := queue.rule.largest_within(len(queue.sizes)):
                yield structure, queue.pop(size), size

    def _add(self, layout: Layout) -> Iterator[tuple[int, Structure]]:
        """Queue the records. Yields each one that fills a minibatch, with its structure."""
        self.seen += len(layout)
        for structure, records in group_by_structure(layout).items():
            if structure not in self._queues:
                rows = max(len(io.indexes) for io in structure)
                self._queues[structure] = _Queue(nearest_rule(self._rules, rows))
            queue = self._queues[structure]
            size = queue.rule.largest
            for record in records[size - 1 - len(queue.sizes) :: size].tolist():
                yield record, structure
            starts, ends = layout.bounds[records], layout.bounds[records + 1]
            is_all = len(records) == len(layout)
            queue.data += (layout.data if is_all else gather(layout.data, starts, ends).data).data
            queue.sizes += (ends - starts).tolist()


def group_by_structure(layout: Layout) -> dict[Structure, Int64s]:
    """The numbers of the records that have each structure, in order of first appearance."""
    groups, firsts = np.empty(len(layout), np.int64), np.empty(len(layout), np.int64)
    count = _group(layout.data, layout.io_bounds, layout.ios, groups, firsts)
    # Indexes can be coded in several ways, so different bytes may still be one structure.
    alike: dict[Structure, int] = {}
    canonical = np.empty(count, np.int64)
    for group, record in enumerate(firsts[:count].tolist()):
        ios = layout.ios[layout.io_bounds[record] : layout.io_bounds[record + 1]].tolist()
        structure = tuple(
            _parse_structure(layout.data[io[NAME] : io[MATRIX]].tobytes(), io[COLUMNS])
            for io in ios
        )
        canonical[group] = alike.setdefault(structure, group)
    groups = canonical[groups]
    return {structure: np.flatnonzero(groups == group) for structure, group in alike.items()}


@functools.lru_cache(maxsize=1024)
def _parse_structure(name_and_indexes: bytes, dim: int) -> IoStructure:
    reader = Reader(name_and_indexes)
    return IoStructure(decode_text(reader.word()), dim, read_indexes(reader).tobytes())


@inline_kernel
def _is_alike(data: Bytes, io_bounds: Int64s, ios: Int64s, one: int, other: int) -> bool:
    alike = io_bounds[one + 1] - io_bounds[one] == io_bounds[other + 1] - io_bounds[other]
    i, j = io_bounds[one], io_bounds[other]
    while alike and i < io_bounds[one + 1]:
        ours = ios[i, NAME]
        theirs = ios[j, NAME]
        size = ios[i, MATRIX] - ios[i, NAME]
        alike = size == ios[j, MATRIX] - theirs and ios[i, COLUMNS] == ios[j, COLUMNS]
        for k in range(size if alike else 0):
            alike &= data[np.uint64(ours + k)] == data[np.uint64(theirs + k)]
        i, j = i + 1, j + 1
    return bool(alike)


@kernel
def _group(data: Bytes, io_bounds: Int64s, ios: Int64s, groups: Int64s, firsts: Int64s) -> int:
    """Group by the bytes of names and indexes, and by dimensions. Returns the number of groups."""
    count = 0
    for record in range(len(groups)):
        group = 0
        while group < count and not _is_alike(data, io_bounds, ios, record, firsts[group]):
            group += 1
        if group == count:
            firsts[count] = record
            count += 1
        groups[record] = group
    return count
