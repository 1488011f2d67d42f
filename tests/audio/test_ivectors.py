"""Online iVectors against `ivector-extract-online2`."""

import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from egsmith.audio.ivectors import IvectorExtractor
from egsmith.audio.ivectors_estimation import Statistics, follow, prior
from egsmith.errors import DataError, EgsmithError
from egsmith.experiment.base_model import find_base_model
from egsmith.experiment.model_files import ExtractorFiles
from egsmith.io.codec import read_object, write_object
from egsmith.io.matrices import DOUBLE_MATRIX, MATRIX
from support import DEMO, damaged, reference_data, relative_error

pytestmark = pytest.mark.kernels

NAMES = ("final.ie", "final.dubm", "final.mat", "global_cmvn.stats", "online_cmvn.conf")
FILES = ExtractorFiles(*map(Path, NAMES), left_context=3, right_context=3)
TOLERANCE = 5e-4
"""Leaves room for a frame whose Gaussian falls on the other side of a threshold."""


@pytest.fixture(scope="module")
def trained(kaldi, tmp_path_factory):
    """An extractor, none of whose sizes is a multiple of 8."""
    folder = tmp_path_factory.mktemp("extractor")
    shutil.copy(DEMO / "exp/nnet2/final.mat", folder)
    (folder / "online_cmvn.conf").write_text("# the defaults\n")
    kaldi(f"subset-feats --n=60 scp:data/train/feats.scp ark:{folder}/feats.ark", cwd=DEMO)
    lda = "splice-feats --left-context=3 --right-context=3 ark:- ark:- | transform-feats final.mat"
    kaldi(
        f"""set -e
        compute-cmvn-stats ark:feats.ark global_cmvn.stats
        apply-cmvn-online global_cmvn.stats ark:feats.ark ark:- | {lda} ark:- ark:normalized.ark
        < feats.ark {lda} ark:- ark:plain.ark
        gmm-global-init-from-feats --num-threads=1 --num-iters=6 --num-gauss=19 \
            ark:normalized.ark final.dubm
        gmm-global-get-post --n=4 final.dubm ark:normalized.ark ark:- |
            scale-post ark:- 0.1 ark:post.ark
        gmm-global-to-fgmm final.dubm full.ubm
        ivector-extractor-init --ivector-dim=43 --use-weights=false full.ubm final.ie
        for pass in 1 2; do
            ivector-extractor-acc-stats --num-threads=1 final.ie ark:plain.ark ark:post.ark acc
            ivector-extractor-est --num-threads=1 --gaussian-min-count=5 final.ie acc final.ie
        done""",
        cwd=folder,
    )
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    """A copy of the extractor, to change."""
    for name in NAMES:
        shutil.copy(trained / name, tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def speech(trained):
    """Some two minutes of features."""
    return np.vstack([matrix for _, matrix in kaldiio.load_ark(str(trained / "feats.ark"))])


@pytest.fixture
def assert_agrees(kaldi, tmp_path):
    def check(files, root, utterances):
        keyed = {f"u{number}": matrix for number, matrix in enumerate(utterances)}
        kaldiio.save_ark(str(tmp_path / "in.ark"), keyed)
        (tmp_path / "spk2utt").write_text("".join(f"{key} {key}\n" for key in keyed))
        (tmp_path / "splice").write_text(
            f"--left-context={files.left_context}\n--right-context={files.right_context}\n"
        )
        kaldi(
            f"ivector-extract-online2 --ivector-extractor={root / files.extractor} "
            f"--diag-ubm={root / files.ubm} --lda-matrix={root / files.lda} "
            f"--global-cmvn-stats={root / files.cmvn_stats} --splice-config=splice "
            f"--cmvn-config={root / files.cmvn_config} --ivector-period={files.period} "
            f"--num-gselect={files.num_gselect} --min-post={files.min_post} "
            f"--posterior-scale={files.posterior_scale} --max-count={files.max_count} "
            f"--online-cmvn-iextractor={files.online_cmvn_iextractor} "
            "ark:spk2utt ark:in.ark ark:out.ark",
            cwd=tmp_path,
        )
        extractor = IvectorExtractor.read(files, root)
        theirs = dict(kaldiio.load_ark(str(tmp_path / "out.ark")))
        for key, matrix in keyed.items():
            assert relative_error(extractor.extract(matrix), theirs[key]) < TOLERANCE, len(matrix)

    return check


def test_utterances_of_any_length_agree_with_kaldi(trained, speech, assert_agrees):
    """The longest passes the CMVN window, the most count, and two of our pieces."""
    lengths = (1, 2, 10, 11, 64, 66, 345, 5001, 10_500)
    assert len(speech) > max(lengths)
    assert_agrees(FILES, trained, [speech[-length:] for length in lengths])
    extractor = IvectorExtractor.read(FILES, trained)
    assert (extractor.dim, extractor.feature_dim, extractor.period) == (43, 13, 10)
    assert extractor.extract(speech[:0]).shape == (0, 43)


@pytest.mark.parametrize(
    "settings",
    [
        {"online_cmvn_iextractor": True},
        {"period": 7, "max_count": 0},
        {"period": 1, "max_count": 3.5, "posterior_scale": 1},
        {"num_gselect": 2, "min_post": 0.2},
        {"num_gselect": 50, "min_post": 0},
        {"left_context": 5, "right_context": 1},
    ],
    ids=str,
)
def test_each_setting_agrees_with_kaldi(trained, speech, assert_agrees, settings):
    assert_agrees(replace(FILES, **settings), trained, [speech[:1200]])


@pytest.mark.parametrize(
    "config",
    [
        "--norm-means=false",
        "--norm-vars=true\r\n--skip-dims=0:5  # two\r\n",
        "--cmn-window=90\n--speaker-frames=80\n--global-frames=30",
        "--cmn-window=5500",
    ],
)
def test_each_kind_of_cmvn_agrees_with_kaldi(folder, speech, assert_agrees, config):
    (folder / "online_cmvn.conf").write_text(config)
    assert_agrees(FILES, folder, [speech[:6200]])


def test_an_lda_with_offsets_agrees_with_kaldi(folder, speech, assert_agrees):
    linear = read_object(folder / "final.mat", MATRIX)[:, :91]
    write_object(folder / "final.mat", MATRIX, np.c_[linear, np.linspace(-1, 1, len(linear))])
    assert_agrees(FILES, folder, [speech[:300]])


def test_the_decoders_steps_are_followed_where_they_stop_short_of_the_solution(
    kaldi, trained, folder, speech, assert_agrees
):
    """An untrained extractor, whose directions all count, makes a hard system."""
    init = "ivector-extractor-init --ivector-dim=100 --use-weights=false"
    kaldi(f"{init} {trained}/full.ubm final.ie", cwd=folder)
    assert_agrees(replace(FILES, period=100), folder, [speech[:250]])


def as_text(kaldi, folder):
    programs = ("ivector-extractor-copy", "gmm-global-copy", "copy-matrix", "copy-matrix")
    commands = (
        f"{program} --binary=false {name} text && mv text {name}"
        for program, name in zip(programs, NAMES, strict=False)
    )
    kaldi(" && ".join(commands), cwd=folder)


def test_text_files_agree_with_kaldi(kaldi, folder, speech, assert_agrees):
    as_text(kaldi, folder)
    assert (folder / "final.ie").read_bytes().startswith(b"<IvectorExtractor>")
    assert_agrees(FILES, folder, [speech[:300]])


def test_a_published_model_agrees_with_kaldi(kaldi, assert_agrees, tmp_path):
    import soundfile

    published = reference_data("published")
    base = find_base_model(published, "model")
    recordings = sorted((published / "train").rglob("*.flac"))[::40]
    for number, path in enumerate(recordings):
        soundfile.write(tmp_path / f"{number}.wav", *soundfile.read(path, dtype="int16"))
    (tmp_path / "wav.scp").write_text("".join(f"u{n} {n}.wav\n" for n in range(len(recordings))))
    config = published / base.feature_config
    kaldi(f"compute-mfcc-feats --config={config} scp:wav.scp ark:mfcc.ark", cwd=tmp_path)
    utterances = [matrix for _, matrix in kaldiio.load_ark(str(tmp_path / "mfcc.ark"))]
    assert_agrees(base.extractor, published, [*utterances, np.vstack(utterances)])


def test_a_result_depends_on_nothing_but_the_values_of_its_features(trained, speech):
    extractor = IvectorExtractor.read(FILES, trained)
    features = speech[:400].copy()
    features.flags.writeable = False
    first = extractor.extract(features)
    extractor.extract(speech[400:2000])
    for same in (features, np.asfortranarray(features), features.astype(np.float64)):
        assert extractor.extract(same).tobytes() == first.tobytes()


def test_the_size_of_pieces_changes_only_the_rounding(folder, speech, monkeypatch):
    (folder / "online_cmvn.conf").write_text("--cmn-window=25\n--global-frames=10")
    extractor = IvectorExtractor.read(replace(FILES, online_cmvn_iextractor=True), folder)
    whole = extractor.extract(speech[:400])
    monkeypatch.setattr("egsmith.audio.ivectors._FRAMES_AT_ONCE", 1)
    assert relative_error(extractor.extract(speech[:400]), whole) < 1e-6


def test_memory_does_not_grow_with_the_utterance(trained, speech):
    extractor = IvectorExtractor.read(FILES, trained)
    extractor.extract(speech[:20])

    def spare_bytes(frames):
        features = np.resize(speech, (frames, 13))
        tracemalloc.start()
        try:
            ivectors = extractor.extract(features)
            return tracemalloc.get_traced_memory()[1] - ivectors.nbytes
        finally:
            tracemalloc.stop()

    assert spare_bytes(100_000) < 1.1 * spare_bytes(15_000)


def test_steps_that_raise_the_residual_go_on_to_the_exact_solution():
    dim, rng = 24, np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    precision = axes * np.geomspace(1, 1e6, dim) @ axes.T
    posterior = prior(dim, 0.0)
    posterior.precision[:] = np.vstack(np.hsplit(precision, 3))
    posterior.linear[:] = axes[:, 0] + 0.1 * axes.sum(axis=1)
    nothing, none = np.zeros((0, 0, 8), np.float32), np.zeros((0, 1), np.float32)
    frames = (none, none.astype(np.int32), none, np.zeros(1, np.int64))
    ivectors = np.empty((1, dim), np.float32)
    follow(posterior, Statistics(nothing, nothing), *frames, 0.0, 0.0, ivectors)
    assert relative_error(ivectors[0], np.linalg.solve(precision, posterior.linear)) < 1e-5


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("head -c 5000 $T/final.ie > final.ie", "final.ie: truncated"),
        ("cp final.dubm final.ie", "final.ie: expected <IvectorExtractor>, but found .*GMM"),
        ("cp $T/full.ubm final.dubm", "final.dubm: expected <DiagGMM>, but found .*FullGMM"),
        ("cp $D/final.ie .", r"final.ie: has \d+ Gaussians .* but final.dubm has 19 of"),
        ("cp $D/final.mat .", r"final.mat: has \d+ columns, but the splicing gives 7 frames of"),
        ("cp final.mat global_cmvn.stats", "global_cmvn.stats: expected two rows"),
        ("echo --skip-dims=13 > online_cmvn.conf", "online_cmvn.conf: skip-dims exceed"),
        ("echo --norm-var=true > online_cmvn.conf", "online_cmvn.conf: .*mean 'norm-vars'"),
        (
            "ivector-extractor-init --ivector-dim=3 --use-weights $T/full.ubm final.ie",
            "use-weights",
        ),
    ],
)
def test_parts_that_do_not_fit_are_named(kaldi, trained, folder, command, message):
    kaldi(f"T={trained} D={DEMO}/model/ivector; {command}", cwd=folder)
    with pytest.raises(EgsmithError, match=message):
        IvectorExtractor.read(FILES, folder)


def test_an_lda_for_another_ubm_and_statistics_of_no_frame_are_named(folder):
    write_object(folder / "final.mat", MATRIX, read_object(folder / "final.mat", MATRIX)[:-1])
    with pytest.raises(DataError, match=r"final\.dubm: has dimension 20, but final\.mat gives 19"):
        IvectorExtractor.read(FILES, folder)
    write_object(folder / "global_cmvn.stats", DOUBLE_MATRIX, np.zeros((2, 14)))
    with pytest.raises(DataError, match="count at least one frame"):
        IvectorExtractor.read(FILES, folder)


def test_unfit_features_are_refused(trained, speech):
    extractor = IvectorExtractor.read(FILES, trained)
    with pytest.raises(DataError, match=r"have dimension 12, but .* final\.ie takes 13"):
        extractor.extract(speech[:50, :12])
    for value in (np.nan, np.inf, 1e30):
        features = speech[:50].copy()
        features[20, 3] = value
        with pytest.raises(DataError, match="no finite iVectors"):
            extractor.extract(features)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", NAMES[:4])
def test_a_damaged_file_gives_an_error_or_finite_ivectors(kaldi, trained, folder, name, binary):
    # Small, so that damage often meets a size or a token.
    kaldi(
        f"gmm-global-init-from-feats --num-iters=2 --num-gauss=2 --num-frames=500 "
        f"ark:{trained}/normalized.ark final.dubm && gmm-global-to-fgmm final.dubm - | "
        "ivector-extractor-init --ivector-dim=2 --use-weights=false - final.ie",
        cwd=folder,
    )
    if not binary:
        as_text(kaldi, folder)
    features, refused = np.ones((12, 13), np.float32), 0
    for mutant in damaged((folder / name).read_bytes(), rounds=60):
        (folder / name).write_bytes(mutant)
        try:
            assert np.isfinite(IvectorExtractor.read(FILES, folder).extract(features)).all()
        except DataError:
            refused += 1
    assert refused
