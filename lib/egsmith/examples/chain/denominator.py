"""`den.fst` and `normalization.fst`, as `chain-make-den-fst` makes them."""

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError, located
from egsmith.examples.chain.initial import check_denominator, initial_probabilities
from egsmith.fst.acceptor import EPSILON, Acceptor, by_source, checked, trimmed
from egsmith.fst.compaction import compacted, simplified
from egsmith.fst.pushing import to_costs
from egsmith.hmm.expansion import HmmExpansion
from egsmith.hmm.transition_model import TransitionModel
from egsmith.hmm.tree import Tree

__all__ = ["initial_probabilities", "make_denominator", "make_normalization", "unused_pdfs"]


def make_denominator(tree: Tree, transitions: TransitionModel, phone_lm: Acceptor) -> Acceptor:
    """All sequences of pdfs (plus one) that the phone model allows, without epsilons."""
    expansion = HmmExpansion(tree, transitions)
    with located("the phone model"):
        graph = trimmed(expansion.expand(trimmed(checked(phone_lm)), weighted=True))
        if graph.num_arcs == 0:
            raise DataError("has no path with a phone")
    graph = graph._replace(labels=transitions.pdfs[graph.labels] + np.int32(1))
    return _busiest_first(compacted(graph))


def make_normalization(denominator: Acceptor) -> Acceptor:
    """The denominator graph as a chunk meets it: entered by the initial probabilities, left freely.

    Arcs are in the order of their labels. Of several ways into a state with one label, only the
    likeliest stays, as in Kaldi.
    """
    graph = check_denominator(denominator)
    start = graph.num_states
    states = np.arange(start, dtype=np.int32)
    entered = Acceptor(
        start,
        np.append(graph.bounds, graph.num_arcs + len(states)),
        np.concatenate([graph.labels, np.full_like(states, EPSILON)]),
        np.concatenate([graph.targets, states]),
        np.concatenate([graph.costs, to_costs(initial_probabilities(graph))]),
        np.append(np.zeros_like(graph.finals), np.float32(np.inf)),
    )
    return simplified(entered)


def unused_pdfs(denominator: Acceptor, num_pdfs: int) -> Int32s:
    """The pdfs that are on no arc, and so can be in no example."""
    return np.setdiff1d(np.arange(num_pdfs, dtype=np.int32), denominator.labels - 1)


def _busiest_first(graph: Acceptor) -> Acceptor:
    """Kaldi gives each state a block of GPU threads, and the slowest should start first."""
    sources = graph.sources()
    degrees = np.diff(graph.bounds) + np.bincount(graph.targets, minlength=graph.num_states)
    order = np.argsort(-degrees, kind="stable")
    numbers = np.argsort(order).astype(np.int32)
    return by_source(
        int(numbers[graph.start]),
        numbers[sources],
        graph.labels,
        numbers[graph.targets],
        graph.costs,
        graph.finals[order],
    )
