"""Joining the graphs of constrained examples end to end, for a minibatch.

A final state takes over the first arcs of the next graph. Arcs and states come in the order that
OpenFst's concatenation and removal of epsilons leave, so that the bytes are Kaldi's.
"""

from typing import NamedTuple

import numpy as np

from egsmith.arrays import Bytes, Int64s
from egsmith.errors import DataError
from egsmith.examples.chain.layout import FRAMES, ChainLayout
from egsmith.examples.chain.lengths import all_paths_fit
from egsmith.examples.nnet3.layout import VALUES
from egsmith.fst.acceptor import EPSILON, Acceptor, trimmed
from egsmith.fst.compact import RECORD_BYTES, unpack_graph
from egsmith.io.reader import MAX_OBJECT_BYTES
from egsmith.jit import inline_kernel, kernel

_NONE = -1


class _Joined(NamedTuple):
    """The graph so far, and linked lists of the arcs into each state, the latest first."""

    graph: Acceptor
    last_in: Int64s
    earlier_in: Int64s


def concatenated(layout: ChainLayout, outputs: Int64s) -> Acceptor:
    """One epsilon-free graph from unmerged, constrained outputs of one length."""
    positions = layout.ios[outputs, VALUES]
    frames = layout.ios[outputs[0], FRAMES]
    unfit, states, arcs = _measure(layout.data, positions, frames)
    if unfit != _NONE:
        output = outputs[unfit]
        raise DataError(
            f"example {layout.key(layout.owners()[output])}: {layout.name(output)} needs a graph "
            f"whose paths all have {frames} frames, with epsilons only at its start"
        )
    if RECORD_BYTES * arcs > MAX_OBJECT_BYTES:
        raise DataError(f"the merged graph would have {arcs} arcs, and so pass 2 GiB")
    return trimmed(_join(layout.data, positions, states, arcs))


@kernel
def _measure(data: Bytes, positions: Int64s, frames: int) -> tuple[int, int, int]:
    """The first graph that cannot be joined or _NONE, the states, and a bound on the arcs."""
    states = arcs = ends = 0
    for number in range(len(positions)):
        graph = unpack_graph(data, positions[number])
        start, bounds, labels, targets, _, finals = graph
        if not all_paths_fit(graph, frames):
            return number, 0, 0
        first_arcs = bounds[start + 1] - bounds[start]
        for arc in range(len(labels)):
            if labels[arc] == EPSILON:
                if not bounds[start] <= arc < bounds[start + 1] or targets[arc] == start:
                    return number, 0, 0
                first_arcs += bounds[targets[arc] + 1] - bounds[targets[arc]]
        states += len(finals)
        arcs += len(labels) + (1 + ends) * min(first_arcs, MAX_OBJECT_BYTES)
        if arcs > MAX_OBJECT_BYTES:
            break
        ends = 0
        for state in range(len(finals)):
            ends += finals[state] < np.inf
    return _NONE, states, arcs


@kernel
def _join(data: Bytes, positions: Int64s, states: int, arcs: int) -> Acceptor:
    following = unpack_graph(data, positions[0])
    bounds, finals = np.zeros(states + 1, np.int64), np.full(states, np.inf, np.float32)
    labels, targets = np.empty(arcs, np.int32), np.empty(arcs, np.int32)
    costs = np.empty(arcs, np.float32)
    whole = Acceptor(following.start, bounds, labels, targets, costs, finals)
    joined = _Joined(whole, np.full(states, _NONE, np.int64), np.empty(arcs, np.int64))
    zero = np.float32(0)
    offset = 0
    for number in range(len(positions)):
        graph = following
        is_last = number == len(positions) - 1
        if not is_last:
            following = unpack_graph(data, positions[number + 1])
        next_offset = offset + len(graph.finals)
        for state in range(len(graph.finals)):
            source = offset + state
            bounds[source + 1] = bounds[source]
            _add_closure(joined, source, graph, offset, state, zero)
            # Adding zero turns -0 into 0, as it does in OpenFst.
            final = zero + graph.finals[state]
            if is_last:
                finals[source] = final
            elif final < np.inf:
                _add_closure(joined, source, following, next_offset, following.start, final)
            _reverse_arcs(whole, source)
        offset = next_offset
    end = bounds[states]
    return Acceptor(whole.start, bounds, labels[:end], targets[:end], costs[:end], finals)


@inline_kernel
def _add_closure(
    joined: _Joined, source: int, part: Acceptor, offset: int, state: int, cost: np.float32
) -> None:
    """Give `source` the arcs of a part's state, and of those that its epsilons lead to."""
    _add_arcs(joined, source, part, offset, state, cost)
    if state == part.start:
        for arc in range(part.bounds[state + 1] - 1, part.bounds[state] - 1, -1):
            if part.labels[arc] == EPSILON:
                further = cost + part.costs[arc]
                _add_arcs(joined, source, part, offset, int(np.int64(part.targets[arc])), further)


@inline_kernel
def _add_arcs(
    joined: _Joined, source: int, part: Acceptor, offset: int, state: int, cost: np.float32
) -> None:
    """Of arcs with one label and target, only the cheapest stays."""
    _, bounds, labels, targets, costs, _ = joined.graph
    for arc in range(part.bounds[state], part.bounds[state + 1]):
        label, target = part.labels[arc], offset + part.targets[arc]
        if label == EPSILON:
            continue
        twin = joined.last_in[target]
        while twin >= bounds[source] and labels[twin] != label:
            twin = joined.earlier_in[twin]
        if twin >= bounds[source]:
            costs[twin] = min(costs[twin], cost + part.costs[arc])
            continue
        new = bounds[source + 1]
        bounds[source + 1] += 1
        labels[new] = label
        targets[new] = target
        costs[new] = cost + part.costs[arc]
        joined.earlier_in[new] = joined.last_in[target]
        joined.last_in[target] = new


@inline_kernel
def _reverse_arcs(graph: Acceptor, state: int) -> None:
    _, bounds, labels, targets, costs, _ = graph
    for step in range((bounds[state + 1] - bounds[state]) // 2):
        one, other = bounds[state] + step, bounds[state + 1] - 1 - step
        labels[one], labels[other] = labels[other], labels[one]
        targets[one], targets[other] = targets[other], targets[one]
        costs[one], costs[other] = costs[other], costs[one]
