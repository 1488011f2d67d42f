"""Making a large cyclic acceptor smaller, by minimizing it forwards and backwards in turn.

The result is not as small as it could be. Kaldi's minimizer leaves equivalent states apart if their
arcs are in different orders. A merged state pools its members' initial probabilities, and a chunk's
numerator takes the likeliest start, so merging more would raise the objective of narrow chunks.
Each step therefore keeps states and arcs in the order that they have in Kaldi.
"""

import sys

import numpy as np

from egsmith.arrays import Bools, Float32s, Int64s
from egsmith.errors import DataError
from egsmith.fst.acceptor import EPSILON, Acceptor, by_source
from egsmith.fst.budget import new_budget
from egsmith.fst.epsilons import without_epsilons
from egsmith.fst.minimization import arc_orders, equivalent_states
from egsmith.fst.pushing import pushed

# Costs are rounded to multiples of this before each minimization, so that more states merge.
_COST_STEP = np.float32(10 / 1024)
_PASSES = 3


def compacted(graph: Acceptor) -> Acceptor:
    """The same label sequences in fewer states, with pushed weights, as in Kaldi's denominator.

    The graph must be trimmed, not empty and without epsilons. Costs change by rounding. Where arcs
    come to share both states and their label, only the cheapest stays.
    """
    graph = _without_repeats(graph, of_any_cost=True)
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
    """Merge states that have the same future and whose arcs are in the same order."""
    kinds = arc_orders(graph)
    graph = _in_order_of_appearance(graph)
    # Identical arcs count as one, so dropping them may let more states merge.
    while True:
        blocks = equivalent_states(graph, kinds)
        last_members = np.zeros(blocks.max() + 1, np.int64)
        np.maximum.at(last_members, blocks, np.arange(graph.num_states))
        merged, is_kept = _redirected(graph, last_members[blocks])
        graph, kinds = _without_repeats(merged, of_any_cost=False), kinds[is_kept]
        if graph.num_arcs == merged.num_arcs:
            return graph


def _redirected(graph: Acceptor, stand_ins: Int64s) -> tuple[Acceptor, Bools]:
    """Put each state's stand-in in its place. Also gives which states stay, in their order."""
    is_kept = stand_ins == np.arange(graph.num_states)
    numbers = (np.cumsum(is_kept, dtype=np.int32) - np.int32(1))[stand_ins]
    sources = graph.sources()
    arcs = is_kept[sources]
    result = by_source(
        int(numbers[graph.start]),
        numbers[sources[arcs]],
        graph.labels[arcs],
        numbers[graph.targets[arcs]],
        graph.costs[arcs],
        graph.finals[is_kept],
    )
    return result, is_kept


def _in_order_of_appearance(graph: Acceptor) -> Acceptor:
    """Sort each state's arcs by where their label and cost first occur in the graph."""
    cost_bits = (graph.costs + np.float32(0)).view(np.uint32)
    keys = (graph.labels.astype(np.int64) << 32) | cost_bits
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return _with_arcs(graph, np.argsort(firsts[groups], kind="stable"))


def _without_repeats(graph: Acceptor, *, of_any_cost: bool) -> Acceptor:
    """Keep one of identical arcs or, `of_any_cost`, the cheapest of those that differ only so."""
    keys = (graph.costs, graph.targets, graph.labels, graph.sources())
    order = np.lexsort(keys)
    is_new = np.arange(graph.num_arcs) == 0
    for key in keys[1:] if of_any_cost else keys:
        is_new[1:] |= key[order[1:]] != key[order[:-1]]
    return _with_arcs(graph, np.sort(order[is_new]))


def _with_arcs(graph: Acceptor, arcs: Int64s) -> Acceptor:
    labels, targets, costs = graph.labels[arcs], graph.targets[arcs], graph.costs[arcs]
    return by_source(graph.start, graph.sources()[arcs], labels, targets, costs, graph.finals)


def _reversed(graph: Acceptor) -> Acceptor:
    """A new start, 0, has an epsilon to each state that was final. Arcs go by their targets."""
    ends = np.flatnonzero(graph.finals < np.inf).astype(np.int32)
    finals = np.full(graph.num_states + 1, np.inf, np.float32)
    finals[graph.start + 1] = 0
    return by_source(
        0,
        np.concatenate([graph.targets + np.int32(1), np.zeros_like(ends)]),
        np.concatenate([graph.labels, np.full_like(ends, EPSILON)]),
        np.concatenate([graph.sources(), ends]) + np.int32(1),
        np.concatenate([graph.costs, graph.finals[ends]]),
        finals,
    )


def _rounded(graph: Acceptor) -> Acceptor:
    def nearest(costs: Float32s) -> Float32s:
        return np.floor(costs / _COST_STEP + np.float32(0.5)) * _COST_STEP

    return graph._replace(costs=nearest(graph.costs), finals=nearest(graph.finals))
