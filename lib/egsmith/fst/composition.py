"""Composition of a small acceptor with a large one, whose arcs are looked up by label."""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Int32s, Int64s
from egsmith.fst.acceptor import EPSILON, Acceptor
from egsmith.fst.budget import STEPS_PER_STATE, spend
from egsmith.fst.buffers import filled, label_of, new_buffer, packed, target_of, with_room
from egsmith.jit import borrowing_kernel, inline_borrowing_kernel, kernel
from egsmith.jit.growing import (
    ABSENT,
    KEY,
    VALUE,
    grown,
    grown_table,
    new_index,
    new_table,
    number_row,
    slot_of,
)

_SPARE_STATES = 256
# The places of `_Pairs.counts`.
_FOUND, _DONE = range(2)


class _Pairs(NamedTuple):
    """New state s is the two old states packed in `pairs[s]`. `table` finds s by them."""

    counts: Int64s
    pairs: Int64s
    table: Int64s


def sorted_by_label(graph: Acceptor) -> Acceptor:
    """The graph with each state's arcs in order of label, as `composed` needs its second one."""
    order = np.argsort(graph.sources().astype(np.int64) << 32 | graph.labels, kind="stable")
    return graph._replace(
        labels=graph.labels[order], targets=graph.targets[order], costs=graph.costs[order]
    )


@kernel
def composed(graph: Acceptor, other: Acceptor, budget: Int64s) -> Acceptor:
    """A path for each two with the same labels, at the sum of their costs. It is not trimmed.

    Neither graph has epsilons, and `other` is from `sorted_by_label`. Only the part of it that
    is reached takes time or memory. States are numbered breadth-first.
    """
    room = 2 * len(graph.finals) + _SPARE_STATES
    result = new_buffer(room, 2 * len(graph.labels) + room)
    counts, pairs, table = np.zeros(2, np.int64), np.empty(room, np.int64), new_table(room)
    if len(graph.finals) and len(other.finals):
        pairs[0] = packed(graph.start, other.start)
        slot = slot_of(table, pairs[0])
        table[slot, KEY] = pairs[0]
        table[slot, VALUE] = 0
        counts[_FOUND] = 1
    while True:
        arcs = _expand(graph, other, _Pairs(counts, pairs, table), result, budget)
        found, done = counts[_FOUND], counts[_DONE]
        if done == found or budget[0] < 0:
            return filled(result, found if budget[0] >= 0 else 0)
        result = with_room(result, found + arcs, result.bounds[done] + arcs)
        if len(result.finals) > len(pairs):
            pairs = grown(pairs, len(result.finals))
        while 2 * (found + arcs) > len(table):
            table = grown_table(table)


@borrowing_kernel
def _expand(
    graph: Acceptor, other: Acceptor, known: _Pairs, result: Acceptor, budget: Int64s
) -> int:
    """Expand pairs until none is left, or one lacks room. Gives the arcs that it has at least."""
    counts, pairs, table = known
    found, done = counts[_FOUND], counts[_DONE]
    arcs = result.bounds[done]
    most_states = min(len(result.finals), len(table) // 2)
    while done < found:
        state, partner = label_of(pairs[done]), target_of(pairs[done])
        low, high = other.bounds[partner], other.bounds[partner + 1]
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            label = graph.labels[arc]
            first = stop = _first_from(other.labels, label, low, high)
            while stop < high and other.labels[stop] == label:
                stop += 1
            count = stop - first
            lacks_room = found + count > most_states or arcs + count > len(result.labels)
            if not spend(budget, 1 + count) or lacks_room:
                counts[_FOUND], counts[_DONE] = found, done
                return int(arcs + count - result.bounds[done])
            for match in range(first, stop):
                pair = packed(graph.targets[arc], other.targets[match])
                slot = slot_of(table, pair)
                if table[slot, VALUE] == ABSENT:
                    table[slot, KEY] = pairs[found] = pair
                    table[slot, VALUE] = found
                    found += 1
                    budget[0] -= STEPS_PER_STATE
                result.labels[arcs] = label
                result.targets[arcs] = table[slot, VALUE]
                result.costs[arcs] = graph.costs[arc] + other.costs[match]
                arcs += 1
        result.finals[done] = graph.finals[state] + other.finals[partner]
        done += 1
        result.bounds[done] = arcs
    counts[_FOUND], counts[_DONE] = found, done
    return 0


@kernel
def inputs_that_give(
    transducer: Acceptor, inputs: Int32s, outputs: Int32s, room: int
) -> tuple[Acceptor, bool]:
    """The inputs of each path that gives (count,) `outputs`, and whether they fit `room` arcs.

    The labels of `transducer` are its outputs, in order at each state, and `inputs` is (arcs,).
    It has a start, and both sides may have epsilons. The result is not trimmed.
    """
    # A state is one of the transducer, and the number of outputs on the way there.
    states, index = np.zeros((room + 2, 2), np.int32), new_index(room + 1)
    result = new_buffer(room + 1, room)
    states[0, 0] = transducer.start
    found = number_row(index, states, 0) + 1
    done = arcs = 0
    while done < found:
        state, given = states[done, 0], states[done, 1]
        low, high = transducer.bounds[state], transducer.bounds[state + 1]
        for step in range(2 if given < len(outputs) else 1):
            label = outputs[given] if step else EPSILON
            arc = _first_from(transducer.labels, label, low, high)
            while arc < high and transducer.labels[arc] == label:
                if arcs == room:
                    return result, False
                states[found, 0], states[found, 1] = transducer.targets[arc], given + step
                result.targets[arcs] = number_row(index, states, found)
                found += result.targets[arcs] == found
                result.labels[arcs], result.costs[arcs] = inputs[arc], transducer.costs[arc]
                arcs += 1
                arc += 1
        result.finals[done] = transducer.finals[state] if given == len(outputs) else np.inf
        done += 1
        result.bounds[done] = arcs
    return filled(result, found), True


@inline_borrowing_kernel
def _first_from(labels: Int32s, label: int, low: int, high: int) -> int:
    """The first place from `low` whose label is at least `label`, or else `high`."""
    # Each step waits for the last, so unsigned indexes spare it Numba's test for negative ones.
    size = high - low
    while size > 1:
        half = size >> 1
        low += half * (labels[np.uint64(low + half - 1)] < label)
        size -= half
    return low + 1 if size and labels[np.uint64(low)] < label else low
