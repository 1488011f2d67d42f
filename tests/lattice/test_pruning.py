"""Pruning against every path of small lattices, and against Kaldi's programs."""

import math

import numpy as np
import pytest

from egsmith.errors import DataError, OptionError, UnusableUtteranceError
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.lattice.compaction import compacted
from egsmith.lattice.pruning import pruned
from hmm_lattices import arc_paths, assert_same_arcs, is_sorted_and_connected
from random_lattices import random_lattice, read_parts, tied_model
from support import DEMO

pytestmark = pytest.mark.kernels


def cost(path, scale):
    return sum(graph + scale * acoustic for _, _, graph, acoustic in path)


@pytest.mark.parametrize(
    ("beam", "scale"), [(0, 0.1), (1e-300, 1), (0.7, 0), (1.5, 0.1), (12, 1), (math.inf, 0.1)]
)
def test_the_arcs_of_the_paths_within_the_beam_stay(beam, scale):
    rng = np.random.default_rng(0)
    for _ in range(40):
        lattice, _ = random_lattice(rng, tied_model(), int(rng.integers(1, 9)))
        paths = arc_paths(compacted(lattice))
        best = min(cost(path, scale) for path in paths)
        # Random costs tell all arcs apart.
        wanted = {arc for path in paths if cost(path, scale) <= best + beam for arc in path}
        kept = pruned(lattice, beam=beam, acoustic_scale=scale)
        assert is_sorted_and_connected(kept)
        assert sorted(arc_paths(kept)) == sorted(p for p in paths if wanted.issuperset(p))


def test_of_equal_paths_only_a_beam_of_zero_keeps_just_one():
    arcs = [(state, state + 1, word, 0.1, 0.7, [1]) for state in range(3) for word in (1, 2)]
    lattice = Lattice.from_arcs([*arcs, (3, FINAL, 0, 0, 0, []), (0, 3, 3, math.inf, 0, [1] * 3)])
    counts = [
        len(arc_paths(pruned(lattice, beam=beam, acoustic_scale=0.1)))
        for beam in (0, 1e-300, math.inf)
    ]
    assert counts == [1, 8, 8]


def test_faults():
    lattice = Lattice.from_arcs([(0, FINAL, 0, 0, 0, [1])])
    for beam, scale in [(-1, 1), (math.nan, 1), (1, -1), (1, math.nan), (1, 1e300)]:
        with pytest.raises(OptionError, match="must be"):
            pruned(lattice, beam=beam, acoustic_scale=scale)
    with pytest.raises(UnusableUtteranceError, match="empty"):
        pruned(Lattice.from_arcs([(0, 1, 0, 0, 0, [1])]), beam=1, acoustic_scale=1)
    with pytest.raises(DataError, match="cycle"):
        pruned(Lattice.from_arcs([(0, 0, 0, 0, 0, [1])]), beam=1, acoustic_scale=1)


def assert_prunes_as_kaldi(kaldi, root, pattern, beam, scale, output):
    program = f"lattice-prune --beam={beam}" if beam else "lattice-1best"
    kaldi(f"gunzip -c {pattern} | {program} --acoustic-scale={scale} ark:- ark:{output}", cwd=root)
    lattices = read_parts(pattern, COMPACT_LATTICE, root)
    expected = dict(read_table(f"ark:{output}", COMPACT_LATTICE))
    for key, lattice in lattices.items():
        assert_same_arcs(pruned(lattice, beam=beam, acoustic_scale=scale), expected[key])
    assert any(len(expected[key].arcs) < len(lattice.arcs) for key, lattice in lattices.items())


@pytest.mark.parametrize(("beam", "scale"), [(0, 0.1), (0, 1), (2, 0.1), (4, 1)])
def test_the_demo_against_kaldi(kaldi, tmp_path, beam, scale):
    assert_prunes_as_kaldi(kaldi, DEMO, "exp/denlats/lat.*.gz", beam, scale, tmp_path / "lats")


@pytest.mark.parametrize("beam", [0, 4])
@pytest.mark.parametrize("name", ["tri3_lats", "denlats_deep"])
def test_an4_against_kaldi(kaldi, an4, tmp_path, name, beam):
    assert_prunes_as_kaldi(kaldi, an4, f"exp/{name}/lat.*.gz", beam, 0.1, tmp_path / "lats")


def test_non_compact_lattices_against_kaldi(kaldi, tmp_path):
    kaldi(
        f"lattice-copy --write-compact=false 'ark:gunzip -c {DEMO}/exp/denlats/lat.1.gz |' ark:in;"
        "lattice-prune --beam=2 --acoustic-scale=0.1 ark:in ark:out",
        cwd=tmp_path,
    )
    tables = (read_table(f"ark:{tmp_path}/{name}", COMPACT_LATTICE) for name in ("in", "out"))
    for (_, lattice), (_, expected) in zip(*tables, strict=True):
        assert_same_arcs(pruned(lattice, beam=2, acoustic_scale=0.1), expected)
