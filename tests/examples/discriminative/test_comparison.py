"""A hash difference is laid to compression only if compression explains it, and never passes."""

import dataclasses
import itertools

import numpy as np
import pytest

import egsmith
from egsmith.examples.discriminative.comparison import TableHash, compare_hashes
from egsmith.io.compression import rounding_steps
from support import DEMO


@pytest.fixture(scope="module")
def transitions():
    return egsmith.read_transition_model(DEMO / "exp/nnet2/final.mdl")


@pytest.fixture(scope="module")
def examples(transitions):
    """Ten utterances whole, and in pieces."""
    features = dict(egsmith.read_table("scp:data/train/feats.scp", egsmith.MATRIX, root=DEMO))
    alignments = dict(egsmith.read_table(f"ark:{DEMO}/exp/nnet2_ali/ali.1.gz", egsmith.INT_VECTOR))
    lattices = egsmith.read_table(f"ark:{DEMO}/exp/denlats/lat.1.gz", egsmith.COMPACT_LATTICE)
    whole = [
        egsmith.make_discriminative_example(
            lattice, alignments[key], features[key], left_context=4, right_context=4
        )
        for key, lattice in itertools.islice(lattices, 10)
    ]
    options = egsmith.SplitOptions(determinize=False, collapse_transition_ids=False)
    return whole, [p for one in whole for p in egsmith.split_example(one, transitions, options)[0]]


@pytest.fixture
def compare(transitions, examples, tmp_path):
    def hashed(table):
        with egsmith.TableWriter(tmp_path / "degs", egsmith.DISCRIMINATIVE_EXAMPLE) as writer:
            for number, example in enumerate(table):
                writer.write(str(number), example)
        criterion = egsmith.Criterion(transitions, egsmith.PosteriorOptions())
        return TableHash.of(f"ark:{tmp_path}/degs", criterion, 1.0)

    return lambda table: compare_hashes(hashed(table), hashed(examples[0]), 1e-5)


def test_compression_is_named(examples, compare):
    assert compare(examples[1]) < 1e-5
    with pytest.raises(egsmith.DataError, match="compression of the features explains"):
        compare([piece.compressed() for piece in examples[1]])


@pytest.mark.parametrize(
    "change",
    [
        lambda piece: {"weight": 1.001},
        lambda piece: {"features": np.roll(piece.features, 1, axis=0)},
        lambda piece: {"features": piece.features * 1.02},
    ],
)
def test_a_real_difference_is_not_laid_to_compression(examples, compare, change):
    changed = [dataclasses.replace(piece, **change(piece)).compressed() for piece in examples[1]]
    with pytest.raises(egsmith.DataError, match=r"over the threshold of 1e-05$"):
        compare(changed)


@pytest.mark.parametrize("method", ["SPEECH_FEATURE", "TWO_BYTE", "ONE_BYTE"])
def test_rounding_steps_are_those_measured(method):
    rows = np.random.default_rng(0).normal(size=(4000, 3)) * [1, 5, 20]
    compressed = egsmith.compress(rows, egsmith.Compression[method])
    measured = np.square(compressed.decompress() - rows).mean(axis=0)
    expected = np.square(rounding_steps(compressed)).mean(axis=0) / 12
    np.testing.assert_allclose(measured, expected, rtol=0.1)
