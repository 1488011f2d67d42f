"""Acceptors with room to spare, which kernels fill state by state from the start state, 0."""

import numpy as np

from egsmith.arrays import Float64s, Int64s
from egsmith.fst.acceptor import NO_STATE, Acceptor
from egsmith.jit import inline_borrowing_kernel, inline_kernel, kernel
from egsmith.jit.growing import grown

_TARGET_BITS = 32


@kernel
def new_buffer(states: int, arcs: int) -> Acceptor:
    bounds, finals = np.empty(states + 1, np.int64), np.empty(states, np.float32)
    labels, targets = np.empty(arcs, np.int32), np.empty(arcs, np.int32)
    bounds[0] = 0
    return Acceptor(np.int64(0), bounds, labels, targets, np.empty(arcs, np.float32), finals)  # type: ignore[arg-type]


@kernel
def with_room(buffer: Acceptor, states: int, arcs: int) -> Acceptor:
    """The buffer, or a copy if it is too small for that many states or arcs."""
    start, bounds, labels, targets, costs, finals = buffer
    if states > len(finals):
        finals = grown(finals, states)
        bounds = grown(bounds, len(finals) + 1)
    if arcs > len(labels):
        labels, targets, costs = grown(labels, arcs), grown(targets, arcs), grown(costs, arcs)
    return Acceptor(start, bounds, labels, targets, costs, finals)


@kernel
def filled(buffer: Acceptor, states: int) -> Acceptor:
    """The graph that a buffer's first states make. With none, it is the empty graph."""
    arcs = buffer.bounds[states]
    return Acceptor(
        buffer.start if states else NO_STATE,
        buffer.bounds[: states + 1],
        buffer.labels[:arcs],
        buffer.targets[:arcs],
        buffer.costs[:arcs],
        buffer.finals[:states],
    )


@inline_kernel
def packed(label: int, target: int) -> int:
    """One number, which orders arcs by label and then by target."""
    return int((np.int64(label) << _TARGET_BITS) | np.int64(target))


@inline_kernel
def label_of(move: int) -> int:
    return move >> _TARGET_BITS


@inline_kernel
def target_of(move: int) -> int:
    return move & ((1 << _TARGET_BITS) - 1)


@inline_borrowing_kernel
def keep_cheapest(moves: Int64s, costs: Float64s, count: int) -> int:
    """Sort the first `count` packed arcs, keep the cheapest of equal ones, and count those."""
    # Shell's sort, which is an insertion sort for the few arcs that most states have.
    gap = 1
    while 9 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            move, cost = moves[i], costs[i]
            place = i
            while place >= gap and moves[place - gap] > move:
                moves[place], costs[place] = moves[place - gap], costs[place - gap]
                place -= gap
            moves[place], costs[place] = move, cost
        gap //= 3
    kept = 0
    for i in range(count):
        if kept and moves[kept - 1] == moves[i]:
            costs[kept - 1] = min(costs[kept - 1], costs[i])
        else:
            moves[kept], costs[kept] = moves[i], costs[i]
            kept += 1
    return kept
