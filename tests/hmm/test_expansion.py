import math

import numpy as np
import pytest

from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.fst.acceptor import checked, from_arcs, trimmed
from egsmith.hmm import expansion
from egsmith.hmm.expansion import HmmExpansion
from egsmith.hmm.moves import list_moves
from egsmith.hmm.topology import HmmState, Topology
from egsmith.hmm.transition_model import TransitionModel
from egsmith.hmm.tree import TREE
from graphs import best_costs, random_acceptor
from trees import CONTEXTS, PHONES, TOPOLOGIES, RandomSystem, assert_same_costs

pytestmark = pytest.mark.kernels

LOOP = from_arcs([(0, 0, phone, 1.0) for phone in PHONES], {0: 0.5})


def expander(system):
    return HmmExpansion(system.tree, system.model)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("context", CONTEXTS)
def test_graphs_with_cycles_expand_as_each_of_their_paths_does(topology, context):
    system = RandomSystem(3, topology, context)
    longest = 6 if topology == "three states" else 4
    compared = 0
    for seed in range(3):
        graph = random_acceptor(seed, states=3, arcs=6)
        graph = graph._replace(labels=np.take(PHONES, graph.labels - 1))
        expected = {}
        for phones, cost in best_costs(graph, 2 if longest == 6 else 4).items():
            for ids, more in system.alignments(phones, longest):
                expected[ids] = min(expected.get(ids, math.inf), cost + more)
        expanded = checked(expander(system).expand(graph, weighted=True))
        assert expanded.labels.all()
        assert expanded.targets.all()
        assert_same_costs(best_costs(expanded, longest), expected)
        compared += len(expected)
    assert compared > 10


def test_without_weights_only_the_phones_cost():
    system = RandomSystem(3, "no pdf", (3, 1))
    graph = from_arcs([(0, 1, 1, 0.25), (1, 2, 2, 1.0)], {2: 2.0})
    costs = best_costs(expander(system).expand(graph, weighted=False), 5)
    assert set(costs.values()) == {3.25}


def test_contexts_that_the_tree_does_not_tell_apart_share_states():
    system = RandomSystem(0, "chain", (1, 0))
    wide = TREE.decode(system.text.replace("1 0 ToPdf TE 0", "2 1 ToPdf TE 1").encode())
    graph = HmmExpansion(wide, system.model).expand(LOOP, weighted=True)
    assert (graph.num_states, graph.num_arcs) == (4, 15)


def test_a_graph_without_states_stays_so():
    empty = trimmed(from_arcs([], {}))
    assert expander(RandomSystem(0, "chain", (3, 1))).expand(empty, weighted=True).num_states == 0


@pytest.mark.parametrize(
    ("phone", "cause"),
    [(3, "phone 3, .* model's 3, from 1 to 4"), (2**31 - 1, "phone 2147483647"), (0, "epsilon")],
)
def test_a_phone_without_an_hmm_is_named(phone, cause):
    graph = from_arcs([(0, 1, 1, 0.0), (1, 2, phone, 0.0)], {2: 0.0})
    with pytest.raises(DataError, match=cause):
        expander(RandomSystem(0, "chain", (2, 1))).expand(graph, weighted=False)


def test_a_context_without_a_pdf_is_named():
    text = b"ContextDependency 2 1 ToPdf TE 0 2 ( CE 0 CE 0 ) EndContextDependency "
    topology = RandomSystem(0, "chain", (1, 0)).topology
    tuples = np.array([(phone, 0, 0, 0) for phone in PHONES], np.int32)
    model = TransitionModel(topology, tuples, np.zeros(7, np.float32))
    with pytest.raises(DataError, match="no pdf for the phones 2 1"):
        HmmExpansion(TREE.decode(text), model).expand(LOOP, weighted=False)


def test_a_probability_must_be_a_number():
    system = RandomSystem(0, "chain", (1, 0))
    system.model.log_probs[2] = np.nan
    with pytest.raises(DataError, match="NaN"):
        expander(system).expand(LOOP, weighted=True)


@pytest.mark.parametrize(
    ("states", "cause"),
    [
        ([(0, [(0, 1.0)])], "must end in a further state"),
        ([(0, [(2, 1.0)]), (-1, [])], "state 0 of 2 leads to state 2"),
        ([(0, [(1, 0.0)]), (-1, [])], "with the probability 0"),
        ([(0, [(1, 0.5), (1, 0.5)]), (-1, [])], "two transitions to one state"),
        ([(-1, [(1, 1.0)]), (-1, [])], "may not lead to the last state"),
    ],
)
def test_hmms_that_kaldi_refuses_are_refused(states, cause):
    entry = tuple(HmmState(pdf_class, pdf_class, tuple(to)) for pdf_class, to in states)
    with pytest.raises(DataError, match=f"entry 1 of the topology: .*{cause}"):
        list_moves(Topology((entry,), {1: 0}))


def test_the_limit_on_arcs_is_exact(monkeypatch):
    hmms = expander(RandomSystem(0, "three states", (3, 1)))
    whole = hmms.expand(LOOP, weighted=True)
    monkeypatch.setattr(expansion, "MAX_ARCS", whole.num_arcs)
    assert hmms.expand(LOOP, weighted=True).equals(whole)
    for limit in (*range(0, whole.num_arcs, 7), whole.num_arcs - 1):
        monkeypatch.setattr(expansion, "MAX_ARCS", limit)
        with pytest.raises(UnusableUtteranceError, match=f"limit of {limit} arcs"):
            hmms.expand(LOOP, weighted=True)
