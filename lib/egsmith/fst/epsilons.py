"""Removing epsilons: an arc takes the place of the cheapest way to its label and target."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bools, Float64s, Int32s, Int64s
from egsmith.fst.acceptor import EPSILON, NO_STATE, Acceptor
from egsmith.fst.budget import spend
from egsmith.fst.buffers import (
    filled,
    keep_cheapest,
    label_of,
    new_buffer,
    packed,
    target_of,
    with_room,
)
from egsmith.jit import inline_borrowing_kernel, kernel


class _Closure(NamedTuple):
    """The `members` that epsilons reach from one state. All others have infinite `distances`."""

    members: Int32s
    distances: Float64s
    ring: Int32s
    is_waiting: Bools


@kernel
def without_epsilons(graph: Acceptor, budget: Int64s) -> Acceptor:
    """The same least cost for each sequence of labels, with no epsilons and no two arcs alike.

    Only states that a label reaches are kept, numbered breadth-first. A cycle of epsilons whose
    cost is negative exceeds any budget.
    """
    states = len(graph.finals)
    result = new_buffer(states, 2 * len(graph.labels))
    numbers, queue = np.full(states, NO_STATE, np.int32), np.empty(states, np.int32)
    moves, costs = np.empty(len(graph.labels), np.int64), np.empty(len(graph.labels), np.float64)
    closure = _Closure(
        np.empty(states, np.int32),
        np.full(states, np.inf),
        np.empty(states, np.int32),
        np.zeros(states, np.bool_),
    )
    found = done = arcs = 0
    if states:
        numbers[graph.start] = 0
        queue[0] = graph.start
        found = 1
    while done < found and budget[0] >= 0:
        # No state gets more arcs than the graph has.
        result = with_room(result, states, arcs + len(graph.labels))
        while done < found and budget[0] >= 0 and arcs + len(graph.labels) <= len(result.labels):
            final = np.inf
            count = 0
            for i in range(_close(graph, queue[done], closure, budget)):
                state = closure.members[i]
                distance = closure.distances[state]
                closure.distances[state] = np.inf
                final = min(final, distance + graph.finals[state])
                for arc in range(graph.bounds[state], graph.bounds[state + 1]):
                    if graph.labels[arc] != EPSILON:
                        moves[count] = packed(graph.labels[arc], graph.targets[arc])
                        costs[count] = distance + graph.costs[arc]
                        count += 1
            for move in range(keep_cheapest(moves, costs, count)):
                target = target_of(moves[move])
                if numbers[target] == NO_STATE:
                    numbers[target] = found
                    queue[found] = target
                    found += 1
                result.labels[arcs] = label_of(moves[move])
                result.targets[arcs] = numbers[target]
                result.costs[arcs] = costs[move]
                arcs += 1
            result.finals[done] = final
            done += 1
            result.bounds[done] = arcs
    return filled(result, found if budget[0] >= 0 else 0)


@inline_borrowing_kernel
def _close(graph: Acceptor, origin: int, closure: _Closure, budget: Int64s) -> int:
    """Find the closure of `origin`, and count its members. A cheaper way reopens a state."""
    members, distances, ring, is_waiting = closure
    members[0] = ring[0] = origin
    distances[origin] = 0.0
    has_epsilon = False
    for arc in range(graph.bounds[origin], graph.bounds[origin + 1]):
        has_epsilon |= graph.labels[arc] == EPSILON
    if not has_epsilon:
        spend(budget, 1 + graph.bounds[origin + 1] - graph.bounds[origin])
        return 1
    is_waiting[origin] = True
    size = waiting = 1
    head = 0
    while waiting:
        state = ring[head]
        head = head + 1 if head + 1 < len(ring) else 0
        waiting -= 1
        is_waiting[state] = False
        if not spend(budget, 1 + graph.bounds[state + 1] - graph.bounds[state]):
            break
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            target = graph.targets[arc]
            distance = distances[state] + graph.costs[arc]
            if graph.labels[arc] != EPSILON or not distance < distances[target]:
                continue
            if distances[target] == np.inf:
                members[size] = target
                size += 1
            distances[target] = distance
            if not is_waiting[target]:
                is_waiting[target] = True
                tail = head + waiting
                ring[tail if tail < len(ring) else tail - len(ring)] = target
                waiting += 1
    return size
