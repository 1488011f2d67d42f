"""Merging the states of an acceptor that have the same future."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from egsmith.arrays import Int32s
from egsmith.fst.acceptor import NO_STATE, Acceptor, by_source, trimmed
from egsmith.jit import inline_borrowing_kernel, inline_kernel, kernel
from egsmith.randomness import random_bits

_FINAL_LABEL = -1


class _Partition(NamedTuple):
    """Block b is `members[firsts[b] : ends[b]]`, and state s is `members[places[s]]`.

    A state's signature sums its kind, and hashes of its end and each arc's label, cost and block.
    The members of a block from `settled[b]` on are known to have one signature.
    """

    members: Int32s
    places: Int32s
    blocks: Int32s
    firsts: Int32s
    settled: Int32s
    ends: Int32s
    signatures: NDArray[np.uint64]


@kernel
def minimized(graph: Acceptor) -> Acceptor:
    """Merge states whose final costs are equal, and whose arcs are, up to merged targets.

    The graph may have cycles and need not be deterministic. Every path stays, with its cost and
    as often as before. Weights are not pushed, and epsilon counts as a label like any other. The
    result is trimmed and numbered breadth-first. Time grows as arcs x log(states).
    """
    graph = trimmed(graph)
    if len(graph.finals) < 2:
        return graph
    return _quotient(graph, equivalent_states(graph, np.zeros(len(graph.finals), np.uint64)))


@kernel
def arc_orders(graph: Acceptor) -> NDArray[np.uint64]:
    """(states,): a hash of the labels and costs of its arcs in their order. A run counts once."""
    hashes = np.zeros(len(graph.finals), np.uint64)
    for state in range(len(hashes)):
        previous = 0
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            key = _key(graph.labels[arc], graph.costs[arc])
            if key != previous:
                hashes[state] = random_bits(int(key ^ np.int64(hashes[state])), 0)
            previous = key
    return hashes


@kernel
def equivalent_states(graph: Acceptor, kinds: NDArray[np.uint64]) -> Int32s:
    """(states,): a block number from 0, shared by states of one kind that have the same future.

    `kinds` is (states,), and there must be a state. Blocks are split in two until each has a
    single 64-bit signature.
    """
    states = len(graph.finals)
    incoming = _incoming(graph)
    partition = _one_block(graph, kinds)
    members, places, blocks, firsts, settled, ends, signatures = partition
    # Holds exactly the blocks that have unsettled members.
    pending = np.zeros(states, np.int32)
    moved = np.empty(states, np.int32)
    num_pending = num_blocks = 1
    while num_pending:
        num_pending -= 1
        block = pending[num_pending]
        first, end = firsts[block], ends[block]
        cut, is_back_mixed = int(settled[block]), False
        if cut == end:
            # A random pivot divides evenly, as in quicksort. The result does not depend on it.
            pivot = first + np.int64(random_bits(num_blocks, 0) >> np.uint64(1)) % (end - first)
            cut, is_back_mixed = _divide(partition, first, end, signatures[members[pivot]])
        if cut == first:
            settled[block] = first
            continue
        # The smaller part takes the new number, so a state moves at most log(states) times.
        new = num_blocks
        num_blocks += 1
        front, back = (new, np.int64(block)) if cut - first < end - cut else (np.int64(block), new)
        firsts[front], ends[front] = first, cut
        firsts[back], ends[back] = cut, end
        settled[front], settled[back] = first, cut
        if cut - first > 1:
            settled[front] = cut
            pending[num_pending] = front
            num_pending += 1
        if is_back_mixed and end - cut > 1:
            settled[back] = end
            pending[num_pending] = back
            num_pending += 1
        # Unsettling reorders the members, so list those that move first.
        num_moved = ends[new] - firsts[new]
        for i in range(num_moved):
            moved[i] = members[firsts[new] + i]
            blocks[moved[i]] = new
        for i in range(num_moved):
            for arc in range(incoming.bounds[moved[i]], incoming.bounds[moved[i] + 1]):
                source = incoming.targets[arc]
                home = blocks[source]
                if ends[home] - firsts[home] == 1:
                    continue
                key = _key(incoming.labels[arc], incoming.costs[arc])
                signatures[source] += random_bits(key, new) - random_bits(key, block)
                if places[source] < settled[home]:
                    continue
                if settled[home] == firsts[home]:
                    pending[num_pending] = home
                    num_pending += 1
                _swap(members, places, places[source], settled[home])
                settled[home] += 1
    return blocks


@kernel
def _incoming(graph: Acceptor) -> Acceptor:
    """The graph with each arc turned round."""
    sources = np.empty(len(graph.labels), np.int32)
    for state in range(len(graph.finals)):
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            sources[arc] = state
    return by_source(graph.start, graph.targets, graph.labels, sources, graph.costs, graph.finals)


@kernel
def _one_block(graph: Acceptor, kinds: NDArray[np.uint64]) -> _Partition:
    states = len(graph.finals)
    members, places = np.empty(states, np.int32), np.empty(states, np.int32)
    blocks, firsts = np.zeros(states, np.int32), np.zeros(states, np.int32)
    settled, ends = np.empty(states, np.int32), np.empty(states, np.int32)
    settled[0] = ends[0] = states
    signatures = np.empty(states, np.uint64)
    for state in range(states):
        members[state] = places[state] = state
        signature = kinds[state] + random_bits(_key(_FINAL_LABEL, graph.finals[state]), 0)
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            signature += random_bits(_key(graph.labels[arc], graph.costs[arc]), 0)
        signatures[state] = signature
    return _Partition(members, places, blocks, firsts, settled, ends, signatures)


@inline_borrowing_kernel
def _divide(partition: _Partition, first: int, end: int, pivot: np.uint64) -> tuple[int, bool]:
    """Part the largest of three groups from the rest: signatures below, at and above the pivot.

    Gives the place of the cut, and whether the members from there on may still differ.
    """
    members, signatures = partition.members, partition.signatures
    below = above = 0
    for place in range(first, end):
        below += signatures[members[place]] < pivot
        above += signatures[members[place]] > pivot
    is_back_mixed = max(below, above) > end - first - below - above
    takes_below = not is_back_mixed or below >= above
    takes_above = not is_back_mixed or below < above
    cut = first
    for place in range(first, end):
        signature = signatures[members[place]]
        if (takes_below & (signature < pivot)) | (takes_above & (signature > pivot)):
            _swap(members, partition.places, place, cut)
            cut += 1
    return cut, is_back_mixed


@inline_kernel
def _swap(members: Int32s, places: Int32s, one: int, other: int) -> None:
    members[one], members[other] = members[other], members[one]
    places[members[one]] = one
    places[members[other]] = other


@inline_kernel
def _key(label: int, cost: np.float32) -> int:
    # Adding zero makes the bits of -0.0 those of 0.0.
    bits = np.float32(cost + np.float32(0)).view(np.int32)
    return int(np.int64(random_bits(int((np.int64(label) << 32) + bits), 0)))


@kernel
def _quotient(graph: Acceptor, blocks: Int32s) -> Acceptor:
    """The first state of each block stands for it, which keeps the order breadth-first."""
    states, arcs = len(graph.finals), len(graph.labels)
    numbers = np.full(states, NO_STATE, np.int32)
    bounds, finals = np.zeros(states + 1, np.int64), np.empty(states, np.float32)
    labels, targets = np.empty(arcs, np.int32), np.empty(arcs, np.int32)
    costs = np.empty(arcs, np.float32)
    found = kept = 0
    for state in range(states):
        if numbers[blocks[state]] != NO_STATE:
            continue
        numbers[blocks[state]] = found
        for arc in range(graph.bounds[state], graph.bounds[state + 1]):
            labels[kept] = graph.labels[arc]
            targets[kept] = blocks[graph.targets[arc]]
            costs[kept] = graph.costs[arc]
            kept += 1
        finals[found] = graph.finals[state]
        found += 1
        bounds[found] = kept
    for arc in range(kept):
        targets[arc] = numbers[targets[arc]]
    return Acceptor(
        graph.start,
        bounds[: found + 1],
        labels[:kept],
        targets[:kept],
        costs[:kept],
        finals[:found],
    )
