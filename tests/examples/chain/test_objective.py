import itertools
import math

import numpy as np
import pytest

from chain_objectives import identity_network, kaldi_objective
from chain_systems import kaldi_chain_examples
from egsmith.errors import DataError, OptionError
from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.chain.example import ChainExample, Supervision
from egsmith.examples.chain.initial import initial_probabilities
from egsmith.examples.chain.objective import Denominator, numerator_total
from egsmith.examples.nnet3.example import NnetIo
from egsmith.fst.acceptor import EPSILON, from_arcs
from egsmith.fst.codec import FST
from egsmith.io.codec import read_object
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from graphs import connected_acceptor, paths, random_acceptor

pytestmark = pytest.mark.kernels

FRAMES, PDFS = 4, 3
LOOP = from_arcs([(0, 0, 1, 0.0), (0, 0, 3, 1.0)], {0: 0.0})


def random_outputs(seed, frames=FRAMES):
    return np.random.default_rng(seed).normal(size=(frames, PDFS))


def total_by_enumeration(graph, outputs):
    scores = [
        sum(row[label - 1] for row, label in zip(outputs, labels, strict=True)) - cost
        for labels, cost in paths(graph, len(outputs))
        if len(labels) == len(outputs)
    ]
    return np.logaddexp.reduce(scores, initial=-np.inf)


def unconstrained(*graphs):
    return Supervision(graphs, FRAMES, PDFS, is_constrained=False, num_sequences=len(graphs))


def test_the_numerator_sums_all_paths_of_its_length():
    for seed in range(40):
        graph = random_acceptor(seed)
        # Epsilons that lead to lower states form no cycle.
        is_epsilon = (graph.targets < graph.sources()) & (graph.labels == 1)
        graph.labels[is_epsilon] = EPSILON
        outputs = random_outputs(seed) * 10 ** (seed % 4)
        expected = total_by_enumeration(graph, outputs)
        assert numerator_total(unconstrained(graph), outputs) == pytest.approx(expected)


def test_sequences_follow_one_another():
    other, outputs = from_arcs([(0, 0, 2, 0.5)], {0: 0.0}), random_outputs(0, 2 * FRAMES)
    first, second = np.split(outputs, 2)
    expected = total_by_enumeration(LOOP, first) + total_by_enumeration(other, second)
    assert numerator_total(unconstrained(LOOP, other), outputs) == pytest.approx(expected)


def test_the_denominator_starts_and_ends_anywhere():
    for seed in range(10):
        graph, outputs = connected_acceptor(seed), random_outputs(seed)
        free = graph._replace(finals=np.zeros_like(graph.finals))
        expected = sum(
            probability * math.exp(total_by_enumeration(free._replace(start=state), outputs))
            for state, probability in enumerate(initial_probabilities(graph))
        )
        assert Denominator(graph).total(outputs) == pytest.approx(math.log(expected))


def test_the_denominator_limits_its_outputs():
    assert Denominator(from_arcs([(0, 0, 1, 0.0)], {})).total([[1e4], [-50], [99]]) == 30


def test_initial_probabilities_are_the_mean_of_100_frames():
    graph = from_arcs([(0, 1, 1, 2.0), (1, 2, 1, 0.0), (2, 1, 1, 0.0)], {1: 0.0})
    np.testing.assert_allclose(initial_probabilities(graph), [0.01, 0.5, 0.49])


@pytest.mark.parametrize(
    ("supervision", "outputs", "message"),
    [
        (unconstrained(LOOP), np.zeros((5, PDFS)), "5 x 3, but the supervision has 4 frames"),
        (unconstrained(LOOP), np.zeros((FRAMES, 2)), "4 x 2, but .* 3 pdfs"),
        (unconstrained(LOOP), np.zeros(FRAMES), "frames x pdfs"),
        (unconstrained(LOOP), np.full((FRAMES, PDFS), np.nan), "NaN"),
        (unconstrained(from_arcs([(0, 0, 0, 0)], {0: 0})), random_outputs(0), "cycle of epsilons"),
    ],
)
def test_a_numerator_that_does_not_fit_is_refused(supervision, outputs, message):
    with pytest.raises(DataError, match=message):
        numerator_total(supervision, outputs)


def test_a_denominator_that_does_not_fit_is_refused():
    with pytest.raises(DataError, match=r"pdf 2, but .* 2 columns"):
        Denominator(LOOP).total(np.zeros((FRAMES, 2)))
    with pytest.raises(OptionError, match="leak"):
        Denominator(LOOP).total(random_outputs(0), leak=1)
    for arcs, message in [([], "no arcs"), ([(0, 0, 0, 0)], "epsilon"), ([(0, 1, 1, 0)], "100")]:
        with pytest.raises(DataError, match=message):
            Denominator(from_arcs(arcs, {1: 0.0}))


@pytest.mark.parametrize(("constrained", "leak"), [(True, 0.1), (False, 0.1), (True, 1e-5)])
def test_the_objective_is_kaldis(kaldi, demo_chain, tmp_path, constrained, leak):
    path = demo_chain.root / demo_chain.graphs / "den.fst"
    denominator = Denominator(read_object(path, FST))
    archive = kaldi_chain_examples(kaldi, demo_chain, tmp_path / "all", constrained=constrained)
    rng = np.random.default_rng(0)
    total = frames = 0
    with TableWriter(f"ark:{tmp_path}/some", CHAIN_EXAMPLE) as writer:
        for key, example in itertools.islice(read_table(f"ark:{archive}", CHAIN_EXAMPLE), 8):
            (output,) = example.outputs
            supervision = output.supervision
            shape = (supervision.frames_per_sequence, supervision.label_dim)
            outputs = rng.normal(scale=2, size=shape).astype(np.float32)
            total += numerator_total(supervision, outputs) - denominator.total(outputs, leak=leak)
            frames += len(outputs)
            inputs = (NnetIo("input", output.indexes, outputs),)
            writer.write(key, ChainExample(inputs, example.outputs))
    network = identity_network(kaldi, tmp_path / "identity", supervision.label_dim)
    expected = kaldi_objective(kaldi, network, path, f"ark:{tmp_path}/some", leak=leak)
    assert (total / frames, frames) == pytest.approx(expected, abs=2e-5)
