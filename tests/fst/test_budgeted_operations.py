"""Determinization, acyclic minimization, composition and epsilon removal, against brute force."""

import numpy as np
import pytest

from egsmith.fst.acceptor import checked, from_arcs, trimmed
from egsmith.fst.acyclic import minimized_acyclic
from egsmith.fst.budget import is_exceeded, new_budget
from egsmith.fst.composition import composed, sorted_by_label
from egsmith.fst.determinization import determinized
from egsmith.fst.epsilons import without_epsilons
from graphs import best_costs, paths, random_acceptor
from timed_graphs import fewest_states, is_deterministic, random_timed

pytestmark = pytest.mark.kernels

EMPTY = trimmed(from_arcs([], {}))


def within_budget(operation, *graphs):
    budget = new_budget(10**7)
    result = checked(operation(*graphs, budget))
    assert not is_exceeded(budget)
    return result


def forward_only(graph):
    arcs = [arc for arc in graph.to_arcs() if arc[0] < arc[1]]
    return from_arcs(arcs, dict(enumerate(graph.finals.tolist())))


def nth_from_last(n):
    """Sequences with a 1 in that place. No deterministic graph has under 2**n states."""
    arcs = [(0, 0, 1, 0.0), (0, 0, 2, 0.0), (0, 1, 1, 0.0)]
    arcs += [(state, state + 1, label, 0.0) for state in range(1, n) for label in (1, 2)]
    return from_arcs(arcs, {n: 0.0})


@pytest.mark.parametrize("seed", range(40))
def test_acyclic_graphs_keep_their_best_costs_in_the_fewest_states(seed):
    graph = random_timed(seed) if seed % 2 else forward_only(random_acceptor(seed, 8, 50))
    expected = best_costs(graph, 8)
    deterministic = within_budget(determinized, graph)
    minimal = within_budget(minimized_acyclic, deterministic)
    for result in (deterministic, minimal):
        assert is_deterministic(result)
        assert best_costs(result, 8) == expected
    assert minimal.num_states == fewest_states(expected)
    assert minimal.equals(trimmed(minimal))


@pytest.mark.parametrize("seed", range(10))
def test_weightless_cycles_are_determinized(seed):
    graph = random_acceptor(seed)
    graph.costs[:] = 0
    result = within_budget(determinized, graph)
    assert is_deterministic(result)
    assert best_costs(result, 5) == best_costs(graph, 5)


def test_determinization_outgrows_its_first_buffers():
    assert within_budget(determinized, nth_from_last(11)).num_states == 2**11
    fan = [(0, 1 + i, 1 + i % 7, i / 4) for i in range(300)]
    fan += [(1 + i, 301, 1 + i % 11, 0.0) for i in range(300)]
    graph = from_arcs(fan[::-1], {301: 0.0})
    assert best_costs(within_budget(determinized, graph), 2) == best_costs(graph, 2)


@pytest.mark.parametrize(("difference", "states"), [(1e-5, 1), (2e-3, 2)])
def test_only_rounding_errors_count_as_equal(difference, states):
    arcs = [(0, 1, 1, 0.0), (0, 2, 1, 1.0), (0, 1, 2, 0.0), (0, 2, 2, 1.0 + difference)]
    subsets = from_arcs([*arcs, (1, 3, 1, 0.0), (2, 3, 2, 0.0)], {3: 0.0})
    assert within_budget(determinized, subsets).num_states == 2 + states
    arcs = [(0, 1, 1, 0.0), (0, 2, 2, 0.0), (1, 3, 1, 0.0), (1, 3, 2, 1.0), (2, 3, 1, 0.0)]
    futures = from_arcs([*arcs, (2, 3, 2, 1.0 + difference)], {3: 0.0})
    assert within_budget(minimized_acyclic, futures).num_states == 2 + states


@pytest.mark.parametrize("seed", range(20))
def test_composition_has_a_path_for_each_pair(seed):
    graph, other = random_acceptor(seed, 4, 9), random_acceptor(100 + seed, 5, 20)
    partners = {}
    for labels, cost in paths(other, 4):
        partners.setdefault(labels, []).append(cost)
    expected = [
        (labels, cost + more)
        for labels, cost in paths(graph, 4)
        for more in partners.get(labels, [])
    ]
    result = within_budget(composed, graph, sorted_by_label(other))
    assert sorted(paths(result, 4)) == sorted(expected)


def test_composition_outgrows_its_first_buffers():
    graph = from_arcs([(0, 1, 1, 0.0), (0, 1, 2, 1.0), (1, 2, 3, 0.0)], {2: 0.0})
    arcs = [(0, 1 + i, 1 + i % 3, float(i)) for i in range(3000)]
    other = from_arcs([*arcs, *((1 + i, 0, 3, 0.0) for i in range(3000))], {0: 0.0})
    expected = [((1 + i % 3, 3), i + i % 3) for i in range(3000) if i % 3 < 2]
    result = within_budget(composed, graph, sorted_by_label(other))
    assert sorted(paths(result, 2)) == sorted(expected)


@pytest.mark.parametrize("seed", range(20))
def test_epsilons_go_and_best_costs_stay(seed):
    graph = random_acceptor(seed, 7, 18)
    graph.labels[(graph.labels != 1) & (graph.sources() < graph.targets)] = 0
    result = within_budget(without_epsilons, graph)
    assert result.labels.all()
    assert len({arc[:3] for arc in result.to_arcs()}) == result.num_arcs
    assert best_costs(result, 3) == best_costs(graph, 3)


def test_a_cycle_of_epsilons_is_left_once_it_gains_nothing():
    arcs = [(0, 1, 0, 3.0), (0, 2, 0, 0.0), (2, 1, 0, 1.0), (1, 0, 0, 0.0), (1, 3, 5, 0.5)]
    result = within_budget(without_epsilons, from_arcs(arcs, {3: 0.0}))
    assert paths(result, 2) == [((5,), 1.5)]


@pytest.mark.parametrize(
    ("operation", "graphs"),
    [
        (determinized, [nth_from_last(60)]),
        (composed, [nth_from_last(900), sorted_by_label(random_acceptor(0, 100, 3000))]),
        (without_epsilons, [from_arcs([(0, 1, 0, -1.0), (1, 0, 0, 0.0)], {1: 0.0})]),
    ],
)
def test_work_stops_at_the_budget(operation, graphs):
    budget = new_budget(5000)
    assert operation(*graphs, budget).equals(EMPTY)
    assert -200 < budget[0] < 0


def test_graphs_without_paths_pass_through():
    graph = random_timed(0)
    blocked = graph._replace(costs=np.full_like(graph.costs, np.inf))
    assert paths(within_budget(determinized, blocked), 5) == []
    assert within_budget(minimized_acyclic, blocked).equals(EMPTY)
    for operation in (determinized, minimized_acyclic, without_epsilons):
        assert within_budget(operation, EMPTY).equals(EMPTY)
    assert within_budget(composed, EMPTY, graph).equals(EMPTY)
    assert within_budget(composed, graph, EMPTY).equals(EMPTY)
