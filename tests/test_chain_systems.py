"""The chain systems that other tests stand on are whole, and differ as they should."""

import re

import pytest

from chain_systems import kaldi_chain_examples

SYSTEMS = {"demo_chain": (2, 200), "an4_chain": (2, 948), "fsdd_chain": (3, 900)}


@pytest.mark.parametrize("name", SYSTEMS)
def test_every_utterance_has_a_lattice_and_most_have_alternatives(kaldi, request, name):
    system = request.getfixturevalue(name)
    width, utterances = SYSTEMS[name]
    tree = kaldi(f"tree-info {system.graphs}/tree", cwd=system.root).stdout.decode()
    assert f"context-width {width}\ncentral-position 1" in tree
    lattices = f"gunzip -c {system.lattices}/lat.*.gz"
    lines = kaldi(f"{lattices} | lattice-depth ark:- ark,t:-", cwd=system.root).stdout.splitlines()
    depths = [float(line.split()[1]) for line in lines]
    assert len(depths) == utterances
    assert sum(depth > 1 for depth in depths) > utterances / 2


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize("name", SYSTEMS)
def test_kaldi_makes_examples(kaldi, request, tmp_path, name, constrained):
    system = request.getfixturevalue(name)
    path = kaldi_chain_examples(kaldi, system, tmp_path / "cegs.ark", constrained=constrained)
    kinds = re.findall(rb"<End2End> ([TF])", path.read_bytes())
    assert len(kinds) > SYSTEMS[name][1]
    assert set(kinds) == {b"F" if constrained else b"T"}
