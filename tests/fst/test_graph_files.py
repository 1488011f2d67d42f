"""Graphs in OpenFst's files, against OpenFst's and Kaldi's programs."""

import math
import struct

import pytest

from egsmith.errors import DataError
from egsmith.fst.acceptor import from_arcs, trimmed
from egsmith.fst.codec import FST
from egsmith.fst.compact import encode_compact
from egsmith.io.codec import read_object, write_object
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from graphs import random_acceptor
from support import DEMO, assert_survives_damage, damaged

pytestmark = pytest.mark.kernels

GRAPH = from_arcs([(1, 0, 2, 0.5), (1, 2, 0, 0), (0, 0, 1, -1.25)], {0: 0, 2: 1.5}, start=1)
TEXT = b"1\t0\t2\t2\t0.5\n1\t2\t0\t0\n0\t0\t1\t1\t-1.25\n0\n2\t1.5\n"
EMPTY = trimmed(from_arcs([], {}))
COMPILE = "fstcompile --keep_state_numbering"
SHAPES = [
    EMPTY,
    GRAPH,
    from_arcs([], {0: 0}),
    from_arcs([], {}),
    from_arcs([(0, 1, 1, 0), (1, 2, 1, 0)], {2: 0}),
    from_arcs([(0, 1, 1, 0), (1, 2, 1, 0)], {1: 0, 2: 0}),
    from_arcs([(0, 1, 1, math.inf), (1, 0, 1, 0)], {1: 0}),
    from_arcs([(0, 1, 1, 2), (1, 2, 1, 0), (2, 1, 1, 0)], {2: 0}),
    from_arcs([(0, 1, label << 12, 0) for label in range(300, 0, -1)], {1: 0}),
    from_arcs([(0, 1, label, 0) for label in [*range(300, 0, -1), 150]], {1: 0}),
]


def test_text_and_both_binary_kinds_read_back():
    for graph in SHAPES:
        assert FST.decode(FST.encode(graph)).equals(graph)
        assert FST.decode(FST.encode(graph, binary=False)).equals(graph)
        assert FST.decode(bytes(encode_compact(graph))).equals(graph)
    assert FST.encode(GRAPH, binary=False) == b"\n" + TEXT + b"\n"
    assert FST.decode(TEXT).equals(GRAPH)


def test_bytes_and_properties_are_those_that_openfst_finds(kaldi, tmp_path):
    sizes = [(1 + seed % 7, seed % 11) for seed in range(77)]
    graphs = SHAPES + [random_acceptor(seed, *size) for seed, size in enumerate(sizes)]
    graphs += [trimmed(graph) for graph in graphs[1::3]]
    for number, graph in enumerate(graphs):
        (tmp_path / f"{number}.txt").write_bytes(FST.encode(graph, binary=False))
    # Making a compact FST has OpenFst work out all properties.
    convert = "fstconvert --fst_type=compact_acceptor"
    kaldi(f"for f in *.txt; do {COMPILE} $f | {convert} >$f.fst || exit; done", cwd=tmp_path)
    for number, graph in enumerate(graphs):
        assert bytes(encode_compact(graph)) == (tmp_path / f"{number}.txt.fst").read_bytes()


@pytest.mark.parametrize("name", ["den", "normalization", "phone_lm"])
def test_kaldis_graphs_are_written_again_with_true_properties(kaldi, tmp_path, name):
    theirs, ours = DEMO / f"exp/chain/{name}.fst", tmp_path / "ours.fst"
    write_object(ours, FST, read_object(theirs, FST))
    kaldi(f"fstequal --delta=0 {theirs} {ours}")
    found = kaldi(f"fstinfo --fst_verify_properties {theirs}").stdout
    assert kaldi(f"fstinfo --fst_verify_properties {ours}").stdout == found
    # Without testing, OpenFst shows only what the file says.
    assert kaldi(f"fstinfo --test_properties=false {ours}").stdout == found


@pytest.mark.parametrize("symbols", ["", "--keep_isymbols", "--keep_isymbols --keep_osymbols"])
@pytest.mark.parametrize("kind", ["vector", "compact_acceptor", "compact_acceptor --fst_align"])
def test_symbol_tables_and_padding_are_passed_over(kaldi, tmp_path, symbols, kind):
    (tmp_path / "symbols").write_text("0 0\n1 1\n2 2\nunused 7\n")
    tables = f"--isymbols=symbols --osymbols=symbols {symbols}"
    kaldi(f"{COMPILE} {tables} | fstconvert --fst_type={kind} - g.fst", input=TEXT, cwd=tmp_path)
    assert read_object(tmp_path / "g.fst", FST).equals(GRAPH)
    for mutant in damaged((tmp_path / "g.fst").read_bytes(), rounds=100):
        try:
            graph = FST.decode(mutant)
        except DataError:
            continue
        assert FST.decode(FST.encode(graph)).equals(graph)


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_tables_are_kaldis(kaldi, tmp_path, form):
    # Kaldi reads no arc of infinite cost from text.
    shapes = [graph for graph in SHAPES if math.inf not in graph.costs]
    text = b"".join(b"g%d %s" % (n, FST.encode(g, binary=False)) for n, g in enumerate(shapes))
    binary = b"".join(b"g%d %s" % (n, FST.encode(g)) for n, g in enumerate(shapes))
    assert kaldi("fstcopy ark:- ark,t:-", input=binary).stdout == text
    kaldi(f"fstcopy ark:- {form}:{tmp_path}/graphs", input=text)
    read = read_table(f"ark:{tmp_path}/graphs", FST)
    assert all(graph.equals(shape) for (_, graph), shape in zip(read, shapes, strict=True))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sed s/2.2/2\\\\t3/ | fstcompile", "found a transducer.* labels 2 and 3"),
        ("sed s/2.2/2\\\\t3/", "found a transducer.* labels 2 and 3"),
        ("fstcompile --arc_type=log", "arcs of the type 'log'"),
        ("fstcompile | fstconvert --fst_type=const", "has the type 'const'"),
    ],
)
def test_other_fsts_are_refused_by_name(kaldi, command, cause):
    with pytest.raises(DataError, match=cause):
        FST.decode(kaldi(command, input=TEXT).stdout)


@pytest.mark.parametrize("binary", [True, False])
def test_a_lattice_is_refused_by_name(binary):
    lattice = Lattice.from_arcs([(0, 1, 4, 0.5, 1.0, [1, 2]), (1, FINAL, 0, 0, 0, [])])
    with pytest.raises(DataError, match="expected a graph, but found a lattice"):
        FST.decode(COMPACT_LATTICE.encode(lattice, binary=binary))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "truncated"),
        (b"\0B<TransitionModel> ", "expected a graph, but found an acoustic model"),
        (b"0 1 2\n", "bad line '0 1 2'"),
        (b"0 1 2 2 nan\n", "bad line"),
        (b"0 1e39\n", "bad line"),
        (FST.encode(GRAPH)[:-5], "truncated"),
        (FST.encode(GRAPH).replace(struct.pack("<f", 0.5), b"\xff" * 4), "NaN"),
        (
            FST.encode(GRAPH).replace(struct.pack("<qq", 1, 3), struct.pack("<qq", -1, 3)),
            "no start",
        ),
    ],
)
def test_faults_are_named(data, cause):
    with pytest.raises(DataError, match=cause):
        FST.decode(data)


def test_a_huge_state_number_in_text_takes_no_memory():
    graph = FST.decode(b"2000000000 5 1 1\n5\n")
    assert graph.equals(from_arcs([(1, 0, 1, 0)], {0: 0}, start=1))


def test_damage():
    assert_survives_damage(FST, GRAPH, trimmed)
