"""`egsmith inspect` on graphs and trees, against `fstinfo` and `tree-info`."""

import gzip
import re

import pytest

from report_support import complaint, inspect, spread, summary_of
from support import DEMO

COUNTS = {
    "states": "# of states",
    "arcs": "# of arcs",
    "start": "initial state",
    "final_states": "# of final states",
    "connected_states": "# of connected states",
    "epsilons": "# of input epsilons",
}
PROPERTIES = {"deterministic": "input deterministic", "cyclic": "cyclic", "weighted": "weighted"}
DEN = DEMO / "exp/chain/den.fst"
# It has an epsilon, a dead end, and a state that nothing leads to.
ODD = "0 1 0 0\n0 2 5 5\n1 3 9 9\n4 3 9 9\n3\n"


def assert_agrees_with_openfst(kaldi, path):
    info = dict(re.findall(r"(.+?)  +(\S+)\n", kaldi(f"fstinfo {path}").stdout.decode()))
    expected = {ours: int(info[theirs]) for ours, theirs in COUNTS.items()}
    expected |= {ours: info[theirs] == "y" for ours, theirs in PROPERTIES.items()}
    lines = map(str.split, kaldi(f"fstprint {path}").stdout.decode().splitlines())
    arcs = [(int(fields[0]), int(fields[2])) for fields in lines if len(fields) > 2]
    labels = [label for _, label in arcs if label]
    leaving = [sum(source == state for source, _ in arcs) for state in range(expected["states"])]
    expected |= {"distinct_labels": len(set(labels))}
    expected |= {"labels": spread(labels), "arcs_per_state": spread(leaving)} if arcs else {}
    assert summary_of(path) == {"file": str(path), "kind": "graph"} | expected


@pytest.mark.parametrize("name", ["den.fst", "normalization.fst", "phone_lm.fst"])
def test_the_graphs_of_a_chain_system(kaldi, name):
    assert_agrees_with_openfst(kaldi, DEMO / "exp/chain" / name)


@pytest.mark.parametrize("text", [ODD, ""])
def test_odd_graphs(kaldi, tmp_path, text):
    kaldi(f"fstcompile > {tmp_path}/graph", input=text.encode())
    assert_agrees_with_openfst(kaldi, tmp_path / "graph")


def test_a_gzipped_graph_in_the_terminal(tmp_path):
    (tmp_path / "graph").write_bytes(gzip.compress(DEN.read_bytes()))
    assert inspect(tmp_path / "graph").splitlines()[1:] == inspect(DEN).splitlines()[1:]
    assert re.search(r"\ncyclic +yes\n", inspect(DEN))


def test_other_fsts_are_named(kaldi, tmp_path):
    kaldi(
        "fstcompile > words && fstconvert --fst_type=const words const_words &&"
        f"fstconvert --fst_type=const {DEN} const && fstmap --map_type=to_log {DEN} log",
        cwd=tmp_path,
        input=b"0 1 3 4\n1\n",
    )
    for name, message in {
        "words": "a transducer, such as a decoding graph or a lexicon",
        "const_words": "a transducer, such as a decoding graph or a lexicon",
        "const": "an OpenFst FST of the type 'const', with 'standard' arcs",
        "log": "an OpenFst FST of the type 'vector', with 'log' arcs",
    }.items():
        assert f"seems to be {message}, which inspect does not read" in complaint(tmp_path / name)


def test_a_transducer_whose_header_does_not_say_so(tmp_path):
    data = bytearray(DEN.read_bytes())
    # The output label of the first state's first arc follows the header, its weight and its count.
    data[66 + 12 + 4] += 1
    (tmp_path / "graph").write_bytes(data)
    assert "found a transducer, such as a decoding graph" in complaint(tmp_path / "graph")


@pytest.mark.parametrize("binary", ["true", "false"])
@pytest.mark.parametrize("name", ["chain", "tri_ali"])
def test_trees(kaldi, tmp_path, name, binary):
    tree = tmp_path / "tree"
    done = kaldi(f"copy-tree --binary={binary} {DEMO}/exp/{name}/tree {tree} && tree-info {tree}")
    info = dict(map(str.split, done.stdout.decode().splitlines()))
    expected = {key.removeprefix("num-").replace("-", "_"): int(n) for key, n in info.items()}
    expected |= {"file": str(tree), "kind": "decision tree", "binary": binary == "true"}
    assert summary_of(tree) == expected
    assert "is a decision tree, so it has no keys" in complaint(tree, "--key", "a")
    tree.write_bytes(tree.read_bytes()[:-40])
    assert "seems to be a decision tree, but is damaged: " in complaint(tree)


def test_requests_that_cannot_be_met(tmp_path):
    assert "is a graph, so it has no keys" in complaint(DEN, "--key", "a")
    assert "this graph has no frames to draw" in complaint(DEN, "--plot", tmp_path / "out.png")
    (tmp_path / "cut").write_bytes(DEN.read_bytes()[:-9])
    assert "seems to be a graph, but cannot be read: truncated" in complaint(tmp_path / "cut")
