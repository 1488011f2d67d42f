from collections import Counter

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.frames.batches import FrameDecoder
from egsmith.examples.frames.from_tables import write_randomized
from egsmith.examples.frames.options import RandomizerOptions
from egsmith.examples.frames.randomizer import FrameRandomizer
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from frame_support import assert_chi_square_fits, read_examples, soft_posteriors, window

pytestmark = pytest.mark.kernels

SYMMETRIC = {"left_context": 2, "right_context": 2}


def randomized(folder, tmp_path, prefix="", vectors=None, **options):
    tables = f"ark:{folder}/{prefix}feats.ark", f"ark:{folder}/{prefix}post.txt"
    vectors = vectors and f"ark:{folder}/{vectors}"
    write_randomized(*tables, f"ark:{tmp_path}/a", RandomizerOptions(**options), vectors)
    return read_examples(tmp_path / "a")


def by_labels(examples):
    return {str(example.labels.to_lists()): example for example in examples.values()}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("epochs1", {"num_epochs": 1}),
        ("epochs2.5", {"num_epochs": 2.5}),
        ("samples30", {"num_samples": 30}),
        ("samples200", {"num_samples": 200}),
        ("srand7", {"num_epochs": 1, "srand": 7}),
        ("spk", {"num_epochs": 1, "vectors": "spk_vecs.txt"}),
    ],
)
def test_counts_labels_and_windows_are_the_originals(kaldi_2014, tmp_path, caplog, name, options):
    folder = kaldi_2014 / "randomize"
    caplog.set_level("INFO", "egsmith")
    ours = randomized(folder, tmp_path, **SYMMETRIC, **options)
    theirs = read_examples(folder / f"{name}.egs")
    assert list(ours) == list(theirs) == [str(key) for key in range(len(theirs))]
    skipped = {"1 with no posteriors", "1 with the wrong length"}
    if name == "spk":
        skipped.add("1 with no speaker vector")
    assert set(caplog.messages[-1].partition("(")[2].removesuffix(")").split(", ")) == skipped
    ours_repeats, their_repeats = (
        sorted(Counter(str(e.labels.to_lists()) for e in examples.values()).values())
        for examples in (ours, theirs)
    )
    assert ours_repeats == their_repeats
    every_frame = by_labels(theirs if name == "spk" else read_examples(folder / "epochs1.egs"))
    for labels, example in by_labels(ours).items():
        # The original's second compression has 8 bits where ours has 16.
        np.testing.assert_allclose(example.features, every_frame[labels].features, atol=0.03)
        np.testing.assert_array_equal(example.speaker_vector, every_frame[labels].speaker_vector)
        assert example.left_context == 2


@pytest.mark.parametrize("prefix", ["", "short_"])
@pytest.mark.parametrize(("left", "right"), [(0, 0), (2, 2), (2, 4), (4, 2), (0, 9)])
def test_lopsided_and_tiny_windows_are_right(kaldi_2014, tmp_path, prefix, left, right):
    folder = kaldi_2014 / "randomize"
    context = {"left_context": left, "right_context": right}
    ours = randomized(folder, tmp_path, prefix, num_epochs=1, **context)
    features = [matrix for _, matrix in read_table(f"ark:{folder}/{prefix}feats.ark", MATRIX)]
    assert len(ours) == (3 if prefix else 85)
    for example in ours.values():
        utterance, frame = divmod(int(next(iter(example.labels.labels), 405)), 100)
        expected = window(features[utterance], frame, left, right)
        np.testing.assert_allclose(example.features, expected, atol=0.12)
        assert (example.left_context, example.right_context) == (left, right)


def test_speakers_mix_and_neighbours_part():
    randomizer = FrameRandomizer(RandomizerOptions(num_epochs=1))
    for speaker in range(40):
        labels = Posteriors.from_labels(1000 * speaker + np.arange(1000))
        randomizer.add(f"s{speaker}", np.zeros((1000, 1)), labels)
    order = np.concatenate(
        [FrameDecoder().decode(block).labels.labels for block in randomizer.blocks()]
    )
    assert sorted(order) == list(range(40_000))
    speakers = order // 1000
    assert_chi_square_fits(np.bincount(np.arange(40_000) // 2000 * 40 + speakers), 50, 19 * 39)
    assert_chi_square_fits(np.bincount(speakers[::2] * 40 + speakers[1::2]), 12.5, 1599 - 39)
    # Chance puts about 1,022 pairs of neighbours within a minibatch's length of each other.
    assert 850 < (abs(np.diff(np.argsort(order))) < 512).sum() < 1200


def test_frequency_power_keeps_the_expected_objective():
    rng = np.random.default_rng(0)
    common = [[(0, 1.0)]] * 900
    frames = [*common, *[[(2, 0.25), (1, 0.75)]] * 90, *[[(2, 2.0)]] * 5, *[[]] * 5]
    randomizer = FrameRandomizer(RandomizerOptions(num_epochs=40, frequency_power=0))
    for part in np.split(rng.permutation(1000), 4):
        labels = Posteriors.from_lists(frames[frame] for frame in part)
        randomizer.add("u", rng.normal(size=(250, 2)), labels)
    drawn = [FrameDecoder().decode(block).labels for block in randomizer.blocks()]
    sizes = np.concatenate([np.diff(labels.bounds) for labels in drawn])
    np.testing.assert_allclose(np.bincount(sizes), [10_000, 20_000, 10_000], rtol=0.04)
    totals = sum(np.bincount(labels.labels, labels.weights) for labels in drawn)
    np.testing.assert_allclose(totals / 40, [900, 67.5, 32.5], rtol=0.04)


def test_iterating_repeats_and_a_refused_utterance_leaves_no_trace():
    rng = np.random.default_rng(0)
    randomizer = FrameRandomizer(
        RandomizerOptions(num_samples=50, num_pdfs=12, frequency_power=0.5)
    )
    assert (len(randomizer), list(randomizer)) == (0, [])
    labels = soft_posteriors(rng, 30)
    randomizer.add("a", rng.normal(size=(30, 3)), labels, [1, 2])
    before = list(randomizer)
    for arguments, message in [
        ((np.ones((30, 4)), labels, [1, 2]), "dimension 4, but earlier utterances have 3"),
        (
            (np.ones((30, 3)), labels),
            "speaker vector of dimension 0, but earlier utterances have 2",
        ),
        ((np.ones((29, 3)), labels, [1, 2]), "30 frames of labels, but 29"),
        ((np.ones((1, 3)), Posteriors.from_labels([12]), [1, 2]), "label 12, but there are 12"),
        ((np.full((30, 3), np.nan), labels, [1, 2]), "NaN"),
    ]:
        with pytest.raises(DataError, match=f"utterance b: .*{message}"):
            randomizer.add("b", *arguments)
    assert len(randomizer) == len(before) == 50
    assert list(randomizer) == before
