import re
import shutil
from collections import Counter

import numpy as np
import pytest
import torch

from egsmith.errors import DataError, OptionError
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.compression import compress
from egsmith.io.matrices import INT_VECTOR, MATRIX, VECTOR
from egsmith.io.tables import read_table
from egsmith.torch import FrameExamples, ShardFrames
from experiments import at, catalog_of, copy_demo, edit_archives, edit_features, write_config
from long_utterances import bytes_read, long_config
from nnet3_support import soft_labels, write_table
from support import DEMO, relative_error

pytestmark = pytest.mark.kernels

GMM = {"model": "exp/tri_ali/final.mdl"}
SECTION = {"left-context": 2, "right-context": 5, "num-utts-subset": 0}


def shards_of(folder, inputs):
    catalog, _ = catalog_of(write_config(folder, GMM | inputs, frames=SECTION, jobs=2), "egs")
    return catalog, folder / "out"


def random_table(path, codec, listing, shape):
    rng, lines = np.random.default_rng(0), (DEMO / "data/train" / listing).read_text().splitlines()
    return write_table(path, codec, {line.split()[0]: rng.normal(size=shape) for line in lines})


def check_against_catalog(catalog, output):
    """The catalog's own pipeline is tested against Kaldi's programs."""
    frames = ShardFrames(output, shuffle=False, batch_size=700, buffer_size=5000)
    batches = list(frames)
    windows = []
    for utterance in range(len(catalog)):
        inputs = catalog.network_input(utterance)
        times = np.arange(len(inputs))[:, None] + np.arange(-2, 6)
        windows.append(inputs.take(times, axis=0, mode="clip"))
    windows = np.concatenate(windows)
    assert (frames.num_frames, 8, frames.input_dim) == windows.shape
    assert np.abs(torch.cat([b.inputs for b in batches]).numpy() - windows).max() < 1e-5 * (
        np.abs(windows).max()
    )
    return batches


@pytest.mark.parametrize(
    "inputs",
    [
        {},
        {"transforms": None, "cmvn-opts": "--norm-vars=true --skip-dims=0:3"},
        {"transforms": None, "cmvn-opts": "--norm-means=false"},
        {"transforms": None, "feat-type": "delta"},
        {"transforms": None, "feat-type": "raw", "online-ivectors": "exp/ivectors"},
    ],
    ids=["fmllr", "variances", "lda-alone", "deltas", "raw"],
)
def test_windows_and_labels_are_the_pipelines(tmp_path, inputs):
    catalog, output = shards_of(tmp_path, inputs)
    batches = check_against_catalog(catalog, output)
    pdfs = np.concatenate([catalog.labels(u).labels for u in range(len(catalog))])
    assert np.array_equal(torch.cat([batch.labels.pdfs for batch in batches]), pdfs[:, None])
    assert all((batch.labels.weights == 1).all() for batch in batches)
    assert [len(batch.inputs) for batch in batches] == [700] * 61 + [480]


def test_raw_transforms_by_utterance_before_lda_with_vectors_after(tmp_path):
    random_table(tmp_path / "raw_trans.1", MATRIX, "utt2spk", (13, 14))
    vectors = random_table(tmp_path / "vectors", VECTOR, "spk2utt", 3)
    inputs = {"transforms": tmp_path, "feat-type": "lda", "online-ivectors": "exp/ivectors"}
    catalog, output = shards_of(tmp_path, inputs | {"spk-vecs": vectors})
    assert check_against_catalog(catalog, output)[0].inputs.shape == (700, 8, 20 + 5 + 3)


def test_soft_labels_stay_with_their_frames(tmp_path):
    rng, table = np.random.default_rng(0), read_table("scp:data/train/feats.scp", MATRIX, root=DEMO)
    given = {key: soft_labels(rng, len(features)) for key, features in table}
    _, output = shards_of(tmp_path, {"posteriors": write_table(tmp_path / "p", POSTERIORS, given)})

    def labelled(**options):
        for inputs, (pdfs, weights) in ShardFrames(output, **options):
            for row, *pairs in zip(
                inputs[:, 2, 0].tolist(), pdfs.tolist(), weights.tolist(), strict=True
            ):
                yield round(row, 1), tuple(pair for pair in zip(*pairs, strict=True) if pair[1])

    expected = [
        tuple(pair for pair in frame if pair[1])
        for posteriors in given.values()
        for frame in Posteriors.to_lists(posteriors)
    ]
    in_order = list(labelled(shuffle=False, buffer_size=3000))
    assert [labels for _, labels in in_order] == expected
    assert Counter(labelled(buffer_size=3000)) == Counter(in_order)


def test_the_frames_are_those_of_the_runs_examples(demo_output):
    training, held_out = ShardFrames(demo_output), ShardFrames(demo_output, "validation")
    assert training.num_frames + held_out.num_frames == 43_180
    assert sum(len(batch.inputs) for batch in held_out) == held_out.num_frames > 0
    assert (training.left_context, training.right_context, training.num_pdfs) == (4, 4, 160)

    def sums_by_pdf(dataset):
        sums, counts = torch.zeros(160, 9, 20), torch.zeros(160)
        for inputs, labels in dataset:
            sums.index_add_(0, labels.pdfs[:, 0], inputs)
            counts.index_add_(0, labels.pdfs[:, 0], labels.weights[:, 0])
        return sums, counts

    ours, written = sums_by_pdf(training), sums_by_pdf(FrameExamples(demo_output / "egs"))
    assert torch.equal(ours[1], written[1])
    assert relative_error(ours[0], written[0]) < 0.005


def test_a_minibatch_mixes_the_corpus(demo_output):
    inputs, labels = next(iter(ShardFrames(demo_output, left_context=1, right_context=0)))
    assert inputs.shape == (512, 2, 20)
    assert len(labels.pdfs.unique()) > 80
    assert (inputs[1:, 0] == inputs[:-1, 1]).all(1).sum() < 5


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_ranks_take_equal_numbers_of_steps(demo_output, ranks):
    total = ShardFrames(demo_output, "validation").num_frames
    # With the first size, a rank that has one frame more than another would need one step more.
    for size in (total // ranks, total // ranks + 1, 50):
        options = {"world_size": ranks, "batch_size": size}
        parts = [ShardFrames(demo_output, "validation", rank=r, **options) for r in range(ranks)]
        sizes = [[len(batch.inputs) for batch in part] for part in parts]
        assert set(map(len, sizes)) == {-(-total // (ranks * size))}
        assert sum(map(sum, sizes)) == total
        assert 0 < min(map(min, sizes)) <= max(map(max, sizes)) <= size


def test_refusals(demo_output, tmp_path):
    with pytest.raises(DataError, match="has no catalog of frames: run `egsmith run CONFIG shards"):
        ShardFrames(demo_output / "egs")
    with pytest.raises(OptionError, match="part must be train or validation"):
        ShardFrames(demo_output, "test")
    with pytest.raises(OptionError, match="left-context must be at least 0"):
        ShardFrames(demo_output, left_context=-1)
    _, output = shards_of(tmp_path, {})
    with pytest.raises(DataError, match="has no validation utterances"):
        ShardFrames(output, "validation")


def test_a_moved_run_is_read_and_a_damaged_shard_is_named(demo_output, tmp_path):
    for name in ("egs", "shards"):
        shutil.copytree(demo_output / "work" / name, tmp_path / "work" / name)
    frames = ShardFrames(tmp_path)
    assert sum(len(batch.inputs) for batch in frames) == frames.num_frames
    shard = tmp_path / "work/shards/features.2.data"
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(DataError, match=r"features\.2\.data: is damaged at byte"):
        list(frames)


def test_a_foreign_transition_id_is_named(tmp_path):
    parts = (copy_demo(tmp_path) / "exp/nnet2_ali").glob("ali.*.gz")
    edit_archives(parts, INT_VECTOR, at(3, lambda ids: ids + 10_000))
    with pytest.raises(DataError, match=r"ali\.\d\.gz: utterance .* is it from another tree"):
        shards_of(tmp_path, {"root": tmp_path})


def test_a_dataset_never_reads_what_a_later_run_put_in_its_place(tmp_path):
    inputs = {"root": copy_demo(tmp_path)}
    _, output = shards_of(tmp_path, inputs)
    frames, work = ShardFrames(output), output / "work"
    shutil.copytree(work / "egs", tmp_path / "first catalog")
    shards_of(tmp_path, inputs)
    assert sum(len(batch.inputs) for batch in frames) == frames.num_frames

    edit_features(tmp_path, at(7, lambda matrix: compress(matrix.decompress() + 1)))
    shards_of(tmp_path, inputs)
    with pytest.raises(DataError, match="has changed since this dataset was made"):
        next(iter(frames))
    shutil.copy(tmp_path / "first catalog/catalog.npy", work / "egs")
    with pytest.raises(DataError, match=r"catalog\.npy: is damaged, or is from another run"):
        ShardFrames(output)
    shutil.copy(tmp_path / "first catalog/catalog.json", work / "egs")
    with pytest.raises(DataError, match=r"features\.1\.data: .* is from another run"):
        list(frames)


@pytest.mark.parametrize(
    ("name", "place"),
    [("catalog.json", rb"0\.0\d{8}"), ("catalog.npy", b"frames"), ("catalog.npy", b"ada-002")],
)
def test_a_flipped_bit_in_the_catalog_is_noticed(demo_output, tmp_path, name, place):
    for folder in ("egs", "shards"):
        shutil.copytree(demo_output / "work" / folder, tmp_path / "work" / folder)
    earlier, path = ShardFrames(tmp_path), tmp_path / "work/egs" / name
    data = bytearray(path.read_bytes())
    data[re.search(place, data).start()] ^= 1
    path.write_bytes(data)
    for attempt in (lambda: ShardFrames(tmp_path), lambda: next(iter(earlier))):
        with pytest.raises(DataError, match=f"{name}: is damaged"):
            attempt()


def test_a_section_that_left_the_config_is_refused_once_its_shards_change(tmp_path):
    inputs = GMM | {"root": copy_demo(tmp_path)}
    _, output = shards_of(tmp_path, inputs)
    catalog_of(write_config(tmp_path, inputs, nnet3={}, jobs=2), "nnet3_egs")
    assert next(iter(ShardFrames(output)))

    edit_features(tmp_path, at(7, lambda matrix: compress(matrix.decompress() + 1)))
    catalog_of(write_config(tmp_path, inputs, nnet3={}, jobs=2), "nnet3_egs")
    with pytest.raises(
        DataError, match=r"without `frames:`; run .* with that section in the config"
    ):
        ShardFrames(output)
    shards_of(tmp_path, inputs)
    frames = ShardFrames(output)
    assert sum(len(batch.inputs) for batch in frames) == frames.num_frames


@pytest.mark.parametrize("posteriors", [False, True])
def test_a_long_utterance_is_not_read_again_for_each_buffer(tmp_path, posteriors):
    config = long_config(
        tmp_path, 100, store=np.asarray, inputs=GMM, posteriors=posteriors, frames=SECTION
    )
    catalog, _ = catalog_of(config, "egs")
    batches = check_against_catalog(catalog, tmp_path / "out")
    pdfs = torch.cat([batch.labels.pdfs for batch in batches])
    assert np.array_equal(pdfs[:, 0], catalog.labels(0).labels)
    read = bytes_read(lambda: list(ShardFrames(tmp_path / "out", buffer_size=1024)))
    assert read < 1.1 * sum(path.stat().st_size for path in tmp_path.glob("out/work/shards/*.data"))
