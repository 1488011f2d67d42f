"""The section `discriminative` with an nnet3 model, on a tenth of the demo."""

import contextlib
import dataclasses
import re
import shutil

import numpy as np
import pytest
import yaml

from egsmith import RunFeatures
from egsmith.errors import DataError
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE as EXAMPLE
from egsmith.io.matrices import INT_VECTOR, MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.lattice.codec import COMPACT_LATTICE
from egsmith.lattice.compact import FINAL, Lattice
from egsmith.products.discriminative.nnet3 import account, chunk, verify
from egsmith.products.discriminative.options import NNET3_FILES as FILES
from egsmith.shards.skips import read_skips
from egsmith.shards.stored import load_document
from experiments import (
    at,
    build_of,
    catalog_of,
    digests,
    edit_archives,
    gather_archives,
    load_config,
    make_diagnostics,
    make_examples,
    planned_rules,
    run_recipe,
    small_demo,
    write_config,
)
from nnet3_networks import network, spliced, write_network
from support import egsmith, folder_of_all_workers, relative_error

TDNN = spliced("last", "first", -5, 0, 4)
FRAME_LEVEL = {"model": "exp/tdnn", "transforms": None}
CHAIN = FRAME_LEVEL | {
    "model": "exp/chain",
    "alignments": "exp/chain_tree",
    "lattices": "exp/chain_denlats",
    "online-ivectors": "exp/ivectors",
}
KEYS = {"frames-per-eg": 180, "frames-per-iter": 2000}


@pytest.fixture(scope="module")
def root(kaldi, tmp_path_factory):
    """With a frame-level model, and a chain model that takes iVectors. Do not change it."""
    with folder_of_all_workers(tmp_path_factory, "nnet3-degs") as folder:
        if not (exp := folder / "exp").exists():
            small_demo(folder)
            chain = network(TDNN, ivector_dim=5, pdfs=120, is_chain=True)
            write_network(kaldi, exp / "tdnn/final.mdl", network(TDNN), exp / "tri_ali/final.mdl")
            write_network(kaldi, exp / "chain/final.mdl", chain, exp / "chain/0.trans_mdl")
            # Larger outputs would leave one path of each lattice, and so no gradient.
            kaldi("nnet3-am-copy --scale=0.1 final.mdl final.mdl", cwd=exp / "chain")
            (exp / "tdnn/cmvn_opts").write_text("--norm-vars=true\n")
            shutil.copy(exp / "ivectors/final.ie.id", exp / "chain")
            write_rivals(exp / "chain_tree", exp / "chain_denlats")
    return folder


def write_rivals(aligned, folder):
    """Lattices whose paths are all the alignments that are as long as the utterance's own."""
    alignments = dict(read_table(f"ark:gunzip -c {aligned}/ali.*.gz|", INT_VECTOR))
    folder.mkdir()
    with TableWriter(f"ark:{folder}/lat.1.gz", COMPACT_LATTICE) as table:
        for key, own in alignments.items():
            rivals = [each.tolist() for each in alignments.values() if len(each) == len(own)]
            arcs = [(0, 1, 0, 0.5 * number, 1.0, ids) for number, ids in enumerate(rivals)]
            table.write(key, Lattice.from_arcs([*arcs, (1, FINAL, 0, 0.0, 0.0, [])]))


def config_for(root, folder, inputs=FRAME_LEVEL, keys=(), **others):
    return write_config(
        folder, {"root": root, **inputs}, discriminative=KEYS | dict(keys), **others
    )


@pytest.fixture(scope="module")
def output(root, tmp_path_factory):
    """Of a whole run with the chain model, in two jobs. Do not change it."""
    with folder_of_all_workers(tmp_path_factory, "nnet3-degs-run") as folder:
        if not (folder / "out/manifest.json").exists():
            run_recipe(config_for(root, folder, CHAIN, jobs=2))
    return folder / "out"


def make_archives(config):
    """All steps before the verification, as one job in this process."""
    catalog_of(config, holding_out=True)
    make_examples(config, "degs")
    build = build_of(config, "degs")
    with contextlib.chdir(build.config.output_dir):
        account.run(build.config.max_skipped, build.options.max_lost, 1)
    gather_archives(config, "degs")
    make_diagnostics(config, "degs")
    return config.parent / "out"


def verify_archives(config):
    build = build_of(config, "degs")
    settings = (build.inputs, build.making, build.criterion, build.silence)
    with contextlib.chdir(build.config.output_dir):
        verify.reread(build.config.seed, 1)
        verify.compare(*settings, build.options.num_egs_subset, 1)
        return load_document(FILES.verification, verify.Verification)


def examples_in(output, pattern="degs.*.ark"):
    return dict(read_table(f"ark:cat {output}/degs/{pattern}|", EXAMPLE))


def lengths_in(root):
    features = read_table("scp:data/train/feats.scp", MATRIX, root=root)
    return {key: len(matrix) for key, matrix in features}


def check(config):
    return egsmith("check", config, "--seconds=inf", check=False).stdout.decode()


def test_kaldi_trains_a_step_on_the_directory(kaldi, output, tmp_path):
    """With the pipelines of `train_discriminative.sh`, at each of its frame shifts."""
    degs = output / "degs"
    archives = int((degs / "info/num_archives").read_text())
    assert archives == len(list(degs.glob("degs.*.ark"))) == 3
    assert (degs / "info/frame_subsampling_factor").read_text() == "3\n"
    recorded = [
        (degs / "info" / n).read_text() for n in ("acoustic_scale", "criterion", "collapsed")
    ]
    assert recorded == ["1\n", "smbr\n", "true\n"]
    flags = "--acoustic-scale=1 --silence-phones=$(cat info/silence.csl) --one-silence-class=true"
    merge = "nnet3-discriminative-merge-egs --minibatch-size=1:64 ark:- ark:-"

    def objective(program, model, archive, shift=0, rest=""):
        examples = f"nnet3-discriminative-copy-egs --frame-shift={shift} ark:{archive} ark:-"
        command = f"nnet3-discriminative-{program} {flags} {model} 'ark:{examples} | {merge} |'"
        log = kaldi(f"{command} {rest}", cwd=degs).stderr
        found = re.search(r"for 'output' is (\S+?)(?: per frame,)? over (\d+) frames", log)
        return float(found[1]), int(found[2])

    supervised = 0
    for shift in range(3):
        raw = tmp_path / f"{shift}.raw"
        archive = f"degs.{shift + 1}.ark"
        supervised += objective("train --use-gpu=no", "final.mdl", archive, shift, raw)[1]
    outputs = (example.outputs[0] for example in examples_in(output).values())
    assert supervised == sum(each.supervision.num_frames for each in outputs)
    trained = f"'nnet3-am-copy --set-raw-nnet={tmp_path}/0.raw final.mdl - |'"
    before, after = (objective("compute-objf", m, "degs.1.ark")[0] for m in ("final.mdl", trained))
    assert after > before
    for name in ("train", "valid"):
        assert 0 < objective("compute-objf", "final.mdl", f"{name}_diagnostic.degs")[0] <= 1


def test_every_frame_is_trained_on_once_or_held_out(root, output):
    lengths = lengths_in(root)
    weights = {key: np.zeros(-(-frames // 3)) for key, frames in lengths.items()}
    held_out = examples_in(output, "valid_diagnostic.degs")
    assert not held_out.keys() & examples_in(output).keys()
    for key, example in (examples_in(output) | held_out).items():
        name, _, start = key.rpartition("-")
        own = example.outputs[0].deriv_weights
        weights[name][int(start) // 3 :][: len(own)] += own
    np.testing.assert_allclose(np.concatenate(list(weights.values())), 1, atol=0.01)
    assert min(lengths.values()) < 180
    summary = (output / "work/summary.txt").read_text()
    assert f"lost: 0 of {sum(lengths.values()):,} frames" in summary
    assert re.search(r"the cuts move the sMBR gradient by [\d.e-]+ of its size, and by", summary)
    assert "train_discriminative.sh --criterion smbr --acoustic-scale 1.0 --minibatch" in summary
    assert 'id="discriminative"' in (output / "report.html").read_text()


def test_the_directory_and_run_features_follow_the_model(root, output):
    degs, model = output / "degs", root / "exp/chain"
    for ours, theirs in {"final.mdl": "final.mdl", "info/final.ie.id": "final.ie.id"}.items():
        assert (degs / ours).read_bytes() == (model / theirs).read_bytes()
    assert (degs / "cmvn_opts").read_text() == "--norm-means=false\n"
    assert not (degs / "combine.degs").exists()
    features = RunFeatures(output)
    assert (features.left_context, features.right_context) == (6, 5)
    assert (features.input_dim, features.ivector_dim, features.priors) == (13, 5, None)
    assert (features.frame_subsampling_factor, features.chunk_sizes) == (3, (180,))
    read = features.read("data/train", root=root, online_ivectors="exp/ivectors")
    inputs = {each.key: each.inputs for each in read}
    for key, example in examples_in(output).items():
        name, _, start = key.rpartition("-")
        wanted = inputs[name][int(start) :][: 6 + 180 + 5]
        assert relative_error(example["input"].to_dense()[: len(wanted)], wanted) < 0.02


def test_one_job_gives_the_same_bytes_and_check_foresees_their_size(root, output, tmp_path):
    config = config_for(root, tmp_path, CHAIN)
    text = check(config)
    size = sum(path.stat().st_size for path in (output / "degs").glob("*degs*"))
    estimate = re.search(r"give about 3 archives and (\S+) kB", text)
    assert float(estimate[1]) == pytest.approx(size / 1e3, rel=0.15)
    assert "degs: loses 0 of" in text
    assert text.endswith("no problems found\n")
    assert digests(make_archives(config), ["degs"]).items() <= digests(output, ["degs"]).items()
    assert verify_archives(config) == load_document(
        output / FILES.verification, verify.Verification
    )


def test_switching_the_models_kind_leaves_nothing_of_the_other(root, output, tmp_path):
    def files():
        folders = (tmp_path / "out" / name for name in ("degs", "work/degs"))
        return {str(path.relative_to(tmp_path / "out")) for f in folders for path in f.rglob("*")}

    nnet2 = {"num-utts-subset": 2, "num-archives-priors": 1}
    run_recipe(write_config(tmp_path, {"root": root}, discriminative=nnet2))
    before = files()
    assert RunFeatures(tmp_path / "out").input_dim == 20
    config = config_for(root, tmp_path, CHAIN)
    assert digests(run_recipe(config), ["degs"]) == digests(output, ["degs"])
    assert not [name for name in files() if re.search("piece|order|hash|split|shuffled", name)]
    assert planned_rules(config) == set()
    run_recipe(write_config(tmp_path, {"root": root}, discriminative=nnet2))
    assert files() == before


def test_losses_are_counted_by_cause_and_limited(root, tmp_path):
    keys = {"keep-short": False, "close-gaps": False, "max-lost": 0.5, "num-utts-subset": 0}
    config = config_for(root, tmp_path, keys=keys)
    made, lengths = make_archives(config), lengths_in(root)
    covered = {
        (key.rpartition("-")[0], int(key.rpartition("-")[2]) + frame)
        for key in examples_in(made)
        for frame in range(180)
    }
    too_short = sum(frames for frames in lengths.values() if frames < 180)
    gaps = sum(lengths.values()) - len(covered) - too_short
    frames = load_document(made / FILES.account, account.Account).frames
    assert (frames.trained, frames.too_short, frames.gaps) == (len(covered), too_short, gaps)
    assert min(too_short, gaps) > 0
    assert verify_archives(config).subsets["valid_diagnostic.degs"] == 0
    assert f"degs: loses {frames.describe()}\n" in check(config)

    strict = config_for(root, tmp_path / "strict", keys=keys | {"max-lost": 0.01})
    remedy = "more than max-lost .1%. allows; keep-short: true .*; close-gaps: true"
    assert re.search(f"problem: degs: .*{remedy}", check(strict))
    with pytest.raises(DataError, match=remedy):
        make_archives(strict)


def test_an_utterance_that_cannot_be_cut_is_skipped_and_counted(root, tmp_path):
    keys = {"determinize-budget": 0, "max-lost": 1, "num-utts-subset": 0}
    config = config_for(root, tmp_path, keys=keys)
    assert re.search(r"problem: degs: .* \(lattice too deep: \d+\)", check(config))
    with pytest.raises(DataError, match="raise determinize-budget"):
        make_archives(config)


def test_the_rest_is_verified_when_some_cannot_be_cut(root, tmp_path, monkeypatch):
    lengths, cut = lengths_in(root), chunk.SupervisionCutter.cut_batch

    def cut_but_the_longest(cutter, alignments, lattices, plans):
        longest = max(lengths.values())
        return cut(cutter, [ids[: longest - 1] for ids in alignments], lattices, plans)

    monkeypatch.setattr(chunk.SupervisionCutter, "cut_batch", cut_but_the_longest)
    config = config_for(root, tmp_path, keys={"num-utts-subset": 0})
    made = make_archives(config)
    (skip,) = read_skips(made / FILES.later_skips)
    frames = load_document(made / FILES.account, account.Account).frames
    assert frames.lost == frames.unsupervised == lengths[skip.utterance] == max(lengths.values())
    assert verify_archives(config).gradients.utterances == len(lengths) - 1


@pytest.mark.parametrize(
    "keys",
    [{"criterion": "mmi"}, {"frames-per-eg": -1}],
)
def test_cuts_keep_the_mmi_gradient_and_whole_utterances_keep_any(root, tmp_path, keys):
    config = config_for(root, tmp_path, keys=keys | {"determinize": False})
    make_archives(config)
    assert verify_archives(config).gradients.movement < 0.01


def test_online_cmvn_is_verified_and_recorded(root, tmp_path):
    model = shutil.copytree(root / "exp/tdnn", tmp_path / "online")
    (model / "online_cmvn").touch()
    config = config_for(root, tmp_path, FRAME_LEVEL | {"model": model})
    make_archives(config)
    assert verify_archives(config).gradients.movement > 0.01
    build = build_of(config, "degs")
    assert {"online_cmvn", "global_cmvn.stats"} <= build.info()().keys()
    assert "copy online_cmvn and" in build.trainer()("degs", 1).first


def with_other_weights(example):
    (output,) = example.outputs
    halved = dataclasses.replace(output, deriv_weights=output.deriv_weights / 2)
    return dataclasses.replace(example, outputs=(halved,))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("degs.*.ark", lambda records: records[1:], r"have \d+ of \d+ chunks, and lack"),
        ("degs.*.ark", lambda records: [*records, records[0]], "appears twice"),
        ("degs.*.ark", at(0, with_other_weights), "is not as it was made"),
        ("degs.*.ark", lambda records: [("x-0", records[0][1])], "of no utterance"),
        ("valid_diagnostic.degs", lambda records: records[1:], "valid_diagnostic.degs: has"),
        ("train_diagnostic.degs", at(0, with_other_weights), "is not as it was made"),
    ],
)
def test_the_verification_finds_changed_files(root, tmp_path, name, change, message):
    config = config_for(root, tmp_path)
    edit_archives((make_archives(config) / "degs").glob(name), EXAMPLE, change)
    with pytest.raises(DataError, match=f"degs: verification failed: .*{message}"):
        verify_archives(config)


def test_the_verification_finds_cuts_at_another_acoustic_scale(root, tmp_path):
    make_archives(config_for(root, tmp_path, keys={"acoustic-scale": 0.2}))
    with pytest.raises(DataError, match=r"failed: utterance \S+ .* not agree with the whole"):
        verify_archives(config_for(root, tmp_path))


def test_with_test_each_utterance_is_checked_as_it_is_cut(root, tmp_path, monkeypatch):
    def cutter_at_another_scale(making):
        options = dataclasses.replace(making.splitter, acoustic_scale=0.2)
        return usual(dataclasses.replace(making, splitter=options))

    usual, config = chunk.Making.cutter, config_for(root, tmp_path, keys={"test": True})
    one_by_one = examples_in(make_archives(config))
    (tmp_path / "batched").mkdir()
    assert examples_in(make_archives(config_for(root, tmp_path / "batched"))) == one_by_one
    monkeypatch.setattr(chunk.Making, "cutter", cutter_at_another_scale)
    with pytest.raises(DataError, match=r"lat.\d.gz: utterance \S+ .* not agree with the whole"):
        make_archives(config)


@pytest.mark.parametrize(
    ("inputs", "keys", "message"),
    [
        (CHAIN, {"left-context": 5}, "needs 6 and 5, with 1 for the trainer's frame shifts"),
        (CHAIN, {"frame-subsampling-factor": 1}, "exp/chain/frame_subsampling_factor has 3"),
        (CHAIN | {"online-ivectors": None}, {}, "have no iVectors, but exp/chain/final.mdl takes"),
        (CHAIN | {"alignments": "exp/tri_ali"}, {}, "exp/tri_ali: was made with another tree"),
        (CHAIN | {"lattices": "exp/denlats"}, {}, "the lattices are at another frame rate"),
        (FRAME_LEVEL, {"cmvn-opts": "--norm-vars=false"}, "but exp/tdnn/cmvn_opts calls for"),
    ],
)
def test_a_contradiction_is_a_problem(root, tmp_path, inputs, keys, message):
    assert re.search(f"problem: .*{message}", check(config_for(root, tmp_path, inputs, keys)))


def test_keys_of_the_other_kind_are_named(root, tmp_path):
    keys = {"max-length": 50, "combine": False}
    config = config_for(root, tmp_path, {"model": "exp/tdnn"}, keys)
    assert load_config([config]).warnings() == [
        f"{key} is not used with an nnet3 model"
        for key in ("discriminative: max-length", "discriminative: combine", "inputs: transforms")
    ]
    assert load_config([config_for(root, tmp_path, {}, keys)]).warnings() == [
        f"discriminative: {key} is not used without an nnet3 model" for key in KEYS
    ]


@pytest.mark.parametrize(
    ("paths", "model", "context", "scale"),
    [
        ("exp/tdnn exp/tri_ali exp/denlats", "exp/tdnn", 5, None),
        ("exp/chain exp/chain_tree exp/chain_denlats exp/ivectors", "exp/chain", 6, 1),
    ],
)
def test_init_writes_the_keys_that_apply(root, paths, model, context, scale):
    text = egsmith("init", "data/train", "data/lang", *paths.split(), "-o", "-", cwd=root).stdout
    config = yaml.safe_load(text)
    assert config.keys() & {"discriminative", "frames", "nnet3", "chain"} == {"discriminative"}
    assert (config["inputs"]["model"], config["inputs"].get("network")) == (model, None)
    section = config["discriminative"]
    assert (section["left-context"], section.get("acoustic-scale")) == (context, scale)
    assert b"#frames-per-eg:" in text
    assert b"#max-length:" not in text
