"""What a release stored opens in every later one, and a rerun takes its directory over.

`tests/helpers/stored_runs.py` makes the runs. Never make one again once it is released: add another
with each new format version.
"""

import importlib.util
import json
import re
import shutil

import numpy as np
import pytest

import stored_runs
from egsmith import RunFeatures
from egsmith.errors import DataError
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.recipe.provenance import obstacles
from egsmith.recipe.provenance.obstacles import find_obstacles, open_ledger
from egsmith.recipe.run import Run
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.files import Place, ShardReader, TableIndex
from egsmith.shards.holdout import Holdout
from egsmith.shards.stored import FORMAT_VERSION, load_arrays
from experiments import assert_kept, catalog_of, digests, load_config, put, run_recipe, snapshot
from support import egsmith, need, refusal

OLDER = ["c07b0ea", "592990a", "3d341cb"]
ALL = [*OLDER, *(f"format-{version}" for version in range(2, FORMAT_VERSION + 1))]
RESULTS = ("degs", "egs", "nnet3_egs", "cegs", "precondition")


@pytest.fixture
def output(name, tmp_path):
    """The run, with its experiment gone."""
    return stored_runs.unpack(name, tmp_path) / "out"


@pytest.fixture
def root(tmp_path):
    return stored_runs.unpack("experiment", tmp_path) / "experiment"


@pytest.fixture
def config(name, root, tmp_path):
    """That of the stored run, with one job in place of two."""
    return stored_runs.write_config(name, tmp_path, jobs=1)


def need_torch():
    need(importlib.util.find_spec("torch"), "needs PyTorch: run `make torch`")


def flip(path, pattern):
    data = bytearray(path.read_bytes())
    data[re.search(pattern, data, re.DOTALL).end() - 1] ^= 1
    path.write_bytes(data)


def read_all(folder):
    with Catalog(folder) as catalog:
        catalog.fingerprint()
        return [(catalog.features(u), catalog.labels(u)) for u in range(len(catalog))]


@pytest.mark.parametrize("name", ALL)
def test_the_manifest_verifies(output, root):
    before = snapshot(output)
    assert b"match the manifest" in egsmith("verify", output).stdout
    assert snapshot(output) == before
    assert "differs from its manifest" in refusal("verify", "--inputs", output)

    manifest = output / "manifest.json"
    manifest.write_text(manifest.read_text().replace(str(stored_runs.PLACE), str(root.parent)))
    assert b"match the manifest" in egsmith("verify", "--inputs", output).stdout
    flip(output / "egs/egs.1.ark", b".{500}")
    assert "in 1 files" in refusal("verify", output)


@pytest.mark.parametrize("name", ALL)
def test_the_datasets_give_what_they_gave_and_write_nothing(output):
    need_torch()
    given, before = json.loads(output.with_name("digests.json").read_text()), snapshot(output)
    assert stored_runs.minibatch_digests(output) == given["minibatches"]
    assert snapshot(output) == before


@pytest.mark.parametrize("name", ALL[1:])
def test_run_features_give_what_they_gave_and_write_nothing(output, root, caplog):
    given, before = json.loads(output.with_name("digests.json").read_text()), snapshot(output)
    assert stored_runs.feature_digests(output, root) == given["features"]
    assert snapshot(output) == before
    assert not caplog.records


@pytest.mark.parametrize("name", ["c07b0ea"])
def test_the_first_release_has_features_and_is_told_what_it_lacks(output, root, tmp_path):
    later = stored_runs.unpack("592990a", tmp_path / "later") / "out"
    old, new = (RunFeatures(run, "frames") for run in (output, later))
    read = (each.read("data/train", root=root, transforms="exp/tri_ali") for each in (old, new))
    assert [np.array_equal(a.inputs, b.inputs) for a, b in zip(*read, strict=True)] == [True] * 6
    with pytest.raises(DataError, match=r"priors\.vec: is missing; run `egsmith run CONFIG shards"):
        _ = old.priors

    need_torch()
    from egsmith.torch import ShardChunks

    with pytest.raises(DataError, match="run CONFIG shards` with the section `nnet3:`"):
        ShardChunks(output, "nnet3")


@pytest.mark.parametrize("name", ALL)
def test_the_shards_hold_the_experiment(output, root):
    features = dict(read_table("scp:data/train/feats.scp", MATRIX, root=root))
    alignments = dict(read_table("ark:exp/nnet2_ali/ali.1.gz", INT_VECTOR, root=root))
    lattices = dict(read_table("ark:exp/denlats/lat.1.gz", COMPACT_LATTICE, root=root))
    with Catalog(output / "work/degs") as catalog:
        assert [catalog.key(u) for u in range(len(catalog))] == list(features)
        for u, key in enumerate(features):
            assert (MATRIX.decode(catalog.stored("features", u)) == features[key]).all()
            assert catalog.alignment(u).tolist() == alignments[key].tolist()
            assert COMPACT_LATTICE.decode(catalog.stored("lattices", u)) == lattices[key]
    index = TableIndex.merge(
        [TableIndex.load(p) for p in output.glob("work/shards/features.*.npz")]
    )
    assert index.shapes.tolist() == [list(matrix.shape) for matrix in features.values()]
    reader, place = ShardReader(output / "work/shards"), Place(*index.places.item(1))
    assert reader.read_part("features", place, 7, 90) == reader.read("features", place)[7:90]
    reader.close()


@pytest.mark.parametrize(
    ("name", "file", "place"),
    [
        ("c07b0ea", "shards/alignments.1.data", b".{40}"),
        ("c07b0ea", "nnet3_egs/catalog.json", b'"chain'),
        ("592990a", "shards/features.1.data", b".{500}"),
        ("592990a", "shards/features.1.data", b"egsmith"),
        ("592990a", "nnet3_egs/catalog.npy", b"cleo-004"),
        ("592990a", "nnet3_egs/histories.data", b".{100}"),
        ("3d341cb", "nnet3_egs/catalog.json", b'"left_context": 2'),
        ("3d341cb", "nnet3_egs/catalog.npy", b"frames"),
    ],
)
def test_damage_that_a_release_noticed_is_noticed(output, file, place):
    assert read_all(output / "work/nnet3_egs")
    flip(output / "work" / file, place)
    with pytest.raises(DataError, match=f"{file}: is damaged"):
        read_all(output / "work/nnet3_egs")


@pytest.mark.parametrize("name", ["c07b0ea"])
def test_a_shard_without_checksums_that_is_cut_short_is_noticed(output):
    path = output / "work/shards/features.2.data"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataError, match=f"{path}: is damaged"):
        read_all(output / "work/egs")


@pytest.mark.parametrize("name", ["c07b0ea"])
def test_catalogs_and_shards_with_and_without_checksums_do_not_mix(output, tmp_path):
    later = stored_runs.unpack(ALL[-1], tmp_path / "later") / "out"
    (output / "work/shards").rename(tmp_path / "shards")
    (later / "work/shards").rename(output / "work/shards")
    (tmp_path / "shards").rename(later / "work/shards")
    for run in (output, later):
        with Catalog(run / "work/egs") as catalog:
            with pytest.raises(DataError, match="is from another run"):
                catalog.stored("features", 0)
            with pytest.raises(DataError, match="hold other inputs now"):
                catalog.check_shards("frames")


@pytest.mark.parametrize("name", ["592990a"])
def test_a_section_that_is_not_made_again_keeps_its_files_and_finds_its_values(
    name, output, root, tmp_path
):
    config, work = stored_runs.write_config(name, tmp_path, jobs=2), output / "work"
    before = read_all(work / "nnet3_egs")
    catalog_of(config, "egs")[0].close()
    assert (work / "shards/alignments.1.data").read_bytes().startswith(b"egsmith zpack 2\n")
    np.testing.assert_equal(
        *([features for features, _ in each] for each in (read_all(work / "nnet3_egs"), before))
    )

    # The old list of held-out utterances never goes with a new catalog, as after a kill.
    (work / "egs/holdout.npz").unlink()
    with pytest.raises(FileNotFoundError):
        Holdout.load(work / "egs/holdout.npz")
    open_ledger(Run(load_config([config]))).settle()
    assert not (work / "egs/roles.npz").exists()
    assert len(Holdout.load(work / "nnet3_egs/holdout.npz").validation) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["c07b0ea", "592990a"])
def test_a_rerun_gives_the_same_bytes_and_leaves_nothing_obsolete(name, output, config):
    before = digests(output, RESULTS)
    if name == "c07b0ea":
        # What it left when it was killed.
        put(output, "egs/.egs.1.ark.partial", "work/precondition/sums.1.d/.0.partial")
    mine = put(output, "logs/train.12.log", "egs/final.mdl", "egs/.notes.partial")
    mine |= put(output, "work/mine/roles.npz", "work/mine/catalog.json", "work/egs/tally.old.json")
    run_recipe(config)
    assert_kept(mine)
    for path in mine:
        path.unlink()
    assert before.items() <= digests(output, RESULTS).items()
    egsmith("verify", "--inputs", output)

    workings = {str(p.relative_to(output)) for p in output.glob("[wl]o*/**/*") if p.is_file()}
    names = obstacles.working_names(Run(load_config([config])).builds.values())
    assert workings <= set(layout.existing(output, names))
    assert not [*output.rglob("*.partial"), *output.glob("*/egsmith.lock"), *output.rglob("*.2.*")]
    for path in (*output.rglob("*.json"), *output.rglob("*.receipt")):
        if ".snakemake" not in path.parts:
            assert json.loads(path.read_text())["format-version"] == FORMAT_VERSION, path
    for path in output.rglob("*.npz"):
        with np.load(path) as arrays:
            assert arrays["format_version"] == FORMAT_VERSION, path


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("lost", ["", ".egsmith", "work"])
def test_no_file_of_a_stored_run_is_in_the_way(output, config, lost):
    if lost:
        shutil.rmtree(output / lost, ignore_errors=True)
    run = Run(load_config([config]))
    assert list(find_obstacles(run, open_ledger(run))) == []
    put(output, "egs/cmvn_opts")
    (line,) = find_obstacles(run, open_ledger(run))
    assert "egs/cmvn_opts, which changed after egsmith wrote" in line


@pytest.mark.parametrize("name", ["c07b0ea"])
def test_the_first_release_is_known_by_its_lock_if_it_wrote_only_a_log(output, config):
    shutil.rmtree(output)
    put(output, ".snakemake/egsmith.lock", "logs/egs.plan.log")
    run = Run(load_config([config]))
    assert list(find_obstacles(run, open_ledger(run))) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["c07b0ea"])
def test_a_rerun_without_the_experiment_loses_nothing(output, config, root):
    shutil.rmtree(root)
    before = snapshot(output)
    assert str(root) in refusal("run", config)
    assert snapshot(output) == before


@pytest.mark.parametrize("name", ALL[-1:])
def test_a_later_version_is_refused(output):
    later = FORMAT_VERSION + 1
    for file in ("manifest.json", "work/egs/catalog.json"):
        document = json.loads((output / file).read_text())
        (output / file).write_text(json.dumps(document | {"format-version": later}))
    np.savez(output / "later.npz", format_version=later)
    message = f"has format version {later}, but this egsmith reads up to {FORMAT_VERSION}"
    assert message in refusal("verify", output)
    with pytest.raises(DataError, match=message):
        Catalog(output / "work/egs")
    with pytest.raises(DataError, match=message):
        load_arrays(output / "later.npz")
