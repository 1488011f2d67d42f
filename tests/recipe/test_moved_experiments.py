"""`inputs.relocate`: readers follow it, `init` and `check` suggest it, and reruns track it."""

import contextlib
import os
import shutil

import numpy as np
import pytest
import yaml

from egsmith import COMPACT_LATTICE, INT_VECTOR, MATRIX, OptionError, RunFeatures, TableWriter
from egsmith.experiment.files import Experiment
from egsmith.experiment.inputs import Inputs
from egsmith.io.tables import read_table
from egsmith.products.discriminative.options import DiscriminativeInputs
from egsmith.products.discriminative.split import LikelihoodTable
from egsmith.recipe.provenance.inputs import InputVersions
from egsmith.recipe.run import Run
from experiments import (
    SECTIONS,
    digests,
    edit_lines,
    load_config,
    planned_rules,
    run_recipe,
    small_demo,
    write_config,
)
from support import DEMO, egsmith

OLD = "/home/old/s5"
MOVED = {OLD: "."}
NUMBERED = {
    "exp/nnet2_ali/ali.*.gz": INT_VECTOR,
    "exp/chain_tree/ali.*.gz": INT_VECTOR,
    "exp/denlats/lat.*.gz": COMPACT_LATTICE,
    "exp/tri_lats/lat.*.gz": COMPACT_LATTICE,
    "exp/tri_ali/trans.?": MATRIX,
}


def prefix_paths(script, prefix=OLD):
    edit_lines(script, lambda lines: [line.replace(" ", f" {prefix}/", 1) for line in lines])


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A small demo whose tables are all script files from another machine. Do not change it."""
    root = small_demo(tmp_path_factory.mktemp("moved"))
    with contextlib.chdir(root):
        for pattern, codec in NUMBERED.items():
            for path in sorted(root.glob(pattern)):
                stem = str(path.relative_to(root)).removesuffix(".gz")
                with TableWriter(f"ark,scp:{stem}.values,{stem}.scp", codec) as table:
                    for key, value in read_table(f"ark:{path}", codec):
                        table.write(key, value)
                path.unlink()
    for script in root.rglob("*.scp"):
        prefix_paths(script)
    return root


def config_for(folder, root, relocate, inputs=(), **sections):
    path = write_config(folder, {"root": root, **dict(inputs)}, **sections)
    config = yaml.safe_load(path.read_text())
    config["inputs"]["relocate"] = relocate
    path.write_text(yaml.safe_dump(config))
    return path


def checked(config):
    return egsmith("check", config, "--seconds=inf", check=False).stdout.decode()


@pytest.mark.slow
def test_a_run_gives_the_bytes_of_the_unmoved_experiment(moved, tmp_path):
    sections = {"chain": SECTIONS["chain"], "nnet3": {"online-cmvn": True}}
    inputs = {"online-ivectors": "exp/ivectors"}
    plain = small_demo(tmp_path / "plain")
    expected = run_recipe(write_config(plain, {"root": plain, **inputs}, **sections))
    config = config_for(tmp_path, moved, MOVED, inputs, **sections)
    output = run_recipe(config)
    assert digests(output) == digests(expected)
    assert planned_rules(config) == set()
    assert b"match the manifest" in egsmith("verify", output, "--inputs").stdout
    assert '"mfcc/raw_mfcc_train.1.ark"' in (output / "manifest.json").read_text()

    features = RunFeatures(output, "nnet3")
    given = {"online_ivectors": "exp/ivectors"}
    ours = features.read("data/train", root=moved, relocate=MOVED, **given)
    for one, other in zip(ours, features.read("data/train", root=plain, **given), strict=True):
        assert np.array_equal(one.inputs, other.inputs)
        assert np.array_equal(one.ivectors, other.ivectors)


def test_check_reads_the_tables_of_every_product(moved, tmp_path):
    assert checked(config_for(tmp_path, moved, MOVED, **SECTIONS)).endswith("no problems found\n")


def test_log_likelihoods_follow_it(moved):
    inputs = DiscriminativeInputs(
        root=str(moved), log_likelihoods="data/train/feats.scp", relocate=MOVED
    )
    key = (moved / "data/train/feats.scp").read_text().split()[0]
    expected = dict(read_table("scp:data/train/feats.scp", MATRIX, root=DEMO))[key]
    with contextlib.closing(LikelihoodTable(Experiment(inputs))) as table:
        assert np.array_equal(table.get(key), expected)


def test_the_version_that_decides_reruns_follows_the_new_files_and_the_entry(tmp_path):
    root = small_demo(tmp_path / "root")
    prefix_paths(root / "data/train/feats.scp", "old")
    for place in ("old", "new"):
        shutil.copytree(root / "mfcc", root / place / "mfcc")

    def version(new):
        config = config_for(tmp_path, root, {"old": new}, frames={})
        run = Run(load_config([config]))
        return InputVersions(run.sources, run.output_dir).version("features")

    first = version("new")
    assert version(".") != first
    os.utime(root / "old/mfcc/raw_mfcc_train.1.ark", (1, 1))
    assert version("new") == first
    os.utime(root / "new/mfcc/raw_mfcc_train.1.ark", (1, 1))
    assert version("new") != first


def test_files_inside_commands_are_watched(tmp_path):
    root = small_demo(tmp_path / "root")
    (root / "data/train/cmvn.scp").write_text(f"a cat {OLD}/exp/nnet2/final.mat |\n")
    run = Run(load_config([config_for(tmp_path, root, MOVED, frames={})]))
    assert "./exp/nnet2/final.mat" in run.sources.watched("features").files


def test_check_and_init_suggest_the_entry(moved, tmp_path):
    text = checked(config_for(tmp_path, moved, None, frames={}))
    assert f"under inputs, set `relocate: {{{OLD}: .}}`" in text
    assert f"{OLD}/mfcc/raw_mfcc_train.1.ark" in text.partition("problem: ")[2]

    text = checked(config_for(tmp_path, moved, {"/home/odl": "."}, frames={}))
    assert "relocate: /home/odl starts no path" in text
    assert f"{OLD}: .}}`" in text

    path = tmp_path / "started.yaml"
    done = egsmith("init", "data/train", "exp/nnet2_ali", "exp/tri_ali", "-o", path, cwd=moved)
    assert f"`relocate: {{{OLD}: .}}`" in done.stderr
    assert load_config([path]).inputs.relocate == MOVED
    assert checked(path).endswith("no problems found\n")


def suggested(root):
    text = egsmith("init", "data/train", "exp/tri_ali", "-o", "-", cwd=root).stdout
    return yaml.safe_load(text)["inputs"].get("relocate")


def test_each_old_place_gets_an_entry(tmp_path):
    root = small_demo(tmp_path)
    prefix_paths(root / "data/train/feats.scp", "/export/a: #1")
    prefix_paths(root / "data/train/cmvn.scp")
    assert suggested(root) == {"/export/a: #1": ".", OLD: "."}


def test_a_namesake_that_the_offsets_do_not_fit_is_not_suggested(tmp_path):
    root = small_demo(tmp_path)
    prefix_paths(root / "data/train/cmvn.scp")
    archive = root / "mfcc/cmvn_train.ark"
    assert suggested(root) == MOVED
    archive.write_bytes(b"longer-" + archive.read_bytes())
    assert suggested(root) is None


@pytest.mark.parametrize("value", ["/b=.,/a=x", {"/b": ".", "/a": "x"}])
def test_a_flag_spells_the_pairs_with_equals_signs(value):
    found = Inputs.from_mapping({"relocate": value}).relocate
    assert list(found.items()) == [("/a", "x"), ("/b", ".")]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("/old", "must be pairs"),
        (["/old", "."], "must be pairs"),
        ({"/old": {"a": "b"}}, "must be pairs"),
        ({"/old": None}, "/old is paired with nothing"),
        ("/old=a,/old=b", "/old is given twice"),
    ],
)
def test_malformed_entries_are_refused(value, message):
    with pytest.raises(OptionError, match=message):
        Inputs.from_mapping({"relocate": value})
