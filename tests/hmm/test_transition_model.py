import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.hmm.transition_model import TRANSITION_MODEL, read_transition_model
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.tables import read_table
from support import assert_survives_damage

CHAIN_TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> 1 2 3 </ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>
<State> 1 </State> </TopologyEntry> </Topology>"""


@pytest.fixture
def tuples_model(kaldi, tmp_path):
    """An nnet3 model whose self-loops have pdfs of their own."""
    (tmp_path / "topo").write_text(CHAIN_TOPOLOGY)
    (tmp_path / "config").write_text(
        "input-node name=input dim=4\n"
        "component name=a type=AffineComponent input-dim=4 output-dim=6\n"
        "component-node name=a component=a input=input\noutput-node name=output input=a\n"
    )
    kaldi(
        "gmm-init-mono topo 4 gmm.mdl tree && nnet3-init config raw &&"
        "nnet3-am-init gmm.mdl raw final.mdl",
        cwd=tmp_path,
    )
    return tmp_path / "final.mdl"


def assert_agrees_with_kaldi(kaldi, path):
    model = read_transition_model(path)
    ids = np.arange(1, model.num_transition_ids + 1)
    record = b"all " + INT_VECTOR.encode(ids)
    pdfs = kaldi(f"ali-to-pdf {path} ark:- ark,t:-", input=record).stdout.split()[1:]
    assert model.to_pdfs(ids).tolist() == list(map(int, pdfs))
    for binary in (True, False):
        theirs = kaldi(f"copy-transition-model --binary={binary} {path} -").stdout
        assert TRANSITION_MODEL.encode(model, binary=binary) == theirs
        assert TRANSITION_MODEL.decode(theirs).numbers_like(model)


@pytest.mark.parametrize("folder", ["nnet2", "tri1_ali"])
def test_triples(kaldi, an4, folder):
    assert_agrees_with_kaldi(kaldi, an4 / "exp" / folder / "final.mdl")


def test_tuples(kaldi, tuples_model):
    assert b"<Tuples>" in tuples_model.read_bytes()
    assert_agrees_with_kaldi(kaldi, tuples_model)


def test_phones(kaldi, an4):
    model = read_transition_model(an4 / "exp/nnet2/final.mdl")
    table = "ark:gunzip -c exp/nnet2_ali/ali.1.gz |"
    theirs = f"ark:ali-to-phones --per-frame exp/nnet2/final.mdl '{table}' ark:- |"
    pairs = zip(*(read_table(name, INT_VECTOR, root=an4) for name in (table, theirs)), strict=True)
    for (_, alignment), (_, phones) in pairs:
        np.testing.assert_array_equal(model.phones[alignment], phones)


@pytest.mark.parametrize("transition_id", [0, 7])
def test_foreign_ids_are_named(tuples_model, transition_id):
    with pytest.raises(DataError, match=f"transition-id {transition_id}, .* 1 to 6"):
        read_transition_model(tuples_model).to_pdfs(np.array([1, transition_id]))


def test_damage(tuples_model):
    assert_survives_damage(TRANSITION_MODEL, read_transition_model(tuples_model))
