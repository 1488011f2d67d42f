"""The weighted acceptor that all graphs of chain training are."""

from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from egsmith.arrays import Bools, Float32s, Int32s, Int64s
from egsmith.errors import DataError
from egsmith.io.casts import as_integers, as_reals
from egsmith.jit import kernel

EPSILON = 0
NO_STATE = -1

# Numba would compile a kernel again for a strided or read-only array.
_PLAIN: Final = ("C", "A", "W")

Arc: TypeAlias = tuple[int, int, int, float]
"""Source, target, label and cost."""


class Acceptor(NamedTuple):
    """State s has the arcs `bounds[s]` to `bounds[s + 1] - 1`. Kernels take and return it whole.

    `labels`, `targets` and `costs` are (arcs,), `finals` is (states,) and `bounds` (states + 1,).
    Costs are negated log-probabilities, and a state that is not final has an infinite final cost.
    `start` is NO_STATE if there are no states. Kernels trust all this: pass a graph from outside
    through `checked` first.
    """

    start: int
    bounds: Int64s
    labels: Int32s
    targets: Int32s
    costs: Float32s
    finals: Float32s

    @property
    def num_states(self) -> int:
        return len(self.finals)

    @property
    def num_arcs(self) -> int:
        return len(self.labels)

    def sources(self) -> Int32s:
        """The state that each arc leaves."""
        return np.repeat(np.arange(self.num_states, dtype=np.int32), np.diff(self.bounds))

    def to_arcs(self) -> list[Arc]:
        columns = (self.sources(), self.targets, self.labels, self.costs)
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def equals(self, other: "Acceptor") -> bool:
        """Whether both have the same states and arcs, in the same order."""
        arrays = self._fields[1:]
        same = (np.array_equal(getattr(self, name), getattr(other, name)) for name in arrays)
        return self.start == other.start and all(same)


def from_arcs(arcs: Iterable[Arc], finals: Mapping[int, float], *, start: int = 0) -> Acceptor:
    """Build from arcs in any order, and the cost of each final state."""
    listed = list(arcs)
    table = as_integers([arc[:3] for arc in listed], "states and labels").reshape(-1, 3)
    states = [*table[:, :2].ravel().tolist(), *finals, start]
    if min(states) < 0:
        raise DataError(f"a graph has the state {min(states)}")
    final_costs = np.full(max(states) + 1, np.inf, np.float32)
    final_costs[list(finals)] = list(finals.values())
    sources, targets, labels = map(np.ascontiguousarray, table.T)
    costs = np.array([arc[3] for arc in listed], np.float32)
    return checked(by_source(start, sources, labels, targets, costs, final_costs))


def checked(graph: Acceptor) -> Acceptor:
    """The graph in the types that kernels take. Refuses one that they could not trust."""
    graph = Acceptor(
        int(graph.start),
        np.require(graph.bounds, np.int64, _PLAIN),
        np.require(as_integers(graph.labels, "a graph's labels"), np.int32, _PLAIN),
        np.require(as_integers(graph.targets, "a graph's targets"), np.int32, _PLAIN),
        np.require(as_reals(graph.costs, "a graph's costs"), np.float32, _PLAIN),
        np.require(as_reals(graph.finals, "a graph's final costs"), np.float32, _PLAIN),
    )
    arcs, states = graph.labels.size, graph.finals.size
    shapes = [np.shape(array) for array in graph[1:]]
    if shapes != [(states + 1,), (arcs,), (arcs,), (arcs,), (states,)] or not _is_whole(graph):
        raise DataError("corrupt: a graph's states, arcs and labels do not match")
    if not ((graph.costs > -np.inf).all() and (graph.finals > -np.inf).all()):
        raise DataError("a graph has a cost that is NaN or minus infinity")
    return graph


@kernel
def _is_whole(graph: Acceptor) -> bool:
    states = len(graph.finals)
    whole = 0 <= graph.start < states if states else graph.start == NO_STATE
    whole &= graph.bounds[0] == 0 and graph.bounds[states] == len(graph.labels)
    for state in range(states):
        whole &= graph.bounds[state] <= graph.bounds[state + 1]
    for arc in range(len(graph.labels)):
        whole &= 0 <= graph.targets[arc] < states and graph.labels[arc] >= 0
    return bool(whole)


@kernel
def by_source(
    start: int, sources: Int32s, labels: Int32s, targets: Int32s, costs: Float32s, finals: Float32s
) -> Acceptor:
    """The acceptor of arcs in any order. Those of one state keep their order."""
    bounds = np.zeros(len(finals) + 2, np.int64)
    for arc in range(len(sources)):
        bounds[sources[arc] + 2] += 1
    for state in range(len(finals)):
        bounds[state + 2] += bounds[state + 1]
    count = len(sources)
    new_labels, new_targets = np.empty(count, np.int32), np.empty(count, np.int32)
    new_costs = np.empty(count, np.float32)
    for arc in range(count):
        place = bounds[sources[arc] + 1]
        bounds[sources[arc] + 1] += 1
        new_labels[place] = labels[arc]
        new_targets[place] = targets[arc]
        new_costs[place] = costs[arc]
    return Acceptor(start, bounds[:-1], new_labels, new_targets, new_costs, finals)


@kernel
def trimmed(graph: Acceptor) -> Acceptor:
    """Only the states that lie on a path, numbered breadth-first from the start, which is 0.

    Where each state has one time, that is also the order of their times.
    """
    leads_to_final = _leads_to_final(graph)
    states, arcs = len(graph.finals), len(graph.labels)
    numbers = np.full(states, NO_STATE, np.int32)
    queue = np.empty(states, np.int32)
    bounds, finals = np.zeros(states + 1, np.int64), np.empty(states, np.float32)
    labels, targets = np.empty(arcs, np.int32), np.empty(arcs, np.int32)
    costs = np.empty(arcs, np.float32)
    found = done = kept = 0
    if states and leads_to_final[graph.start]:
        numbers[graph.start] = 0
        queue[0] = graph.start
        found = 1
    while done < found:
        state = queue[done]
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            target = graph.targets[arc]
            if not leads_to_final[target] or graph.costs[arc] == np.inf:
                continue
            if numbers[target] == NO_STATE:
                numbers[target] = found
                queue[found] = target
                found += 1
            labels[kept] = graph.labels[arc]
            targets[kept] = numbers[target]
            costs[kept] = graph.costs[arc]
            kept += 1
        finals[done] = graph.finals[state]
        done += 1
        bounds[done] = kept
    start = 0 if found else NO_STATE
    return Acceptor(
        start, bounds[: found + 1], labels[:kept], targets[:kept], costs[:kept], finals[:found]
    )


@kernel
def _leads_to_final(graph: Acceptor) -> Bools:
    states = len(graph.finals)
    # Unless an arc leads back, one pass from the last state is enough.
    reached = np.zeros(states, np.bool_)
    leads_back = False
    for state in range(states - 1, -1, -1):
        leads = graph.finals[state] < np.inf
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            leads_back |= graph.targets[arc] < state
            leads |= reached[graph.targets[arc]] & (graph.costs[arc] < np.inf)
        reached[state] = leads
    if not leads_back:
        return reached

    # The arcs into each state, as linked lists.
    first_in = np.full(states, -1, np.int64)
    next_in = np.empty(len(graph.labels), np.int64)
    sources = np.empty(len(graph.labels), np.int32)
    stack = np.empty(states, np.int32)
    depth = 0
    for state in range(states):
        if reached[state]:
            stack[depth] = state
            depth += 1
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            if graph.costs[arc] < np.inf:
                sources[arc] = state
                next_in[arc] = first_in[graph.targets[arc]]
                first_in[graph.targets[arc]] = arc
    while depth:
        depth -= 1
        arc = first_in[stack[depth]]
        while arc >= 0:
            if not reached[sources[arc]]:
                reached[sources[arc]] = True
                stack[depth] = sources[arc]
                depth += 1
            arc = next_in[arc]
    return reached
