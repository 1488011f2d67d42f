"""How files and features are chosen, and the warnings about choices that may not be meant."""

import shutil

import numpy as np
import pytest

from egsmith.cli.recipe import CONFIG
from egsmith.errors import DataError, EgsmithError
from egsmith.experiment import tables
from egsmith.experiment.files import Experiment
from egsmith.experiment.flags import Flags
from egsmith.features.nnet2 import nnet2_system_files
from egsmith.features.plan import CmvnOptions
from egsmith.io.codec import read_object, write_object
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from egsmith.nnet2.model import read_acoustic_model, write_acoustic_model
from egsmith.products.frames.product import PRODUCT as FRAMES
from egsmith.recipe.product import Defaults
from egsmith.recipe.run import Run
from egsmith.recipe.starter import commented_config, recognise
from egsmith.steps.preflight import preflight
from experiments import SECTIONS, catalog_of, copy_demo, load_config, put, write_config
from networks import dense_layer
from support import reference_data, refusal, relative_error

Inputs = type(CONFIG().inputs)
GMM = {"alignments": "exp/tri_ali", "model": None, "transforms": None}


def planned(config_file, product="egs"):
    config = load_config([config_file])
    (build,) = (each.build(config) for each in config.products if each.name == product)
    return build.planner()()


def started(given, paths):
    """The inputs that `init` gives a section `frames`."""
    return FRAMES.starter().adapt(recognise(CONFIG, given, paths), given)


@pytest.mark.parametrize(
    ("numbers", "num_jobs", "read"),
    [
        ("012", None, "012"),
        ("012", 3, "012"),
        ("012", 2, "012"),
        ("0", 1, "0"),
        ("0", None, "0"),
        ("0124", 3, r"ali\.4\.gz: is beyond the 3 of num_jobs"),
        ("123", 2, r"ali\.3\.gz: is beyond the 2 of num_jobs"),
        ("02", None, r"ali\.1\.gz: does not exist"),
        ("01", 3, r"ali\.2\.gz: does not exist, but \. has 3 jobs"),
    ],
)
def test_numbered_files(tmp_path, numbers, num_jobs, read):
    for number in numbers:
        (tmp_path / f"ali.{number}.gz").touch()
    if num_jobs:
        (tmp_path / "num_jobs").write_text(str(num_jobs))
    experiment = Experiment(Inputs(root=str(tmp_path), alignments="."))
    if read.isdigit():
        assert [part.name for part in tables.alignments.find(experiment)] == [
            f"ali.{n}.gz" for n in read
        ]
    else:
        with pytest.raises(DataError, match=read):
            tables.alignments.find(experiment)


def test_an_experiment_numbered_from_0_is_recognised_and_read_whole(tmp_path):
    for path in sorted(copy_demo(tmp_path).glob("exp/*/*.[1-9]*")):
        stem, number, *ending = path.name.split(".")
        path.rename(path.with_name(".".join([stem, str(int(number) - 1), *ending])))
    paths = ["data/train", "exp/tri_ali", "exp/nnet2_ali", "exp/denlats"]
    assert recognise(CONFIG, Inputs(root=str(tmp_path)), paths).transforms == "exp/tri_ali"
    catalog, skips = catalog_of(write_config(tmp_path, {"root": tmp_path}, discriminative={}))
    assert (len(catalog), skips) == (200, [])


def test_a_config_file_gives_kaldis_features(kaldi, tmp_path):
    root = copy_demo(tmp_path)
    (root / "a.conf").write_text("# Comment\n--norm_vars=true  # Too\n\n--skip-dims=1:2\n")
    flags = "--skip-dims=3 --config=a.conf"
    config = write_config(tmp_path, {"root": root}, nnet3={"cmvn-opts": flags})
    catalog, _ = catalog_of(config, "nnet3_egs")
    assert catalog.plan.pipeline.cmvn == CmvnOptions(norm_vars=True, skip_dims=(3,))
    tables = "--utt2spk=ark:data/train/utt2spk scp:data/train/cmvn.scp scp:data/train/feats.scp"
    theirs = dict(read_table(f"ark:apply-cmvn {flags} {tables} ark:- |", MATRIX, root=root))
    assert relative_error(catalog.features(0), theirs[catalog.key(0)]) < 1e-5


def test_config_files_of_keys_and_of_the_experiment_are_read_and_listed(tmp_path):
    root = copy_demo(tmp_path)
    (root / "splice.conf").write_text("--left-context=3\n--right-context=3")
    (root / "exp/nnet2_ali/splice_opts").write_text("--config=splice.conf")
    (root / "cmvn.conf").write_text("--norm-vars")
    inputs = {"root": root, "cmvn-opts": "--config=cmvn.conf", "delta-opts": "'"}
    config = write_config(tmp_path, inputs, frames={})
    pipeline = planned(config)[0].pipeline
    assert (pipeline.cmvn.norm_vars, pipeline.splice.left_context) == (True, 3)
    files = nnet2_system_files(Experiment(load_config([config]).inputs))
    assert [str(file) for file in files if file.suffix == ".conf"] == ["cmvn.conf", "splice.conf"]
    config = write_config(tmp_path, inputs, nnet3={"cmvn-opts": "--config=absent.conf"})
    watched = Run(load_config([config])).sources.parts["system of nnet3_egs"]
    assert "absent.conf" in [part.name for part in watched]


@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        ("--norm-vars=", "", "norm-vars must be true or false"),
        ("--config=c", "--norm-vars=", "norm-vars must be true or false"),
        ("--config=c", "\nnorm_vars=true", "c: line 2 is not of the form"),
        ("--config=gone", "", "gone: cannot be opened"),
        ("--config", "", "--config needs a file"),
    ],
)
def test_bad_flags(tmp_path, flags, text, message):
    (tmp_path / "c").write_text(text)
    with pytest.raises(EgsmithError, match=f"^key: {message}"):
        Flags(flags, "key").parse(CmvnOptions, tmp_path)


@pytest.mark.parametrize(
    ("inputs", "sections", "unused"),
    [
        ({}, SECTIONS, []),
        ({}, {"precondition": {}}, ["lang", "lattices"]),
        ({"posteriors": "p"}, {"discriminative": {"silence-phones": 1}}, ["posteriors", "lang"]),
        (
            {"cmvn-opts": "--norm-vars"},
            {"nnet3": {}},
            ["transforms", "cmvn-opts", "lattices"],
        ),
    ],
)
def test_keys_that_no_product_uses(tmp_path, inputs, sections, unused):
    warnings = load_config([write_config(tmp_path, inputs, **sections)]).warnings()
    assert [warning.split()[1] for warning in warnings] == unused


@pytest.mark.parametrize(
    ("inputs", "remedies"),
    [
        ({}, []),
        (GMM, []),
        (
            GMM | {"transforms": "./exp/tri_ali/", "feat-type": "lda", "cmvn-opts": "--norm-means"},
            [],
        ),
        (GMM | {"feat-type": "raw"}, ["set `feat-type: lda` under inputs, or give it --feat-type"]),
        (GMM | {"feat-type": "delta"}, ["delta features of dimension 39 that Kaldi's"]),
        (GMM | {"cmvn-opts": "--norm-vars"}, ["remove `cmvn-opts`"]),
        (GMM | {"splice-opts": "--left-context=6 --right-context=0"}, ["remove `splice-opts`"]),
        (GMM | {"delta-opts": "--delta-order=1"}, ["delta-opts is not used, since feat-type is"]),
        (GMM | {"online-ivectors": "exp/ivectors"}, ["--online-ivector-dir exp/ivectors"]),
        ({"model": "exp/tri_ali/final.mdl"}, ["--transform-dir exp/tri_ali"]),
        ({"online-ivectors": "exp/ivectors"}, ["takes no iVectors"]),
    ],
)
def test_features_that_kaldis_trainer_will_not_derive(tmp_path, inputs, remedies):
    _, warnings = planned(write_config(tmp_path, inputs, frames={}))
    assert len(warnings) == len(remedies), warnings
    assert all(remedy in warning for remedy, warning in zip(remedies, warnings, strict=True))


def test_frames_get_the_deltas_of_a_gmm_only_when_asked(tmp_path, caplog):
    inputs = started(Inputs(root=str(reference_data("fsdd"))), ["data/train", "exp/tri_ali"])
    config = tmp_path / "c.yaml"
    config.write_text(commented_config(CONFIG, inputs, {FRAMES: Defaults()}))
    plan, warnings = planned(config)
    assert (inputs.feat_type, plan.feature_dim, warnings) == (None, 16, [])

    config = write_config(tmp_path, inputs.to_mapping() | {"feat-type": "delta"}, frames={})
    assert catalog_of(config, "egs")[0].plan.feature_dim == 48
    (warning,) = (n for n in preflight(load_config([config]), 0).notes if n.startswith("warning"))
    assert warning.endswith("set `feat-type: raw` under inputs")
    assert warning.removeprefix("warning: ") in caplog.messages


@pytest.mark.parametrize(("model_dim", "expected"), [(13, 13), (26, 26), (20, 13)])
def test_frames_get_deltas_if_the_nnet2_model_takes_them(tmp_path, model_dim, expected):
    root = copy_demo(tmp_path)
    (root / "exp/tri_ali/final.mat").unlink()
    (root / "exp/tri_ali/delta_opts").write_text("--delta-order=1")
    model = read_acoustic_model(root / "exp/nnet2/final.mdl")
    layers = [dense_layer(model_dim, model.transitions.num_pdfs)]
    write_acoustic_model(root / "own.mdl", model.with_components(layers))
    plan, _ = planned(write_config(tmp_path, GMM | {"root": root, "model": "own.mdl"}, frames={}))
    assert plan.feature_dim == expected


def test_examples_get_the_features_of_their_nnet2_model(tmp_path):
    root = copy_demo(tmp_path)
    config = write_config(tmp_path, {"root": root}, discriminative={})
    (root / "exp/nnet2/cmvn_opts").write_text("--norm-vars=true")
    assert planned(config, "degs")[0].pipeline.cmvn == CmvnOptions(norm_vars=True)
    lda = root / "exp/nnet2/final.mat"
    write_object(lda, MATRIX, 2 * read_object(lda, MATRIX))
    with pytest.raises(DataError, match=r"with exp/nnet2/final\.mat, not with exp/nnet2_ali/final"):
        planned(config, "degs")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["wav.scp", "utt2spk"], "odd: has audio but no feats.scp; give a base model"),
        (["ivector_period"], "odd: has ivector_period but no ivector_online.scp"),
        (["notes"], "odd: its purpose is unclear, since it has none of phones/silence.csl, feats"),
        (["tri_ali/final.mdl"], "odd as model (it has no ali.N.gz)"),
        (["chain_tree/final.mdl", "chain/tree"], "odd: has a chain model, but no den.fst or norma"),
    ],
)
def test_init_names_the_file_that_a_directory_lacks(tmp_path, files, expected):
    root = copy_demo(tmp_path)
    (root / "odd").mkdir()
    for name in files:
        shutil.copy(root / "exp" / name, root / "odd") if "/" in name else put(root / "odd", name)
    line = refusal("init", "data/train", "odd", "exp/tri_lats", "-o-", cwd=root)
    assert expected in line


def test_init_takes_no_other_file_for_a_model(tmp_path):
    put(tmp_path, "cuts.jsonl.gz")
    assert "manifests are not read" in refusal("init", "cuts.jsonl.gz", "-o-", cwd=tmp_path)


def test_init_and_transforms_of_deltas(tmp_path, caplog):
    root = copy_demo(tmp_path)
    (root / "exp/tri_ali/final.mat").unlink()
    shutil.copytree(root / "exp/tri_ali", root / "fmllr", ignore=shutil.ignore_patterns("ali.*"))
    paths = ["data/train", "exp/tri_ali"]
    found = started(Inputs(root=str(root)), [*paths, "fmllr"])
    assert (found.feat_type, found.transforms) == (None, None)
    assert "fmllr: is left out" in caplog.text
    found = started(Inputs(root=str(root), transforms="fmllr"), paths)
    assert (found.feat_type, found.transforms) == (None, "fmllr")


def test_nnet2_alignments_label_other_features(tmp_path):
    inputs = {"feat-type": "raw", "transforms": None, "online-ivectors": "exp/ivectors"}
    config = write_config(tmp_path / "nnet2", inputs, frames={}, discriminative={}, precondition={})
    ours, _ = catalog_of(config, "egs")
    gmm = write_config(tmp_path / "gmm", inputs | {"model": "exp/tri_ali/final.mdl"}, frames={})
    theirs, _ = catalog_of(gmm, "egs")
    assert ours.network_input(0).shape[1] == 13 + 5
    assert np.array_equal(ours.network_input(0), theirs.network_input(0))
    assert "can train only a new network" in planned(config)[1][0]
    for product in ("degs", "precondition"):
        with pytest.raises(DataError, match="takes input of dimension 20, but gets 18"):
            planned(config, product)
    findings = preflight(load_config([config]), 0)
    assert len(findings.problems) == 1
    assert not any("new network" in note for note in findings.notes)
