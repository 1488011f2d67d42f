"""The feature pipeline, found from directories, against Kaldi's programs on AN4."""

import shutil

import numpy as np
import pytest

from egsmith.io.matrices import MATRIX, VECTOR
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from experiments import AN4_INPUTS, catalog_of, write_config
from support import relative_error

pytestmark = pytest.mark.kernels

SPEAKERS = "--utt2spk=ark:data/train/utt2spk"
LDA = (
    "splice-feats --left-context=3 --right-context=3 ark:- ark:- |"
    "transform-feats exp/tri3_ali/final.mat ark:- ark:- |"
    f"transform-feats {SPEAKERS} 'ark:cat exp/tri3_ali/trans.? |' ark:- ark:- |"
)
GMM_ONLY = {"alignments": "exp/tri3_ali", "model": None, "transforms": None}


def cmvn(flags=""):
    tables = "scp:data/train/cmvn.scp scp:data/train/feats.scp"
    return f"apply-cmvn {flags} {SPEAKERS} {tables} ark:- |"


@pytest.fixture
def check(kaldi, an4, tmp_path):
    def compare(inputs, pipeline):
        config = write_config(tmp_path, AN4_INPUTS | {"root": an4} | inputs, frames={}, jobs=2)
        catalog, _ = catalog_of(config, "egs")
        assert len(catalog) == 948
        for number, (key, theirs) in enumerate(read_table(f"ark:{pipeline}", MATRIX, root=an4)):
            ours = catalog.network_input(number)
            assert key == catalog.key(number)
            assert relative_error(ours, theirs) < 1e-5
            rows = np.array([len(ours) - 1, 0, 0, 17])
            assert catalog.network_input(number, rows).tobytes() == ours[rows].tobytes()
        assert number == 947

    return compare


@pytest.fixture
def no_lda(an4, tmp_path):
    """A GMM system's alignment directory without `final.mat`."""
    folder = shutil.copytree(an4 / "exp/tri1_ali", tmp_path / "ali", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    return folder


def write_random(path, codec, keys, shape):
    rng = np.random.default_rng(0)
    with TableWriter(path, codec) as table:
        for key in keys:
            table.write(key, rng.normal(size=shape))


def first_words(path):
    return [line.split()[0] for line in path.read_text().splitlines()]


def test_lda_and_fmllr(check):
    check({}, cmvn() + LDA)


def test_transforms_beside_the_alignments_are_used(check):
    check(GMM_ONLY, cmvn() + LDA)


@pytest.mark.parametrize("flags", ["--norm-vars=true --skip-dims=0:5", "--norm-means=false"])
def test_cmvn_options(check, no_lda, flags):
    (no_lda / "cmvn_opts").write_text(flags)
    check(GMM_ONLY | {"alignments": no_lda}, cmvn(flags))


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("delta_opts", "", ""),
        ("delta_opts", "--delta-order=3 --delta-window=1", "--delta-order=3 --delta-window=1"),
        ("delta_order", "1\n", "--delta-order=1"),
    ],
)
def test_deltas(check, no_lda, name, text, flags):
    (no_lda / name).write_text(text)
    inputs = GMM_ONLY | {"alignments": no_lda, "feat-type": "delta"}
    check(inputs, f"{cmvn()} add-deltas {flags} ark:- ark:- |")


def test_raw_transforms_take_the_place_of_lda(check, an4, tmp_path):
    speakers = first_words(an4 / "data/train/spk2utt")
    write_random(tmp_path / "raw_trans.1", MATRIX, speakers, (13, 14))
    transform = f"transform-feats {SPEAKERS} ark:{tmp_path}/raw_trans.1 ark:- ark:- |"
    check(GMM_ONLY | {"transforms": tmp_path}, cmvn() + transform)


def test_transforms_of_deltas_by_utterance(check, an4, no_lda, tmp_path):
    write_random(tmp_path / "trans.1", MATRIX, first_words(an4 / "data/train/utt2spk"), (39, 39))
    transform = f"add-deltas ark:- ark:- | transform-feats ark:{tmp_path}/trans.1 ark:- ark:- |"
    check(GMM_ONLY | {"alignments": no_lda, "transforms": tmp_path}, cmvn() + transform)


def test_online_ivectors_and_speaker_vectors(check, an4, tmp_path):
    write_random(tmp_path / "vecs", VECTOR, first_words(an4 / "data/train/utt2spk"), 3)
    ivectors = "subsample-feats --n=-10 scp:exp/ivectors_train/ivector_online.scp ark:- |"
    appended = (
        f"paste-feats --length-tolerance=10 ark:- 'ark,s,cs:{ivectors}' ark:- |"
        f"append-vector-to-feats ark:- ark:{tmp_path}/vecs ark:- |"
    )
    extra = {"online-ivectors": "exp/ivectors_train", "spk-vecs": tmp_path / "vecs"}
    check(GMM_ONLY | extra, cmvn() + LDA + appended)


def test_ivectors_are_left_out_for_a_model_without_them(check, caplog):
    check({"online-ivectors": "exp/ivectors_train"}, cmvn() + LDA)
    assert "takes no iVectors" in caplog.text
