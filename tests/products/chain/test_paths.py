"""The shortcuts of the verification, against the dense computations that they stand for."""

import numpy as np
import pytest

from egsmith.examples.chain.lengths import some_path_fits
from egsmith.examples.chain.objective import OUTPUT_LIMIT, Denominator
from egsmith.fst.acceptor import from_arcs
from egsmith.fst.codec import FST
from egsmith.io.codec import read_object
from egsmith.products.chain.paths import PathScorer

pytestmark = pytest.mark.kernels


@pytest.fixture(scope="module")
def denominator(demo_chain):
    return read_object(demo_chain.root / demo_chain.graphs / "den.fst", FST)


def random_walk(graph, frames, rng):
    pdfs, state = [], rng.integers(graph.num_states)
    for _ in range(frames):
        arc = rng.integers(graph.bounds[state], graph.bounds[state + 1])
        pdfs.append(graph.labels[arc] - 1)
        state = graph.targets[arc]
    return np.array(pdfs, np.int32)


def test_the_total_of_some_pdfs_is_that_on_outputs_which_permit_no_others(denominator):
    scorer, dense, rng = PathScorer(denominator), Denominator(denominator), np.random.default_rng(0)
    for frames in (1, 2, 7, 50, 400):
        pdfs = random_walk(denominator, frames, rng)
        outputs = np.full((frames, scorer.least_pdfs), -OUTPUT_LIMIT)
        outputs[np.arange(frames), pdfs] = OUTPUT_LIMIT
        expected = dense.total(outputs) - OUTPUT_LIMIT * frames
        assert scorer.log_total(pdfs) == pytest.approx(expected, abs=1e-6)


def test_pdfs_that_no_path_has_get_no_total(denominator):
    scorer = PathScorer(denominator)
    pdfs = np.random.default_rng(0).integers(scorer.least_pdfs, size=50, dtype=np.int32)
    assert scorer.log_total(pdfs) == -np.inf


def test_a_path_fits_exactly_the_lengths_that_powers_of_the_graph_reach():
    rng, answers = np.random.default_rng(0), []
    for _ in range(300):
        states = int(rng.integers(1, 7))
        ends = rng.integers(states, size=(rng.integers(1, 10), 2)).tolist()
        arcs = [(source, target, 1, rng.choice([0, 0, 0, np.inf])) for source, target in ends]
        graph, reached = from_arcs(arcs, {states - 1: 0.0}), {0}
        for frames in range(1, 9):
            reached = {to for source, to, _, cost in arcs if source in reached and cost == 0}
            answers.append(some_path_fits(graph, frames))
            assert answers[-1] == (states - 1 in reached)
    assert 0.2 < np.mean(answers) < 0.8
