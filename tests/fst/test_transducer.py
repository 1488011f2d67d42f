"""Decoding graphs in OpenFst's files, against OpenFst's programs."""

import contextlib
import math

import numpy as np
import pytest

from decoding_graphs import WITH_ALL_TYPES
from egsmith.errors import DataError
from egsmith.fst.transducer import read_output_symbols, read_transducer
from support import damaged

pytestmark = pytest.mark.kernels

TEXT = "1 0 x été 0.5\n1 2 y <eps>\n0 0 <eps> b -1.25\n0 2 x b\n0\n2 1.5\n"
WORDS = {"<eps>": 0, "été": 7, "b": 2}
COMPILE = "fstcompile --keep_state_numbering --isymbols=phones --osymbols=words"
TABLES = "--keep_isymbols --keep_osymbols"
FORMS = {
    "vector": COMPILE,
    "vector with symbols": f"{COMPILE} {TABLES}",
    "const": f"{COMPILE} | fstconvert --fst_type=const",
    "aligned with symbols": f"{COMPILE} {TABLES} | fstconvert --fst_type=const --fst_align",
    "look-ahead": f"{COMPILE} | fstconvert --fst_type=olabel_lookahead",
    "aligned look-ahead": f"{COMPILE} | fstconvert --fst_type=olabel_lookahead --fst_align",
}


@pytest.fixture
def written(kaldi, tmp_path):
    (tmp_path / "phones").write_text("<eps> 0\nx 3\ny 4\n")
    (tmp_path / "words").write_text("".join(f"{word} {n}\n" for word, n in WORDS.items()))

    def write(command, text=TEXT):
        kaldi(f"{WITH_ALL_TYPES} {command} > graph.fst", input=text.encode(), cwd=tmp_path)
        return tmp_path / "graph.fst"

    return write


@pytest.mark.parametrize("form", FORMS)
def test_a_graph_has_the_arcs_that_openfst_prints(kaldi, written, form):
    path = written(FORMS[form])
    printed = kaldi(f"{WITH_ALL_TYPES} fstprint --numeric --show_weight_one {path}").stdout
    rows = [[float(field) for field in line.split()] for line in printed.splitlines()]
    graph = read_transducer(path)
    sources = np.repeat(np.arange(3), np.diff(graph.bounds))
    arcs = np.column_stack([sources, graph.targets, graph.inputs, graph.outputs, graph.costs])
    assert sorted(arcs.tolist()) == sorted(row for row in rows if len(row) == 5)
    assert (graph.start, graph.finals.tolist()) == (1, [0, math.inf, 1.5])
    assert read_output_symbols(path) == (WORDS if "symbols" in form else None)


def test_an_ngram_gives_its_symbols_but_not_its_arcs(written):
    compiled = f"fstcompile --isymbols=words --osymbols=words {TABLES} | fstarcsort"
    text = "0 1 <eps> <eps>\n1 1 b b 1\n1 1 été été 2\n1\n"
    path = written(f"{compiled} | fstconvert --fst_type=ngram", text)
    assert read_output_symbols(path) == WORDS
    with pytest.raises(DataError, match=r"graph\.fst: the graph has the type 'ngram'"):
        read_transducer(path)


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        (f"{COMPILE} --arc_type=log", TEXT, "arcs of the type 'log'"),
        (COMPILE, "", "the graph is empty"),
        (COMPILE, "0 1 x b -inf\n1\n", "NaN or minus infinity"),
        (f"{FORMS['const']} | head -c 150", TEXT, "truncated: .* but the file has 150"),
        (f"{COMPILE} | head -c 150", TEXT, "truncated: .* but the file has 150"),
        ("cat", "", "is empty"),
        ("cat", "version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
    ],
)
def test_what_is_no_sound_graph_is_named(written, command, text, message):
    with pytest.raises(DataError, match=rf"graph\.fst: .*{message}"):
        read_transducer(written(command, text))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DataError, match=r"HCLG\.fst: cannot be opened: No such file"):
        read_output_symbols(tmp_path / "HCLG.fst")


@pytest.mark.parametrize("form", ["vector with symbols", "aligned with symbols", "look-ahead"])
def test_a_damaged_graph_is_refused_or_can_be_trusted(written, form):
    path = written(FORMS[form])
    for data in damaged(path.read_bytes()):
        path.unlink()
        path.write_bytes(data)
        with contextlib.suppress(DataError):
            read_output_symbols(path)
        with contextlib.suppress(DataError):
            graph = read_transducer(path)
            states = range(len(graph.finals))
            assert {graph.start, *graph.targets.tolist()} <= set(states)
            assert graph.bounds.tolist() == sorted(graph.bounds.tolist())
            assert graph.bounds[[0, len(states)]].tolist() == [0, len(graph.inputs)]
