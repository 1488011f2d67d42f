"""`nnet3-get-egs-dense-targets`, against Kaldi's program of that name."""

import numpy as np
import pytest

from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.io.compression import Compression, compress
from egsmith.io.matrices import MATRIX, STORED_MATRIX
from egsmith.io.tables import read_table
from nnet3_support import write_corpus, write_table
from support import egsmith, refusal

pytestmark = pytest.mark.kernels

COMMAND = "nnet3-get-egs-dense-targets"
IVECTORS = "--online-ivectors=ark:ivectors --online-ivector-period=4"


def write_tables(folder, lengths, rows, method=None, store=lambda matrix: matrix, dim=3):
    write_corpus(folder, lengths, method)
    rng = np.random.default_rng(1)
    targets = {
        f"u{number:03}": store(rng.normal(size=(count, dim)).astype(np.float32))
        for number, count in enumerate(rows)
        if count is not None
    }
    write_table(folder / "targets", STORED_MATRIX, targets)
    return targets


def assert_kaldis(kaldi, folder, flags):
    arguments = f"{flags} ark:feats ark:targets"
    kaldi(f"{COMMAND} {arguments} ark:theirs", cwd=folder)
    done = egsmith(COMMAND, *arguments.split(), "ark:ours", cwd=folder)
    assert (folder / "ours").read_bytes() == (folder / "theirs").read_bytes() != b""
    return done.stderr


@pytest.mark.parametrize(
    ("flags", "method", "store"),
    [
        ("", None, np.asarray),
        ("--compress=false --num-targets=3", None, np.float64),
        (f"--left-context=5 --right-context=3 {IVECTORS}", Compression.SPEECH_FEATURE, compress),
        (f"--left-context=2 --compress=false {IVECTORS}", Compression.SPEECH_FEATURE, compress),
        ("--left-context=2 --left-context-initial=0 --right-context-final=9", None, np.asarray),
    ],
)
def test_single_frames_are_kaldis(kaldi, tmp_path, flags, method, store):
    # The targets are exact, short, absent, long, too short, and empty.
    write_tables(tmp_path, [30, 20, 9, 11, 12, 2, 1], [30, 18, None, 13, 9, 0, 1], method, store)
    log = assert_kaldis(kaldi, tmp_path, f"--num-frames=1 {flags}")
    assert "u004: has 9 rows of targets, but 12 frames" in log
    assert "empty targets: 1; no targets: 1; wrong length: 1" in log


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ("--num-frames=6", [72, 35, 38]),
        ("--num-frames=36 --left-context=3", [72, 35, 38]),
        ("--num-frames=18 --frame-subsampling-factor=3", [24, 11, 13]),
        ("--num-frames=24 --num-frames-overlap=12 --compress=false", [72, 36, 36]),
    ],
)
def test_chunks_that_leave_no_gaps_are_kaldis(kaldi, tmp_path, flags, rows):
    write_tables(tmp_path, [72, 36, 36], rows, dim=40)
    assert_kaldis(kaldi, tmp_path, flags)


def test_the_trainers_pipeline_is_kaldis(kaldi, tmp_path):
    write_tables(tmp_path, [48, 24], [48, 24])
    assert_kaldis(kaldi, tmp_path, "--num-frames=12 --left-context=4 --right-context=4")
    for command in (
        "nnet3-copy-egs --frame=5 --left-context=2",
        "nnet3-merge-egs --minibatch-size=2",
    ):
        kaldi(f"{command} ark:theirs ark:a", cwd=tmp_path)
        egsmith(*command.split(), "ark:ours", "ark:b", cwd=tmp_path)
        assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_seed_gives_chunks_that_hold_their_own_rows(tmp_path):
    targets = write_tables(tmp_path, [50, 37, 3], [25, 17, 2])
    flags = "--num-frames=10,6 --frame-subsampling-factor=2 --compress=false --srand=1"
    egsmith(COMMAND, *flags.split(), "ark:feats", "ark:targets", "ark:egs", cwd=tmp_path)
    examples = dict(read_table(f"ark:{tmp_path}/egs", NNET3_EXAMPLE))
    assert {key[:4] for key in examples} == {"u000", "u001"}
    for key, example in examples.items():
        rows = (int(key[5:]) + example["output"].indexes[:, 1]) // 2
        assert np.array_equal(example["output"].matrix, targets[key[:4]].take(rows, 0, mode="clip"))


@pytest.mark.parametrize(
    ("second", "flags", "message"),
    [
        (np.ones((4, 3)), [], "utterance u001: has targets of dimension 3, but u000 has 2"),
        (np.ones((4, 2)), ["--num-targets=5"], "of dimension 2, but num-targets is 5"),
        (np.full((4, 2), np.nan), [], "utterance u001: has targets that are NaN or infinite"),
        (np.tile([3e38, -3e38], (4, 1)), [], "u001: has features or targets too far apart"),
        (np.ones((9, 2)), ["--max-skipped=0.1"], "1 of its 2 utterances lack usable labels"),
    ],
)
def test_bad_targets_leave_no_examples(tmp_path, second, flags, message):
    features, _, _ = write_corpus(tmp_path, [4, 4])
    targets = write_table(tmp_path / "targets", MATRIX, {"u000": np.ones((4, 2)), "u001": second})
    assert message in refusal(COMMAND, *flags, features, targets, f"ark:{tmp_path}/egs")
    assert not (tmp_path / "egs").exists()
