"""Removing the arcs without a word from a compact lattice."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float32s, Int32s
from egsmith.jit import inline_borrowing_kernel, inline_kernel, kernel
from egsmith.jit.growing import ABSENT, KEY, VALUE, new_table, slot_of
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, LENGTH, SOURCE, TARGET, WORD, Lattice
from egsmith.lattice.state_times import FIRST_ARC, FIRST_ID, FRAMES_LEFT, NEXT_ARC, TimedLattice

_STEPS_PER_ARC = 16
_NONE = -1
_UNKEPT = -2
# Columns of `_Routes.marks`: the source from which the end was last reached, the last arc of the
# best route to it, and how many epsilons into it are still to be tried.
_ORIGIN, _LAST_ARC, _WAITING = range(3)


class _Routes(NamedTuple):
    """The best routes from one source. They end in a state, or in a kind of arc with a word.

    Arcs are of one kind if they have the same word and target. `ends` is where each arc's route
    ends, as a row of `marks` and `costs`. Those have the states first, and then the kinds.
    """

    ends: Int32s
    marks: Int32s
    costs: Float32s
    stack: Int32s
    found: Int32s


def without_word_epsilons(lattice: TimedLattice, room: int, id_room: int) -> Lattice | None:
    """Join each arc without a word to the next arc with one, or to the final weight.

    Of the routes between two states that have the same word, only the cheapest stays. All states
    must lie on paths. The result is in topological order, or None if it needs more than `room`
    arcs, more than their share of work, or more than `id_room` transition-ids.
    """
    num_states, arcs, costs, ids = remove_word_epsilons(lattice, room, id_room)
    return Lattice(num_states, 0, arcs, costs, ids) if num_states else None


@inline_kernel
def _new_routes(arcs: Int32s, num_states: int) -> _Routes:
    ends = np.empty(len(arcs), np.int32)
    kinds = new_table(len(arcs))
    count = num_states
    for arc in range(len(arcs)):
        ends[arc] = arcs[arc, TARGET]
        if arcs[arc, WORD] != 0 or arcs[arc, TARGET] == FINAL:
            key = (np.int64(arcs[arc, TARGET]) + 1) << 32 | (arcs[arc, WORD] & 0xFFFFFFFF)
            slot = slot_of(kinds, key)
            if kinds[slot, VALUE] == ABSENT:
                kinds[slot, KEY], kinds[slot, VALUE] = key, count
                count += 1
            ends[arc] = kinds[slot, VALUE]
    marks = np.full((count, 3), _NONE, np.int32)
    costs = np.empty((count, 2), np.float32)
    return _Routes(ends, marks, costs, np.empty(count, np.int32), np.empty(count, np.int32))


@inline_borrowing_kernel
def _reach(lattice: TimedLattice, routes: _Routes, source: int) -> tuple[int, int]:
    """Mark all that `source` reaches. Returns how many kinds are `found`, and the steps taken."""
    ends, marks, _, stack, found = routes
    marks[source, _LAST_ARC] = _NONE
    stack[0] = source
    depth = 1
    num_found = steps = 0
    while depth:
        depth -= 1
        arc = lattice.states[stack[depth], FIRST_ARC]
        while arc >= 0:
            end = ends[arc]
            if marks[end, _ORIGIN] != source:
                marks[end, _ORIGIN], marks[end, _LAST_ARC], marks[end, _WAITING] = source, _NONE, 0
                if end < len(lattice.states):
                    stack[depth] = end
                    depth += 1
                else:
                    found[num_found] = end
                    num_found += 1
            marks[end, _WAITING] += 1
            steps += 1
            arc = lattice.links[arc, NEXT_ARC]
    return num_found, steps


@inline_borrowing_kernel
def _choose(lattice: TimedLattice, routes: _Routes, source: int) -> None:
    """Find the best routes after `_reach`. Sums are in float32, so as to choose as Kaldi does."""
    ends, marks, costs, stack, _ = routes
    costs[source, GRAPH] = costs[source, ACOUSTIC] = 0
    stack[0] = source
    depth = 1
    while depth:
        depth -= 1
        state = stack[depth]
        arc = lattice.states[state, FIRST_ARC]
        while arc >= 0:
            end = ends[arc]
            graph = costs[state, GRAPH] + np.float32(lattice.costs[arc, GRAPH])
            acoustic = costs[state, ACOUSTIC] + np.float32(lattice.costs[arc, ACOUSTIC])
            total, best = graph + acoustic, costs[end, GRAPH] + costs[end, ACOUSTIC]
            is_better = total < best or (total == best and graph < costs[end, GRAPH])
            if is_better or marks[end, _LAST_ARC] == _NONE:
                costs[end, GRAPH], costs[end, ACOUSTIC] = graph, acoustic
                marks[end, _LAST_ARC] = arc
            marks[end, _WAITING] -= 1
            if marks[end, _WAITING] == 0 and end < len(lattice.states):
                stack[depth] = end
                depth += 1
            arc = lattice.links[arc, NEXT_ARC]


@kernel
def remove_word_epsilons(
    lattice: TimedLattice, room: int, id_room: int
) -> tuple[int, Int32s, Float32s, Int32s]:
    """The number of states, or 0 if there is no room, and the arrays of a `Lattice`."""
    arcs, _, ids, order, states, links, _, _ = lattice
    numbers = np.full(len(states), _UNKEPT, np.int32)
    for arc in range(len(arcs)):
        if arcs[arc, WORD] != 0:
            numbers[arcs[arc, TARGET]] = 0
    numbers[order[-1]] = 0
    numbers[FINAL] = FINAL
    num_states = 0
    for state in order[::-1]:
        if numbers[state] != _UNKEPT:
            numbers[state] = num_states
            num_states += 1
    routes = _new_routes(arcs, len(states))
    marks, found = routes.marks, routes.found
    new_arcs, new_costs = np.empty((room, 4), np.int32), np.empty((room, 2), np.float32)
    new_ids = np.empty(id_room, np.int32)
    row = written = work = 0
    for source in order[::-1]:
        if numbers[source] == _UNKEPT:
            continue
        num_found, steps = _reach(lattice, routes, source)
        work += steps
        _choose(lattice, routes, source)
        for i in range(num_found):
            if arcs[marks[found[i], _LAST_ARC], TARGET] == FINAL:
                found[0], found[i] = found[i], found[0]
        for end in found[:num_found]:
            arc = marks[end, _LAST_ARC]
            target = arcs[arc, TARGET]
            length = states[source, FRAMES_LEFT] - states[target, FRAMES_LEFT]
            if row == room or written + length > id_room or work > room * _STEPS_PER_ARC:
                return 0, new_arcs, new_costs, new_ids
            new_arcs[row, SOURCE], new_arcs[row, TARGET] = numbers[source], numbers[target]
            new_arcs[row, WORD], new_arcs[row, LENGTH] = arcs[arc, WORD], length
            new_costs[row, GRAPH] = routes.costs[end, GRAPH]
            new_costs[row, ACOUSTIC] = routes.costs[end, ACOUSTIC]
            row += 1
            written += length
            at = written
            while arc != _NONE:
                at -= arcs[arc, LENGTH]
                for i in range(arcs[arc, LENGTH]):
                    new_ids[at + i] = ids[links[arc, FIRST_ID] + i]
                arc = marks[arcs[arc, SOURCE], _LAST_ARC]
                work += 1
    return num_states, new_arcs[:row], new_costs[:row], new_ids[:written]
