import dataclasses
import itertools

import numpy as np
import pytest

from egsmith.errors import DataError, OptionError
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.combining import append_examples, combine_examples, pack
from egsmith.examples.discriminative.example import make_discriminative_example
from egsmith.examples.discriminative.hashing import GradientHash
from egsmith.examples.discriminative.options import CombineOptions
from egsmith.io.blocks import make_record
from egsmith.lattice.criteria import Criterion
from egsmith.lattice.options import PosteriorOptions
from random_lattices import brute_force, random_lattice, tied_model
from support import assert_survives_damage, damaged, relative_error

pytestmark = pytest.mark.kernels


def example(frames=7, dim=3, left_context=2, **settings):
    rng = np.random.default_rng(frames)
    lattice, alignment = random_lattice(rng, tied_model(), frames)
    features = rng.normal(size=(frames, dim))
    return make_discriminative_example(
        lattice, alignment, features, left_context=left_context, right_context=1, **settings
    )


def hashed(*examples):
    total = GradientHash.zeros(5, examples[0].inputs().shape[1])
    for each in examples:
        total.add_example(each, Criterion(tied_model(), PosteriorOptions(criterion="mmi")))
    return total


@pytest.mark.parametrize("batch_size", [1, 7, 64, 1000])
def test_packing_is_first_fit(batch_size):
    sizes, expected = np.random.default_rng(0).integers(1, 130, 300).tolist(), []
    for first in range(0, len(sizes), batch_size):
        groups = []
        for index in range(first, min(first + batch_size, len(sizes))):
            fitting = [g for g in groups if sum(sizes[i] for i in g) + sizes[index] <= 100]
            fitting[0].append(index) if fitting else groups.append([index])
        expected += groups
    assert pack(sizes, CombineOptions(max_length=100, batch_size=batch_size)) == expected


def test_an_oversize_example_is_kept_with_a_warning(caplog):
    examples = [example(2), example(20).compressed(), example(3)]
    first, second = combine_examples(examples, CombineOptions(max_length=12, hard_max_length=15))
    assert (len(first.features), second) == (11, examples[1])
    assert "23 feature rows" in caplog.text
    with pytest.raises(OptionError, match="below max-length"):
        CombineOptions(hard_max_length=100)


@pytest.mark.parametrize(
    ("other", "message"),
    [({"weight": 2.0}, "weights"), ({"dim": 4}, "dimensions"), ({"left_context": 1}, "contexts")],
)
def test_unlike_examples_are_refused(other, message):
    with pytest.raises(DataError, match=message):
        append_examples([example(), example(**other)])


def test_appending_keeps_the_hash_and_moves_speaker_vectors():
    examples = [example(frames, speaker_vector=np.float32([frames, 1])) for frames in range(1, 12)]
    joined = append_examples(examples)
    assert (joined.features.shape, len(joined.speaker_vector)) == ((99, 5), 0)
    assert hashed(joined).difference(hashed(*examples)) < 1e-12


def test_the_hash_is_as_defined():
    given = example(weight=0.5, speaker_vector=np.float32([4, -1]))
    options = PosteriorOptions(criterion="mmi")
    derivative, _ = brute_force(given.lattice, given.alignment, tied_model(), options)
    means = [[*given.features[t : t + 4].mean(axis=0, dtype=float), 4, -1] for t in range(7)]
    total = hashed(given)
    assert relative_error(total.matrix, 0.5 * derivative.T @ means) < 1e-12
    assert total.numerator_weight == pytest.approx(0.5 * derivative.clip(0).sum())
    assert total.denominator_weight == pytest.approx(total.numerator_weight)
    assert total.frames == 7


def test_hashes_add_subtract_and_round_trip():
    one, other, zero = hashed(example(5)), hashed(example(9)), GradientHash.zeros(5, 3)
    both = GradientHash.decode((one + other).encode())
    assert both.difference(hashed(example(5), example(9))) < 1e-15
    assert (both - other).frames == 5
    assert (one + one).difference(one) == pytest.approx(1)
    assert (zero.difference(zero), one.difference(zero)) == (0, np.inf)
    assert GradientHash(one.matrix * np.nan).difference(one) == np.inf
    for size in (3, 100):
        with pytest.raises(DataError, match="not a gradient hash"):
            GradientHash.decode(one.encode()[:size])


def test_the_change_from_compression_is_accounted_for():
    plain, change = example(20), GradientHash.zeros(5, 3)
    criterion = Criterion(tied_model(), PosteriorOptions(criterion="mmi"))
    change.add_compression(plain, plain.compressed(), criterion)
    written = hashed(plain.compressed())
    assert written.difference(hashed(plain) + change) < 1e-8 < written.difference(hashed(plain))


@pytest.mark.parametrize("binary", [True, False])
def test_round_trip(binary):
    given = example(weight=0.25, speaker_vector=np.float32([4, -1]))
    read = DISCRIMINATIVE_EXAMPLE.decode(DISCRIMINATIVE_EXAMPLE.encode(given, binary=binary))
    assert (read.weight, read.left_context, read.right_context) == (0.25, 2, 1)
    assert hashed(read).difference(hashed(given)) <= (0 if binary else 1e-5)


def test_damage():
    assert_survives_damage(DISCRIMINATIVE_EXAMPLE, example().compressed(), hashed)


def test_scanning_passes_only_what_reading_would():
    examples = [example(2), example(9, speaker_vector=np.float32([4]))]
    records = [make_record("k", DISCRIMINATIVE_EXAMPLE.encode(e.compressed())) for e in examples]
    data = b"".join(records)
    assert DISCRIMINATIVE_EXAMPLE.scan(data, 0).tolist() == [0, len(records[0]), len(data)]
    for mutant in damaged(data, rounds=1500):
        bounds = DISCRIMINATIVE_EXAMPLE.scan(mutant, 0).tolist()
        for start, end in itertools.pairwise(bounds):
            DISCRIMINATIVE_EXAMPLE.decode(mutant[start:end].partition(b" ")[2])


@pytest.mark.parametrize("change", [{"weight": 0.0}, {"left_context": 4}, {"left_context": -1}])
def test_impossible_examples_are_refused(change):
    with pytest.raises(DataError):
        dataclasses.replace(example(), **change)
