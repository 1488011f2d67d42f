from collections import Counter

import numpy as np
import pytest

from egsmith.fst.acceptor import by_source, from_arcs, trimmed
from egsmith.fst.minimization import arc_orders, equivalent_states, minimized
from graphs import paths, random_acceptor

pytestmark = pytest.mark.kernels


def fewest_states(graph):
    """By refining all classes at once until nothing changes."""
    graph = trimmed(graph)
    classes = [0] * graph.num_states
    for _ in classes:
        futures = [[(-1, final, 0)] for final in graph.finals.tolist()]
        for source, target, label, cost in graph.to_arcs():
            futures[source].append((label, cost, classes[target]))
        numbers = {}
        classes = [numbers.setdefault(tuple(sorted(f)), len(numbers)) for f in futures]
    return len(set(classes))


def with_twins(graph, seed, copies=3):
    """Several copies of each state, whose arcs lead to any copy of their targets."""
    rng = np.random.default_rng(seed)
    arcs = [
        (source * copies + copy, target * copies + int(rng.integers(copies)), label, cost)
        for source, target, label, cost in graph.to_arcs()
        for copy in range(copies)
    ]
    finals = dict(enumerate(np.repeat(graph.finals, copies).tolist()))
    return from_arcs([arcs[i] for i in rng.permutation(len(arcs))], finals)


@pytest.mark.parametrize("weighted", [False, True])
def test_every_path_stays_as_often_in_the_fewest_states(weighted):
    merged = 0
    for seed in range(100):
        graph = random_acceptor(seed, states=7, arcs=12, labels=1 + seed % 2)
        if not weighted:
            graph = graph._replace(costs=np.zeros_like(graph.costs))
        graph = with_twins(graph, seed)
        smaller = minimized(graph)
        assert Counter(paths(smaller, 5)) == Counter(paths(graph, 5))
        assert smaller.num_states == fewest_states(graph)
        assert smaller.equals(trimmed(smaller))
        merged += trimmed(graph).num_states - smaller.num_states
    assert merged > 300


def test_a_state_with_an_arc_twice_differs_from_one_with_it_once():
    arcs = [(0, 1, 1, 0), (0, 2, 2, 0), (1, 3, 3, 0), (2, 3, 3, 0), (2, 3, 3, 0)]
    assert minimized(from_arcs(arcs, {3: 0})).num_states == 4


def test_zero_has_no_sign():
    graph = from_arcs([(0, 1, 1, 0), (0, 2, 2, 0)], {1: 0.0, 2: -0.0})
    assert minimized(graph).num_states == 2


def test_a_graph_without_a_path_becomes_empty():
    assert minimized(from_arcs([(0, 1, 1, 0)], {})).num_states == 0


@pytest.mark.parametrize("chains", [2, 60])
def test_long_chains_that_end_alike_become_one(chains):
    """So long that work which grew as the square would not end."""
    arcs = 300_000
    targets = np.arange(1, arcs + 1, dtype=np.int32)
    finals = np.full(arcs + 1, np.inf, np.float32)
    finals[-chains:] = np.arange(chains) // 2
    sources = np.maximum(targets - chains, 0)
    graph = by_source(0, sources, np.ones_like(targets), targets, np.zeros(arcs, "f4"), finals)
    assert minimized(graph).num_states == arcs // 2 + 1


@pytest.mark.parametrize(("labels", "num_states"), [((3, 4), 3), ((4, 3), 4)])
def test_states_with_one_future_merge_only_if_their_arcs_are_in_one_order(labels, num_states):
    graph = from_arcs(
        [(0, 1, 1, 0.0), (0, 2, 2, 0.0), (1, 3, 3, 0.0), (1, 3, 4, 0.0)]
        + [(2, 3, label, 0.0) for label in labels],
        {3: 0.0},
    )
    orders = arc_orders(graph)
    assert len(set(equivalent_states(graph, orders).tolist())) == num_states
    assert len(set(equivalent_states(graph, np.zeros_like(orders)).tolist())) == 3
