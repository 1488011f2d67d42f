import itertools

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.hmm.topology import Topology, write_topology
from egsmith.hmm.transition_model import TransitionModel, read_transition_model
from egsmith.hmm.tree import TREE, Tree, check_tree
from egsmith.io.codec import read_object
from egsmith.io.writer import Writer
from support import DEMO, assert_survives_damage
from trees import CONTEXTS, PHONES, TOPOLOGIES, RandomSystem

pytestmark = pytest.mark.kernels


def tree_of(body, context="1 0"):
    return TREE.decode(f"ContextDependency {context} ToPdf {body} EndContextDependency ".encode())


def model_with(system, tuples, topology=None):
    topology = topology or system.topology
    count = sum(len(topology.state(*row[:2]).transitions) for row in tuples)
    return TransitionModel(topology, np.array(tuples, np.int32), np.zeros(count + 1, np.float32))


@pytest.mark.parametrize("context", CONTEXTS[:-1])
def test_every_window_gets_its_pdf(context):
    system = RandomSystem(1, "three states", context)
    tree = TREE.decode(TREE.encode(system.tree))
    assert (tree.context_width, tree.central_position) == context
    assert tree.num_pdfs == system.num_pdfs
    for *window, pdf_class in itertools.product((0, 1, 3, 4, 9), repeat=context[0] + 1):
        assert tree.pdf(window, pdf_class) == system.pdf(window, pdf_class)


@pytest.mark.parametrize("name", ["chain", "chain_big", "tri3_ali"])
def test_real_trees_are_copied_as_kaldi_copies_them(kaldi, an4, name):
    path = an4 / "exp" / name / "tree"
    tree = read_object(path, TREE)
    text = kaldi(f"copy-tree --binary=false {path} -").stdout
    assert TREE.encode(tree, binary=False) == text
    assert TREE.encode(TREE.decode(text)) == path.read_bytes()
    assert kaldi(f"tree-info {path}").stdout.decode().split()[1::2] == [
        str(value) for value in (tree.num_pdfs, tree.context_width, tree.central_position)
    ]


@pytest.mark.parametrize("name", ["chain_tree", "tri3_ali"])
def test_pdfs_are_those_of_kaldis_alignments(kaldi, an4, name):
    folder = an4 / "exp" / name
    tree, model = read_object(folder / "tree", TREE), read_transition_model(folder / "final.mdl")
    inputs = f"{folder}/final.mdl 'ark:gunzip -c {folder}/ali.1.gz |' ark,t:-"
    tables = [f"ali-to-phones --write-lengths=true {inputs}", f"ali-to-pdf {inputs}"]
    lines = [kaldi(command).stdout.replace(b";", b"").splitlines()[:40] for command in tables]
    assert lines[0]
    for lengths, pdfs in zip(*lines, strict=True):
        phones, frames = np.array(lengths.split()[1:], int).reshape(-1, 2).T.tolist()
        padded = [0] * tree.central_position + phones + [0] * tree.context_width
        said = np.split(np.array(pdfs.split()[1:], int), np.cumsum(frames)[:-1])
        for place, phone in enumerate(phones):
            hmm = model.topology.entries[model.topology.entry_of_phone[phone]]
            classes = range(1 + max(state.self_loop_pdf_class for state in hmm))
            given = [tree.pdf(padded[place : place + tree.context_width], c) for c in classes]
            assert said[place][0] == given[0]
            assert set(said[place]) <= set(given)


def test_depth_is_no_limit():
    depth = 5000
    body = (
        "".join(f"SE -1 [ {n} ] {{ CE {n} " for n in range(depth)) + f"CE {depth} " + "} " * depth
    )
    tree = TREE.decode(TREE.encode(tree_of(body)))
    assert [tree.pdf([1], pdf_class) for pdf_class in (0, 4321, 9999)] == [0, 4321, depth]


def test_the_lengths_in_an_old_tree_are_passed_over():
    text = b"ContextDependency 1 0 ToLength TE 0 2 ( NULL CE 3 ) ToPdf CE 0 EndContextDependency"
    assert TREE.decode(text).num_pdfs == 1


@pytest.mark.parametrize(
    ("body", "context", "cause"),
    [
        ("CE 0", "2 2", "width 2 and the central position 2"),
        ("CE 0", "1000000 0", "width 1000000"),
        ("NULL", "1 0", "has 0 pdfs"),
        ("CE -2", "1 0", "has the pdf -2"),
        ("CE 2000000000", "1 0", "has 2000000001 pdfs"),
        ("SE 2 [ 1 ] { CE 0 CE 1 }", "2 1", "width 2 asks about position 2"),
        ("SE 0 [ 1 ] { CE 0 NULL }", "1 0", "lacks one of its answers"),
        ("TE 0 3 ( CE 0 CE 1 )", "1 0", "expected CE, SE, TE or NULL"),
        ("TE 0 1 ( CE 0 CE 1 )", "1 0", r"expected \)"),
    ],
)
def test_bad_trees_are_refused(body, context, cause):
    with pytest.raises(DataError, match=cause):
        tree_of(body, context)


def test_a_window_must_have_the_trees_width():
    with pytest.raises(DataError, match="takes 3 phones, not 2"):
        tree_of("CE 0", "3 1").pdf([1, 2], 0)


def outcome(data):
    try:
        tree = TREE.decode(data)
    except DataError as error:
        return str(error)
    return tree.num_pdfs, tree.packed.tolist(), TREE.encode(tree)


@pytest.mark.parametrize("context", CONTEXTS[:-1])
def test_the_kernel_reads_what_the_parser_reads(context, monkeypatch):
    sound = TREE.encode(RandomSystem(2, "three states", context).tree)
    assert "nodes" not in vars(TREE.decode(sound)), "the kernel gave up on a sound tree"
    rng, files = np.random.default_rng(0), [sound]
    for place in rng.integers(len(sound), size=100):
        byte = bytes([rng.choice([0, 1, 2, 32, 127, 255])])
        files += [sound[:place], sound[:place] + byte + sound[place + 1 :]]
    scanned = list(map(outcome, files))
    monkeypatch.setattr(Tree, "scanned", lambda *_: None)
    assert scanned == list(map(outcome, files))


def test_the_parser_survives_damage():
    system = RandomSystem(0, "chain", (3, 1))

    def use(tree):
        tree.pdf([2] * tree.context_width, 1)
        check_tree(tree, system.model)

    assert_survives_damage(TREE, system.tree, use)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("context", CONTEXTS[:-1])
def test_a_model_needs_each_tuple_of_its_tree(topology, context):
    system = RandomSystem(2, topology, context)
    check_tree(system.tree, system.model)
    last_pdf = system.num_pdfs - 1
    for row in system.rng.sample([row for row in system.tuples if last_pdf not in row[2:]], 2):
        others = [other for other in system.tuples if other != row]
        cause = rf"for state {row[1]} of phone {row[0]}, the tree gives pdfs? \(?{row[2]}\b"
        with pytest.raises(DataError, match=cause):
            check_tree(system.tree, model_with(system, others))


def test_a_model_may_not_have_what_its_tree_cannot_give():
    system = RandomSystem(2, "chain", (2, 1))
    foreign = system.tuples[-1][2]
    with pytest.raises(DataError, match=rf"phone 1, the model has pdfs \({foreign}, 0\), but the"):
        check_tree(system.tree, model_with(system, [(1, 0, foreign, 0), *system.tuples]))


def test_both_must_have_the_same_phones():
    system = RandomSystem(2, "chain", (2, 1))
    fewer = Topology(system.topology.entries, dict.fromkeys(PHONES[1:], 0))
    kept = [row for row in system.tuples if row[0] != 1]
    with pytest.raises(DataError, match=r"tree has the phone 1, .* model's 2, from 2 to 4"):
        check_tree(system.tree, model_with(system, kept, fewer))
    more = Topology(system.topology.entries, dict.fromkeys((*PHONES, 3), 0))
    tuples = [(phone, 0, 0, 0) for phone in (1, 2, 3, 4)]
    tree = tree_of("TE 0 5 ( NULL CE 0 CE 0 NULL CE 0 )")
    with pytest.raises(DataError, match="phone 3, the tree gives no pdf, but the model has pdf 0"):
        check_tree(tree, model_with(system, tuples, more))


def test_both_must_have_as_many_pdfs():
    tree = read_object(DEMO / "exp/chain/tree", TREE)
    model = read_transition_model(DEMO / "exp/tri_lats/final.mdl")
    with pytest.raises(
        DataError, match=f"{tree.num_pdfs} pdfs, but the model has {model.num_pdfs}"
    ):
        check_tree(tree, model)


def test_kaldis_tuples_for_leaves_that_no_window_reaches_are_accepted(kaldi, tmp_path):
    tree = tree_of("SE 0 [ 1 ] { SE 0 [ 2 ] { CE 0 CE 1 } CE 2 }", "2 1")
    writer = Writer(binary=False)
    write_topology(writer, RandomSystem(0, "no self-loop", (1, 0)).topology)
    (tmp_path / "topo").write_bytes(writer.data)
    (tmp_path / "tree").write_bytes(TREE.encode(tree))
    kaldi("gmm-init-model-flat tree topo model", cwd=tmp_path)
    model = read_transition_model(tmp_path / "model")
    assert 0 in model.tuples[:, 2]
    check_tree(tree, model)
