"""Online CMVN against `apply-cmvn-online`, run as Kaldi's `get_egs.sh` runs it."""

import contextlib

import numpy as np
import pytest

from egsmith.errors import DataError, EgsmithError
from egsmith.features.online_cmvn import OnlineCmvn, accumulate
from egsmith.features.plan import CmvnOptions, OnlineSpec, WindowOptions
from egsmith.io.matrices import DOUBLE_MATRIX, INT_VECTOR, MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.layout import ProductFiles
from egsmith.steps.preflight import preflight
from experiments import (
    at,
    catalog_of,
    copy_demo,
    edit_archives,
    edit_features,
    edit_lines,
    load_config,
    write_config,
)
from online_features import kaldi_global_stats, kaldi_online_features
from support import DEMO, reference_data

pytestmark = pytest.mark.kernels

PRODUCT = "nnet3_egs"
NO_EXTRAS = dict.fromkeys(("lang", "lattices", "model", "transforms", "online-ivectors"))


def online_config(folder, root=DEMO, flags="", inputs=(), **keys):
    section = {"online-cmvn": True, "cmvn-opts": flags, "num-utts-subset": 60}
    return write_config(folder, NO_EXTRAS | {"root": root} | dict(inputs), nnet3=section, **keys)


def assert_like_kaldi(kaldi, config, root, flags="", data="data/train"):
    """Compares the training set and both diagnostic sets, and returns the skipped utterances."""
    training, skips = catalog_of(config, PRODUCT, holding_out=True)
    output = config.parent / "out"
    diagnostic = Catalog(output / ProductFiles(PRODUCT).work, for_diagnostics=True)
    holdout = Holdout.load(output / ProductFiles(PRODUCT).holdout)
    assert len(holdout.validation)
    stats = kaldi_global_stats(kaldi, root, data)
    assert training.plan.pipeline.online.global_stats.encode() == stats

    valid, subset = (
        [training.key(number) for number in numbers]
        for numbers in (holdout.validation, holdout.train_subset)
    )
    references = kaldi_online_features(kaldi, root, data, flags, valid, subset, config.parent)
    trained = np.setdiff1d(np.arange(len(training)), holdout.validation)
    for catalog, numbers, theirs in (
        (training, trained, references.training),
        (diagnostic, holdout.validation, references.validation),
        (diagnostic, holdout.train_subset, references.train_subset),
    ):
        for number in np.random.default_rng(0).permutation(numbers):
            ours = catalog.features(number)
            assert np.abs(ours - theirs[catalog.key(number)]).max() < 1e-5
        rows = np.array([len(ours) - 1, len(ours) - 9])
        assert catalog.features(number, rows).tobytes() == ours[rows].tobytes()
    return skips


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--norm-vars=true",
        "--cmn-window=100 --speaker-frames=60 --global-frames=25 --norm-vars --skip-dims=0:12",
        "--cmn-window=150",
        "--cmn-window=5000 --speaker-frames=3000 --global-frames=0",
        "--norm-means=false",
    ],
)
def test_an4(kaldi, an4, tmp_path, flags):
    config = online_config(tmp_path, an4, flags, jobs=3)
    assert_like_kaldi(kaldi, config, an4, flags)


def test_digits_with_pitch_speed_copies_and_long_utterances(kaldi, tmp_path):
    fsdd = reference_data("fsdd")
    (tmp_path / "online_cmvn.conf").write_text("# As for decoding.\n--norm-vars=true\n")
    flags = f"--config={tmp_path}/online_cmvn.conf --global-frames=100"
    assert_like_kaldi(kaldi, online_config(tmp_path, fsdd, flags), fsdd, flags)


def test_skipped_utterances_count_if_they_have_features(kaldi, tmp_path):
    root = copy_demo(tmp_path)
    edit_archives(root.glob("exp/nnet2_ali/ali.*"), INT_VECTOR, lambda records: records[2:])
    edit_lines(root / "data/train/feats.scp", lambda lines: lines[:30] + lines[31:])
    edit_lines(root / "data/train/utt2spk", lambda lines: lines[:60] + lines[61:])
    edit_lines(root / "data/train/cmvn.scp", lambda lines: lines[:-1])
    config = online_config(tmp_path, root, **{"max-skipped": 0.1})
    skips = assert_like_kaldi(kaldi, config, root)
    reasons = [skip.reason for skip in skips]
    assert reasons == ["no alignment", "no alignment", "no features", "no speaker"]


def test_speakers_that_take_turns(kaldi, tmp_path):
    root = copy_demo(tmp_path)
    edit_lines(
        root / "data/train/utt2spk",
        lambda lines: [f"{line.split()[0]} s{number % 3}" for number, line in enumerate(lines)],
    )
    assert_like_kaldi(kaldi, online_config(tmp_path, root), root)


def test_an_empty_utterance_adds_nothing(tmp_path):
    features = []
    for name, change in {"empty": at(1, lambda _: np.zeros((0, 0))), "absent": _without(1)}.items():
        root = copy_demo(tmp_path / name)
        edit_features(root, change)
        catalog, _ = catalog_of(online_config(root, root), PRODUCT)
        features.append([catalog.features(number).tobytes() for number in range(len(catalog))])
    assert features[0] == features[1]


def _without(index):
    return lambda records: records[:index] + records[index + 1 :]


@pytest.mark.parametrize("norm_vars", [False, True])
def test_a_long_utterance_does_not_drift(kaldi, tmp_path, norm_vars):
    demo = read_table("scp:data/train/feats.scp", MATRIX, root=DEMO)
    features = np.concatenate([matrix for _, matrix in demo] * 5)
    with TableWriter(tmp_path / "long.ark", MATRIX) as table:
        table.write("long", features)
    stats = kaldi_global_stats(kaldi, DEMO, "data/train")
    (tmp_path / "stats").write_bytes(stats)
    command = f"apply-cmvn-online --norm-vars={str(norm_vars).lower()} stats ark:long.ark ark:-"
    ((_, theirs),) = read_table(f"ark:{command} |", MATRIX, root=tmp_path)
    cmvn = OnlineCmvn(
        CmvnOptions(norm_vars=norm_vars), OnlineSpec(WindowOptions(), stats.decode()), 13
    )
    assert np.abs(cmvn.apply(features, np.zeros((2, 14))) - theirs).max() < 1e-5


def test_statistics_of_another_dimension_reach_no_kernel():
    cmvn = OnlineCmvn(CmvnOptions(), OnlineSpec(WindowOptions(), "[ 1 1\n 1 0 ]"), 1)
    features = np.ones((4, 2), np.float32)
    with pytest.raises(DataError, match="2 x 2, not 2 x 3"):
        cmvn.apply(features, np.zeros((2, 3)))
    with pytest.raises(DataError, match="2 x 2, not 2 x 3"):
        accumulate(np.zeros((2, 2)), features)


def edit_stats(root, change):
    records = list(read_table("scp:data/train/cmvn.scp", DOUBLE_MATRIX, root=root))
    with (
        contextlib.chdir(root),
        TableWriter("ark,scp:mfcc/edited.ark,data/train/cmvn.scp", DOUBLE_MATRIX) as table,
    ):
        for key, stats in records:
            table.write(key, change(stats))


FAULTS = {
    r"cmvn\.scp": lambda root: (root / "data/train/cmvn.scp").unlink(),
    "count 0 frames": lambda root: (root / "data/train/cmvn.scp").write_text(""),
    "speaker ada: .* are 1 x 14, not 2 x 14": lambda root: edit_stats(root, lambda s: s[:1]),
    "speaker ada: .* are 2 x 13, not 2 x 14": lambda root: edit_stats(root, lambda s: s[:, 1:]),
    "too large for a float": lambda root: edit_stats(root, lambda s: s * 1e40),
}


@pytest.mark.parametrize("message", FAULTS)
def test_check_and_run_refuse_the_same_statistics(tmp_path, message):
    FAULTS[message](copy_demo(tmp_path))
    assert_both_stop(online_config(tmp_path, tmp_path), message)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cmn-window=0", "nnet3: cmvn-opts: cmn-window must be at least 1, not 0"),
        ("--norm-means=false --norm-vars=true", "norm-vars=true needs norm-means=true"),
        ("--skip-dims=13", "exceed the dimension 13"),
    ],
)
def test_check_and_run_refuse_the_same_flags(tmp_path, flags, message):
    assert_both_stop(online_config(tmp_path, flags=flags), message)


def test_flags_of_online_cmvn_need_the_key(tmp_path):
    config = write_config(tmp_path, nnet3={"cmvn-opts": "--cmn-window=300"})
    assert_both_stop(config, "--cmn-window=300 needs `online-cmvn: true`")


def assert_both_stop(config, message):
    (problem,) = preflight(load_config([config]), float("inf")).problems
    with pytest.raises(EgsmithError, match=message) as stopped:
        catalog_of(config, PRODUCT)
    assert problem == str(stopped.value)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
        lambda data: data[:500],
        lambda data: data[:472],
        lambda data: data[236:],
    ],
)
def test_damaged_histories_are_noticed(tmp_path, damage):
    catalog, _ = catalog_of(online_config(tmp_path), PRODUCT)
    path = tmp_path / "out" / ProductFiles(PRODUCT).work / "histories.data"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=r"histories\.data: is damaged"):
        catalog.features(2)
