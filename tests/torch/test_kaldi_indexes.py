"""Directories of `.scp` indexes, laid out as by Kaldi's `combine_egs.sh` and `chain2`."""

import numpy as np
import pytest

from chain_records import small_example
from egsmith.errors import DataError
from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.examples.nnet3.example import Nnet3Example, NnetIo
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.table_writer import TableWriter
from egsmith.torch import ChainExamples, Nnet3Examples


def write_index(path, keys, example=None):
    codec = CHAIN_EXAMPLE if example is None else NNET3_EXAMPLE
    with TableWriter(f"ark,scp:{path}.data,{path}", codec) as writer:
        for key in keys:
            writer.write(key, example or small_example(0))


def write_combined(folder, stem, example=None):
    (folder / "info").mkdir()
    for name in ("num_archives", "num_tasks"):
        (folder / "info" / name).write_text("2\n")
    for n in (1, 2):
        write_index(folder / f"{stem}.{n}.scp", [f"a{n}", f"b{n}"], example)
        (folder / f"{stem}.weight.{n}.ark").write_text(f"a{n} 1.0\nb{n} 0.25\n")
        (folder / f"{stem}.output.{n}.ark").write_text(f"a{n} output-0\nb{n} output-1\n")


def outputs(dataset):
    return {
        name.rpartition(" ")[2]: (output, supervision.weight)
        for batch in dataset
        for output, supervisions in batch.supervisions.items()
        for name, supervision in zip(batch.names, supervisions, strict=True)
    }


@pytest.mark.parametrize("equal_batches", [False, True])
def test_combined_chain_examples_have_their_weights_and_outputs(tmp_path, equal_batches):
    write_combined(tmp_path, "cegs")
    first = {"a1": ("output-0", 1), "b1": ("output-1", 0.25)}
    second = {"a2": ("output-0", 1), "b2": ("output-1", 0.25)}
    assert outputs(ChainExamples(tmp_path, equal_batches=equal_batches)) == first | second
    assert outputs(ChainExamples(f"scp:{tmp_path}/cegs.1.scp")) == first


def test_combined_nnet3_examples_have_them_too(tmp_path):
    labels = NnetIo.from_posteriors("output", Posteriors.from_labels([1]), 2)
    features = NnetIo.from_features("input", np.ones((1, 1)))
    write_combined(tmp_path, "egs", Nnet3Example([features, labels]))
    found = [
        (name, labels.weights.item())
        for batch in Nnet3Examples(tmp_path, shuffle=False)
        for name, labels in batch.labels.items()
    ]
    assert found == [("output-0", 1), ("output-1", 0.25)] * 2


@pytest.mark.parametrize("table", ["cegs.weight.2.ark", "cegs.output.2.ark"])
def test_a_table_that_is_cut_short_or_missing_is_refused(tmp_path, table):
    write_combined(tmp_path, "cegs")
    path = tmp_path / table
    for text in (path.read_text().splitlines(keepends=True)[0], ""):
        path.write_text(text)
        with pytest.raises(DataError, match=r"cegs\.2\.scp: some .* have no weight or output"):
            list(ChainExamples(tmp_path))
    path.unlink()
    with pytest.raises(DataError, match=f"is from combine_egs.sh, but lacks {table}"):
        ChainExamples(tmp_path)


def test_the_directories_of_chain2(tmp_path):
    (tmp_path / "info.txt").write_text("dir_type processed_chain_egs\n")
    with pytest.raises(DataError, match=r"is a directory of chain2 .* randomize_egs\.sh"):
        ChainExamples(tmp_path)
    (tmp_path / "info.txt").write_text("dir_type randomized_chain_egs\nnum_scp_files 1\n")
    write_index(tmp_path / "train.1.scp", ["a"])
    assert outputs(ChainExamples(tmp_path)) == {"a": ("output", 1)}

    write_index(tmp_path / "train.1.scp", ["a?lang=en", "a?lang=fr"])
    (tmp_path / "train.weight.1.ark").write_text("a?lang=en 0.5\na?lang=fr 2\n")
    expected = {"a?lang=en": ("output-en", 0.5), "a?lang=fr": ("output-fr", 2)}
    assert outputs(ChainExamples(tmp_path)) == expected
