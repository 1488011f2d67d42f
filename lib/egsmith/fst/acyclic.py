"""Minimization of deterministic acceptors without cycles, in one pass from their ends."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float64s, Int32s, Int64s
from egsmith.fst.acceptor import NO_STATE, Acceptor
from egsmith.fst.buffers import filled, new_buffer, packed
from egsmith.fst.tolerance import TOLERANCE, hashed
from egsmith.jit import inline_borrowing_kernel, kernel
from egsmith.jit.growing import ABSENT, KEY, VALUE, new_table, slot_of


class _Merged(NamedTuple):
    """`graph` has the distinct futures, at a least cost of 0 each, with the last ones first.

    Old state s is its state `classes[s]`, or NO_STATE if it has no future, plus `distances[s]`.
    """

    graph: Acceptor
    classes: Int32s
    distances: Float64s


@kernel
def minimized_acyclic(graph: Acceptor, budget: Int64s) -> Acceptor:
    """The smallest graph with the same paths, with its costs pushed to the start state's arcs.

    The graph is one from `determinized`, without cycles. The result is trimmed and numbered
    breadth-first. Only comparisons of states that prove unlike are taken from the budget.
    """
    merged = _merged(graph, _topological_order(graph), budget)
    if len(graph.finals) == 0 or budget[0] < 0 or merged.classes[graph.start] == NO_STATE:
        return filled(merged.graph, np.int64(0))  # type: ignore[arg-type]
    return _from_start(merged.graph, merged.classes[graph.start], merged.distances[graph.start])


@kernel
def _topological_order(graph: Acceptor) -> Int32s:
    states = len(graph.finals)
    waiting, order = np.zeros(states, np.int32), np.empty(states, np.int32)
    for arc in range(len(graph.targets)):
        waiting[graph.targets[arc]] += 1
    found = done = 0
    if states and waiting[graph.start] == 0:
        order[0] = graph.start
        found = 1
    while done < found:
        for arc in range(graph.bounds[order[done]], graph.bounds[order[done] + 1]):
            target = graph.targets[arc]
            waiting[target] -= 1
            if waiting[target] == 0:
                order[found] = target
                found += 1
        done += 1
    return order[:found]


@kernel
def _merged(graph: Acceptor, order: Int32s, budget: Int64s) -> _Merged:
    states = len(graph.finals)
    result = new_buffer(states, len(graph.labels))
    classes, distances = np.full(states, NO_STATE, np.int32), np.full(states, np.inf)
    table = new_table(states)
    found = 0
    for place in range(len(order) - 1, -1, -1):
        state = order[place]
        distance = np.float64(graph.finals[state])
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            distance = min(distance, graph.costs[arc] + distances[graph.targets[arc]])
        if distance == np.inf or budget[0] < 0:
            continue
        # The state is written as a new one, and stays if none is like it.
        result.finals[found] = graph.finals[state] - distance
        key = hashed(0, 0, result.finals[found])
        arcs = result.bounds[found]
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            target = graph.targets[arc]
            cost = graph.costs[arc] + distances[target] - distance
            if cost < np.inf:
                result.labels[arcs] = graph.labels[arc]
                result.targets[arcs] = classes[target]
                result.costs[arcs] = cost
                key = hashed(key, packed(graph.labels[arc], classes[target]), cost)
                arcs += 1
        result.bounds[found + 1] = arcs
        slot = slot_of(table, key)
        while table[slot, VALUE] != ABSENT and not _alike(result, table[slot, VALUE], found):
            budget[0] -= 1
            key += 1
            slot = slot_of(table, key)
        if table[slot, VALUE] == ABSENT:
            table[slot, KEY] = key
            table[slot, VALUE] = found
            found += 1
        classes[state] = table[slot, VALUE]
        distances[state] = distance
    return _Merged(filled(result, np.int64(found)), classes, distances)  # type: ignore[arg-type]


@inline_borrowing_kernel
def _alike(graph: Acceptor, one: int, other: int) -> bool:
    _, bounds, labels, targets, costs, finals = graph
    first, second = bounds[one], bounds[other]
    count = bounds[one + 1] - first
    alike = count == bounds[other + 1] - second
    alike &= (finals[one] == finals[other]) | (abs(finals[one] - finals[other]) <= TOLERANCE)
    for i in range(count if alike else 0):
        alike &= labels[first + i] == labels[second + i]
        alike &= targets[first + i] == targets[second + i]
        alike &= abs(costs[first + i] - costs[second + i]) <= TOLERANCE
    return bool(alike)


@kernel
def _from_start(graph: Acceptor, start: int, cost: float) -> Acceptor:
    """Number states breadth-first from `start`, which no arc enters, and add `cost` there."""
    states = len(graph.finals)
    result = new_buffer(states, len(graph.labels))
    numbers, queue = np.full(states, NO_STATE, np.int32), np.empty(states, np.int32)
    queue[0] = start
    found = 1
    done = arcs = 0
    while done < found:
        state = queue[done]
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            target = graph.targets[arc]
            if numbers[target] == NO_STATE:
                numbers[target] = found
                queue[found] = target
                found += 1
            result.labels[arcs] = graph.labels[arc]
            result.targets[arcs] = numbers[target]
            result.costs[arcs] = graph.costs[arc] + cost
            arcs += 1
        result.finals[done] = graph.finals[state] + cost
        cost = 0.0
        done += 1
        result.bounds[done] = arcs
    return filled(result, np.int64(found))  # type: ignore[arg-type]
