import pytest

from egsmith.fst.acceptor import EPSILON, from_arcs
from egsmith.fst.compaction import compacted
from graphs import best_costs, connected_acceptor, paths

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("seed", range(20))
def test_each_sequence_keeps_its_best_cost_up_to_rounding(seed):
    graph = connected_acceptor(seed)
    result = compacted(graph)
    assert EPSILON not in result.labels
    assert result.num_states <= graph.num_states + 1
    assert best_costs(result, 4) == pytest.approx(best_costs(graph, 4), abs=0.1)


def test_states_merge_by_their_past_and_by_their_future():
    same_past = [(0, 1, 1, 0.5), (0, 2, 1, 2.0), (1, 3, 2, 0.0), (2, 4, 3, 0.0)]
    same_future = [(3, 5, 4, 1.0), (4, 5, 4, 3.0)]
    result = compacted(from_arcs(same_past + same_future, {5: 0.0}))
    assert (result.num_states, result.num_arcs) == (4, 4)


def test_only_the_cheapest_of_arcs_that_become_parallel_stays():
    arcs = [(0, 1, 1, 1.0), (0, 2, 1, 2.0), (1, 3, 2, 0.0), (2, 3, 2, 0.0)]
    assert paths(compacted(from_arcs(arcs, {3: 0.0})), 2) == [((1, 2), pytest.approx(1, abs=0.05))]
