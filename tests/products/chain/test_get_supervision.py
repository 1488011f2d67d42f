import random
from collections import Counter

import numpy as np
import pytest

from chain_systems import normalized_features
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, SUPERVISION
from egsmith.fst.budget import new_budget
from egsmith.fst.determinization import determinized
from egsmith.hmm.topology import write_topology
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.io.writer import Writer
from egsmith.lattice.codec import COMPACT_LATTICE
from graphs import best_costs
from support import DEMO, egsmith, refusal
from trees import CONTEXTS, TOPOLOGIES, RandomSystem, assert_same_costs, phone_lattice

pytestmark = pytest.mark.kernels

COMMAND = "chain-get-supervision"
DEMO_SYSTEM = [DEMO / "exp/chain/tree", DEMO / "exp/chain/0.trans_mdl"]
LATTICE_FLAGS = "--lattice-input=true --frame-subsampling-factor=3"


def supervisions(path):
    return dict(read_table(f"ark:{path}", SUPERVISION))


def both(kaldi, folder, flags, tree, model, table):
    """Our supervisions and Kaldi's, in pairs."""
    egsmith(COMMAND, *flags.split(), tree, model, table, "ark:ours", cwd=folder)
    kaldi(f"{COMMAND} {flags} {tree} {model} {table} ark:kaldi", cwd=folder)
    ours, theirs = supervisions(folder / "ours"), supervisions(folder / "kaldi")
    assert list(ours) == list(theirs)
    for key, mine in ours.items():
        for field in ("frames_per_sequence", "label_dim", "weight", "is_constrained"):
            assert getattr(mine, field) == getattr(theirs[key], field)
    return [(mine, theirs[key]) for key, mine in ours.items()]


def write_phone_lattices(kaldi, system, path, *, lattices=None, beam=1000, every=1, count=30):
    """A sample of the first archive."""
    kaldi(
        f"lattice-prune --beam={beam} --acoustic-scale=0.1"
        f" 'ark:gunzip -c {lattices or system.lattices}/lat.1.gz |' ark,scp:{path}.all,{path}.scp"
        f" && awk 'NR % {every} == 0 && NR <= {every * count}' {path}.scp |"
        f"lattice-align-phones --replace-output-symbols=true {system.lattices}/final.mdl"
        f" scp:- ark:{path}",
        cwd=system.root,
    )


def frames_of(graph):
    """Each frame's arcs, in a graph whose states are in order of time."""
    first, end = 0, 1
    while graph.bounds[first] < graph.num_arcs:
        arcs = slice(graph.bounds[first], graph.bounds[end])
        yield arcs
        first, end = end, graph.targets[arcs].max() + 1


def log_total(graph):
    """A checksum of the distinct label sequences and their costs: their total at random scores."""
    graph = determinized(graph, new_budget(10**8))
    rng = np.random.default_rng(0)
    sources, forward = graph.sources(), np.full(graph.num_states, -np.inf)
    forward[0] = 0
    for arcs in frames_of(graph):
        scores = np.sin(graph.labels[arcs] * rng.uniform(1, 100)) - graph.costs[arcs]
        np.logaddexp.at(forward, graph.targets[arcs], forward[sources[arcs]] + scores)
    return np.logaddexp.reduce(forward - graph.finals)


def least_costs(graph, label_dim):
    """Of each label on each frame. Where a cost stands decides which chunk gets it."""
    frames = list(frames_of(graph))
    costs = np.full((len(frames), label_dim + 1), np.inf, np.float32)
    for row, arcs in zip(costs, frames, strict=True):
        np.minimum.at(row, graph.labels[arcs], graph.costs[arcs])
    return costs


def assert_same_paths(pairs):
    assert pairs
    for ours, theirs in pairs:
        graphs = ours.graphs[0], theirs.graphs[0]
        # OpenFst pushes weights only to within 1/1024.
        tolerance = 3e-3 if graphs[1].costs.any() else 1e-8
        assert log_total(graphs[0]) == pytest.approx(log_total(graphs[1]), abs=tolerance)
        costs, expected = (least_costs(graph, ours.label_dim) for graph in graphs)
        np.testing.assert_allclose(costs, expected, atol=tolerance)
        assert graphs[0].num_arcs <= 1.01 * graphs[1].num_arcs


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--convert-to-pdfs=false --left-tolerance=1 --right-tolerance=7",
        "--lm-scale=0.5 --left-tolerance=2 --right-tolerance=0",
    ],
)
@pytest.mark.parametrize("name", ["demo_chain", "an4_chain", "fsdd_chain"])
def test_real_lattices_give_kaldis_paths_and_costs(kaldi, request, tmp_path, name, flags):
    system = request.getfixturevalue(name)
    write_phone_lattices(kaldi, system, tmp_path / "phones", every=3)
    graphs = system.root / system.graphs
    inputs = graphs / "tree", graphs / "0.trans_mdl", "ark:phones"
    assert_same_paths(both(kaldi, tmp_path, f"{LATTICE_FLAGS} {flags}", *inputs))


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("chain_big/0.trans_mdl", "--frame-subsampling-factor=3"),
        ("tri3_ali/final.mdl", "--left-tolerance=1 --right-tolerance=1"),
    ],
)
def test_deep_lattices_give_kaldis_paths_and_costs(kaldi, an4_chain, tmp_path, model, flags):
    deep = {"lattices": "exp/denlats_deep", "beam": 2, "every": 4, "count": 3}
    write_phone_lattices(kaldi, an4_chain, tmp_path / "phones", **deep)
    model = an4_chain.root / "exp" / model
    flags += " --lattice-input --lm-scale=0.3"
    assert_same_paths(both(kaldi, tmp_path, flags, model.parent / "tree", model, "ark:phones"))


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_any_topology_and_context_give_kaldis_sequences(kaldi, tmp_path, topology):
    rng = random.Random(topology)
    with TableWriter(f"ark:{tmp_path}/phones", COMPACT_LATTICE) as table:
        for number in range(4):
            most_phones = 2 if topology == "three states" else 3
            lattice = phone_lattice(rng, 6, most_phones=most_phones, shuffled=False)
            table.write(f"u{number}", lattice)
    # Kaldi can list the tuples of separate self-loop pdfs only for these contexts.
    for context in [(1, 0), (2, 1), (3, 1)] if topology == "chain" else CONTEXTS:
        system, writer = RandomSystem(5, topology, context), Writer(binary=False)
        write_topology(writer, system.topology)
        (tmp_path / "topo").write_bytes(writer.data)
        (tmp_path / "tree").write_text(system.text)
        kaldi("gmm-init-model-flat tree topo model", cwd=tmp_path)
        flags = "--lattice-input --lm-scale=0.5 --convert-to-pdfs=false --left-tolerance=2"
        for ours, theirs in both(kaldi, tmp_path, flags, "tree", "model", "ark:phones"):
            assert_same_costs(best_costs(ours.graphs[0], 7), best_costs(theirs.graphs[0], 7))


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_phones_with_lengths_give_kaldis_paths(kaldi, tmp_path, form):
    kaldi(
        "ali-to-phones --write-lengths=true final.mdl 'ark:gunzip -c ali.1.gz |'"
        f" {form}:{tmp_path}/phones",
        cwd=DEMO / "exp/chain_tree",
    )
    pairs = both(kaldi, tmp_path, "--right-tolerance=2", *DEMO_SYSTEM, "ark:phones")
    assert_same_paths(pairs[:20])


@pytest.mark.parametrize("constrained", [True, False])
def test_kaldi_cuts_our_supervisions_as_it_cuts_its_own(kaldi, demo_chain, tmp_path, constrained):
    write_phone_lattices(kaldi, demo_chain, tmp_path / "phones", count=8)
    flags = f"{LATTICE_FLAGS} --lm-scale=0.5 --convert-to-pdfs={str(constrained).lower()}"
    both(kaldi, tmp_path, flags, *DEMO_SYSTEM, "ark:phones")
    model = "" if constrained else f"--transition-model={DEMO_SYSTEM[1]}"
    chunks = []
    for name in ("ours", "kaldi"):
        kaldi(
            f"nnet3-chain-get-egs --num-frames=15 --frame-subsampling-factor=3 {model}"
            f" 'ark:{normalized_features(demo_chain)} |' ark:{tmp_path}/{name} ark:{tmp_path}/egs",
            cwd=demo_chain.root,
        )
        chunks.append(dict(read_table(f"ark:{tmp_path}/egs", CHAIN_EXAMPLE)))
    common = [key for key in chunks[0] if key in chunks[1]]
    assert len(common) > 20
    for key in common:
        graphs = (examples[key].outputs[0].supervision.graphs[0] for examples in chunks)
        assert_same_costs(*(best_costs(graph, 5) for graph in graphs))


FITS, CROWDED = "1 9 ; 2 9", "1 1 ; 2 1 ; 1 1"


def run_on(lines, *flags, **settings):
    table = "".join(f"u{number} {line}\n" for number, line in enumerate(lines)).encode()
    arguments = [COMMAND, "--frame-subsampling-factor=3", *flags, *DEMO_SYSTEM, "ark:-", "ark:out"]
    return egsmith(*arguments, input=table, **settings)


def test_the_weight_is_written(tmp_path):
    run_on([FITS], "--weight=0.25", cwd=tmp_path)
    assert supervisions(tmp_path / "out")["u0"].weight == 0.25


@pytest.mark.parametrize("lines", [[FITS, CROWDED, FITS], [FITS, CROWDED], [CROWDED]])
def test_it_fails_after_writing_unless_most_utterances_succeed(tmp_path, lines):
    counts = Counter(lines)
    done = run_on(lines, cwd=tmp_path, check=False)
    assert done.returncode == int(counts[FITS] <= counts[CROWDED])
    assert f"utterance u{lines.index(CROWDED)}: its phones do not fit" in done.stderr
    assert len(supervisions(tmp_path / "out")) == counts[FITS]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("chain/tree tri_lats/final.mdl ark:/dev/null", "do not belong together"),
        ("chain/0.trans_mdl chain/tree ark:/dev/null", "expected ContextDependency"),
        ("chain/tree chain/0.trans_mdl ark:/dev/null", "holds no utterances"),
        ("chain/tree chain/0.trans_mdl ark:chain_tree/ali.1.gz", "such as phones with lengths"),
        ("chain/tree chain/0.trans_mdl ark:tri_lats/lat.1.gz", "found a compact lattice"),
        ("--lattice-input chain/tree chain/0.trans_mdl ark:tri_lats/lat.1.gz", "not divided"),
        ("--weight=0 chain/tree chain/0.trans_mdl ark:/dev/null", "weight"),
    ],
)
def test_wrong_inputs_are_named(arguments, cause):
    assert cause in refusal(COMMAND, *arguments.split(), "ark:/dev/null", cwd=DEMO / "exp")
