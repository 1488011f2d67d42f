"""`egsmith check` reports what the steps after selection stop on, in their words, and no more."""

import contextlib
import dataclasses
import os
import re
import shutil

import numpy as np
import pytest

from egsmith.errors import EgsmithError, OptionError
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.nnet2.model import read_acoustic_model, write_acoustic_model
from egsmith.products.discriminative import combine, priors, split
from egsmith.steps.preflight import preflight
from experiments import (
    EXAMPLE_SECTIONS,
    at,
    catalog_of,
    copy_demo,
    edit_archives,
    edit_lines,
    load_config,
    make_diagnostics,
    make_examples,
    write_config,
)
from support import DEMO, egsmith

SHORT_PIECES = {"max-length": 20}


def checked(config_file, seconds=float("inf")):
    return preflight(load_config([config_file]), seconds)


def run_step(config_file, step):
    """One step of a config's only product, and those that it needs, in this process."""
    config = load_config([config_file])
    (product,) = (product.name for product in config.products)
    degs = config.discriminative
    catalog_of(config_file, product)
    with contextlib.chdir(config.output_dir):
        os.makedirs(product, exist_ok=True)
        if step in ("split", "shuffle"):
            split.run(config.inputs, degs, degs, 1, 1)
        if step == "shuffle":
            combine.place_pieces(degs.samples_per_iter, 0, 1, 1)
        elif step == "priors":
            priors.run(degs, 0)
        elif step in ("randomize", "chunk"):
            make_examples(config_file, product)
        elif step == "diagnostics":
            make_diagnostics(config_file, product)


def assert_both_stop(config_file, step, message):
    (problem,) = checked(config_file).problems
    with pytest.raises(EgsmithError, match=message) as stopped:
        run_step(config_file, step)
    assert problem.startswith(str(stopped.value))


def shifted(lattice):
    return dataclasses.replace(lattice, transition_ids=np.maximum(lattice.transition_ids - 2, 1))


def test_a_lattice_that_is_no_path(tmp_path):
    edit_archives(copy_demo(tmp_path).glob("exp/denlats/lat.*"), COMPACT_LATTICE, at(4, shifted))
    config = write_config(tmp_path, {"root": tmp_path}, discriminative={})
    assert_both_stop(config, "split", r"lat\.2\.gz: utterance ada-005: the lattice has a path that")

    for name in ("feats.scp", "utt2spk"):
        edit_lines(tmp_path / "data/train" / name, lambda lines: lines[5:10])
    assert checked(config).problems == []
    run_step(config, "split")


def test_the_command_warns_once_of_lattices_that_are_no_paths(tmp_path):
    with TableWriter(tmp_path / "lat", COMPACT_LATTICE) as table:
        for key, lattice in read_table("ark:exp/denlats/lat.1.gz", COMPACT_LATTICE, root=DEMO):
            table.write(key, shifted(lattice))
    command = ["nnet-get-egs-discriminative", "--left-context=0", "--right-context=0"]
    command += [
        "exp/tri_ali/final.mdl",
        "scp:head -3 data/train/feats.scp |",
        "ark:exp/nnet2_ali/ali.1.gz",
    ]
    for lattices, warnings in ((tmp_path / "lat", 1), ("exp/denlats/lat.1.gz", 0)):
        said = egsmith(*command, f"ark:{lattices}", f"ark:{tmp_path}/degs", cwd=DEMO).stderr
        assert said.count("the model's HMMs") == warnings


def test_lattices_without_rivals(tmp_path):
    alignments = dict(read_table("ark:gunzip -c exp/nnet2_ali/ali.*.gz |", INT_VECTOR, root=DEMO))
    edit_archives(
        copy_demo(tmp_path).glob("exp/denlats/lat.*"),
        COMPACT_LATTICE,
        lambda rows: [
            (k, Lattice.from_arcs([(0, FINAL, 0, 0, 0, alignments[k])])) for k, _ in rows
        ],
    )
    config = write_config(tmp_path, {"root": tmp_path}, discriminative={})
    assert_both_stop(config, "shuffle", "no lattice has competing paths")


def test_forced_cuts_without_priors(tmp_path):
    model = read_acoustic_model(DEMO / "exp/nnet2/final.mdl")
    write_acoustic_model(tmp_path / "m", dataclasses.replace(model, priors=model.priors[:0]))
    config = write_config(tmp_path, {"model": tmp_path / "m"}, discriminative=SHORT_PIECES)
    assert_both_stop(config, "split", "the model has 0 priors for 160 pdfs")


def test_log_likelihoods_of_another_shape(tmp_path):
    inputs = {"log-likelihoods": "data/train/feats.scp"}
    config = write_config(tmp_path, inputs, discriminative=SHORT_PIECES)
    assert_both_stop(config, "split", r"the log-likelihoods are \d+ x 13")


def test_a_model_is_called_missing_only_if_it_is(tmp_path, caplog):
    assert checked(write_config(tmp_path, discriminative=SHORT_PIECES)).problems == []
    assert "for want of an nnet2 model" not in caplog.text
    section = SHORT_PIECES | {"left-context": 0, "right-context": 0}
    checked(write_config(tmp_path, {"model": "exp/tri_ali/final.mdl"}, discriminative=section))
    assert "for want of an nnet2 model" in caplog.text


def test_a_hold_out_that_cannot_be_made(tmp_path):
    data = copy_demo(tmp_path) / "data/train"
    shutil.copy(data / "utt2spk", data / "utt2uniq")
    config = write_config(tmp_path, {"root": tmp_path}, frames={})
    assert checked(config, 0).problems == []
    edit_lines(data / "utt2uniq", lambda lines: [f"{line.split()[0]} one" for line in lines])
    assert_both_stop(config, "randomize", "has one usable recording")
    assert checked(config, 0).problems == checked(config).problems


def context(frames):
    return {"left-context": frames, "right-context": frames}


@pytest.mark.parametrize(
    ("section", "options", "step", "message"),
    [
        ("frames", {"num-epochs": 1e9}, "randomize", r"with num-epochs 1e\+09, .* limit"),
        ("frames", {"num-samples": 10**12}, "randomize", "with num-samples 1000000000000, "),
        ("frames", {"num-epochs": 1e-9}, "randomize", "gives no examples"),
        ("frames", {"samples-per-iter": 1}, "randomize", "38,839 archives, past the limit of 10,0"),
        ("frames", context(10_000), "randomize", "with left-context 10000 and right"),
        ("frames", context(10_000), "diagnostics", "with left-context 10000 and right"),
        ("nnet3", context(100_000), "chunk", "with frames-per-eg 8, left-context 100000"),
        ("nnet3", context(100_000), "diagnostics", "with frames-per-eg 8, left-context 100000"),
        ("discriminative", context(10_000), "priors", "with left-context 10000 and right"),
    ],
)
def test_output_past_a_limit(tmp_path, section, options, step, message):
    assert_both_stop(write_config(tmp_path, **{section: options}), step, message)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 5e6


def test_large_output_within_the_limits(tmp_path):
    frames = context(10_000) | {"num-samples": 10, "samples-per-iter": 1}
    frames |= {"num-frames-diagnostic": 1, "num-train-frames-combine": 0}
    nnet3 = context(1000) | {"samples-per-iter": 1}
    assert checked(write_config(tmp_path, frames=frames, nnet3=nnet3)).problems == []


def test_the_limit_of_jobs(tmp_path):
    assert load_config([write_config(tmp_path, frames={}, jobs=4000)]).jobs == 4000
    with pytest.raises(OptionError, match="jobs must be at most 4000"):
        load_config([write_config(tmp_path, frames={}, jobs=4001)])


@pytest.mark.parametrize(
    ("section", "product", "step"),
    [
        ("frames", "egs", "randomize"),
        ("nnet3", "nnet3_egs", "chunk"),
        ("discriminative", "degs", "shuffle"),
    ],
)
def test_a_disk_without_room(tmp_path, monkeypatch, section, product, step):
    usage = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    config = write_config(tmp_path, **{section: context(100)})
    message = r"needs about \S+ MB, but the disk of \S+ has \S+ k?B free"
    (problem,) = checked(config).problems
    assert re.search(message, problem)
    with pytest.raises(EgsmithError, match=message):
        run_step(config, step)

    with (tmp_path / "out" / product / "of an earlier run").open("wb") as sparse:
        sparse.truncate(10**10)
    assert checked(config).problems == []


def test_an_output_directory_that_cannot_be_made(tmp_path):
    config = write_config(tmp_path, frames={})
    (tmp_path / "out").touch()
    assert checked(config).problems == [f"output-dir: {tmp_path}/out is not a directory"]


def test_precondition_needs_a_network_that_can_learn(tmp_path):
    model = read_acoustic_model(DEMO / "exp/nnet2/final.mdl")
    layers = model.network.components
    write_acoustic_model(tmp_path / "m", model.with_components(layers[:1]))
    (problem,) = checked(
        write_config(tmp_path, {"model": tmp_path / "m"}, precondition={})
    ).problems
    assert problem.endswith("m: the network has no affine layer")


def drop_alignments(root):
    edit_archives(root.glob("exp/nnet2_ali/ali.*"), INT_VECTOR, lambda records: records[30:])


def thin_alignments(root):
    edit_archives(
        root.glob("exp/nnet2_ali/ali.*"), INT_VECTOR, lambda r: [(k, v[::3]) for k, v in r]
    )


def spoil_transforms(root):
    edit_archives(root.glob("exp/tri_ali/trans.*"), MATRIX, lambda r: [(k, v[1:]) for k, v in r])


@pytest.mark.parametrize(
    ("inputs", "change"),
    [
        ({"alignments": None, "model": None}, str),
        ({"alignments": "gone"}, str),
        ({"data": "gone"}, str),
        ({"lang": None}, str),
        ({}, lambda root: min(root.glob("mfcc/raw*")).unlink()),
        ({}, lambda root: (root / "exp/nnet2_ali/ali.1.gz").write_bytes(b"\x1f\x8b")),
        ({}, lambda root: (root / "exp/nnet2/final.mdl").write_text("?")),
        ({}, drop_alignments),
        ({}, thin_alignments),
        ({}, spoil_transforms),
    ],
)
def test_one_line_for_one_cause(tmp_path, inputs, change):
    change(copy_demo(tmp_path))
    config = write_config(tmp_path, {"root": tmp_path} | inputs, **EXAMPLE_SECTIONS)
    problems = checked(config).problems
    assert len(problems) == 1, problems
