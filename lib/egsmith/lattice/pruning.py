"""Keeping the arcs of a lattice that lie near its best path."""

import math

import numpy as np

from egsmith.arrays import Bools, Float32s, Int32s
from egsmith.errors import OptionError
from egsmith.jit import inline_kernel, kernel
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, LENGTH, SOURCE, TARGET, WORD, Lattice
from egsmith.lattice.compaction import compacted
from egsmith.lattice.state_times import (
    DEAD,
    FIRST_ARC,
    FIRST_ID,
    FRAMES_LEFT,
    NEXT_ARC,
    TimedLattice,
    assign_times,
)

# No sum of scaled float32 costs can then overflow a float64.
_LARGEST_SCALE = 1e30


def pruned(lattice: Lattice, *, beam: float, acoustic_scale: float) -> Lattice:
    """The arcs of the paths that cost at most `beam` more than the best, as `lattice-prune` keeps.

    A beam of 0 keeps one best path, as `lattice-1best` does. Costs stay unscaled. The lattice is
    validated as by `assign_times`, and the result is compact and in topological order.
    """
    if not beam >= 0:
        raise OptionError(f"the beam must be at least 0, not {beam:g}")
    if not 0 <= acoustic_scale <= _LARGEST_SCALE:
        raise OptionError(
            f"the acoustic scale must be from 0 to {_LARGEST_SCALE:g}, not {acoustic_scale:g}"
        )
    return _pruned(assign_times(compacted(lattice)), float(beam), float(acoustic_scale))


def in_topological_order(lattice: TimedLattice) -> Lattice:
    """Only the states that lie on a path, numbered so that each arc leads to a higher one."""
    return _pruned(lattice, math.inf, 1.0)


def _pruned(lattice: TimedLattice, beam: float, scale: float) -> Lattice:
    num_states, arcs, costs, ids = _prune(lattice, beam, scale)
    return Lattice(num_states, 0, arcs, costs, ids)


@inline_kernel
def _within_beam(lattice: TimedLattice, beam: float, scale: float) -> tuple[Bools, Bools]:
    """Which states and arcs to keep.

    Paths are measured by their detours from the best way on. That has a detour of exactly 0, so
    rounding cannot leave a kept state without a kept arc, however narrow the beam.
    """
    arcs, costs, _, order, states, links, _, _ = lattice
    to_end = np.zeros(len(states), np.float64)
    by_arc = np.full(len(arcs), np.inf, np.float64)
    for state in order:
        to_end[state] = np.inf
        arc = states[state, FIRST_ARC]
        while arc >= 0:
            target = arcs[arc, TARGET]
            if states[target, FRAMES_LEFT] != DEAD:
                by_arc[arc] = costs[arc, GRAPH] + scale * costs[arc, ACOUSTIC] + to_end[target]
                to_end[state] = min(to_end[state], by_arc[arc])
            arc = links[arc, NEXT_ARC]
    detours = np.full(len(states), np.inf, np.float64)
    detours[order[-1]] = 0.0
    kept_states = np.zeros(len(states), np.bool_)
    kept_arcs = np.zeros(len(arcs), np.bool_)
    for state in order[::-1]:
        arc = states[state, FIRST_ARC]
        while arc >= 0 and not (beam == 0 and kept_states[state]):
            detour = detours[state] + (by_arc[arc] - to_end[state])
            if detour <= beam and detour < np.inf:
                kept_states[state] = kept_arcs[arc] = True
                detours[arcs[arc, TARGET]] = min(detours[arcs[arc, TARGET]], detour)
            arc = links[arc, NEXT_ARC]
    return kept_states, kept_arcs


@kernel
def _prune(
    lattice: TimedLattice, beam: float, scale: float
) -> tuple[int, Int32s, Float32s, Int32s]:
    """The number of states and the arrays of a `Lattice`."""
    arcs, costs, ids, order, states, links, _, _ = lattice
    kept_states, kept_arcs = _within_beam(lattice, beam, scale)
    numbers = np.full(len(states), FINAL, np.int32)
    num_states = 0
    for state in order[::-1]:
        if kept_states[state]:
            numbers[state] = num_states
            num_states += 1
    new_arcs = np.empty((len(arcs), 4), np.int32)
    new_costs = np.empty((len(arcs), 2), np.float32)
    new_ids = np.empty(len(ids), np.int32)
    row = written = 0
    for state in order[::-1]:
        arc = states[state, FIRST_ARC]
        while arc >= 0:
            if kept_arcs[arc]:
                new_arcs[row, SOURCE] = numbers[state]
                new_arcs[row, TARGET] = numbers[arcs[arc, TARGET]]
                new_arcs[row, WORD] = arcs[arc, WORD]
                new_arcs[row, LENGTH] = arcs[arc, LENGTH]
                new_costs[row, GRAPH] = costs[arc, GRAPH]
                new_costs[row, ACOUSTIC] = costs[arc, ACOUSTIC]
                for i in range(arcs[arc, LENGTH]):
                    new_ids[written + i] = ids[links[arc, FIRST_ID] + i]
                written += arcs[arc, LENGTH]
                row += 1
            arc = links[arc, NEXT_ARC]
    return num_states, new_arcs[:row], new_costs[:row], new_ids[:written]
