"""The steps that compute a network's outputs, at only the times that those need.

As in Kaldi, the times are found backwards from the outputs. Which they are matters in training,
since batch-norm averages over them. A plan serves any number of sequences.

A step makes one value, whose first axis is time. The inputs are the first values, in the order
given, and each step's follows.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int64s
from egsmith.errors import DataError
from egsmith.nnet3.computable import Computable
from egsmith.nnet3.context import MOST_CONTEXT
from egsmith.nnet3.descriptors import NODE, Descriptor
from egsmith.nnet3.network import Nnet3Network, Node
from egsmith.nnet3.reach import NO_INPUT, SAME_FRAME, Reach, Span, Taps

MOST_FRAMES = 1 << 24

Rows = slice | Int64s
"""An index along time."""


class Term(NamedTuple):
    """`scale` times some `rows` of the `values`, which are joined in time first."""

    scale: float
    values: tuple[int, ...]
    """Empty for a constant, which is `scale` itself."""
    rows: Rows
    places: Int64s | None
    """The rows of the sum that it is added to, unless it fills them all."""


class Block(NamedTuple):
    """`dim` columns of a step's input: the sum of `terms`, and zeros where none falls."""

    dim: int
    terms: tuple[Term, ...]


class Frames(NamedTuple):
    """The times of a component's output, and the rows of its input that make each."""

    times: Int64s
    input_times: Int64s
    taps: tuple[Rows, ...] = ()
    """For each offset of a component that has several. Missing inputs are rows of zeros."""


class Step(NamedTuple):
    component: str
    """Empty where the input is only passed on."""
    columns: slice
    blocks: tuple[Block, ...]
    frames: Frames
    frees: tuple[int, ...] = ()
    """The values that no later step reads."""


def make_plan(
    network: Nnet3Network, inputs: Mapping[str, Int64s], outputs: Mapping[str, Int64s]
) -> list[Step]:
    """Both mappings have the times of nodes. The last steps give `outputs`, in their order."""
    every = np.concatenate([[0], *inputs.values(), *outputs.values()])
    window = range(int(every.min()) - MOST_CONTEXT, int(every.max()) + MOST_CONTEXT)
    if len(window) > MOST_FRAMES:
        raise DataError(f"the times span more than the limit of {MOST_FRAMES} frames")
    computable = Computable(network, outputs, inputs, window)
    for name, times in outputs.items():
        if len(lacking := times[~computable.node(name, times)]):
            raise DataError(_why_not(network, inputs, name, int(lacking[0])))
    planner = _Planner(network, computable)
    for name, times in outputs.items():
        planner.wanted[name].append(times)
    drafts = [draft for stage in reversed(network.stages) for draft in planner.drafts(*stage)]
    drafts.reverse()
    drafts += [planner.draft("", Descriptor(NODE, word=name), t) for name, t in outputs.items()]
    return _link(network, inputs, drafts)


def _why_not(network: Nnet3Network, inputs: Mapping[str, Int64s], node: str, time: int) -> str:
    read = network.ancestors([node]) & network.inputs.keys()
    if absent := read - inputs.keys():
        return f"{node} needs the input {min(absent)}"
    given = ", ".join(f"{n} from {inputs[n].min()} to {inputs[n].max()}" for n in sorted(read))
    return f"{node} cannot be computed at time {time} from {given}"


class _Read(NamedTuple):
    """A term before its values are known. `node` is empty for a constant."""

    scale: float
    node: str
    times: Int64s
    places: Int64s


class _Draft(NamedTuple):
    node: str
    frames: Frames
    blocks: list[tuple[int, list[_Read]]]


class _Planner:
    """It visits each stage after all that read it."""

    def __init__(self, network: Nnet3Network, computable: Computable) -> None:
        self._network, self._computable = network, computable
        self.wanted: defaultdict[str, list[Int64s]] = defaultdict(list)

    def drafts(self, nodes: list[str], is_loop: bool) -> Iterator[_Draft]:
        """The last comes first."""
        wanted = {n: np.unique(np.concatenate(self.wanted[n])) for n in nodes if n in self.wanted}
        steps = self._unrolled(nodes, wanted) if is_loop and wanted else list(wanted.items())
        for node, times in reversed(steps):
            if descriptor := self._network.nodes[node].descriptor:
                draft = self.draft(node, descriptor, times, may_fill=not is_loop)
                for read in (read for _, reads in draft.blocks for read in reads):
                    self.wanted[read.node].append(read.times)
                yield draft

    def draft(
        self, node: str, descriptor: Descriptor, times: Int64s, *, may_fill: bool = False
    ) -> _Draft:
        reach = self._network.reach(node) if node else SAME_FRAME
        if reach is NO_INPUT:
            return _Draft(node, Frames(times, times), [(0, [])])
        frames = self._frames(reach, descriptor, times)
        given = frames.input_times[self._computable.descriptor(descriptor, frames.input_times)]
        if may_fill and isinstance(reach, Taps) and reach.fills_gaps:
            step = max(np.gcd.reduce(np.diff(times)), 1)
            frames = self._frames(reach, descriptor, np.arange(times[0], times[-1] + 1, step))
        places = frames.input_times.searchsorted(given)
        blocks = [
            (part.dim(self._network.dim) or 0, list(self._reads(part, given, places)))
            for part in descriptor.blocks()
        ]
        return _Draft(node, frames, blocks)

    def _frames(self, reach: Reach, descriptor: Descriptor, times: Int64s) -> Frames:
        if reach is SAME_FRAME:
            return Frames(times, times)
        if isinstance(reach, Span):
            summed = self._computable.summed_times(descriptor, reach)
            starts, ends = reach.places(times, summed)
            size = len(summed) + 1
            changes = np.bincount(starts, minlength=size) - np.bincount(ends, minlength=size)
            return Frames(times, summed[changes.cumsum()[:-1] > 0])
        tapped = times + np.array(reach.offsets)[:, None]
        unique = np.unique(tapped)
        return Frames(times, unique, tuple(map(_as_rows, unique.searchsorted(tapped))))

    def _reads(
        self, descriptor: Descriptor, times: Int64s, places: Int64s, scale: float = 1.0
    ) -> Iterator[_Read]:
        """The terms of a descriptor without Append, which can be computed at all of `times`."""
        function, parts = descriptor.function, descriptor.parts
        if len(times) == 0:
            return
        if function == NODE:
            yield _Read(scale, descriptor.word, times, places)
        elif function == "Const":
            yield _Read(scale * float(descriptor.word), "", times, places)
        elif function in ("IfDefined", "Failover", "Switch"):
            if function == "Switch":
                choices = times % len(parts)
            else:
                choices = 1 - self._computable.descriptor(parts[0], times)
            for index, part in enumerate(parts):
                yield from self._reads(
                    part, times[choices == index], places[choices == index], scale
                )
        else:
            scale *= float(descriptor.word) if function == "Scale" else 1.0
            for part in parts:
                yield from self._reads(part, descriptor.source_times(times), places, scale)

    def _unrolled(self, nodes: list[str], wanted: dict[str, Int64s]) -> list[tuple[str, Int64s]]:
        """A loop's steps. Each frame of each node comes as early as those that it reads allow."""
        reads = {node: self._reads_within(nodes, node) for node in nodes}
        phases: dict[tuple[str, int], int] = {}
        entered: set[tuple[str, int]] = set()
        pending = [(node, time) for node, times in wanted.items() for time in times.tolist()]
        while pending:
            node, time = frame = pending[-1]
            if time not in reads[node]:
                raise DataError(f"the recurrence through {node} has no start")
            if not (unknown := [each for each in reads[node][time] if each not in phases]):
                latest = max((phases[each] for each in reads[node][time]), default=0)
                phases[pending.pop()] = latest + 1
            elif frame in entered:
                raise DataError(f"{node} depends on itself at time {time}")
            else:
                entered.add(frame)
                pending += unknown
        steps = defaultdict(list)
        for (node, time), phase in phases.items():
            steps[phase, node].append(time)
        return [(node, np.sort(steps[phase, node])) for phase, node in sorted(steps)]

    def _reads_within(self, loop: list[str], node: str) -> dict[int, list[tuple[str, int]]]:
        """For each time at which `node` can be computed, the frames of `loop` that it reads."""
        reach, descriptor = self._network.reach(node), self._network.nodes[node].descriptor
        if isinstance(reach, Span) or descriptor is None:
            raise DataError(f"{node} pools statistics inside a recurrence")
        times = self._computable.times
        times = times[self._computable.node(node, times)]
        found: dict[int, list[tuple[str, int]]] = {time: [] for time in times.tolist()}
        for offset, part in itertools.product(reach.offsets, descriptor.blocks()):
            able = times[self._computable.descriptor(descriptor, times + offset)]
            for read in self._reads(part, able + offset, able):
                if read.node in loop:
                    for time, source in zip(read.places.tolist(), read.times.tolist(), strict=True):
                        found[time].append((read.node, source))
        return found


class _Whereabouts:
    """Which values hold a node's frames. In a loop, each step makes a few."""

    def __init__(self, pieces: dict[int, Int64s]) -> None:
        self._sizes = {value: len(times) for value, times in pieces.items()}
        times = np.concatenate(list(pieces.values()))
        order = times.argsort(kind="stable")
        self._times = times[order]
        self._values = np.repeat(list(pieces), list(self._sizes.values()))[order]
        self._rows = np.concatenate([np.arange(size) for size in self._sizes.values()])[order]

    def find(self, times: Int64s) -> tuple[tuple[int, ...], Rows]:
        found = self._times.searchsorted(times)
        values, rows = self._values[found], self._rows[found]
        distinct = list(dict.fromkeys(values.tolist()))
        if len(distinct) > 1:
            sizes = (self._sizes[value] for value in distinct)
            starts = dict(zip(distinct, itertools.accumulate(sizes, initial=0), strict=False))
            rows += [starts[value] for value in values.tolist()]
        return tuple(distinct), _as_rows(rows)


def _link(network: Nnet3Network, inputs: Mapping[str, Int64s], drafts: list[_Draft]) -> list[Step]:
    pieces: defaultdict[str, dict[int, Int64s]] = defaultdict(dict)
    made = [*inputs.items(), *((draft.node, draft.frames.times) for draft in drafts)]
    for value, (name, times) in enumerate(made):
        pieces[name][value] = times
    whereabouts = functools.cache(lambda node: _Whereabouts(pieces[node]))

    def term(read: _Read, count: int) -> Term:
        values, rows = whereabouts(read.node).find(read.times) if read.node else ((), slice(None))
        return Term(read.scale, values, rows, None if len(read.places) == count else read.places)

    steps: list[Step] = []
    last_reads: dict[int, int] = {}
    for name, frames, reads in drafts:
        count = len(frames.input_times)
        blocks = tuple(Block(dim, tuple(term(each, count) for each in some)) for dim, some in reads)
        node = network.nodes.get(name, Node())
        columns = slice(node.columns.start, node.columns.stop) if node.columns else slice(None)
        last_reads |= {v: len(steps) for block in blocks for t in block.terms for v in t.values}
        steps.append(Step(node.component, columns, blocks, frames))
    for value, index in last_reads.items():
        steps[index] = steps[index]._replace(frees=(*steps[index].frees, value))
    return steps


def _as_rows(rows: Int64s) -> Rows:
    """A slice needs no copy."""
    first, last = int(rows[0]), int(rows[-1])
    step = int(rows[1]) - first if len(rows) > 1 else 1
    is_even = step > 0 and (len(rows) < 3 or (rows[1:] - rows[:-1] == step).all())
    return slice(first, last + 1, step) if is_even else rows
