import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.fst.acceptor import checked, from_arcs, trimmed
from graphs import paths, random_acceptor

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("seed", range(30))
def test_trimming_keeps_the_paths_and_only_their_states(seed):
    graph = random_acceptor(seed, arcs=8)
    ours = checked(trimmed(graph))
    assert sorted(paths(ours, 6)) == sorted(paths(graph, 6))
    assert all(paths(ours._replace(start=state), 6) for state in range(ours.num_states))
    first_seen = list(dict.fromkeys([0, *ours.targets.tolist()]))
    assert first_seen == list(range(max(ours.num_states, 1)))


def test_arcs_keep_their_order_within_a_state():
    arcs = [(1, 2, 7, 0.5), (0, 1, 9, 1.0), (1, 0, 3, 0.0)]
    assert from_arcs(arcs, {2: 0.25}).to_arcs() == [arcs[1], arcs[0], arcs[2]]


@pytest.mark.parametrize(
    "change",
    [
        {"start": 2},
        {"targets": [2]},
        {"labels": [-1]},
        {"bounds": [0, 2, 1]},
        {"costs": [np.nan]},
        {"finals": [0.0]},
    ],
)
def test_a_graph_that_kernels_could_not_trust_is_refused(change):
    with pytest.raises(DataError, match="graph"):
        checked(from_arcs([(0, 1, 1, 0.0)], {1: 0.0})._replace(**change))
