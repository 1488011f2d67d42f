"""Viterbi search of a transcript's graph, forwards and then backwards.

The graph is numbered breadth-first, so the states that are alive at one time are close together.
The search keeps a band of consecutive states for each time, and a cell for each state in a band.
"""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Float64s, Int32s, Int64s
from egsmith.fst.acceptor import Acceptor
from egsmith.jit import kernel
from egsmith.jit.growing import grown

_NO_ARC = -1


class Trellis(NamedTuple):
    """At time t, the states from `lowest[t]` on have the cells `bounds[t]` to `bounds[t + 1] - 1`.

    A cell has the cost of the best path from the start to it, and that path's last arc. `total` is
    the cost of the best whole path, which is infinite if the search found none.
    """

    bounds: Int64s
    lowest: Int64s
    costs: Float64s
    last_arcs: Int32s
    total: float


@kernel
def search(
    graph: Acceptor, pdfs: Int32s, log_likelihoods: Float32s, beam: float, most_cells: int
) -> Trellis:
    """`pdfs` is (arcs,) and `log_likelihoods` (frames, pdfs). `most_cells` must exceed the frames.

    Where the beam would leave later frames too few cells, a band loses its costlier end.
    """
    frames, states = len(log_likelihoods), len(graph.finals)
    room = min(most_cells, (frames + 1) * states)
    bounds, lowest = np.zeros(frames + 2, np.int64), np.zeros(frames + 1, np.int64)
    costs, last_arcs = np.empty(room, np.float64), np.empty(room, np.int32)
    new_costs, new_arcs = np.full(states, np.inf), np.empty(states, np.int32)
    costs[0], last_arcs[0], bounds[1] = 0.0, _NO_ARC, 1
    for time in range(frames):
        best, first, last = np.inf, states, -1
        for cell in range(bounds[time], bounds[time + 1]):
            if costs[cell] == np.inf:
                continue
            state = lowest[time] + cell - bounds[time]
            for arc in range(graph.bounds[state], graph.bounds[state + 1]):
                cost = costs[cell] + graph.costs[arc] - log_likelihoods[time, pdfs[arc]]
                target = graph.targets[arc]
                if cost < new_costs[target]:
                    new_costs[target], new_arcs[target] = cost, arc
                    best, first, last = min(best, cost), min(first, target), max(last, target)
        if last < 0:
            return Trellis(bounds, lowest, costs, last_arcs, np.inf)
        low, high = first, last
        widest = (room - bounds[time + 1]) // (frames - time)
        while high - low >= widest or max(new_costs[low], new_costs[high]) > best + beam:
            if new_costs[low] > new_costs[high]:
                low += 1
            else:
                high -= 1
        lowest[time + 1], bounds[time + 2] = low, bounds[time + 1] + high + 1 - low
        for state in range(low, high + 1):
            cell = bounds[time + 1] + state - low
            costs[cell], last_arcs[cell] = new_costs[state], new_arcs[state]
        for state in range(first, last + 1):
            new_costs[state] = np.inf
    total = np.inf
    for cell in range(bounds[frames], bounds[frames + 1]):
        total = min(total, costs[cell] + graph.finals[lowest[frames] + cell - bounds[frames]])
    return Trellis(bounds, lowest, costs, last_arcs, total)


@kernel
def best_paths(
    graph: Acceptor,
    sources: Int32s,
    pdfs: Int32s,
    log_likelihoods: Float32s,
    trellis: Trellis,
    beam: float,
) -> Int64s:
    """The best path through each arc, and to each final state, that is within `beam` of the best.

    Self-loops are left out of that, so the paths differ in their phones, each at its best times.
    The result has their steps, some twice, as `time * arcs + arc`. The first `frames` of them are
    the best path, in order. This uses up `trellis`, whose total must be finite.
    """
    bounds, lowest, costs, last_arcs, total = trellis
    frames, states, arcs = len(log_likelihoods), len(graph.finals), len(graph.labels)
    limit = total + beam
    next_arcs = np.empty(bounds[frames + 1], np.int32)
    # The cost from each state to the end, at an even and at an odd time.
    to_end = np.full((2, states), np.inf)
    # The cheapest path through each arc, and then to each final state, and when it is there.
    through, times = np.full(arcs + states, np.inf), np.full(arcs + states, frames, np.int64)
    winner = arcs + lowest[frames]
    for cell in range(bounds[frames], bounds[frames + 1]):
        state = lowest[frames] + cell - bounds[frames]
        to_end[frames % 2, state], next_arcs[cell] = graph.finals[state], _NO_ARC
        through[arcs + state] = costs[cell] + graph.finals[state]
        if through[arcs + state] < through[winner]:
            winner = arcs + state
    for time in range(frames - 1, -1, -1):
        now, later = time % 2, (time + 1) % 2
        for cell in range(bounds[time], bounds[time + 1]):
            if costs[cell] == np.inf:
                continue
            state = lowest[time] + cell - bounds[time]
            for arc in range(graph.bounds[state], graph.bounds[state + 1]):
                rest = to_end[later, graph.targets[arc]]
                if rest == np.inf:
                    continue
                rest = rest + graph.costs[arc] - log_likelihoods[time, pdfs[arc]]
                if rest < to_end[now, state]:
                    to_end[now, state], next_arcs[cell] = rest, arc
                if costs[cell] + rest < through[arc] and graph.targets[arc] != state:
                    through[arc], times[arc] = costs[cell] + rest, time
        for offset in range(bounds[time + 2] - bounds[time + 1]):
            to_end[later, lowest[time + 1] + offset] = np.inf

    steps, count = np.empty(2 * frames, np.int64), 0
    for turn in range(-1, arcs + states):
        choice = winner if turn < 0 else turn
        if through[choice] > limit or through[choice] == np.inf:
            continue
        if count + frames > len(steps):
            steps = grown(steps, count + frames)
        # Each way is followed until it joins one that was followed before, and is then erased.
        time, state = times[choice], sources[choice] if choice < arcs else choice - arcs
        cell = bounds[time] + state - lowest[time]
        while last_arcs[cell] != _NO_ARC:
            arc, last_arcs[cell] = last_arcs[cell], _NO_ARC
            time -= 1
            cell = bounds[time] + sources[arc] - lowest[time]
            steps[time if turn < 0 else count] = time * arcs + arc
            count += 1
        time, arc = times[choice], choice if choice < arcs else _NO_ARC
        while arc != _NO_ARC:
            steps[count] = time * arcs + arc
            count += 1
            time += 1
            cell = bounds[time] + graph.targets[arc] - lowest[time]
            arc, next_arcs[cell] = next_arcs[cell], _NO_ARC
    return steps[:count]
