import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.hmm.phones import phone_sequence
from egsmith.hmm.topology import NO_PDF, HmmState, Topology
from egsmith.hmm.transition_model import TransitionModel, read_transition_model
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.tables import read_table
from hmm_lattices import mixed_model, random_phone, transitions

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("reorder", [False, True])
def test_the_phones_that_were_said_come_back(reorder):
    rng = np.random.default_rng(0)
    for _ in range(200):
        said = [random_phone(rng, reorder) for _ in range(rng.integers(6))]
        alignment = np.array([one for _, ids in said for one in ids], np.int32)
        assert phone_sequence(mixed_model(), alignment).tolist() == [phone for phone, _ in said]


def test_a_phone_that_is_cut_short_counts():
    alignment = [transitions()[3, 0, 0, 1], transitions()[2, 0, 0, 1]]
    assert phone_sequence(mixed_model(), alignment).tolist() == [3, 2]


def test_a_phone_may_end_through_a_state_without_a_pdf():
    emitting = HmmState(0, 0, ((0, 0.5), (1, 0.5)))
    entry = (emitting, HmmState(NO_PDF, NO_PDF, ((2, 1.0),)), HmmState(NO_PDF, NO_PDF, ()))
    tuples = np.array([[1, 0, 0, 0]], np.int32)
    model = TransitionModel(Topology((entry,), {1: 0}), tuples, np.zeros(3, np.float32))
    assert phone_sequence(model, [1, 2, 2, 1, 2]).tolist() == [1, 1, 1]


@pytest.mark.parametrize("alignment", [[0], [10_000], [-1], [transitions()[2, 1, 0, 2]]])
def test_an_alignment_of_another_model_is_refused(alignment):
    with pytest.raises(DataError, match=f"frame 0 has the transition-id {alignment[0]}"):
        phone_sequence(mixed_model(), alignment)


@pytest.mark.parametrize("directory", ["chain_tree", "tri3_ali"])
def test_an4_gives_kaldis_phones(kaldi, an4, directory):
    model, alignments = (an4 / "exp" / directory / name for name in ("final.mdl", "ali.1.gz"))
    specifier = f"ark:gunzip -c {alignments} |"
    lines = kaldi(f"ali-to-phones {model} '{specifier}' ark,t:-").stdout.decode().splitlines()
    model = read_transition_model(model)
    ours = [
        [key, *map(str, phone_sequence(model, alignment))]
        for key, alignment in read_table(specifier, INT_VECTOR)
    ]
    assert ours == [line.split() for line in lines]
