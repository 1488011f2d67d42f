"""Determinization, a frame at a time: of the paths with the same labels, the cheapest stays.

A new state is a subset of one time's old states, each with its residual costs.
Only two times' subsets are ever held. Doing this backwards and then forwards also minimizes.
"""

import numpy as np

from egsmith.arrays import Float64s, Int32s
from egsmith.jit import inline_borrowing_kernel, inline_kernel, kernel
from egsmith.lattice.compact import ACOUSTIC, GRAPH, SOURCE, TARGET
from egsmith.lattice.frames import LABEL, MAX_ARCS, FrameLattice
from egsmith.lattice.options import DETERMINIZE_BUDGET

# Subsets whose costs differ by less are one state. The value is OpenFst's.
_TOLERANCE = 1 / 1024
# Small lattices get the budget of one with this many arcs.
_LEAST_ARCS = 10_000
_DONE, _OVER_CAPACITY, _OVER_BUDGET, _NEAR_BUDGET = range(4)


def determinize(
    lattice: FrameLattice, *, minimize: bool = True, budget: int = DETERMINIZE_BUDGET
) -> FrameLattice | None:
    """An equivalent lattice with one path for each string of labels, by unscaled total cost.

    None if a pass would take more than `budget` steps for each arc of `lattice`.
    """
    fits, result = determinized(lattice, bool(minimize), min(budget, 2**62))
    return result if fits else None


@kernel
def determinized(lattice: FrameLattice, minimize: bool, budget: int) -> tuple[bool, FrameLattice]:
    """Whether the budget suffices, and if so the result of `determinize`."""
    if len(lattice.arcs) == len(lattice.bounds) - 1:
        return True, lattice
    size = max(len(lattice.arcs), _LEAST_ARCS)
    steps = min(budget, 2**62 // size) * size
    for _ in range(1 + minimize):
        capacity, spare = len(lattice.arcs) * 3 // 2 + 256, steps // 2
        while True:
            status, bounds, widths, arcs, costs = _determinize(
                lattice, minimize, capacity, steps, spare
            )
            if status == _DONE:
                break
            if status == _NEAR_BUDGET:
                spare = 0
            elif status == _OVER_BUDGET or capacity >= MAX_ARCS:
                return False, lattice
            else:
                capacity = min(4 * capacity, MAX_ARCS)
        lattice = FrameLattice(bounds, widths, arcs, costs, lattice.max_id)
    return True, lattice


@inline_borrowing_kernel
def _normalize(residual: Float64s, begin: int, end: int) -> tuple[float, float]:
    """Take the common part out of a subset's residual costs, and return it."""
    graph, acoustic = residual[begin, GRAPH], residual[begin, ACOUSTIC]
    for member in range(begin + 1, end):
        graph, acoustic = (
            min(graph, residual[member, GRAPH]),
            min(acoustic, residual[member, ACOUSTIC]),
        )
    for member in range(begin, end):
        residual[member, GRAPH] -= graph
        residual[member, ACOUSTIC] -= acoustic
    return graph, acoustic


@inline_borrowing_kernel
def _matching(
    members: Int32s, residual: Float64s, places: Int32s, other: int, begin: int, end: int
) -> int:
    """How many members from `other` on are in the newest subset too, at the same costs."""
    count = 0
    while count < end - begin:
        member = other + count
        place = places[members[member]]
        if not (
            begin <= place < end
            and members[place] == members[member]
            and abs(residual[place, GRAPH] - residual[member, GRAPH]) <= _TOLERANCE
            and abs(residual[place, ACOUSTIC] - residual[member, ACOUSTIC]) <= _TOLERANCE
        ):
            break
        count += 1
    return count


@inline_kernel
def _determinize(
    lattice: FrameLattice, reverse: bool, capacity: int, steps: int, spare: int
) -> tuple[int, Int32s, Int32s, Int32s, Float64s]:
    """Determinize the lattice, or its reverse, in at most `capacity` arcs.

    A shortcut leaves up to `spare` steps uncounted. If those could break the budget, the status is
    _NEAR_BUDGET, so whether a lattice fits never depends on the shortcut.
    """
    bounds, widths, arcs, costs, max_id = lattice
    frames = len(bounds) - 1
    widest = deepest = 1
    for frame in range(frames):
        widest = max(widest, widths[frame])
        deepest = max(deepest, bounds[frame + 1] - bounds[frame])
    leave, enter = (TARGET, SOURCE) if reverse else (SOURCE, TARGET)
    new_bounds, new_widths = np.empty(frames + 1, np.int32), np.empty(frames + 1, np.int32)
    new_arcs, new_costs = np.empty((capacity, 3), np.int32), np.empty((capacity, 2), np.float64)
    # The buffer's halves hold this time's subsets and the next's. Subset i begins at `begins[i]`.
    half = max(capacity // 8, 2 * deepest) + 2
    members, residual = np.empty(2 * half, np.int32), np.empty((2 * half, 2), np.float64)
    begins = np.empty(2 * half, np.int32)
    table = np.empty(4 * half, np.int32)
    # Linked lists: a frame's arcs by their state, and a subset's moves by their label.
    first_arc, next_arc = np.empty(widest, np.int32), np.empty(deepest, np.int32)
    first_move, moves = np.empty(max_id + 1, np.int32), np.empty((deepest, 3), np.int32)
    degrees = np.empty(widest, np.int32)
    places = np.empty(widest, np.int32)
    labels = np.empty(deepest, np.int32)
    for label in range(max_id + 1):
        first_move[label] = -1
    for state in range(widest):
        places[state] = -1
    members[0], residual[0, GRAPH], residual[0, ACOUSTIC] = 0, 0.0, 0.0
    begins[0], begins[1] = 0, 1
    new_bounds[0], new_widths[0] = 0, 1
    here = count = uncounted = 0
    status, is_backwards = _DONE, False
    for step in range(frames):
        frame = frames - 1 - step if reverse else step
        first, stop = bounds[frame], bounds[frame + 1]
        subsets = new_widths[step]
        if stop - first == 1 and subsets == 1 and count < capacity:
            # A lone arc between lone states leaves the one subset as it is.
            new_arcs[count, SOURCE] = new_arcs[count, TARGET] = 0
            new_arcs[count, LABEL] = arcs[first, LABEL]
            new_costs[count, GRAPH] = costs[first, GRAPH]
            new_costs[count, ACOUSTIC] = costs[first, ACOUSTIC]
            count += 1
            new_bounds[step + 1], new_widths[step + 1] = count, 1
            continue
        if stop - first == widths[frame] == widths[frame + 1] and count + subsets <= capacity:
            # Inside words, each state has one free arc, to the state of its own number. Unless
            # their labels part its members, each subset then moves on as it is.
            is_inside = True
            for state in range(stop - first):
                arc = first + state
                is_inside &= (arcs[arc, SOURCE] == state) & (arcs[arc, TARGET] == state)
                is_inside &= (costs[arc, GRAPH] == 0) & (costs[arc, ACOUSTIC] == 0)
            for subset in range(subsets * is_inside):
                label = arcs[first + members[begins[here + subset]], LABEL]
                for member in range(begins[here + subset] + 1, begins[here + subset + 1]):
                    is_inside &= arcs[first + members[member], LABEL] == label
                new_arcs[count + subset, SOURCE] = new_arcs[count + subset, TARGET] = subset
                new_arcs[count + subset, LABEL] = label
                new_costs[count + subset, GRAPH] = new_costs[count + subset, ACOUSTIC] = 0.0
            work = begins[here + subsets] - here
            most_lookups = subsets * (subsets + work)
            if is_inside and steps >= work and uncounted + most_lookups <= spare:
                steps -= work
                uncounted += most_lookups
                count += subsets
                new_bounds[step + 1], new_widths[step + 1] = count, subsets
                # The long way reverses the members, whose order decides that of the arcs.
                is_backwards = not is_backwards
                continue
        for state in range(widths[frame + 1] if reverse else widths[frame]):
            first_arc[state], degrees[state] = -1, 0
        for arc in range(first, stop):
            state = arcs[arc, leave]
            next_arc[arc - first], first_arc[state] = first_arc[state], arc
            degrees[state] += 1
        work = 0
        for member in range(here, begins[here + subsets]):
            work += degrees[members[member]]
        steps -= work
        if steps < 0 or work >= half or count + work > capacity:
            status = _OVER_BUDGET if steps < 0 else _OVER_CAPACITY
            break
        mask = 1
        while mask < 2 * work - 1:
            mask = 2 * mask + 1
        for slot in range(mask + 1):
            table[slot] = -1
        there = end = half - here
        made = 0
        begins[there] = there
        for subset in range(subsets):
            num_labels = num_moves = 0
            low, high = begins[here + subset], begins[here + subset + 1]
            for place in range(low, high):
                member = low + high - 1 - place if is_backwards else place
                arc = first_arc[members[member]]
                while arc >= 0:
                    label = arcs[arc, LABEL]
                    labels[num_labels] = label
                    num_labels += first_move[label] < 0
                    moves[num_moves, 0], moves[num_moves, 1] = member, arc
                    moves[num_moves, 2], first_move[label] = first_move[label], num_moves
                    arc = next_arc[arc - first]
                    num_moves += 1
            for i in range(num_labels):
                label = labels[i]
                begin = end
                digest = 0
                move, first_move[label] = first_move[label], -1
                while move >= 0:
                    member, arc, move = moves[move, 0], moves[move, 1], moves[move, 2]
                    graph = residual[member, GRAPH] + costs[arc, GRAPH]
                    acoustic = residual[member, ACOUSTIC] + costs[arc, ACOUSTIC]
                    state = arcs[arc, enter]
                    place = places[state]
                    if begin <= place < end and members[place] == state:
                        gain = (
                            residual[place, GRAPH] + residual[place, ACOUSTIC] - (graph + acoustic)
                        )
                        if gain < 0 or (gain == 0 and graph >= residual[place, GRAPH]):
                            continue
                    else:
                        place = places[state] = end
                        members[end] = state
                        end += 1
                        # A sum, since members come in any order.
                        digest += ((state + 40503) * (state + 40503) * 0x9E3779B1) >> 24
                    residual[place, GRAPH], residual[place, ACOUSTIC] = graph, acoustic
                graph, acoustic = _normalize(residual, begin, end)
                slot = digest & mask
                while table[slot] >= 0:
                    other = begins[there + table[slot]]
                    same = 0
                    if begins[there + table[slot] + 1] - other == end - begin:
                        same = _matching(members, residual, places, other, begin, end)
                    if same == end - begin:
                        break
                    slot = (slot + 1) & mask
                    steps -= 1 + same
                if table[slot] >= 0:
                    end = begin
                else:
                    table[slot] = made
                    made += 1
                    begins[there + made] = end
                new_arcs[count, SOURCE], new_arcs[count, TARGET] = subset, table[slot]
                new_arcs[count, LABEL] = label
                new_costs[count, GRAPH], new_costs[count, ACOUSTIC] = graph, acoustic
                count += 1
            if steps < 0:
                return _OVER_BUDGET, new_bounds, new_widths, new_arcs, new_costs
        new_bounds[step + 1], new_widths[step + 1] = count, made
        here, is_backwards = there, False
    if status == _DONE and steps < uncounted:
        status = _NEAR_BUDGET
    return status, new_bounds, new_widths, new_arcs[:count], new_costs[:count]
