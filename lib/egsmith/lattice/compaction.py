"""Making a non-compact lattice compact, as Kaldi's programs do when they read one."""

import numpy as np

from egsmith.arrays import Float32s, Int32s
from egsmith.jit import kernel
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, LENGTH, SOURCE, TARGET, WORD, Lattice

_KEPT = -1


def compacted(lattice: Lattice) -> Lattice:
    """Join each linear run of arcs into one, up to the next word. Other states keep their numbers.

    A lattice that has a longer string than one transition-id is compact, and stays as it is.
    """
    arcs, ids = lattice.arcs, lattice.transition_ids
    if len(ids) > len(arcs) or arcs[:, LENGTH].max(initial=0) > 1:
        return lattice
    joined = _join_runs(lattice.num_states, lattice.start, arcs, lattice.costs, ids)
    return Lattice(lattice.num_states, lattice.start, *joined)


@kernel
def _join_runs(
    num_states: int, start: int, arcs: Int32s, costs: Float32s, ids: Int32s
) -> tuple[Int32s, Float32s, Int32s]:
    # A last element stands for FINAL.
    entering, leaving = np.zeros(num_states + 1, np.int32), np.zeros(num_states + 1, np.int32)
    first_ids = np.empty(len(arcs), np.int64)
    read = 0
    for arc in range(len(arcs)):
        leaving[arcs[arc, SOURCE]] += 1
        entering[arcs[arc, TARGET]] += 1
        first_ids[arc] = read
        read += arcs[arc, LENGTH]
    # For a state inside a run, the arc that goes on.
    onwards = np.full(num_states + 1, _KEPT, np.int64)
    for arc in range(len(arcs)):
        state = arcs[arc, SOURCE]
        is_passage = entering[state] == 1 and leaving[state] == 1 and state != start
        if is_passage and arcs[arc, WORD] == 0 and arcs[arc, TARGET] != FINAL:
            onwards[state] = arc
    new_arcs = np.zeros((len(arcs), 4), np.int32)
    new_costs = np.zeros((len(arcs), 2), np.float32)
    new_ids = np.empty(len(ids), np.int32)
    row = written = 0
    for first in range(len(arcs)):
        if onwards[arcs[first, SOURCE]] != _KEPT:
            continue
        new_arcs[row, SOURCE], new_arcs[row, WORD] = arcs[first, SOURCE], arcs[first, WORD]
        arc = first
        while arc != _KEPT:
            new_costs[row, GRAPH] += costs[arc, GRAPH]
            new_costs[row, ACOUSTIC] += costs[arc, ACOUSTIC]
            if arcs[arc, LENGTH]:
                new_ids[written] = ids[first_ids[arc]]
                new_arcs[row, LENGTH] += 1
                written += 1
            new_arcs[row, TARGET] = arcs[arc, TARGET]
            arc = onwards[arcs[arc, TARGET]]
        row += 1
    return new_arcs[:row], new_costs[:row], new_ids[:written]
