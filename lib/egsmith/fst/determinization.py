"""Determinization: of the paths with the same labels, the cheapest stays.

A new state is a subset of the old states, each with its residual cost. Subsets are expanded
breadth-first, so a graph with one time for each state is determinized frame by frame.
"""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float64s, Int32s, Int64s
from egsmith.fst.acceptor import NO_STATE, Acceptor
from egsmith.fst.budget import STEPS_PER_STATE, spend
from egsmith.fst.buffers import (
    filled,
    keep_cheapest,
    label_of,
    new_buffer,
    packed,
    target_of,
    with_room,
)
from egsmith.fst.tolerance import TOLERANCE, hashed
from egsmith.jit import borrowing_kernel, inline_borrowing_kernel, kernel
from egsmith.jit.growing import ABSENT, KEY, VALUE, grown, grown_table, new_table, slot_of

_FIRST_MOVES = 64
# The places of `_Subsets.counts`.
_FOUND, _DONE, _HASHED = range(3)


class _Subsets(NamedTuple):
    """Subset i has the `members` and `residuals` from `begins[i]` to `begins[i + 1] - 1`.

    Most have one member, and `alone` finds those by it. `table` finds the others by their hash.
    `moves` and `move_costs` hold the packed arcs that leave the subset that is being expanded.
    """

    counts: Int64s
    begins: Int64s
    members: Int32s
    residuals: Float64s
    alone: Int32s
    table: Int64s
    moves: Int64s
    move_costs: Float64s


@kernel
def determinized(graph: Acceptor, budget: Int64s) -> Acceptor:
    """One path for each sequence of labels, at the least cost that it had.

    The graph has no epsilons. If it has weighted cycles, there may be no result within any budget.
    States are numbered breadth-first, and arcs are in order of label.
    """
    states = len(graph.finals)
    result = new_buffer(2 * states + _FIRST_MOVES, 2 * len(graph.labels) + _FIRST_MOVES)
    if states == 0:
        return filled(result, states)
    subsets = _first_subset(graph, len(result.finals))
    while True:
        moves = _expand(graph, subsets, result, budget)
        found, done = subsets.counts[_FOUND], subsets.counts[_DONE]
        if done == found or budget[0] < 0:
            return filled(result, found if budget[0] >= 0 else 0)
        result = with_room(result, found + moves, result.bounds[done] + moves)
        subsets = _with_room(subsets, len(result.finals), moves)


@kernel
def _first_subset(graph: Acceptor, room: int) -> _Subsets:
    subsets = _Subsets(
        np.zeros(3, np.int64),
        np.empty(room + 1, np.int64),
        np.empty(2 * room, np.int32),
        np.empty(2 * room, np.float64),
        np.full(len(graph.finals), NO_STATE, np.int32),
        new_table(np.int64(_FIRST_MOVES + room // 8)),  # type: ignore[arg-type]
        np.empty(_FIRST_MOVES, np.int64),
        np.empty(_FIRST_MOVES, np.float64),
    )
    subsets.counts[_FOUND] = 1
    subsets.begins[0], subsets.begins[1] = 0, 1
    subsets.members[0] = graph.start
    subsets.residuals[0] = 0.0
    subsets.alone[graph.start] = 0
    return subsets


@kernel
def _with_room(subsets: _Subsets, states: int, more: int) -> _Subsets:
    """With room for that many subsets in all, and to expand one that has `more` moves."""
    counts, begins, members, residuals, alone, table, moves, move_costs = subsets
    if states >= len(begins):
        begins = grown(begins, states + 1)
    needed = begins[counts[_FOUND]] + more
    if needed > len(members):
        members, residuals = grown(members, needed), grown(residuals, needed)
    while 2 * counts[_HASHED] + more > len(table):
        table = grown_table(table)
    if more > len(moves):
        moves, move_costs = grown(moves, more), grown(move_costs, more)
    return _Subsets(counts, begins, members, residuals, alone, table, moves, move_costs)


@borrowing_kernel
def _expand(graph: Acceptor, subsets: _Subsets, result: Acceptor, budget: Int64s) -> int:
    """Expand subsets until none is left, or one lacks room. Gives the number of its moves."""
    counts, begins, members, residuals, alone, table, moves, move_costs = subsets
    found, done, num_hashed = counts[_FOUND], counts[_DONE], counts[_HASHED]
    arcs = result.bounds[done]
    count = 0
    while done < found:
        count = 0
        for member in range(begins[done], begins[done + 1]):
            count += graph.bounds[members[member] + 1] - graph.bounds[members[member]]
        if not spend(budget, count + STEPS_PER_STATE):
            break
        if (
            count > len(moves)
            or found + count > len(result.finals)
            or arcs + count > len(result.labels)
            or begins[found] + count > len(members)
            or 2 * num_hashed + count > len(table)
        ):
            break
        final = np.inf
        count = 0
        for member in range(begins[done], begins[done + 1]):
            state, residual = members[member], residuals[member]
            final = min(final, residual + graph.finals[state])
            for arc in range(graph.bounds[state], graph.bounds[state + 1]):
                moves[count] = packed(graph.labels[arc], graph.targets[arc])
                move_costs[count] = residual + graph.costs[arc]
                count += move_costs[count] < np.inf
        count = keep_cheapest(moves, move_costs, count)
        stop = 0
        while stop < count:
            first = stop
            label, cost = label_of(moves[first]), move_costs[first]
            stop += 1
            while stop < count and label_of(moves[stop]) == label:
                cost = min(cost, move_costs[stop])
                stop += 1
            # The label's subset is written as a new one, and stays if none is like it.
            end = begins[found]
            for move in range(first, stop):
                members[end] = target_of(moves[move])
                residuals[end] = move_costs[move] - cost
                end += 1
            begins[found + 1] = end
            if stop - first == 1:
                if alone[members[end - 1]] == NO_STATE:
                    alone[members[end - 1]] = found
                target = np.int64(alone[members[end - 1]])
            else:
                target = _entered(subsets, found, budget)
                num_hashed += target == found
            found += target == found
            result.labels[arcs] = label
            result.targets[arcs] = target
            result.costs[arcs] = cost
            arcs += 1
        result.finals[done] = final
        done += 1
        result.bounds[done] = arcs
    counts[_FOUND], counts[_DONE], counts[_HASHED] = found, done, num_hashed
    return count


@inline_borrowing_kernel
def _entered(subsets: _Subsets, new: int, budget: Int64s) -> np.int64:
    """The subset in the table that is like `new`. If there is none, `new` is entered."""
    begins, members, residuals = subsets.begins, subsets.members, subsets.residuals
    table = subsets.table
    begin = begins[new]
    size = begins[new + 1] - begin
    key = 0
    for member in range(begin, begin + size):
        key = hashed(key, members[member], residuals[member])
    slot = slot_of(table, key)
    while table[slot, VALUE] != ABSENT:
        other = begins[table[slot, VALUE]]
        same = 0
        if begins[table[slot, VALUE] + 1] - other == size:
            while (
                same < size
                and members[other + same] == members[begin + same]
                and abs(residuals[other + same] - residuals[begin + same]) <= TOLERANCE
            ):
                same += 1
        if same == size:
            return np.int64(table[slot, VALUE])
        budget[0] -= 1
        key += 1
        slot = slot_of(table, key)
    table[slot, KEY] = key
    table[slot, VALUE] = new
    return np.int64(new)
