"""`lattice-align-phones` against Kaldi's."""

import itertools
import math

import numpy as np
import pytest

from egsmith.examples.chain.codec import SUPERVISION
from egsmith.examples.chain.objective import numerator_total
from egsmith.hmm.transition_model import TRANSITION_MODEL
from egsmith.io.codec import write_object
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE, LATTICE
from egsmith.lattice.compact import FINAL, LENGTH, Lattice
from egsmith.lattice.pruning import pruned
from hmm_lattices import (
    assert_same_arcs,
    assert_same_paths,
    mixed_model,
    random_hmm_lattice,
    transitions,
)
from support import DEMO, egsmith, reference_data, refusal

PHONES = "--replace-output-symbols=true"
WHOLE = Lattice.from_arcs([(0, FINAL, 0, 0, 0, [transitions()[3, 0, 0, 1]])])
PARTIAL = Lattice.from_arcs([(0, FINAL, 0, 0, 0, [transitions()[2, 0, 0, 1]])])


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Puts the lattices in `in`, under the keys 0, 1 and so on, beside `model`."""
    monkeypatch.chdir(tmp_path)
    write_object("model", TRANSITION_MODEL, mixed_model())

    def write(lattices, codec=COMPACT_LATTICE):
        with TableWriter("ark:in", codec) as writer:
            for number, lattice in enumerate(lattices):
                writer.write(str(number), lattice)

    return write


def both_outputs(kaldi, folder, flags, model, lattices):
    """Each of our lattices with Kaldi's. The commands must also agree on success."""
    ours, theirs = f"ark:{folder}/ours", f"ark:{folder}/theirs"
    done = egsmith("lattice-align-phones", *flags.split(), model, lattices, ours, check=False)
    expected = kaldi(f"lattice-align-phones {flags} {model} '{lattices}' {theirs}", check=False)
    assert done.returncode == expected.returncode, done.stderr
    tables = [dict(read_table(name, COMPACT_LATTICE)) for name in (ours, theirs)]
    assert list(tables[0]) == list(tables[1]) != []
    return [(lattice, tables[1][key]) for key, lattice in tables[0].items()]


@pytest.mark.parametrize("labels", ["", PHONES])
@pytest.mark.parametrize("epsilons", ["", "--remove-epsilon=false"])
@pytest.mark.parametrize("reorder", [True, False])
def test_random_lattices(kaldi, write, tmp_path, reorder, epsilons, labels):
    rng = np.random.default_rng(2)
    lattices = (random_hmm_lattice(rng, reorder=reorder, whole=n % 4 > 0) for n in range(60))
    # Kaldi's warnings count dead ends. And a lattice without strings is read as a non-compact one.
    connected = (pruned(lattice, beam=math.inf, acoustic_scale=1) for lattice in lattices)
    write(lattice for lattice in connected if lattice.arcs[:, LENGTH].max() > 1)
    flags = f"--reorder={str(reorder).lower()} {epsilons} {labels}"
    for ours, theirs in both_outputs(kaldi, tmp_path, flags, "model", "ark:in"):
        assert_same_paths(ours, theirs)


@pytest.mark.parametrize("flags", ["", "--output-error-lats=false"])
@pytest.mark.parametrize("whole", [1, 2, 3])
def test_lattices_that_are_empty_or_end_inside_a_phone(kaldi, write, tmp_path, whole, flags):
    write([PARTIAL, Lattice.from_arcs([]), *[WHOLE] * whole])
    pairs = both_outputs(kaldi, tmp_path, f"{PHONES} {flags}", "model", "ark:in")
    assert len(pairs) == whole + (not flags)
    assert all(ours == theirs for ours, theirs in pairs)


def test_what_is_said_of_such_lattices(write):
    write([PARTIAL, Lattice.from_arcs([]), WHOLE])
    said = egsmith("lattice-align-phones", "model", "ark:in", "ark:out", check=False).stderr
    assert "in: utterance 0: the lattice ends inside a phone; writing it all the same" in said
    assert "in: utterance 1: the lattice is empty; skipping it" in said
    assert "only aligned 1 of 3 lattices; empty lattice: 1; ends inside a phone: 1" in said
    write([])
    assert "in: holds no lattices" in refusal("lattice-align-phones", "model", "ark:in", "ark:out")


def test_another_model_stops_the_command(write, tmp_path):
    write([WHOLE])
    model = DEMO / "exp/nnet2/final.mdl"
    line = refusal("lattice-align-phones", model, "ark:in", "ark:out")
    assert "in: utterance 0: the lattice has a path that the model's HMMs do not" in line
    assert not (tmp_path / "out").exists()


def test_plain_lattices_in_and_text_out(kaldi, write):
    rng = np.random.default_rng(3)
    write([random_hmm_lattice(rng) for _ in range(40)], LATTICE)
    egsmith("lattice-align-phones", PHONES, "model", "ark:in", "ark,t:ours")
    kaldi(f"lattice-align-phones {PHONES} model ark:in ark:theirs; lattice-copy ark:ours ark:read")
    tables = (read_table(name, COMPACT_LATTICE) for name in ("ark:read", "ark:theirs"))
    for (_, ours), (_, theirs) in zip(*tables, strict=True):
        assert_same_paths(ours, theirs)


@pytest.mark.parametrize("flags", ["", PHONES])
@pytest.mark.parametrize(
    ("corpus", "lattices", "model"),
    [
        ("demo", "denlats/lat.*.gz", "nnet2"),
        ("fsdd", "denlats/lat.1.gz", "nnet2"),
        ("an4", "tri3_lats/lat.*.gz", "tri3_lats"),
        ("an4", "tri3_lats_long/lat.*.gz", "tri3_lats_long"),
    ],
)
def test_real_lattices(kaldi, tmp_path, corpus, lattices, model, flags):
    folder = (DEMO if corpus == "demo" else reference_data(corpus)) / "exp"
    table = f"ark:gunzip -c {folder / lattices} |"
    for ours, theirs in both_outputs(kaldi, tmp_path, flags, folder / model / "final.mdl", table):
        assert_same_arcs(ours, theirs)


@pytest.mark.parametrize("flags", ["", PHONES])
def test_deep_lattices(kaldi, an4, tmp_path, flags):
    """The first few, since listing the arcs of all would be slow."""
    lattices = read_table(f"ark:{an4}/exp/denlats_deep/lat.1.gz", COMPACT_LATTICE)
    with TableWriter(tmp_path / "in", COMPACT_LATTICE) as writer:
        for key, lattice in itertools.islice(lattices, 2):
            writer.write(key, lattice)
    model = an4 / "exp/nnet2/final.mdl"
    for ours, theirs in both_outputs(kaldi, tmp_path, flags, model, f"ark:{tmp_path}/in"):
        assert_same_arcs(ours, theirs)


@pytest.mark.parametrize("compact", ["true", "false"])
@pytest.mark.parametrize("lattices", ["tri_lats", "denlats"])
def test_kaldi_makes_the_same_supervisions_of_our_lattices(kaldi, tmp_path, lattices, compact):
    """A chunk gets the costs of its own arcs, so equal totals would not be enough."""
    folder = DEMO / "exp"
    model = folder / ("tri_lats" if lattices == "tri_lats" else "nnet2") / "final.mdl"
    table = f"ark:gunzip -c {folder / lattices}/lat.1.gz |"
    kaldi(f"lattice-copy --write-compact={compact} '{table}' ark:{tmp_path}/in")
    both_outputs(kaldi, tmp_path, PHONES, model, f"ark:{tmp_path}/in")
    tables = []
    for name in ("ours", "theirs"):
        kaldi(
            "chain-get-supervision --lattice-input --frame-subsampling-factor=3 --lm-scale=0.5 "
            f"{folder}/chain/tree {folder}/chain/0.trans_mdl ark:{name} ark:{name}.sup",
            cwd=tmp_path,
        )
        tables.append(dict(read_table(f"ark:{tmp_path}/{name}.sup", SUPERVISION)))
    assert list(tables[0]) == list(tables[1]) != []
    rng = np.random.default_rng(0)
    for ours, theirs in zip(*(table.values() for table in tables), strict=True):
        outputs = rng.normal(size=(theirs.frames_per_sequence, theirs.label_dim))
        expected = numerator_total(theirs, outputs)
        assert numerator_total(ours, outputs) == pytest.approx(expected, abs=1e-3)
        costs = (np.sort(each.graphs[0].costs) for each in (ours, theirs))
        np.testing.assert_allclose(*costs, atol=1e-3)


def test_lattices_of_a_chain_model(kaldi, an4, tmp_path):
    kaldi(
        "head -n 6 data/test/feats.scp | apply-cmvn --utt2spk=ark:data/test/utt2spk "
        "scp:data/test/cmvn.scp scp:- ark:- | nnet3-latgen-faster --frame-subsampling-factor=3 "
        f"--acoustic-scale=1 exp/chain/final.mdl exp/chain_graph/HCLG.fst ark:- ark:{tmp_path}/in",
        cwd=an4,
    )
    model = an4 / "exp/chain/final.mdl"
    for ours, theirs in both_outputs(kaldi, tmp_path, PHONES, model, f"ark:{tmp_path}/in"):
        assert_same_arcs(ours, theirs)
