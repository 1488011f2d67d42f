"""The priors of frame-level products, against Kaldi's counts and against the archives."""

import numpy as np
import pytest

from decoding_runs import selected
from egsmith import (
    DOUBLE_VECTOR,
    FRAME_EXAMPLE,
    INT_VECTOR,
    NNET3_EXAMPLE,
    POSTERIORS,
    VECTOR,
    Posteriors,
    RunFeatures,
    TableWriter,
    read_acoustic_model,
    read_object,
    read_table,
    read_transition_model,
)
from egsmith.shards.priors import LabelCounts
from experiments import assert_kept, put, run_recipe, write_config
from support import DEMO, refusal

MODEL = "exp/nnet2/final.mdl"
PDFS = f"gunzip -c exp/nnet2_ali/ali.?.gz | ali-to-pdf {MODEL} ark:- ark,t:-"


def assert_in_proportion(priors, counts, tolerance=1e-5):
    is_seen = counts > 0
    assert priors.sum() == pytest.approx(1)
    np.testing.assert_allclose(
        priors[is_seen] / priors[is_seen].sum(), counts[is_seen] / counts.sum(), rtol=tolerance
    )
    np.testing.assert_allclose(priors[~is_seen], 1 / len(priors), rtol=tolerance)


@pytest.mark.parametrize("product", ["egs", "nnet3_egs"])
def test_the_file_has_kaldis_counts_of_the_training_utterances(kaldi, demo_output, product):
    held_out = demo_output / product / "valid_uttlist"
    counted = kaldi(f"{PDFS} | grep -vwFf {held_out} | analyze-counts ark:- -", cwd=DEMO)
    counts = DOUBLE_VECTOR.decode(counted.stdout) - 0.5  # The program adds that to each.
    assert 30_000 < counts.sum() < 43_180
    assert_in_proportion(read_object(demo_output / product / "priors.vec", VECTOR), counts)


def test_kaldi_takes_the_file(kaldi, demo_output, tmp_path):
    kaldi(f"nnet-adjust-priors {MODEL} {demo_output}/egs/priors.vec {tmp_path}/new.mdl", cwd=DEMO)
    priors = read_acoustic_model(tmp_path / "new.mdl").priors
    np.testing.assert_allclose(priors, RunFeatures(demo_output, "frames").priors, rtol=1e-5)


def test_sequence_training_has_the_models_priors_and_chain_none(demo_output):
    priors = RunFeatures(demo_output, "discriminative").priors
    assert np.array_equal(priors, read_acoustic_model(DEMO / MODEL).priors)
    assert RunFeatures(demo_output, "chain").priors is None
    assert not (demo_output / "cegs/priors.vec").exists()


def test_weighted_posteriors_with_an_unseen_pdf(kaldi, tmp_path):
    rng = np.random.default_rng(0)
    alignments = read_table("ark:gunzip -c exp/nnet2_ali/ali.?.gz |", INT_VECTOR, root=DEMO)
    with TableWriter(tmp_path / "ids.ark", POSTERIORS) as table:
        for key, ids in alignments:
            pairs = np.stack([ids, rng.permutation(ids)], 1).ravel()
            weights = rng.uniform(0, 0.5, len(pairs)) * (pairs > 30)
            table.write(key, Posteriors(2 * np.arange(len(ids) + 1), pairs, weights))
    kaldi(f"post-to-pdf-post {MODEL} ark:{tmp_path}/ids.ark ark:{tmp_path}/pdfs.ark", cwd=DEMO)
    run = selected(
        tmp_path, "frames", {"num-utts-subset": 0}, {"posteriors": tmp_path / "pdfs.ark"}
    )
    # With `--per-pdf`, this program leaves out the last transition-id.
    counted = kaldi(f"post-to-tacc {MODEL} ark:{tmp_path}/ids.ark -", cwd=DEMO)
    pdfs = read_transition_model(DEMO / MODEL).pdfs
    counts = np.bincount(pdfs[1:], DOUBLE_VECTOR.decode(counted.stdout)[1:])
    assert counts[0] == 0
    assert_in_proportion(RunFeatures(run).priors, counts, 1e-4)


def test_a_pdf_with_next_to_no_weight_counts_as_unseen():
    counts = LabelCounts(3, 1)
    counts.add(Posteriors.from_lists([[(0, 1)], [(0, 1)], [(0, 1)], [(1, 1), (2, 1e-9)]]), 4)
    np.testing.assert_allclose(counts.priors(), np.array([3, 1, 2]) / 6)


@pytest.mark.parametrize("labels", ["alignments", "posteriors", "subsampled posteriors"])
def test_subsampling_counts_the_labels_of_the_outputs(kaldi, tmp_path, labels):
    pdfs = dict(read_table(f"ark:{PDFS} |", INT_VECTOR, root=DEMO))
    with TableWriter(tmp_path / "post.ark", POSTERIORS) as table:
        for key, each in pdfs.items():
            table.write(key, Posteriors.from_labels(each[:: 3 if "subsampled" in labels else 1]))
    inputs = {} if labels == "alignments" else {"posteriors": tmp_path / "post.ark"}
    options = {"frame-subsampling-factor": 3, "num-utts-subset": 0}
    priors = RunFeatures(selected(tmp_path, "nnet3", options, inputs)).priors
    counts = np.bincount(np.concatenate([each[::3] for each in pdfs.values()]), minlength=160)
    assert_in_proportion(priors, counts)


@pytest.mark.slow
def test_they_are_the_weights_in_the_archives(tmp_path):
    """`frequency-power` draws rare pdfs more often, and makes up for it by their weights."""
    frames = {"frequency-power": 0.3, "left-context": 0, "right-context": 0}
    nnet3 = {"frame-subsampling-factor": 3, "frames-per-eg": -1}
    config = write_config(tmp_path, frames=frames, nnet3=nnet3)
    output = tmp_path / "out"
    own = put(output, "egs/priors.vec")
    assert "would replace egs/priors.vec" in refusal("run", config)
    run_recipe(config, "shards")
    assert_kept(own)
    priors = RunFeatures(output, "frames").priors

    (output / "egs/priors.vec").unlink()
    run_recipe(config, "egs", "nnet3_egs")
    assert np.array_equal(read_object(output / "egs/priors.vec", VECTOR), priors)
    labels = [each.labels for _, each in read_table(f"ark:{output}/egs/egs.1.ark", FRAME_EXAMPLE)]
    pdfs = np.concatenate([each.labels for each in labels])
    weights = np.bincount(pdfs, np.concatenate([each.weights for each in labels]))
    assert np.abs(weights / weights.sum() - priors).sum() < 0.08
    assert np.abs(np.bincount(pdfs) / len(pdfs) - priors).sum() > 0.4

    examples = read_table(f"ark:{output}/nnet3_egs/egs.1.ark", NNET3_EXAMPLE)
    weights = sum(each["output"].to_dense().sum(0) for _, each in examples)
    # An example of a whole utterance lacks a last output that is only partly there.
    assert np.abs(weights / weights.sum() - RunFeatures(output, "nnet3").priors).sum() < 0.03
