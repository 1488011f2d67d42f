import os

import numpy as np
import pytest

from egsmith.examples.chain.objective import Denominator
from egsmith.fst.codec import FST
from egsmith.hmm.tree import TREE
from egsmith.io.codec import read_object
from support import PLAIN_CPU, egsmith, egsmith_process, refusal

PHONES = "ark:ali-to-phones final.mdl 'ark:gunzip -c ali.*.gz |' ark:- |"


def model_files(system):
    return [system.root / system.graphs / name for name in ("tree", "0.trans_mdl")]


def test_the_phone_model_of_an4_is_kaldis(kaldi, an4_chain):
    flags = ["--num-extra-lm-states=200", "--binary=false"]
    done = egsmith("chain-est-phone-lm", *flags, PHONES, "-", cwd=an4_chain.root / an4_chain.tree)
    expected = read_object(an4_chain.root / an4_chain.graphs / "phone_lm.fst", FST)
    assert FST.decode(done.stdout).equals(expected)


def test_each_command_works_with_kaldis_other_one(kaldi, demo_chain, tmp_path):
    tree, model = model_files(demo_chain)
    folder = demo_chain.root / demo_chain.tree
    ours = egsmith("chain-est-phone-lm", PHONES, "-", cwd=folder).stdout
    theirs = kaldi(f'chain-est-phone-lm "{PHONES}" -', cwd=folder).stdout
    kaldi(f"chain-make-den-fst {tree} {model} - den1 norm1", input=ours, cwd=tmp_path)
    egsmith("chain-make-den-fst", tree, model, "-", "den2", "norm2", input=theirs, cwd=tmp_path)
    outputs = np.random.default_rng(0).normal(size=(100, read_object(tree, TREE).num_pdfs))
    for name in ("den", "norm"):
        graphs = [read_object(tmp_path / f"{name}{i}", FST) for i in (1, 2)]
        one, other = (Denominator(graph).total(outputs) / len(outputs) for graph in graphs)
        assert one == pytest.approx(other, abs=1e-3)


@pytest.mark.slow
def test_the_bytes_do_not_depend_on_the_cpus_features(demo_chain):
    inputs = [*model_files(demo_chain), demo_chain.root / demo_chain.graphs / "phone_lm.fst"]
    plain = os.environ | PLAIN_CPU
    arguments = ["chain-make-den-fst", *inputs, "-", "-"]
    assert egsmith_process(*arguments, env=plain).stdout == egsmith(*arguments).stdout


def test_pdfs_that_no_sentence_has_are_reported(demo_chain, tmp_path):
    phone_lm = egsmith("chain-est-phone-lm", "ark:-", "-", input=b"a 1 2\n").stdout
    arguments = [*model_files(demo_chain), "-", "den", "norm"]
    done = egsmith("chain-make-den-fst", *arguments, input=phone_lm, cwd=tmp_path)
    assert "pdfs are not in the denominator graph" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [(b"", "no phones"), (b"a \n", "no phones"), (b"a 1\nb 2 0\n", "utterance b: has the phone 0")],
)
def test_bad_phones_leave_no_model(tmp_path, text, message):
    assert message in refusal("chain-est-phone-lm", "ark:-", tmp_path / "lm", input=text)
    assert not (tmp_path / "lm").exists()


def test_a_phone_that_the_model_lacks_leaves_no_graph(demo_chain, tmp_path):
    egsmith("chain-est-phone-lm", "ark:-", "lm", input=b"a 1 500\n", cwd=tmp_path)
    line = refusal("chain-make-den-fst", *model_files(demo_chain), "lm", "d", "n", cwd=tmp_path)
    assert "lm: the phone model: has the phone 500" in line
    assert [path.name for path in tmp_path.iterdir()] == ["lm"]


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (("old", "missing/new"), "missing/new: cannot be written"),
        (("missing/new", "old"), "missing/new: cannot be written"),
        (("new", "| cat > /dev/null; exit 3"), "status 3"),
    ],
)
def test_neither_graph_appears_if_one_cannot_be_written(demo_chain, tmp_path, outputs, message):
    (tmp_path / "old").write_bytes(b"before")
    inputs = [*model_files(demo_chain), demo_chain.root / demo_chain.graphs / "phone_lm.fst"]
    assert message in refusal("chain-make-den-fst", *inputs, *outputs, cwd=tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old": b"before"}


def test_a_model_of_another_tree_is_refused(demo_chain, tmp_path):
    tree, _ = model_files(demo_chain)
    model = demo_chain.root / demo_chain.lattices / "final.mdl"
    phone_lm = tree.with_name("phone_lm.fst")
    line = refusal("chain-make-den-fst", tree, model, phone_lm, "d", "n", cwd=tmp_path)
    assert f"{tree} and {model}: " in line
