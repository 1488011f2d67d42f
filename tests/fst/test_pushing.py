import numpy as np
import pytest

from egsmith.fst.acceptor import from_arcs
from egsmith.fst.pushing import pushed
from graphs import connected_acceptor, paths

pytestmark = pytest.mark.kernels


def state_totals(graph):
    of_arcs = np.bincount(graph.sources(), np.exp(-graph.costs), graph.num_states)
    return of_arcs + np.exp(-graph.finals)


@pytest.mark.parametrize("seed", range(10))
def test_paths_keep_their_costs_and_states_sum_alike(seed):
    graph = connected_acceptor(seed)
    result = pushed(graph)
    before, after = ([cost for _, cost in paths(one, 4)] for one in (graph, result))
    assert before
    assert after == pytest.approx(before, abs=1e-5)
    assert np.ptp(np.log(state_totals(result))) < 2e-5


def test_a_periodic_graph_settles():
    graph = from_arcs([(0, 1, 1, 3.0), (1, 2, 1, 0.0)], {2: 0.0})
    np.testing.assert_allclose(state_totals(pushed(graph)), np.exp(-1), rtol=1e-4)
