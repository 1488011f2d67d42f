import dataclasses
import gzip
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from chain_records import as_block, small_example
from egsmith.errors import DataError, OptionError
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.frames.example import FRAME_EXAMPLE, FrameExample
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table
from egsmith.torch import ChainExamples, DiscriminativeExamples, FrameExamples, Nnet3Examples
from networks import write_examples
from nnet3_support import NUM_PDFS, write_corpus, write_table


def dense_labels(labels):
    matrix = torch.zeros(*labels.pdfs.shape[:-1], NUM_PDFS)
    return matrix.scatter_add_(-1, labels.pdfs, labels.weights).numpy()


def test_kaldis_nnet2_examples_give_a_row_for_each_frame(kaldi, tmp_path):
    features, posteriors, _ = write_corpus(tmp_path, [11, 4, 30])
    made = f"nnet-get-egs --left-context=3 --right-context=2 --num-frames=4 {features} {posteriors}"
    options = {"left_context": 2, "right_context": 1, "batch_size": 100, "shuffle": False}
    ((inputs, labels),) = FrameExamples(f"ark:{made} ark:- |", **options)
    windows = [
        matrix.take(np.arange(len(matrix))[:, None] + np.arange(-2, 2), axis=0, mode="clip")
        for _, matrix in read_table(features, MATRIX)
    ]
    np.testing.assert_allclose(inputs, np.concatenate(windows), atol=0.03)
    frames = [frame for _, each in read_table(posteriors, POSTERIORS) for frame in each.to_lists()]
    expected = np.zeros((45, NUM_PDFS))
    for row, frame in enumerate(frames):
        for pdf, weight in frame:
            expected[row, pdf] += weight
    np.testing.assert_allclose(dense_labels(labels), expected, atol=1e-6)


def test_speaker_vectors_follow_each_frame(demo_output, tmp_path):
    vector = np.float32([7, 8])
    example = FrameExample(Posteriors.from_labels([1, 2]), np.zeros((4, 3), np.float32), 1, vector)
    (batch,) = FrameExamples(write_table(tmp_path / "egs", FRAME_EXAMPLE, {"a": example}))
    assert batch.inputs.tolist() == [[[0, 0, 0, 7, 8]] * 3] * 2
    _, example = next(read_table(f"ark:{demo_output}/degs/degs.1.ark", DISCRIMINATIVE_EXAMPLE))
    table = {"a": dataclasses.replace(example, speaker_vector=vector)}
    (batch,) = DiscriminativeExamples(write_table(tmp_path / "degs", DISCRIMINATIVE_EXAMPLE, table))
    assert batch.inputs[0, :, 20:].tolist() == [[7, 8]] * len(example.features)


def test_kaldis_nnet3_examples_are_grouped_by_structure(kaldi, tmp_path):
    features, posteriors, ivectors = write_corpus(tmp_path, [40, 23, 57, 13, 31])
    kaldi(
        f"nnet3-get-egs --num-pdfs={NUM_PDFS} --left-context=3 --right-context=1 --num-frames=8,5 "
        f"--online-ivectors={ivectors} --online-ivector-period=4 {features} {posteriors} "
        f"ark,scp:{tmp_path}/egs.ark,{tmp_path}/egs.scp"
    )
    expected = {}
    for _, example in read_table(f"ark:{tmp_path}/egs.ark", NNET3_EXAMPLE):
        ios = {io.name: io for io in example.io}
        expected[ios["input"].to_dense().tobytes()] = ios
    sizes = set()
    for batch in Nnet3Examples(f"scp:{tmp_path}/egs.scp", batch_size=3):
        sizes.add(batch.features["input"].shape)
        for row, inputs in enumerate(batch.features["input"].numpy()):
            ios = expected.pop(inputs.tobytes())
            assert np.array_equal(batch.features["ivector"][row], ios["ivector"].to_dense())
            labels = dense_labels(batch.labels["output"])[row]
            np.testing.assert_allclose(labels, ios["output"].to_dense(), atol=1e-6)
            assert all(np.array_equal(batch.indexes[name], ios[name].indexes) for name in ios)
    assert not expected
    assert {size[1:] for size in sizes} == {(12, 5), (9, 5)}
    assert max(size[0] for size in sizes) == 3


def test_discriminative_examples_are_trimmed_and_padded(demo_output):
    path = demo_output / "degs/degs.1.ark"
    records = list(read_table(f"ark:{path}", DISCRIMINATIVE_EXAMPLE))
    options = {"left_context": 1, "right_context": 3, "batch_size": 1000, "shuffle": False}
    (batch,) = DiscriminativeExamples(path, **options)
    assert batch.names == [f"{path}: example {key}" for key, _ in records]
    assert batch.lengths.min() < batch.lengths.max() == batch.inputs.shape[1] - 4
    for row, (_, example) in enumerate(records):
        length = batch.lengths[row]
        assert np.array_equal(batch.inputs[row, : length + 4], example.inputs()[3:-1])
        assert np.array_equal(batch.alignments[row, :length], example.alignment)
        assert np.array_equal(batch.lattices[row].arcs, example.lattice.arcs)
        assert not batch.inputs[row, length + 4 :].any()
        assert not batch.alignments[row, length:].any()


def test_files_of_any_name_and_form(kaldi, tmp_path):
    plain = write_examples(tmp_path / "egs", 10)
    kaldi(f"nnet-copy-egs {plain} ark,t:{tmp_path}/text && gzip -k {tmp_path}/egs")
    odd = [tmp_path / "a:12", tmp_path / "b c |"]
    for path in odd:
        path.write_bytes((tmp_path / "egs").read_bytes())
    names = [plain, tmp_path / "text", str(tmp_path / "egs.gz"), *odd]
    first, *others = FrameExamples(names, shuffle=False)
    assert len(others) == 4
    assert all(torch.equal(batch.labels.pdfs, first.labels.pdfs) for batch in others)


@pytest.mark.parametrize(
    ("kind", "name", "options", "message"),
    [
        (FrameExamples, "absent.ark", {}, "absent.ark: there is no such file"),
        (FrameExamples, "work", {}, "work: is no finished directory of examples"),
        (FrameExamples, "nnet3_egs", {}, "expected an nnet2 example, but found an nnet3 example"),
        (Nnet3Examples, "egs", {}, "expected an nnet3 example, but found an nnet2 example"),
        (DiscriminativeExamples, "degs/final.mdl", {}, "final.mdl: holds a single object"),
        (FrameExamples, "egs", {"left_context": 5}, "ark: example .* of 4, but 5 is needed"),
        (DiscriminativeExamples, "degs", {"right_context": 5}, "4 and 4, but 4 and 5 are needed"),
    ],
)
def test_unfit_archives(demo_output, kind, name, options, message):
    with pytest.raises(DataError, match=message):
        list(kind(demo_output / name, **options))


@pytest.mark.parametrize("kind", [FrameExamples, Nnet3Examples, DiscriminativeExamples])
def test_chain_archives_are_refused_by_name(tmp_path, kind):
    (tmp_path / "cegs.1.ark").write_bytes(as_block([small_example(0)]).data)
    (tmp_path / "info").mkdir()
    (tmp_path / "info/num_archives").write_text("1\n")
    with pytest.raises(DataError, match=r"example eg0: expected an? .*, but found a chain example"):
        list(kind(tmp_path / "cegs.1.ark"))
    with pytest.raises(DataError, match=r"has cegs\.1\.ark, but this dataset reads d?egs\.1\.ark"):
        kind(tmp_path)


@pytest.mark.parametrize(("archives", "message"), [([], "at least one"), ("ark:-", "standard in")])
def test_archives_must_be_readable_in_every_epoch(archives, message):
    with pytest.raises(OptionError, match=message):
        FrameExamples(archives)


@pytest.mark.parametrize(
    ("kind", "product"),
    [
        (FrameExamples, "egs"),
        (Nnet3Examples, "nnet3_egs"),
        (DiscriminativeExamples, "degs"),
        (ChainExamples, "cegs"),
    ],
)
def test_an_archive_that_was_emptied_is_refused(demo_output, tmp_path, kind, product):
    folder = shutil.copytree(demo_output / product, tmp_path / product)
    earlier = kind(folder)
    (archive,) = folder.glob("*egs.3.ark")
    archive.write_bytes(b"")
    for attempt in (lambda: kind(folder), lambda: list(earlier), earlier.left_out):
        with pytest.raises(DataError, match=r"egs\.3\.ark: has no examples"):
            attempt()


@pytest.mark.parametrize("equal_batches", [False, True])
@pytest.mark.parametrize("name", ["scp:{}/empty", "scp:{}/blank", "{}/empty.gz", "ark:true |"])
def test_any_table_without_examples_is_refused(tmp_path, name, equal_batches):
    for file, content in {"empty": b"", "blank": b"\n", "empty.gz": gzip.compress(b"")}.items():
        (tmp_path / file).write_bytes(content)
    archives = [write_examples(tmp_path / "egs", 10), name.format(tmp_path)]
    with pytest.raises(DataError, match="has no examples"):
        list(FrameExamples(archives, equal_batches=equal_batches))


def test_archives_must_agree_in_dimension(tmp_path):
    archives = [write_examples(tmp_path / f"{dim}.ark", 5, dim=dim) for dim in (3, 4)]
    with pytest.raises(DataError, match=r"4\.ark: example e0: .* dimension 4, but 3 is expected"):
        list(FrameExamples(archives, shuffle=False))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (FrameExamples, "egs/egs.1.ark"),
        (Nnet3Examples, "nnet3_egs/egs.1.ark"),
        (DiscriminativeExamples, "degs/degs.1.ark"),
    ],
)
def test_a_truncated_archive_is_reported_from_a_worker(demo_output, tmp_path, kind, name):
    (tmp_path / "cut.ark").write_bytes((demo_output / name).read_bytes()[:-50])
    batches = iter(DataLoader(kind(tmp_path / "cut.ark"), batch_size=None, num_workers=1))
    with pytest.raises(DataError, match=r"cut\.ark: example \S+: "):
        list(batches)
    assert list(batches) == []


def test_a_command_that_reorders_and_renumbers_is_divided_exactly(kaldi, demo_output):
    archive = f"ark:{demo_output}/degs/degs.1.ark"

    def alignments(source, **ranks):
        batches = DiscriminativeExamples(source, batch_size=1, **ranks)
        return [batch.alignments.numpy().tobytes() for batch in batches]

    # Each rank's command has its own seed, as if the program had none.
    shuffle = f"ark:nnet-shuffle-egs-discriminative --srand={{}} {archive} ark:- |"
    shares = [alignments(shuffle.format(rank), rank=rank, world_size=2) for rank in range(2)]
    assert all(shares)
    assert sorted(shares[0] + shares[1]) == sorted(alignments(archive))


def test_minibatches_are_on_the_cpu_whatever_the_default_device(demo_output):
    with torch.device("meta"):
        batch = next(iter(DiscriminativeExamples(demo_output / "degs")))
    assert {part.device.type for part in batch if torch.is_tensor(part)} == {"cpu"}
