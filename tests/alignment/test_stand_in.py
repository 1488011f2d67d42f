"""The stand-in for a tree, against Kaldi's programs and through the chain stages."""

import dataclasses
import itertools

import numpy as np
import pytest

from decoding_graphs import costs_of_paths
from egsmith.alignment.aligner import Aligner
from egsmith.alignment.options import AlignOptions
from egsmith.alignment.stand_in import StandIn
from egsmith.errors import DataError
from egsmith.examples.chain.denominator import make_denominator
from egsmith.examples.chain.options import PhoneLmOptions, SupervisionOptions
from egsmith.examples.chain.phone_lm import estimate_phone_lm
from egsmith.examples.chain.supervision import SupervisionBuilder
from egsmith.fst.codec import FST
from egsmith.hmm.phones import phone_bounds, phone_sequence
from egsmith.hmm.topology import HmmState
from egsmith.hmm.transition_model import TRANSITION_MODEL, TransitionModel
from egsmith.hmm.tree import TREE, check_tree
from egsmith.io.codec import read_object, write_object
from egsmith.lattice.phone_alignment import PhoneAligner
from trees import TOPOLOGIES, RandomSystem

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_each_transition_keeps_its_pdf_and_its_share(topology):
    model = RandomSystem(0, topology, (3, 1)).model
    stand_in, ids = StandIn(model), np.arange(1, model.num_transition_ids + 1, dtype=np.int32)
    check_tree(stand_in.tree, stand_in.transitions)
    new, new_ids = stand_in.transitions, stand_in.alignment(ids)
    assert new.num_pdfs == model.num_pdfs
    assert np.array_equal(new.pdfs[new_ids], model.pdfs[ids])
    assert np.array_equal(phone_bounds(new)[2][new_ids], phone_bounds(model)[2][ids])
    shares = np.bincount(new_ids, np.exp(model.log_probs[ids]))
    assert np.exp(new.log_probs[1:]) == pytest.approx(shares[1:], rel=1e-5)
    if topology == "chain":
        assert np.array_equal(new_ids, ids)
    names = dict(line.split() for line in stand_in.phone_names().splitlines())
    assert list(names.values()) == [str(number) for number in range(len(model.tuples) + 1)]


def test_the_chain_stages_and_kaldi_take_it(kaldi, system, tmp_path):
    graph, model, stand_in = system.graphs["HCLr"], system.transitions, StandIn(system.transitions)
    output = np.random.default_rng(0).normal(size=(9, model.num_pdfs)).astype(np.float32)
    aligned = Aligner(graph.words, model, AlignOptions(lattice_beam=0)).align(
        graph.labels("be a"), output
    )
    ids, pair = stand_in.alignment(aligned.best_path), (stand_in.tree, stand_in.transitions)
    phones = phone_sequence(stand_in.transitions, ids)
    phone_lm = estimate_phone_lm([phones], PhoneLmOptions())
    write_object(tmp_path / "tree", TREE, stand_in.tree)
    write_object(tmp_path / "model", TRANSITION_MODEL, stand_in.transitions)
    write_object(tmp_path / "lm", FST, phone_lm)
    (tmp_path / "ali").write_text(f"one {' '.join(map(str, ids))}\n")
    (tmp_path / "phones.txt").write_text(stand_in.phone_names())
    printed = kaldi(
        "set -e; ali-to-pdf model ark:ali ark,t:-; ali-to-phones model ark:ali ark,t:-; "
        "chain-make-den-fst tree model lm den normalization; show-transitions phones.txt model > s",
        cwd=tmp_path,
    ).stdout
    their_pdfs, their_phones = ([*map(int, line.split()[1:])] for line in printed.splitlines())
    assert their_pdfs == model.pdfs[aligned.best_path].tolist()
    assert their_phones == phones.tolist()

    # Supervisions have self-loops in the usual order, whichever the lattice had.
    is_loop = phone_bounds(model)[2][aligned.best_path]
    states = phone_bounds(model)[0].steps[aligned.best_path, 2]
    runs = itertools.groupby(zip(states, is_loop, their_pdfs, strict=True), lambda step: step[0])
    in_order = tuple(pdf + 1 for _, run in runs for _, _, pdf in sorted(run))
    options = SupervisionOptions(left_tolerance=0, right_tolerance=0)
    phone_lattice = PhoneAligner(pair[1]).phone_lattice(stand_in.lattice(aligned.lattice))
    (numerator,) = SupervisionBuilder(*pair, options).from_lattice(phone_lattice).graphs
    assert set(costs_of_paths(numerator, numerator.labels, 9)) == {in_order}
    ours, theirs = make_denominator(*pair, phone_lm), read_object(tmp_path / "den", FST)
    allowed = costs_of_paths(ours, ours.labels, 9)
    assert in_order in allowed
    assert allowed.keys() == costs_of_paths(theirs, theirs.labels, 9).keys()


def test_a_state_that_is_never_left_is_refused():
    model = RandomSystem(0, "chain", (1, 0)).model
    trap = (HmmState(0, 1, ((0, 0.5), (0, 0.5))), HmmState(-1, -1, ()))
    topology = dataclasses.replace(model.topology, entries=(trap, trap))
    with pytest.raises(DataError, match="state 0 of phone 1 is never left"):
        StandIn(TransitionModel(topology, model.tuples, model.log_probs))
