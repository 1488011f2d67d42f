import shutil

import numpy as np
import pytest

from chain_objectives import kaldi_objective, random_network
from chain_systems import kaldi_chain_examples, normalized_features
from egsmith.errors import DataError
from egsmith.examples.chain.denominator import (
    initial_probabilities,
    make_denominator,
    make_normalization,
)
from egsmith.examples.chain.objective import Denominator
from egsmith.fst.acceptor import from_arcs
from egsmith.fst.codec import FST
from egsmith.hmm.transition_model import read_transition_model
from egsmith.hmm.tree import TREE
from egsmith.io.codec import read_object, write_object

pytestmark = pytest.mark.kernels


def with_graphs(kaldi, system, folder):
    """The system with Kaldi's graphs for the tree, 0.trans_mdl and phone_lm.fst in `folder`."""
    kaldi("chain-make-den-fst tree 0.trans_mdl phone_lm.fst den.fst normalization.fst", cwd=folder)
    return system._replace(graphs=folder)


@pytest.fixture
def an4_full_biphone(kaldi, an4_chain, tmp_path):
    """With random sentences too, so that most pairs of phones occur."""
    for name in ("tree", "0.trans_mdl"):
        shutil.copyfile(an4_chain.root / "exp/chain_big" / name, tmp_path / name)
    sentences = np.random.default_rng(0).integers(1, 71, (200, 20))
    text = "".join(f"r{i} {' '.join(map(str, phones))}\n" for i, phones in enumerate(sentences))
    kaldi(
        "{ ali-to-phones final.mdl 'ark:gunzip -c ali.*.gz |' ark,t:-; cat; } |"
        f"chain-est-phone-lm --num-extra-lm-states=2000 ark:- {tmp_path}/phone_lm.fst",
        input=text.encode(),
        cwd=an4_chain.root / an4_chain.tree,
    )
    return with_graphs(kaldi, an4_chain, tmp_path)


@pytest.fixture
def an4_triphone(kaldi, an4_chain, tmp_path):
    lang, tree, out = "data/lang_chain", an4_chain.tree, tmp_path
    kaldi(
        f"{normalized_features(an4_chain)} | subsample-feats --n=3 ark:- ark:- |"
        f"acc-tree-stats --ci-phones=1:2:3:4:5 {tree}/final.mdl ark:- "
        f"'ark:gunzip -c {tree}/ali.*.gz |' {out}/stats &&"
        f"cluster-phones --pdf-class-list=0 {out}/stats {lang}/phones/sets.int {out}/sets &&"
        f"compile-questions {lang}/topo {out}/sets {out}/questions &&"
        f"build-tree --max-leaves=400 {out}/stats {lang}/phones/roots.int {out}/questions "
        f"{lang}/topo {out}/tree &&"
        f"gmm-init-model {out}/tree {out}/stats {lang}/topo {out}/0.trans_mdl",
        cwd=an4_chain.root,
    )
    shutil.copyfile(an4_chain.root / an4_chain.graphs / "phone_lm.fst", out / "phone_lm.fst")
    return with_graphs(kaldi, an4_chain, out)


def read_model(system):
    folder = system.root / system.graphs
    return read_object(folder / "tree", TREE), read_transition_model(folder / "0.trans_mdl")


def write_our_graphs(system, folder):
    phone_lm = read_object(system.root / system.graphs / "phone_lm.fst", FST)
    graph = make_denominator(*read_model(system), phone_lm)
    folder.mkdir()
    write_object(folder / "den.fst", FST, graph)
    write_object(folder / "normalization.fst", FST, make_normalization(graph))
    return graph


def some_lattices(system, folder):
    """A filter that keeps 150 or more utterances, of all speakers: enough to draw chunks from."""
    lines = (system.root / system.data / "utt2spk").read_text().splitlines()
    keys = [line.split()[0] for line in lines]
    (folder / "keys").write_text("".join(f"{key}\n" for key in keys[:: len(keys) // 150 or 1]))
    return f"lattice-copy --include={folder}/keys --ignore-missing=true ark:- ark:-"


def objective(kaldi, network, graphs, archive, *, count):
    examples = (
        f"ark:nnet3-chain-subset-egs --n={count} ark:{archive} ark:- |"
        f"nnet3-chain-normalize-egs {graphs}/normalization.fst ark:- ark:- |"
    )
    return kaldi_objective(kaldi, network, graphs / "den.fst", examples, leak=0.1)


@pytest.mark.parametrize(
    "name", ["demo_chain", "an4_chain", "an4_full_biphone", "an4_triphone", "fsdd_chain"]
)
def test_the_graphs_give_kaldis_objective(kaldi, request, tmp_path, name):
    system = request.getfixturevalue(name)
    theirs, ours = system.root / system.graphs, tmp_path / "ours"
    tree, _ = read_model(system)
    graph = write_our_graphs(system, ours)
    reference = read_object(theirs / "den.fst", FST)
    assert graph.num_arcs <= 1.1 * reference.num_arcs

    # The denominator alone, where no numerator can make up for a sequence that counts twice.
    outputs = np.random.default_rng(0).normal(size=(50, tree.num_pdfs))
    total = Denominator(graph).total(outputs)
    assert total / 50 == pytest.approx(Denominator(reference).total(outputs) / 50, abs=1e-3)

    feature_dim = int(kaldi(f"feat-to-dim scp:{system.data}/feats.scp -", cwd=system.root).stdout)
    network = random_network(kaldi, tmp_path / "network", feature_dim, tree.num_pdfs)
    for constrained in (True, False):
        archive = tmp_path / "examples"
        kaldi_chain_examples(
            kaldi,
            system,
            archive,
            constrained=constrained,
            normalized=False,
            lattice_filter=some_lattices(system, tmp_path),
        )
        found, expected = (
            objective(kaldi, network, folder, archive, count=60) for folder in (ours, theirs)
        )
        assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("constrained", [True, False])
def test_narrow_chunks_give_kaldis_objective(kaldi, an4_chain, tmp_path, constrained):
    """A chunk's first frame takes the likeliest start, so this depends on which states merge."""
    trained = an4_chain.root / an4_chain.graphs
    network, archive = tmp_path / "network", tmp_path / "examples"
    kaldi(f"nnet3-am-copy --raw=true {trained}/final.mdl {network}")
    kaldi_chain_examples(
        kaldi,
        an4_chain,
        archive,
        constrained=constrained,
        normalized=False,
        lattice_filter=some_lattices(an4_chain, tmp_path),
        example_flags="--num-frames=20 --left-context=15 --right-context=12",
    )
    for name, flags in [
        ("large", "--num-extra-lm-states=2000"),
        ("bigram", "--ngram-order=2 --no-prune-ngram-order=2"),
    ]:
        theirs, ours = tmp_path / name, tmp_path / name / "ours"
        theirs.mkdir()
        for file in ("tree", "0.trans_mdl"):
            shutil.copyfile(trained / file, theirs / file)
        kaldi(
            "ali-to-phones final.mdl 'ark:gunzip -c ali.*.gz |' ark:- |"
            f"chain-est-phone-lm {flags} ark:- {theirs}/phone_lm.fst",
            cwd=an4_chain.root / an4_chain.tree,
        )
        graph = write_our_graphs(with_graphs(kaldi, an4_chain, theirs), ours)
        assert graph.num_arcs <= 1.1 * read_object(theirs / "den.fst", FST).num_arcs, name
        found, expected = (
            objective(kaldi, network, folder, archive, count=300) for folder in (ours, theirs)
        )
        assert found == pytest.approx(expected, abs=1e-3), name


def test_kaldis_denominator_gives_kaldis_normalization(demo_chain):
    folder = demo_chain.root / demo_chain.graphs
    ours = make_normalization(read_object(folder / "den.fst", FST))
    theirs = read_object(folder / "normalization.fst", FST)
    assert (ours.num_states, ours.num_arcs) == (theirs.num_states, theirs.num_arcs)
    np.testing.assert_array_equal(np.sort(ours.finals), np.sort(theirs.finals))

    def first_arcs(graph):
        return sorted(arc[2:] for arc in graph.to_arcs() if arc[0] == graph.start)

    np.testing.assert_allclose(first_arcs(ours), first_arcs(theirs), atol=1e-5)


def test_busy_states_come_first_and_all_may_begin_a_chunk(demo_chain):
    phone_lm = read_object(demo_chain.root / demo_chain.graphs / "phone_lm.fst", FST)
    graph = make_denominator(*read_model(demo_chain), phone_lm)
    degrees = np.bincount(np.concatenate([graph.sources(), graph.targets]))
    assert (np.diff(degrees) <= 0).all()
    assert initial_probabilities(graph).min() > 0
    assert initial_probabilities(graph).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("arcs", "finals", "message"),
    [
        ([], {0: 0.0}, "no path with a phone"),
        ([(0, 1, 1, 0.0)], {}, "no path with a phone"),
        ([(0, 1, 1, 0.0), (1, 0, 0, 0.0)], {1: 0.0}, "has an epsilon"),
        ([(0, 1, 999, 0.0)], {1: 0.0}, "phone 999, which is not among"),
        ([(0, 1, 1, -1e4), (1, 0, 2, 1e4)], {1: 0.0}, "too far from"),
    ],
)
def test_a_phone_model_that_does_not_fit_is_refused(demo_chain, arcs, finals, message):
    with pytest.raises(DataError, match=message):
        make_denominator(*read_model(demo_chain), from_arcs(arcs, finals))
