"""A run's features for another data directory, against the pipes of Kaldi's decoding scripts."""

import shutil
import tracemalloc

import numpy as np
import pytest

from decoding_runs import AN4_NNET2, FSDD_NNET2, cmvn, fmllr, lda_and_fmllr, matrices, selected
from egsmith import MATRIX, VECTOR, DataError, OptionError, RunFeatures, TableWriter, write_object
from experiments import (
    at,
    copy_demo,
    edit_archives,
    edit_features,
    edit_lines,
    run_recipe,
    write_config,
)
from online_features import kaldi_global_stats
from support import DEMO, reference_data, relative_error

pytestmark = pytest.mark.kernels

TEST, TRAIN = "data/test", "data/train"
SPEAKERS = [line.split()[0] for line in (DEMO / TRAIN / "spk2utt").read_text().splitlines()]
WITH_IVECTORS = {"online-ivectors": "exp/ivectors", "model": "exp/tri_ali/final.mdl"}
GIVEN = {"transforms": "exp/tri_ali", "online_ivectors": "exp/ivectors"}


def assert_like_kaldi(features, pipe, data, root, **given):
    theirs = matrices(pipe, root)
    ours = list(features.read(data, root=root, **given))
    assert [each.key for each in ours] == list(theirs)
    assert len(ours) > 50
    for key, inputs, _ in ours:
        rows = np.arange(-features.left_context, len(theirs[key]) + features.right_context)
        assert inputs.dtype == np.float32
        assert inputs.shape[1] == features.input_dim
        assert relative_error(inputs, theirs[key].take(rows, axis=0, mode="clip")) < 1e-5


@pytest.mark.parametrize("section", ["frames", "discriminative"])
def test_lda_and_the_test_speakers_transforms(kaldi, an4, tmp_path, section):
    features = RunFeatures(selected(tmp_path, section, {}, AN4_NNET2 | {"root": an4}))
    assert (features.section, features.left_context, features.num_pdfs) == (section, 4, 648)
    transforms = "exp/test_transforms"
    assert_like_kaldi(features, lda_and_fmllr(TEST, transforms), TEST, an4, transforms=transforms)


def test_variances_and_deltas_with_another_context(kaldi, tmp_path):
    root = reference_data("fsdd")
    inputs = FSDD_NNET2 | {"root": root, "alignments": "exp/tri_ali", "model": None}
    run = selected(tmp_path, "frames", {}, inputs | {"feat-type": "delta"})
    features = RunFeatures(run, left_context=0, right_context=700)
    pipe = f"{cmvn(TEST, '--norm-vars=true')} add-deltas --delta-window=3 ark:- ark:- |"
    assert_like_kaldi(features, pipe, TEST, root)


@pytest.mark.parametrize("section", ["nnet3", "chain"])
def test_online_cmvn_keeps_the_statistics_of_training(kaldi, an4, tmp_path, section):
    flags = "--norm-vars=true --cmn-window=300 --speaker-frames=250"
    options = {"online-cmvn": True, "cmvn-opts": flags}
    features = RunFeatures(selected(tmp_path, section, options))
    (tmp_path / "stats").write_bytes(kaldi_global_stats(kaldi, DEMO, TRAIN))
    pipe = (
        f"apply-cmvn-online {flags} --spk2utt=ark:{TEST}/spk2utt {tmp_path}/stats "
        f"scp:{TEST}/feats.scp ark:- |"
    )
    assert_like_kaldi(features, pipe, TEST, an4)

    shuffled = shutil.copytree(an4 / TEST, tmp_path / "test", copy_function=shutil.copyfile)
    edit_lines(shuffled / "feats.scp", lambda lines: lines[1::2] + lines[::2])
    assert_like_kaldi(features, pipe, shuffled, an4)


def test_raw_transforms_ivectors_and_speaker_vectors(kaldi, tmp_path):
    rng = np.random.default_rng(0)
    with TableWriter(tmp_path / "raw_trans.1", MATRIX) as transforms:
        for speaker in SPEAKERS:
            transforms.write(speaker, rng.normal(size=(13, 14)))
    vectors = {speaker: rng.normal(size=3) for speaker in SPEAKERS}
    speakers = dict(line.split() for line in (DEMO / TRAIN / "utt2spk").read_text().splitlines())
    with TableWriter(tmp_path / "by_speaker", VECTOR) as table:
        for speaker, vector in vectors.items():
            table.write(speaker, vector)
    with TableWriter(tmp_path / "by_utterance", VECTOR) as table:
        for key, speaker in speakers.items():
            table.write(key, vectors[speaker])
    inputs = {"transforms": tmp_path, "spk-vecs": tmp_path / "by_speaker", "feat-type": "raw"}
    features = RunFeatures(selected(tmp_path, "frames", {}, WITH_IVECTORS | inputs))
    ivectors = "subsample-feats --n=-10 scp:exp/ivectors/ivector_online.scp ark:-"
    pipe = (
        f"{cmvn(TRAIN)} {fmllr(TRAIN, tmp_path, 'raw_trans')}"
        f"paste-feats --length-tolerance=10 ark:- 'ark,s,cs:{ivectors} |' ark:- |"
        f"append-vector-to-feats ark:- ark:{tmp_path}/by_utterance ark:- |"
    )
    for table in (tmp_path / "by_speaker", f"ark:cat {tmp_path}/by_utterance |"):
        given = GIVEN | {"transforms": tmp_path, "spk_vecs": table}
        assert_like_kaldi(features, pipe, TRAIN, DEMO, **given)


def test_chain_has_its_ivectors_apart_and_works_from_anywhere(kaldi, tmp_path, monkeypatch):
    selected(tmp_path, "chain", {"left-context": 7}, WITH_IVECTORS)
    monkeypatch.chdir(tmp_path)
    features = RunFeatures("out")
    monkeypatch.chdir(DEMO)
    assert (features.left_context, features.frame_subsampling_factor) == (7, 3)
    assert (features.ivector_dim, features.ivector_period, features.priors) == (5, 10, None)
    unnormalized = cmvn(TRAIN, "--norm-means=false")
    assert_like_kaldi(features, unnormalized, TRAIN, ".", online_ivectors="exp/ivectors")
    stored = matrices("exp/ivectors/ivector_online.ark")
    for key, _, ivectors in features.read(TRAIN, online_ivectors="exp/ivectors"):
        assert np.array_equal(ivectors, stored[key])


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    return RunFeatures(selected(tmp_path_factory.mktemp("run"), "frames", {}, WITH_IVECTORS))


def test_memory_does_not_hold_the_directory(features):
    list(features.read(TRAIN, root=DEMO, **GIVEN))
    utterances = features.read(TRAIN, root=DEMO, **GIVEN)
    next(utterances)
    tracemalloc.start()
    total = sum(each.inputs.nbytes for each in utterances)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < total / 4


def without(name, number):
    return lambda root: edit_lines(root / name, lambda lines: lines[:number] + lines[number + 1 :])


def rewritten(name, text):
    return lambda root: (root / name).write_text(text)


def features_edited(change):
    return lambda root: edit_features(
        root, at(3, lambda stored: change(np.ones((len(stored), 13))))
    )


def transforms_edited(change):
    return lambda root: edit_archives(root.glob("exp/tri_ali/trans.?"), MATRIX, change)


FAULTS = {
    "feats.scp: has no utterance ada-004, which .*utt2spk lists": without(f"{TRAIN}/feats.scp", 3),
    "utt2spk: has no utterance ada-004, which .*feats.scp lists": without(f"{TRAIN}/utt2spk", 3),
    "cmvn.scp: no CMVN statistics for speaker ada, of utterance": without(f"{TRAIN}/cmvn.scp", 0),
    "cmvn.scp: is needed": lambda root: (root / TRAIN / "cmvn.scp").unlink(),
    "the key ada-001 appears twice": lambda root: edit_lines(
        root / TRAIN / "feats.scp", lambda lines: [*lines, lines[0]]
    ),
    "ada-004 has dimension 12, but the run has 13": features_edited(lambda m: m[:, 1:]),
    "ada-004 is empty": features_edited(lambda m: m[:0, :0]),
    "ada-004: has NaN": features_edited(lambda m: m * np.nan),
    "ada-004 has 15 iVectors at period 10, but 50 frames": features_edited(lambda m: m[:50]),
    "no iVectors for utterance ada-004": without("exp/ivectors/ivector_online.scp", 3),
    "is 5, but the run's period is 10": rewritten("exp/ivectors/ivector_period", "5"),
    r"extractor other, but the run's is \w{32}": rewritten("exp/ivectors/final.ie.id", "other"),
    "trans.1 and the rest: no transform for speaker ada, of utterance": transforms_edited(
        lambda r: r[1:]
    ),
    "the key ada appears in .*trans.2 too": transforms_edited(lambda r: [r[0], *r]),
    "ada-001: the transform is 3 x 3": transforms_edited(at(0, lambda _: np.eye(3))),
    "has no trans.1": lambda root: [path.unlink() for path in root.glob("exp/tri_ali/trans.?")],
    "final.mat: differs from the run's": lambda root: write_object(
        root / "exp/tri_ali/final.mat", MATRIX, np.eye(20, 91)
    ),
    r"\.\./final.mat: differs from the run's": lambda root: (
        (root / "exp/tri_ali/final.mat").unlink(missing_ok=True),
        write_object(root / "exp/final.mat", MATRIX, np.eye(20, 91)),
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_no_fault_is_passed_over(features, tmp_path, message):
    FAULTS[message](copy_demo(tmp_path))
    with pytest.raises(DataError, match=message):
        list(features.read(TRAIN, root=tmp_path, **GIVEN))


def test_an_unknown_extractor_is_a_warning(features, tmp_path, caplog):
    (copy_demo(tmp_path) / "exp/ivectors/final.ie.id").unlink()
    assert len(list(features.read(TRAIN, root=tmp_path, **GIVEN))) == 200
    assert "may be from another extractor" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"transforms": None},
            "have fMLLR transforms, so give those of data/train as `transforms`",
        ),
        ({"online_ivectors": None}, "as `online_ivectors`"),
        ({"spk_vecs": "vecs.ark"}, "`spk_vecs` is given, but .* have no speaker vectors"),
    ],
)
def test_the_keywords_are_just_those_of_the_pipeline(features, change, message):
    with pytest.raises(OptionError, match=message):
        features.read(TRAIN, root=DEMO, **GIVEN | change)


def test_the_section_must_be_clear(tmp_path):
    with pytest.raises(DataError, match="has no catalog of any section"):
        RunFeatures(tmp_path)
    selected(tmp_path, "frames")
    run = selected(tmp_path, "nnet3")
    assert RunFeatures(run, "nnet3").input_dim == 13
    with pytest.raises(OptionError, match="has the sections frames, nnet3"):
        RunFeatures(run)
    with pytest.raises(OptionError, match=r"must be one of .*, not 'egs'"):
        RunFeatures(run, "egs")
    with pytest.raises(DataError, match="has no catalog of `chain:`"):
        RunFeatures(run, "chain")
    with pytest.raises(OptionError, match="left-context"):
        RunFeatures(run, "frames", left_context=-1)


def test_a_subsampling_factor_is_never_guessed(tmp_path):
    folder = selected(tmp_path, "chain") / "work/cegs"
    edit_lines(folder / "catalog.json", lambda lines: [*lines, ""])
    with pytest.raises(DataError, match=r"is from another run than settings\.json"):
        RunFeatures(tmp_path / "out")
    (folder / "settings.json").unlink()
    with pytest.raises(DataError, match=r"settings\.json: is missing; run"):
        RunFeatures(tmp_path / "out")


@pytest.mark.slow
def test_features_of_another_run_than_the_examples_are_pointed_out(tmp_path, caplog):
    output = run_recipe(write_config(tmp_path, nnet3={}), "nnet3_egs")
    earlier = RunFeatures(output)
    assert not caplog.records
    run_recipe(write_config(tmp_path, nnet3={"cmvn-opts": "--norm-vars=true"}), "shards")
    RunFeatures(output)
    assert "nnet3_egs: is from an earlier run than these features" in caplog.text
    with pytest.raises(DataError, match="has changed since these RunFeatures were made"):
        _ = earlier.priors
