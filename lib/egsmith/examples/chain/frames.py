"""The frames of a constrained supervision's graph, in which each state has one time."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.errors import DataError
from egsmith.fst.acceptor import EPSILON, Acceptor, trimmed
from egsmith.jit import kernel
from egsmith.randomness import random_fraction

_IRREGULAR = -1


class TimedGraph(NamedTuple):
    """The states of time t are `firsts[t]` to `firsts[t + 1] - 1`, and all lie on a path.

    `firsts` is (frames + 2,).
    """

    graph: Acceptor
    firsts: Int64s


def timed(graph: Acceptor, frames: int) -> TimedGraph:
    """Find the times of a checked graph. Refuses one whose paths do not all have `frames` arcs."""
    firsts, last = find_times(graph)
    if last == _IRREGULAR:
        graph = trimmed(graph)
        firsts, last = find_times(graph)
    if graph.num_states == 0:
        raise DataError("the supervision's graph has no path")
    if last == _IRREGULAR:
        raise DataError(
            "the supervision is constrained, but its graph has epsilons or paths of several lengths"
        )
    if last != frames:
        raise DataError(f"the supervision has {frames} frames, but its graph's paths have {last}")
    return TimedGraph(graph, firsts)


@kernel
def random_labels(graph: Acceptor, frames: int, key: int) -> Int32s:
    """A walk that takes each of a state's arcs equally often. All paths must have `frames` arcs."""
    path = np.empty(frames, np.int32)
    state = graph.start
    for frame in range(frames):
        first = graph.bounds[state]
        arc = first + int(random_fraction(key, frame) * (graph.bounds[state + 1] - first))
        path[frame] = graph.labels[arc]
        state = graph.targets[arc]
    return path


@kernel
def find_times(graph: Acceptor) -> tuple[Int64s, int]:
    """The first state of each time, and the last time, unless the graph is no TimedGraph."""
    states = len(graph.finals)
    firsts = np.empty(states + 2, np.int64)
    is_entered = np.zeros(states, np.bool_)
    if graph.start != 0:
        return firsts, _IRREGULAR
    firsts[0], firsts[1] = 0, 1
    is_entered[0] = is_regular = True
    time = 0
    while is_regular and firsts[time + 1] < states:
        stop = end = firsts[time + 1]
        for state in range(firsts[time], stop):
            is_regular &= graph.bounds[state] < graph.bounds[state + 1]
            is_regular &= graph.finals[state] == np.inf
        for arc in range(graph.bounds[firsts[time]], graph.bounds[stop]):
            target = graph.targets[arc]
            is_regular &= (target >= stop) & (graph.labels[arc] != EPSILON)
            is_regular &= graph.costs[arc] < np.inf
            is_entered[target] = True
            end = max(end, target + 1)
        time += 1
        firsts[time + 1] = end
    for state in range(states):
        is_regular &= is_entered[state]
    for state in range(firsts[time], states):
        is_regular &= graph.finals[state] < np.inf
    is_regular &= graph.bounds[firsts[time]] == len(graph.labels)
    return firsts[: time + 2], time if is_regular else _IRREGULAR
