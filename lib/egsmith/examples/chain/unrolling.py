"""Unrolling a graph of HMMs over frames, each of which permits only some phones.

Frames permit phones by identity, so a path can fall far behind the lattice and still go on. The
search therefore drops a state once it is too late to reach the end from there.
"""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bools, Int32s, Int64s
from egsmith.fst.acceptor import NO_STATE, Acceptor
from egsmith.jit import kernel
from egsmith.jit.growing import grown

_NONE = -1


class Permissions(NamedTuple):
    """`permitted` is (frames, phones in use), and `columns` has each phone's column in it."""

    permitted: Bools
    columns: Int32s


class Budget(NamedTuple):
    states: int
    """The most states to reach, over all frames."""
    arcs: int
    """The most arcs of the result."""
    steps: int
    """The most arcs to try."""


@kernel
def unrolled(
    graph: Acceptor, permissions: Permissions, phones: Int32s, new_labels: Int32s, budget: Budget
) -> tuple[Acceptor, bool]:
    """The paths with an arc for each frame, and whether the budget sufficed to find them.

    `graph` has a start and finite costs. `phones` and `new_labels` are indexed by its labels. The
    result is trimmed and numbered breadth-first, and has no states if there is no such path.
    """
    permitted = permissions.permitted
    columns = np.empty(len(graph.labels), np.int32)
    for arc in range(len(columns)):
        columns[arc] = permissions.columns[phones[graph.labels[arc]]]
    reached, firsts, fits = _reach(graph, columns, permitted, budget)
    num_states = num_arcs = 0
    if fits:
        num_states, num_arcs = _drop_dead(graph, columns, permitted, reached, firsts)
    fits = fits and num_arcs <= budget.arcs
    if not fits:
        num_states = num_arcs = 0
    result = Acceptor(
        0 if num_states else NO_STATE,
        np.full(num_states + 1, num_arcs, np.int64),
        np.empty(num_arcs, np.int32),
        np.empty(num_arcs, np.int32),
        np.empty(num_arcs, np.float32),
        np.full(num_states, np.inf, np.float32),
    )
    if num_states:
        _fill(graph, columns, permitted, reached, firsts, result)
    for arc in range(num_arcs):
        result.labels[arc] = new_labels[result.labels[arc]]
    return result, fits


@kernel
def _deadlines(graph: Acceptor, columns: Int32s, permitted: Bools) -> Int32s:
    """For each state, a time after which the end cannot be reached from it.

    Going back in time, an arc waits from its target's deadline for a frame that permits it.
    """
    num_states, num_arcs = len(graph.finals), len(graph.labels)
    deadlines = np.full(num_states, _NONE, np.int32)
    # Each arc is in one linked list: first that of its target, and then that of its phone.
    into = np.full(num_states, _NONE, np.int32)
    waiting = np.full(permitted.shape[1], _NONE, np.int32)
    following, sources = np.empty(num_arcs, np.int32), np.empty(num_arcs, np.int32)
    settled = np.empty(num_states, np.int32)
    count = 0
    for state in range(num_states):
        if graph.finals[state] < np.inf:
            deadlines[state], settled[count] = len(permitted), state
            count += 1
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            sources[arc], following[arc] = state, into[graph.targets[arc]]
            into[graph.targets[arc]] = arc
    for frame in range(len(permitted) - 1, -1, -1):
        for i in range(count):
            arc = into[settled[i]]
            while arc != _NONE:
                next_arc = following[arc]
                following[arc], waiting[columns[arc]] = waiting[columns[arc]], arc
                arc = next_arc
        count = 0
        for column in range(len(waiting)):
            while waiting[column] != _NONE and permitted[frame, column]:
                source = sources[waiting[column]]
                waiting[column] = following[waiting[column]]
                if deadlines[source] == _NONE:
                    deadlines[source], settled[count] = frame, source
                    count += 1
    return deadlines


@kernel
def _reach(
    graph: Acceptor, columns: Int32s, permitted: Bools, budget: Budget
) -> tuple[Int32s, Int64s, bool]:
    """The states at time t are `reached[firsts[t]:firsts[t + 1]]`, if the budget sufficed."""
    num_states, num_frames = len(graph.finals), len(permitted)
    deadlines = _deadlines(graph, columns, permitted)
    last_seen = np.zeros(num_states, np.int32)
    reached, firsts = np.empty(4 * num_states, np.int32), np.zeros(num_frames + 2, np.int64)
    reached[0] = graph.start
    count = firsts[1] = 1
    steps = 0
    for frame in range(num_frames):
        if count + num_states > len(reached):
            reached = grown(reached, count + num_states)
        for i in range(firsts[frame], firsts[frame + 1]):
            first, stop = graph.bounds[reached[i]], graph.bounds[reached[i] + 1]
            steps += stop - first
            for arc in range(first, stop):
                target = graph.targets[arc]
                is_new = last_seen[target] <= frame < deadlines[target]
                if is_new and permitted[frame, columns[arc]]:
                    last_seen[target], reached[count] = frame + 1, target
                    count += 1
        firsts[frame + 2] = count
        if count > budget.states or steps > budget.steps:
            return reached, firsts, False
    return reached, firsts, True


@kernel
def _drop_dead(
    graph: Acceptor, columns: Int32s, permitted: Bools, reached: Int32s, firsts: Int64s
) -> tuple[int, int]:
    """Put NO_STATE for each state that lies on no path. Returns the states and arcs that do."""
    live_at = np.full(len(graph.finals), _NONE, np.int32)
    num_states = num_arcs = 0
    # Only final states have a deadline as late as the last time.
    for time in range(len(permitted), 0, -1):
        for i in range(firsts[time], firsts[time + 1]):
            if reached[i] != NO_STATE:
                live_at[reached[i]] = time
                num_states += 1
        for i in range(firsts[time - 1], firsts[time]):
            before = num_arcs
            for arc in range(graph.bounds[reached[i]], graph.bounds[reached[i] + 1]):
                is_live = live_at[graph.targets[arc]] == time
                num_arcs += is_live & permitted[time - 1, columns[arc]]
            if num_arcs == before:
                reached[i] = NO_STATE
    return num_states + int(reached[0] != NO_STATE), num_arcs


@kernel
def _fill(
    graph: Acceptor,
    columns: Int32s,
    permitted: Bools,
    reached: Int32s,
    firsts: Int64s,
    result: Acceptor,
) -> None:
    # Each state's latest number in the result. Numbers from `first_new` on are of the next time.
    numbers = np.full(len(graph.finals), NO_STATE, np.int32)
    source = num_arcs = 0
    found = 1
    for frame in range(len(permitted)):
        first_new = found
        for i in range(firsts[frame + 1], firsts[frame + 2]):
            if reached[i] != NO_STATE:
                numbers[reached[i]] = found
                if frame + 1 == len(permitted):
                    result.finals[found] = graph.finals[reached[i]]
                found += 1
        for i in range(firsts[frame], firsts[frame + 1]):
            if reached[i] == NO_STATE:
                continue
            result.bounds[source] = num_arcs
            source += 1
            for arc in range(graph.bounds[reached[i]], graph.bounds[reached[i] + 1]):
                target = numbers[graph.targets[arc]]
                if target >= first_new and permitted[frame, columns[arc]]:
                    result.labels[num_arcs] = graph.labels[arc]
                    result.targets[num_arcs] = target
                    result.costs[num_arcs] = graph.costs[arc]
                    num_arcs += 1
