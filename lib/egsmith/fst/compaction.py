"""Making a large cyclic acceptor smaller, by minimizing it forwards and backwards in turn."""

import sys

import numpy as np

from egsmith.arrays import Float32s
from egsmith.errors import DataError
from egsmith.fst.acceptor import EPSILON, Acceptor, by_source
from egsmith.fst.budget import new_budget
from egsmith.fst.epsilons import without_epsilons
from egsmith.fst.minimization import minimized
from egsmith.fst.pushing import pushed

# Costs are rounded to multiples of this before each minimization, so that more states merge.
_COST_STEP = np.float32(10 / 1024)
_PASSES = 3


def compacted(graph: Acceptor) -> Acceptor:
    """The same label sequences in fewer states, with pushed weights, as in Kaldi's denominator.

    The graph must be trimmed, not empty and without epsilons. Costs change by rounding. Where arcs
    come to share both states and their label, only the cheapest stays.
    """
    graph = simplified(graph)
    for _ in range(2 * _PASSES):
        graph = _merged(_rounded(_safely_pushed(_reversed(graph))))
    return _safely_pushed(simplified(graph))


def simplified(graph: Acceptor) -> Acceptor:
    """`without_epsilons`, where they form no cycle and so need no budget. Arcs go by label."""
    return without_epsilons(graph, new_budget(sys.maxsize))


def _safely_pushed(graph: Acceptor) -> Acceptor:
    result = pushed(graph)
    if not np.isfinite(result.costs).all() or np.isnan(result.finals).any():
        raise DataError(
            f"the graph's costs, from {graph.costs.min():g} to {graph.costs.max():g}, are too far "
            "from those of probabilities to be pushed"
        )
    return result


def _merged(graph: Acceptor) -> Acceptor:
    """Minimize, counting identical arcs as one. Dropping those may let more states merge."""
    while True:
        merged = minimized(graph)
        graph = _without_repeated_arcs(merged)
        if graph.num_arcs == merged.num_arcs:
            return graph


def _without_repeated_arcs(graph: Acceptor) -> Acceptor:
    sources = graph.sources()
    keys = (graph.costs, graph.targets, graph.labels, sources)
    order = np.lexsort(keys)
    is_new = np.arange(graph.num_arcs) == 0
    for key in keys:
        is_new[1:] |= key[order[1:]] != key[order[:-1]]
    kept = order[is_new]
    labels, targets, costs = graph.labels[kept], graph.targets[kept], graph.costs[kept]
    return by_source(graph.start, sources[kept], labels, targets, costs, graph.finals)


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
        return np.floor(costs / _COST_STEP + np.float32(0.5)) * _COST_STEP

    return graph._replace(costs=nearest(graph.costs), finals=nearest(graph.finals))
