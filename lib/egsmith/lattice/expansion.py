"""Expanding a lattice to one arc a frame, and removing its epsilons."""

import math

import numpy as np

from egsmith.arrays import Float64s, Int32s
from egsmith.errors import DataError
from egsmith.hmm.transition_model import TransitionModel
from egsmith.jit import inline_borrowing_kernel, inline_kernel, kernel
from egsmith.lattice.compact import ACOUSTIC, FINAL, GRAPH, LENGTH, SOURCE, TARGET, Lattice
from egsmith.lattice.frames import LABEL, MAX_ARCS, FrameLattice
from egsmith.lattice.options import HASH_ACOUSTIC_SCALE
from egsmith.lattice.state_times import (
    DEAD,
    FIRST_ARC,
    FIRST_ID,
    FRAMES_LEFT,
    NEXT_ARC,
    TimedLattice,
    assign_times,
)

KEEP_BEST = -1.0
"""As an acoustic scale, it stands for `keep_best`."""
TOO_LARGE = f"the lattice is too large: the limit is {MAX_ARCS} arcs of one frame"

# A row of a closure holds the two costs of reaching a state by epsilons, and that state.
_STATE = 2
_MOST_CLOSURE_ROWS = 1 << 24


def expand(
    lattice: Lattice,
    transitions: TransitionModel | None = None,
    *,
    acoustic_scale: float = HASH_ACOUSTIC_SCALE,
    keep_best: bool = False,
) -> FrameLattice:
    """Validate as `assign_times` does, and drop words, epsilons and dead states.

    Runs of epsilons between the same two states become one that has their summed probability,
    both at `acoustic_scale` and after any rescoring. With `keep_best` only the cheapest of them
    stays, which is what determinization would leave.
    """
    scale = KEEP_BEST if keep_best else float(acoustic_scale)
    return expand_timed(assign_times(lattice, transitions), scale)


def expand_timed(lattice: TimedLattice, scale: float) -> FrameLattice:
    """`expand` for a lattice that has passed validation, at the acoustic `scale`."""
    fits, result = expanded(lattice, scale)
    if not fits:
        raise DataError(TOO_LARGE)
    return result


@inline_kernel
def _either(one: float, other: float) -> float:
    """The cost of the sum of two probabilities."""
    return min(one, other) - math.log1p(math.exp(-abs(one - other)))


@inline_borrowing_kernel
def _merge(closures: Float64s, row: int, graph: float, acoustic: float, scale: float) -> None:
    old_graph, old_acoustic = closures[row, GRAPH], closures[row, ACOUSTIC]
    if scale == KEEP_BEST:
        gain = (old_graph + old_acoustic) - (graph + acoustic)
        if gain > 0 or (gain == 0 and graph < old_graph):
            closures[row, GRAPH], closures[row, ACOUSTIC] = graph, acoustic
        return
    closures[row, GRAPH] = _either(old_graph, graph)
    if scale > 0:
        total = _either(old_graph + scale * old_acoustic, graph + scale * acoustic)
        closures[row, ACOUSTIC] = (total - closures[row, GRAPH]) / scale


@inline_kernel
def _close(lattice: TimedLattice, scale: float) -> tuple[Int32s, Float64s, int]:
    """Find what each state reaches by epsilons: states with labelled arcs, or the end.

    Returns each state's span of closure rows, the rows, and the number of arcs after expansion.
    """
    arcs, costs, _, order, states, links, _, _ = lattice
    spans = np.empty((len(states), 2), np.int32)
    row_of = np.empty(len(states), np.int32)
    closures = np.empty((2 * len(states) + 2, 3), np.float64)
    for state in range(len(states)):
        row_of[state] = -1
    closures[0, GRAPH], closures[0, ACOUSTIC], closures[0, _STATE] = 0.0, 0.0, FINAL
    spans[FINAL, 0], spans[FINAL, 1] = 0, 1
    end = 1
    count = work = 0
    for i in range(len(order)):
        if end + len(states) > len(closures):
            larger = np.empty((2 * len(closures), 3), np.float64)
            for row in range(end):
                for column in range(3):
                    larger[row, column] = closures[row, column]
            closures = larger
        state = order[i]
        first = end
        arc = states[state, FIRST_ARC]
        while arc >= 0:
            target = arcs[arc, TARGET]
            if states[target, FRAMES_LEFT] == DEAD:
                pass
            elif arcs[arc, LENGTH] > 0:
                count += arcs[arc, LENGTH] - 1 + spans[target, 1] - spans[target, 0]
                if row_of[state] < first:
                    closures[end, GRAPH] = closures[end, ACOUSTIC] = 0.0
                    closures[end, _STATE] = state
                    row_of[state] = end
                    end += 1
            else:
                work += spans[target, 1] - spans[target, 0]
                for row in range(spans[target, 0], spans[target, 1]):
                    reached = int(closures[row, _STATE])
                    graph = costs[arc, GRAPH] + closures[row, GRAPH]
                    acoustic = costs[arc, ACOUSTIC] + closures[row, ACOUSTIC]
                    if row_of[reached] >= first:
                        _merge(closures, row_of[reached], graph, acoustic, scale)
                    else:
                        closures[end, GRAPH], closures[end, ACOUSTIC] = graph, acoustic
                        closures[end, _STATE] = reached
                        row_of[reached] = end
                        end += 1
            arc = links[arc, NEXT_ARC]
        spans[state, 0], spans[state, 1] = first, end
        if end > _MOST_CLOSURE_ROWS or work > MAX_ARCS:
            return spans, closures, MAX_ARCS + 1
    return spans, closures, count


@kernel
def expanded(lattice: TimedLattice, scale: float) -> tuple[bool, FrameLattice]:
    """Whether it has at most MAX_ARCS arcs, and if so the result of `expand_timed`.

    Each string becomes a linear path, whose last arc is repeated for its target's closure.
    """
    arcs, costs, ids, order, states, links, frames, max_id = lattice
    spans, closures, count = _close(lattice, scale)
    if count > MAX_ARCS:
        return False, FrameLattice(order, order, arcs, costs, max_id)
    start = order[len(order) - 1]
    bounds, widths = np.empty(frames + 1, np.int32), np.empty(frames + 1, np.int32)
    cursors = np.empty(frames + 1, np.int32)
    numbers = np.empty(len(states), np.int32)
    for time in range(frames + 1):
        widths[time] = cursors[time] = 0
    # First `cursors` holds how the number of arcs changes from each frame to the next.
    for i in range(len(order)):
        state = order[i]
        time = frames - states[state, FRAMES_LEFT]
        arc = states[state, FIRST_ARC]
        labelled = False
        while arc >= 0:
            target, length = arcs[arc, TARGET], arcs[arc, LENGTH]
            if length > 0 and states[target, FRAMES_LEFT] != DEAD:
                copies = spans[target, 1] - spans[target, 0]
                labelled = True
                cursors[time] += 1
                cursors[time + length - 1] += copies - 1
                cursors[time + length] -= copies
            arc = links[arc, NEXT_ARC]
        numbers[state] = widths[time] if time > 0 else 0
        widths[time] += labelled
    widths[0] = widths[frames] = 1
    numbers[FINAL] = 0
    depth = total = 0
    for time in range(frames + 1):
        depth += cursors[time]
        bounds[time] = cursors[time] = total
        total += depth
    # The states at time 0 become one, so their arcs take over the costs of reaching them.
    opening = np.empty(len(states), np.int32)
    for row in range(spans[start, 0], spans[start, 1]):
        opening[int(closures[row, _STATE])] = row
    new_arcs, new_costs = np.empty((count, 3), np.int32), np.empty((count, 2), np.float64)
    for i in range(len(order)):
        state = order[i]
        time = frames - states[state, FRAMES_LEFT]
        arc = states[state, FIRST_ARC]
        while arc >= 0:
            target, length = arcs[arc, TARGET], arcs[arc, LENGTH]
            first_id = links[arc, FIRST_ID]
            if length > 0 and states[target, FRAMES_LEFT] != DEAD:
                source = numbers[state]
                graph, acoustic = costs[arc, GRAPH], costs[arc, ACOUSTIC]
                if time == 0:
                    graph += closures[opening[state], GRAPH]
                    acoustic += closures[opening[state], ACOUSTIC]
                last = time + length - 1
                for frame in range(time, last):
                    at = cursors[frame]
                    inner = widths[frame + 1]
                    cursors[frame] = at + 1
                    widths[frame + 1] = inner + 1
                    new_arcs[at, SOURCE], new_arcs[at, TARGET] = source, inner
                    new_arcs[at, LABEL] = ids[first_id + frame - time]
                    new_costs[at, GRAPH], new_costs[at, ACOUSTIC] = graph, acoustic
                    source = inner
                    graph = acoustic = 0.0
                for row in range(spans[target, 0], spans[target, 1]):
                    at = cursors[last]
                    cursors[last] = at + 1
                    new_arcs[at, SOURCE], new_arcs[at, LABEL] = source, ids[first_id + length - 1]
                    new_arcs[at, TARGET] = numbers[int(closures[row, _STATE])]
                    new_costs[at, GRAPH] = graph + closures[row, GRAPH]
                    new_costs[at, ACOUSTIC] = acoustic + closures[row, ACOUSTIC]
            arc = links[arc, NEXT_ARC]
    return True, FrameLattice(bounds, widths, new_arcs, new_costs, max_id)
