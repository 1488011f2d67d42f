"""What a release stored opens in every later one.

Each zip holds the manifest, shards and catalogs of a run on the demo's first three utterances.
Never remake one: add another with each new format version.
"""

import json
import zipfile
from pathlib import Path

import pytest

from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.shards.catalog import Catalog
from egsmith.shards.files import TableIndex
from egsmith.shards.stored import FORMAT_VERSION, load_arrays
from support import DEMO, egsmith, refusal, relative_error

KEYS = ["ada-001", "ada-002", "ada-003"]


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name(f"format-{request.param}.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_the_manifest_verifies(stored):
    assert b"match the manifest" in egsmith("verify", stored).stdout


def test_the_shards_hold_the_demo(stored, demo_output):
    features = dict(read_table("scp:data/train/feats.scp", MATRIX, root=DEMO))
    alignments = dict(read_table("ark:exp/nnet2_ali/ali.1.gz", INT_VECTOR, root=DEMO))
    lattices = dict(read_table("ark:exp/denlats/lat.1.gz", COMPACT_LATTICE, root=DEMO))
    with Catalog(stored / "work/degs") as old, Catalog(demo_output / "work/degs") as new:
        assert [old.key(u) for u in range(len(old))] == KEYS
        for u, key in enumerate(KEYS):
            assert (MATRIX.decode(old.stored("features", u)) == features[key]).all()
            assert old.alignment(u).tolist() == alignments[key].tolist()
            assert COMPACT_LATTICE.decode(old.stored("lattices", u)) == lattices[key]
            assert relative_error(old.features(u), new.features(u)) < 1e-6
    index = TableIndex.load(stored / "work/shards/features.1.npz")
    assert index.shapes.tolist() == [list(features[key].shape) for key in KEYS]
    assert len(load_arrays(stored / "work/egs/roles.npz")["validation"]) == 1


def test_a_later_version_is_refused(stored):
    manifest = json.loads((stored / "manifest.json").read_text())
    (stored / "manifest.json").write_text(json.dumps(manifest | {"format-version": 99}))
    assert "has format version 99" in refusal("verify", stored)
