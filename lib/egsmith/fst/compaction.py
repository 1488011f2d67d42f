"""Making a large cyclic acceptor smaller, by minimizing it forwards and backwards in turn."""

import numpy as np

from egsmith.arrays import Bools, Float32s, Int64s
from egsmith.fst.acceptor import EPSILON, Acceptor, by_source, checked, trimmed
from egsmith.fst.minimization import minimized
from egsmith.fst.pushing import pushed

COST_STEP = np.float32(10 / 1024)
"""Costs are rounded to multiples of this before each minimization, so that more states merge."""

_PASSES = 3


def compacted(graph: Acceptor) -> Acceptor:
    """The same label sequences in fewer states, with pushed weights, as in Kaldi's denominator.

    The graph must be trimmed, not empty and without epsilons. Costs change by rounding. Where arcs
    come to share both states and their label, only the cheapest stays.
    """
    graph = without_parallel_arcs(graph)
    for _ in range(2 * _PASSES):
        graph = _merged(_rounded(checked(pushed(_reversed(graph)))))
    while (graph.labels == EPSILON).any():
        graph = past_epsilons(graph)
    return checked(pushed(without_parallel_arcs(trimmed(graph))))


def past_epsilons(graph: Acceptor) -> Acceptor:
    """Put the arcs and the final cost of each epsilon's target in that epsilon's place."""
    sources = graph.sources()
    is_epsilon = graph.labels == EPSILON
    epsilons, others = np.flatnonzero(is_epsilon), np.flatnonzero(~is_epsilon)
    reached = graph.targets[epsilons]
    finals = graph.finals.copy()
    np.minimum.at(finals, sources[epsilons], graph.costs[epsilons] + graph.finals[reached])
    counts = np.diff(graph.bounds)[reached]
    firsts = np.repeat(epsilons, counts)
    seconds = np.repeat(graph.bounds[reached + 1] - np.cumsum(counts), counts)
    seconds += np.arange(len(seconds))
    leaving, arriving = np.concatenate([others, firsts]), np.concatenate([others, seconds])
    costs = np.concatenate([graph.costs[others], graph.costs[firsts] + graph.costs[seconds]])
    labels, targets = graph.labels[arriving], graph.targets[arriving]
    return by_source(graph.start, sources[leaving], labels, targets, costs, finals)


def without_parallel_arcs(graph: Acceptor) -> Acceptor:
    """The cheapest of the arcs that share both states and their label, in the order of labels."""
    return _first_of_each(graph, by_cost=False)


def _merged(graph: Acceptor) -> Acceptor:
    """Minimize, counting identical arcs as one. Dropping those may let more states merge."""
    while True:
        merged = minimized(graph)
        graph = _first_of_each(merged, by_cost=True)
        if graph.num_arcs == merged.num_arcs:
            return graph


def _first_of_each(graph: Acceptor, *, by_cost: bool) -> Acceptor:
    keys = (graph.costs, graph.targets, graph.labels, graph.sources())
    order: Int64s = np.lexsort(keys)
    is_new: Bools = np.arange(graph.num_arcs) == 0
    for key in keys if by_cost else keys[1:]:
        is_new[1:] |= key[order[1:]] != key[order[:-1]]
    costs, targets, labels, sources = (key[order[is_new]] for key in keys)
    return by_source(graph.start, sources, labels, targets, costs, graph.finals)


def _reversed(graph: Acceptor) -> Acceptor:
    """A new start has an epsilon to each state that was final."""
    start = graph.num_states
    ends = np.flatnonzero(graph.finals < np.inf).astype(np.int32)
    finals = np.full(start + 1, np.inf, np.float32)
    finals[graph.start] = 0
    return by_source(
        start,
        np.concatenate([graph.targets, np.full_like(ends, start)]),
        np.concatenate([graph.labels, np.full_like(ends, EPSILON)]),
        np.concatenate([graph.sources(), ends]),
        np.concatenate([graph.costs, graph.finals[ends]]),
        finals,
    )


def _rounded(graph: Acceptor) -> Acceptor:
    def nearest(costs: Float32s) -> Float32s:
        return np.floor(costs / COST_STEP + np.float32(0.5)) * COST_STEP

    return graph._replace(costs=nearest(graph.costs), finals=nearest(graph.finals))
