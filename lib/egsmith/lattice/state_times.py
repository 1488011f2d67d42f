"""Checking that a lattice is acyclic and that each of its states has one time."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Float64s, Int32s
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.hmm.transition_model import TransitionModel
from egsmith.jit import inline_kernel, kernel
from egsmith.lattice.compact import ACOUSTIC, GRAPH, LENGTH, SOURCE, TARGET, Lattice

MAX_TRANSITION_ID = 1 << 26

# Columns of `TimedLattice.states`.
FIRST_ARC, FRAMES_LEFT = range(2)
# Columns of `TimedLattice.links`.
NEXT_ARC, FIRST_ID = range(2)
DEAD = -1

_UNSEEN, _OPEN = -2, -3
_CYCLE, _UNEVEN, _BAD_COST = -2, -3, -4
_FAULTS = {
    _CYCLE: "the lattice has a cycle",
    _UNEVEN: "the lattice has paths of different lengths",
    _BAD_COST: "the lattice has a cost that is NaN or minus infinity",
}


class TimedLattice(NamedTuple):
    """A `Lattice`'s arrays, with a time for each state that lies on a complete path.

    `states` has a last row for the end of all paths, which FINAL therefore indexes. A state's
    arcs of finite cost run from its FIRST_ARC through NEXT_ARC to -1. `order` lists the live
    states in reverse topological order.
    """

    arcs: Int32s
    costs: Float64s
    ids: Int32s
    order: Int32s
    states: Int32s
    links: Int32s
    num_frames: int
    max_id: int


def count_frames(lattice: Lattice) -> int:
    """Validate as `assign_times` does, and return the length of the lattice's paths."""
    return assign_times(lattice).num_frames


def assign_times(lattice: Lattice, transitions: TransitionModel | None = None) -> TimedLattice:
    """Refuse a cycle, paths of different lengths, a NaN cost or an unknown transition-id.

    A lattice without a path, or without frames, raises UnusableUtteranceError.
    """
    costs = as_float64(lattice.costs)
    return assign_times_to_arrays(
        lattice.num_states, lattice.start, lattice.arcs, costs, lattice.transition_ids, transitions
    )


def assign_times_to_arrays(
    num_states: int,
    start: int,
    arcs: Int32s,
    costs: Float64s,
    ids: Int32s,
    transitions: TransitionModel | None = None,
) -> TimedLattice:
    """`assign_times` for a lattice's arrays, with float64 costs and arcs in any order."""
    frames, lowest, highest, order, states, links = _search(num_states, start, arcs, costs, ids)
    if frames in _FAULTS:
        raise DataError(_FAULTS[frames])
    if frames <= 0:
        raise UnusableUtteranceError("the lattice is empty", "empty lattice")
    if transitions is not None and (lowest < 1 or highest > transitions.num_transition_ids):
        transitions.check_ids(ids, "the lattice")
    if lowest < 1 or highest > MAX_TRANSITION_ID:
        raise DataError(f"the lattice has the transition-id {lowest if lowest < 1 else highest}")
    return TimedLattice(arcs, costs, ids, order, states, links, frames, highest)


@inline_kernel
def timed_arrays(
    num_states: int, start: int, arcs: Int32s, costs: Float64s, ids: Int32s
) -> TimedLattice:
    """`assign_times_to_arrays`, for kernels. What that refuses has no frames here, or fewer."""
    frames, lowest, highest, order, states, links = _search(num_states, start, arcs, costs, ids)
    frames = frames if lowest >= 1 and highest <= MAX_TRANSITION_ID else 0
    return TimedLattice(arcs, costs, ids, order, states, links, frames, highest)


@kernel
def as_float64(costs: Float32s) -> Float64s:
    """`astype`, without NumPy's warning for a signalling NaN."""
    wide = np.empty((len(costs), 2), np.float64)
    for arc in range(len(costs)):
        wide[arc, GRAPH], wide[arc, ACOUSTIC] = costs[arc, GRAPH], costs[arc, ACOUSTIC]
    return wide


@kernel
def _search(
    num_states: int, start: int, arcs: Int32s, costs: Float64s, ids: Int32s
) -> tuple[int, int, int, Int32s, Int32s, Int32s]:
    """A depth-first search from the start. In place of the frames it may return a fault."""
    states, links = np.empty((num_states + 1, 2), np.int32), np.empty((len(arcs), 2), np.int32)
    order = np.empty(num_states, np.int32)
    stack = np.empty((num_states + 1, 2), np.int32)
    lowest = highest = np.int32(1)
    for i in range(len(ids)):
        lowest, highest = min(lowest, ids[i]), max(highest, ids[i])
    for state in range(num_states + 1):
        states[state, FIRST_ARC], states[state, FRAMES_LEFT] = -1, _UNSEEN
    states[num_states, FRAMES_LEFT] = 0
    fault = 0
    first_id = len(ids)
    for arc in range(len(arcs) - 1, -1, -1):
        first_id -= arcs[arc, LENGTH]
        cost = costs[arc, GRAPH] + costs[arc, ACOUSTIC]
        if not cost > -np.inf:
            fault = _BAD_COST
        elif cost < np.inf:
            source = arcs[arc, SOURCE]
            links[arc, NEXT_ARC], links[arc, FIRST_ID] = states[source, FIRST_ARC], first_id
            states[source, FIRST_ARC] = arc
    depth = 0 if start >= 0 else -1
    live = 0
    stack[0, 0], stack[0, 1] = start, states[start, FIRST_ARC]
    while depth >= 0 and not fault:
        state, arc = stack[depth, 0], stack[depth, 1]
        states[state, FRAMES_LEFT] = _OPEN
        if arc >= 0:
            stack[depth, 1] = links[arc, NEXT_ARC]
            target = arcs[arc, TARGET]
            if states[target, FRAMES_LEFT] == _OPEN:
                fault = _CYCLE
            elif states[target, FRAMES_LEFT] == _UNSEEN:
                depth += 1
                stack[depth, 0], stack[depth, 1] = target, states[target, FIRST_ARC]
            continue
        frames = DEAD
        arc = states[state, FIRST_ARC]
        while arc >= 0:
            beyond = states[arcs[arc, TARGET], FRAMES_LEFT]
            if beyond != DEAD:
                if frames != DEAD and frames != beyond + arcs[arc, LENGTH]:
                    fault = _UNEVEN
                frames = beyond + arcs[arc, LENGTH]
            arc = links[arc, NEXT_ARC]
        states[state, FRAMES_LEFT] = frames
        if frames != DEAD:
            order[live] = state
            live += 1
        depth -= 1
    result = fault or states[start, FRAMES_LEFT]
    return result, int(np.int64(lowest)), int(np.int64(highest)), order[:live], states, links
