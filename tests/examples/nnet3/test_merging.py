import dataclasses

import numpy as np
import pytest

from egsmith.errors import DataError, OptionError
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.examples.nnet3.example import Nnet3Example, NnetIo
from egsmith.examples.nnet3.merging import minibatches, read_minibatches
from egsmith.examples.nnet3.options import MergeOptions
from egsmith.examples.nnet3.stacking import merge_examples
from egsmith.io.blocks import make_record
from egsmith.io.compression import Compression
from egsmith.io.options import ShuffleOptions
from egsmith.io.streams import shuffled
from egsmith.io.tables import read_table
from nnet3_support import (
    NUM_PDFS,
    as_block,
    as_bytes,
    every_form,
    extract,
    options_of,
    write_corpus,
)

pytestmark = pytest.mark.kernels


def merge(flags, blocks):
    merged = minibatches(blocks, options_of(MergeOptions, flags))
    return b"".join(make_record(key, NNET3_EXAMPLE.encode(value)) for key, value in merged)


@pytest.mark.parametrize("method", [None, Compression.AUTOMATIC])
@pytest.mark.parametrize(
    "flags",
    [
        "--minibatch-size=1",
        "--minibatch-size=16",
        "--minibatch-size=1:500",
        "--minibatch-size=2,7:9,32 --compress=true",
        "--minibatch-size=10=4/12=5/40=64",
    ],
)
def test_one_structure_is_kaldis(kaldi, tmp_path, flags, method):
    features, posteriors, ivectors = write_corpus(tmp_path, range(8, 42), method)
    cut = f"--num-frames=8 --left-context=3 --compress=false --ivectors={ivectors}"
    blocks = extract(f"--num-pdfs={NUM_PDFS} {cut}", features, posteriors)
    theirs = kaldi(f"nnet3-merge-egs {flags} ark:- ark:-", input=as_bytes(blocks)).stdout
    assert merge(flags, blocks) == theirs


def test_several_structures_give_kaldis_minibatches(kaldi, tmp_path):
    features, posteriors, _ = write_corpus(tmp_path, range(8, 70))
    cut = "--num-frames=8,5,12 --left-context=3 --left-context-initial=0"
    blocks = list(
        shuffled(extract(f"--num-pdfs={NUM_PDFS} {cut}", features, posteriors), ShuffleOptions())
    )
    (tmp_path / "egs").write_bytes(as_bytes(blocks))
    for sizes in ("6=8/12=5", "6=2:8/12=1,5"):
        kaldi(f"nnet3-merge-egs --minibatch-size={sizes} ark:egs ark:merged", cwd=tmp_path)
        ours = read_minibatches("ark:egs", MergeOptions(minibatch_size=sizes), root=tmp_path)
        ours, theirs = (
            [NNET3_EXAMPLE.encode(value) for _, value in table]
            for table in (ours, read_table("ark:merged", NNET3_EXAMPLE, root=tmp_path))
        )
        # Kaldi writes the last, smaller minibatches in the order of a hash table.
        assert ours == theirs if sizes == "6=8/12=5" else sorted(ours) == sorted(theirs)


@pytest.mark.parametrize("twist", ["none", "dense output", "repeated name"])
def test_objects_and_records_merge_as_in_kaldi(kaldi, twist):
    first = second = every_form()
    if twist == "dense output":
        output = dataclasses.replace(first["output"], matrix=first["output"].to_dense())
        second = Nnet3Example((*first.io[:-1], output))
    if twist == "repeated name":
        first = second = Nnet3Example((*first.io, first["two"]))
    examples = [first, second, first]
    block = as_block(examples)
    theirs = kaldi("nnet3-merge-egs --minibatch-size=3 ark:- ark:-", input=as_bytes([block])).stdout
    assert merge("--minibatch-size=3", [block]) == theirs
    assert b"merged-0-3 " + NNET3_EXAMPLE.encode(merge_examples(examples)) == theirs


def test_merging_renumbers_n():
    one, two = (Nnet3Example((NnetIo.from_features("a", np.ones((n, 2))),)) for n in (1, 2))
    merged = merge_examples([merge_examples([one, two]), one])
    assert merged["a"].indexes.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [2, 0, 0]]


def test_dimensions_must_agree():
    examples = [Nnet3Example((NnetIo.from_features("a", np.ones((1, n))),)) for n in (2, 3)]
    with pytest.raises(DataError, match="a of the dimensions 2 and 3"):
        merge_examples(examples)
    assert merge("--minibatch-size=2", [as_block(examples)]) == b""


@pytest.mark.parametrize(
    "text", ["", "0", "4:2", "1:2:3", "8/16", "8=1/8=2", "a", "1,", "1=2=3", "1,024", "1.000"]
)
def test_bad_sizes(text):
    with pytest.raises(OptionError, match="minibatch-size"):
        MergeOptions(minibatch_size=text)
