"""Whether every path of a lattice is a path of the model's HMMs."""

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError
from egsmith.hmm.paths import BETWEEN_PHONES, NO_TUPLE, HmmPaths, follow
from egsmith.jit import inline_kernel, kernel
from egsmith.lattice.compact import LENGTH, TARGET, Lattice
from egsmith.lattice.state_times import (
    DEAD,
    FIRST_ARC,
    FIRST_ID,
    FRAMES_LEFT,
    NEXT_ARC,
    TimedLattice,
    assign_times,
)

_UNREACHED = -2
_MIXED = -3
"""Stands for a node or tuple on which the paths into a state disagree, so it matches none."""
NO_FAULT = -1


def check_paths(lattice: Lattice, hmms: HmmPaths) -> None:
    """Validate as `assign_times` does, and refuse a lattice with a path that the HMMs lack.

    This is for whole utterances: a piece that was cut, excised or collapsed need not pass.
    """
    is_reordered(assign_times(lattice, hmms.transitions), hmms)


def is_reordered(lattice: TimedLattice, hmms: HmmPaths, *, expected: bool = True) -> bool:
    """Whether self-loops follow their state's transition: `expected`, if either order fits.

    Refuses a lattice that fits neither.
    """
    faults = []
    for reordered in (expected, not expected):
        fault = first_fault(hmms.steps, lattice, reordered)
        if fault[0] == NO_FAULT:
            return reordered
        faults.append(fault)
    frame, transition_id = max(faults)
    raise DataError(
        "the lattice has a path that the model's HMMs do not: "
        f"{hmms.describe_fault(transition_id, frame)}; is it from another tree?"
    )


@inline_kernel
def _common_bound(one: int, other: int, reordered: bool) -> int:
    """After self-loops that come first, a tuple is a demand. Reordered, it is a permission."""
    if one == other or (not reordered and other == NO_TUPLE):
        return one
    return other if not reordered and one == NO_TUPLE else _MIXED


@kernel
def first_fault(steps: Int32s, lattice: TimedLattice, reordered: bool) -> tuple[int, int]:
    """The frame and transition-id at which some path goes wrong.

    Each state keeps only what all paths into it allow next, so each arc is walked once.
    """
    arcs, _, ids, order, states, links, _, _ = lattice
    nodes = np.full(len(states), _UNREACHED, np.int64)
    bounds = np.full(len(states), NO_TUPLE, np.int64)
    start = order[-1]
    nodes[start] = BETWEEN_PHONES
    for state in order[::-1]:
        following = states[state, FIRST_ARC]
        while following >= 0:
            arc = following
            following = links[arc, NEXT_ARC]
            target = arcs[arc, TARGET]
            if states[target, FRAMES_LEFT] == DEAD:
                continue
            string = ids[links[arc, FIRST_ID] : links[arc, FIRST_ID] + arcs[arc, LENGTH]]
            fitting, node, bound = follow(steps, string, nodes[state], bounds[state], reordered)
            if fitting < len(string):
                time = states[start, FRAMES_LEFT] - states[state, FRAMES_LEFT]
                return time + fitting, int(string[fitting])
            if nodes[target] != _UNREACHED:
                node = node if node == nodes[target] else _MIXED
                bound = _common_bound(bound, bounds[target], reordered)
            nodes[target] = node
            bounds[target] = bound
    return NO_FAULT, 0
