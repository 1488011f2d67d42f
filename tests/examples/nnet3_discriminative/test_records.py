"""nnet3 discriminative examples as objects and as bytes: validation, the scanner and merging."""

import dataclasses
import itertools

import numpy as np
import pytest

from discriminative_records import small_example, small_output
from egsmith.errors import DataError
from egsmith.examples.nnet3.options import MergeOptions
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE as CODEC
from egsmith.examples.nnet3_discriminative.codec import lay_out, read_supervisions
from egsmith.examples.nnet3_discriminative.layout import scan_examples
from egsmith.examples.nnet3_discriminative.merging import minibatches
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.jit.buffers import as_array
from egsmith.lattice.binary import encode_binary
from egsmith.lattice.compact import Lattice
from random_lattices import paths
from support import assert_survives_damage, damaged

pytestmark = pytest.mark.kernels


def two_outputs(seed=1):
    return small_example(seed, small_output(seed), small_output(seed + 9, "other", weight=0.5))


def merged(examples, size="1:8"):
    records = [make_record(f"eg{n}", CODEC.encode(each)) for n, each in enumerate(examples)]
    options = MergeOptions(minibatch_size=size)
    return [each for _, each in minibatches([RecordBlock.join(records)], options, "degs")]


def test_examples_are_read_as_they_were_written():
    for example in (two_outputs(), small_example(2, has_weights=False)):
        assert CODEC.decode(CODEC.encode(example)) == example != small_example(3)
        text = CODEC.encode(example, binary=False)
        for saved in (text, text.replace(b"\n", b"\r\n")):
            assert CODEC.encode(CODEC.decode(saved), binary=False) == text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"alignment": [1, 1, 1]}, "4 frames, but an alignment of 3"),
        ({"alignment": [1, 0, 1, 1]}, "the transition-id 0"),
        ({"alignment": [1] * 8, "num_sequences": 2}, "8 frames, but a lattice of 4"),
        ({"lattice": Lattice.from_arcs([])}, "the lattice is empty"),
        ({"frames_per_sequence": 0}, "must be above 0"),
        ({"weight": np.nan}, "the weight nan"),
    ],
)
def test_a_supervision_whose_parts_do_not_fit_is_refused(changes, cause):
    with pytest.raises(DataError, match=cause):
        dataclasses.replace(small_output(0).supervision, **changes)


def test_a_derivative_weight_must_fit_in_a_byte():
    with pytest.raises(DataError, match=r"weight 1\.5, which is above 1"):
        dataclasses.replace(small_output(0), deriv_weights=np.full(4, 1.5))


def test_damage_is_refused_or_harmless():
    assert_survives_damage(CODEC, two_outputs(), rounds=150)


def test_the_scanner_takes_just_what_the_codec_would_write_again():
    (minibatch,) = merged([two_outputs(1), two_outputs(2)])
    taken = 0
    for example in (small_example(1), minibatch):
        for mutant in damaged(CODEC.encode(example), rounds=1000):
            layout = scan_examples(as_array(b"key " + mutant))
            if len(layout):
                taken += 1
                outputs = CODEC.decode(mutant).outputs
                assert len(layout.outputs()) == len(outputs)
                assert layout.strides(layout.outputs())[0] == outputs[0].frame_stride
                continue
            try:
                again = CODEC.encode(CODEC.decode(mutant))
            except DataError:
                continue
            assert again != mutant
            assert len(scan_examples(as_array(b"key " + again))) == 1
    assert taken


def test_a_compact_lattice_is_read_as_kaldi_reads_it():
    example = small_example(1)
    lattice = example["output"].supervision.lattice
    plain, compact = (encode_binary(lattice, compact=flag) for flag in (False, True))
    record = make_record("key", CODEC.encode(example).replace(plain, compact))
    assert compact in record
    ((supervision, _),) = read_supervisions(lay_out(RecordBlock.join([record])))
    assert supervision == example["output"].supervision


@pytest.mark.parametrize("seed", range(0, 40, 2))
def test_a_merged_lattice_has_each_path_of_one_before_each_of_the_other(seed):
    examples = [small_example(seed), small_example(seed + 1, has_weights=False)]
    one, other = (each["output"] for each in examples)
    (minibatch,) = merged(examples)
    output = minibatch["output"]
    pairs = itertools.product(paths(one.supervision.lattice), paths(other.supervision.lattice))
    expected = np.array(sorted((*a[0], *b[0], a[1] + b[1], a[2] + b[2]) for a, b in pairs))
    found = sorted((*ids, *costs) for ids, *costs in paths(output.supervision.lattice))
    np.testing.assert_allclose(found, expected, atol=1e-9)
    arcs = output.supervision.lattice.to_arcs()
    assert all(target == -1 or target > source for source, target, *_ in arcs)
    assert output.deriv_weights.reshape(4, 2).T.tolist() == [one.deriv_weights.tolist(), [1] * 4]


def test_what_cannot_share_a_minibatch_is_named():
    with pytest.raises(DataError, match=r"weight 1\.0 in example eg0, but .* 0\.5 in example eg1"):
        merged([small_example(0), small_example(1, weight=0.5)])
    with pytest.raises(DataError, match="example eg0: is already merged"):
        merged(merged([small_example(0), small_example(1)]))
