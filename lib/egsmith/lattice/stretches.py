"""Taking stretches of frames out of a lattice, wherever they start and end.

The paths before a stretch become their forward score, and those after it their backward score.
Both are stored as graph costs, which a trainer keeps. So at the acoustic scale that they were
found with, every arc of a stretch has the posterior that it has in the whole lattice.
"""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float64s, Int32s, Int64s
from egsmith.jit import inline_kernel
from egsmith.jit.elementary import portable_exp, portable_log
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, LENGTH, SOURCE, TARGET, WORD
from egsmith.lattice.state_times import (
    DEAD,
    FIRST_ARC,
    FIRST_ID,
    FRAMES_LEFT,
    NEXT_ARC,
    TimedLattice,
    timed_arrays,
)

# Past this many nats, the lesser of two probabilities adds nothing to their sum in float64.
_NEGLIGIBLE = 37.0


class Stretches(NamedTuple):
    """A lattice that is ready to be cut. Make one with `find_stretches`.

    Stretch i has `ranges[i, 1]` frames from `ranges[i, 0]` on, and all or part of each of the arcs
    `members[bounds[i]:bounds[i + 1]]`. `forward` and `backward` are log-weights, by state.
    """

    lattice: TimedLattice
    acoustic_scale: float
    forward: Float64s
    backward: Float64s
    ranges: Int64s
    bounds: Int64s
    members: Int32s
    numbers: Int32s
    """Scratch, for each state's number in one stretch. It holds 0 between calls."""


@inline_kernel
def find_stretches(lattice: TimedLattice, ranges: Int64s, acoustic_scale: float) -> Stretches:
    """`ranges` is stretches x 2, as first frame and number of frames, in order of first frame."""
    forward, backward = _state_scores(lattice, acoustic_scale)
    bounds, members = _members(lattice, ranges)
    numbers = np.zeros(len(lattice.states), np.int32)
    return Stretches(lattice, acoustic_scale, forward, backward, ranges, bounds, members, numbers)


@inline_kernel
def take_stretch(stretches: Stretches, number: int, ids: Int32s) -> tuple[TimedLattice, float]:
    """One stretch, with its acoustic costs scaled, and a cost that was left out of all its paths.

    Without that cost, those of the arcs stay small however long the lattice is. An arc's costs
    belong to its first frame, so those of an arc from before the stretch become a graph cost.
    `ids` are the lattice's transition-ids, or others to take their places.
    """
    lattice, scale, forward, backward, ranges, bounds, members, numbers = stretches
    arcs, costs, _, _, states, links, frames, _ = lattice
    chosen = members[bounds[number] : bounds[number + 1]]
    start = ranges[number, 0]
    end = start + ranges[number, 1]
    best_forward = best_backward = -np.inf
    num_ids = 0
    for arc in chosen:
        time = frames - states[arcs[arc, SOURCE], FRAMES_LEFT]
        num_ids += min(end, time + arcs[arc, LENGTH]) - max(start, time)
        if time <= start:
            best_forward = max(best_forward, forward[arcs[arc, SOURCE]])
        if time + arcs[arc, LENGTH] >= end:
            best_backward = max(best_backward, backward[arcs[arc, TARGET]])
    new_arcs, new_costs = np.empty((len(chosen), 4), np.int32), np.empty((len(chosen), 2))
    new_ids = np.empty(num_ids, np.int32)
    num_states, written = np.int64(1), 0
    for row in range(len(chosen)):
        arc = chosen[row]
        source, target = arcs[arc, SOURCE], arcs[arc, TARGET]
        time = frames - states[source, FRAMES_LEFT]
        graph, acoustic = costs[arc, GRAPH], scale * costs[arc, ACOUSTIC]
        if time < start:
            graph, acoustic = graph + acoustic, 0.0
        if time <= start:
            graph += best_forward - forward[source]
        elif numbers[source] == 0:
            numbers[source] = num_states
            num_states += 1
        leaves = time + arcs[arc, LENGTH] >= end
        if leaves:
            graph += best_backward - backward[target]
        elif numbers[target] == 0:
            numbers[target] = num_states
            num_states += 1
        first, stop = max(start, time), min(end, time + arcs[arc, LENGTH])
        new_arcs[row, SOURCE] = numbers[source]
        new_arcs[row, TARGET] = FINAL if leaves else numbers[target]
        new_arcs[row, WORD], new_arcs[row, LENGTH] = 0, stop - first
        new_costs[row, GRAPH], new_costs[row, ACOUSTIC] = graph, acoustic
        for frame in range(first, stop):
            new_ids[written] = ids[links[arc, FIRST_ID] + frame - time]
            written += 1
    for arc in chosen:
        numbers[arcs[arc, SOURCE]] = numbers[arcs[arc, TARGET]] = 0
    stretch = timed_arrays(num_states, np.int64(0), new_arcs, new_costs, new_ids)  # type: ignore[arg-type]
    return stretch, -best_forward - best_backward


@inline_kernel
def _log_sum(one: float, other: float) -> float:
    gap = abs(one - other)
    if not gap < _NEGLIGIBLE:
        return max(one, other)
    return max(one, other) + portable_log(1.0 + portable_exp(-gap))


@inline_kernel
def _state_scores(lattice: TimedLattice, scale: float) -> tuple[Float64s, Float64s]:
    arcs, costs, _, order, states, links, _, _ = lattice
    forward, backward = np.full(len(states), -np.inf), np.full(len(states), -np.inf)
    forward[order[len(order) - 1]] = backward[FINAL] = 0.0
    for i in range(len(order)):
        early, late = order[len(order) - 1 - i], order[i]
        arc = states[early, FIRST_ARC]
        while arc >= 0:
            score = forward[early] - costs[arc, GRAPH] - scale * costs[arc, ACOUSTIC]
            forward[arcs[arc, TARGET]] = _log_sum(forward[arcs[arc, TARGET]], score)
            arc = links[arc, NEXT_ARC]
        arc = states[late, FIRST_ARC]
        while arc >= 0:
            score = backward[arcs[arc, TARGET]] - costs[arc, GRAPH] - scale * costs[arc, ACOUSTIC]
            backward[late] = _log_sum(backward[late], score)
            arc = links[arc, NEXT_ARC]
    return forward, backward


@inline_kernel
def _members(lattice: TimedLattice, ranges: Int64s) -> tuple[Int64s, Int32s]:
    """Each stretch's arcs: those that end after its start, and start before its end."""
    arcs, _, _, order, states, links, frames, _ = lattice
    # For each time, the first stretch that ends after it.
    earliest = np.full(frames + 1, len(ranges), np.int32)
    covered = 0
    for number in range(len(ranges)):
        while covered < ranges[number, 0] + ranges[number, 1]:
            earliest[covered] = number
            covered += 1
    # The first pass counts. In the second, `bounds[i + 1]` moves from stretch i's start to its end.
    bounds = np.zeros(len(ranges) + 2, np.int64)
    members = np.empty(0, np.int32)
    for is_filling in range(2):
        for state in order:
            time = frames - states[state, FRAMES_LEFT]
            arc = states[state, FIRST_ARC]
            while arc >= 0:
                is_dead = states[arcs[arc, TARGET], FRAMES_LEFT] == DEAD
                for number in range(len(ranges) if is_dead else earliest[time], len(ranges)):
                    if ranges[number, 0] >= time + arcs[arc, LENGTH]:
                        break
                    if time < ranges[number, 0] + ranges[number, 1]:
                        if is_filling:
                            members[bounds[number + 1]] = arc
                        bounds[number + 2 - is_filling] += 1
                arc = links[arc, NEXT_ARC]
        if not is_filling:
            for number in range(len(ranges)):
                bounds[number + 2] += bounds[number + 1]
            members = np.empty(bounds[len(ranges) + 1], np.int32)
    return bounds, members
