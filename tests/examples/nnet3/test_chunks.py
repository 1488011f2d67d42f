import re
from collections import Counter

import numpy as np
import pytest

from egsmith.errors import DataError, OptionError, UnusableUtteranceError
from egsmith.examples.nnet3.building import build_examples
from egsmith.examples.nnet3.chunk_sizes import SplitTable
from egsmith.examples.nnet3.chunks import SIZE, START, plan_chunks
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE, read_records
from egsmith.examples.nnet3.labels import PACKED_LABELS
from egsmith.examples.nnet3.options import ChunkOptions, RecipeChunkOptions
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.compression import Compression, compress
from egsmith.io.matrices import STORED_MATRIX
from egsmith.io.tables import read_table
from egsmith.randomness import derive_key
from nnet3_support import (
    NUM_PDFS,
    as_bytes,
    decoded,
    extract,
    options_of,
    soft_labels,
    write_corpus,
    write_table,
)
from support import assert_survives_damage

pytestmark = pytest.mark.kernels

CUTS = [
    "--num-frames=1",
    "--num-frames=8",
    "--num-frames=8,1",
    "--num-frames=8 --num-frames-overlap=7",
    "--num-frames=20,12,31,20 --num-frames-overlap=3",
    "--num-frames=14,7,25 --frame-subsampling-factor=3",
    "--num-frames=9 --frame-subsampling-factor=3 --num-frames-overlap=4",
]


def by_utterance(blocks):
    records = {}
    for block in blocks:
        for key, data in block.items():
            records.setdefault(key.split("-")[0], []).append((key, data))
    return records


@pytest.mark.parametrize("cut", CUTS)
def test_candidate_splits_are_kaldis(kaldi, cut):
    log = kaldi(
        f"nnet3-get-egs --verbose=3 --num-pdfs=1 {cut} ark:- ark:- ark:-", check=False, input=b""
    )
    listed = dict(re.findall(r"(\d+)=\(([\d,/]+)\)", log.stderr))
    options = options_of(ChunkOptions, cut)
    table = SplitTable(options.chunk_sizes, options.num_frames_overlap)
    for length in range(max(map(int, listed)) + 1):
        theirs = re.findall(r"[\d,]+", listed.get(str(length), ""))
        ours = [split.tolist() for split in table.candidates(length)[0]]
        assert ours == [sorted(map(int, split.split(","))) for split in theirs]


@pytest.mark.parametrize("method", [None, *map(Compression, (2, 3, 5))])
@pytest.mark.parametrize(
    "flags",
    [
        "--num-frames=1",
        "--num-frames=1 --left-context=4 --right-context=3 --compress=false",
        "--num-frames=1 --left-context=130 --right-context=2 --left-context-initial=0",
        "--num-frames=1 --left-context=5 --right-context-final=9",
        "--num-frames=-1 --left-context=2 --right-context=3 --right-context-final=1",
    ],
)
def test_bytes_are_kaldis(kaldi, tmp_path, flags, method):
    features, posteriors, ivectors = write_corpus(tmp_path, [1, 2, 3, 9, 40, 5, 17, 30], method)
    for more in ("", f"--online-ivectors={ivectors} --online-ivector-period=4"):
        given = f"--num-pdfs={NUM_PDFS} {flags} {more}"
        theirs = kaldi(f"nnet3-get-egs {given} {features} {posteriors} ark:-").stdout
        assert as_bytes(extract(given, features, posteriors)) == theirs


@pytest.mark.parametrize("cut", CUTS[1:5])
def test_chunks_are_kaldis_wherever_there_are_no_gaps(kaldi, tmp_path, cut):
    features, posteriors, _ = write_corpus(tmp_path, range(1, 130), Compression.AUTOMATIC)
    flags = f"--num-pdfs={NUM_PDFS} --left-context=2 {cut}"
    kaldi(f"nnet3-get-egs {flags} {features} {posteriors} ark:{tmp_path}/egs")
    ours = by_utterance(extract(flags, features, posteriors))
    theirs = by_utterance(read_records(f"ark:{tmp_path}/egs"))
    assert list(ours) == list(theirs)
    compared = 0
    for utterance, expected in theirs.items():
        assert len(ours[utterance]) == len(expected)
        rows = sum(len(NNET3_EXAMPLE.decode(data)["output"].indexes) for _, data in expected)
        if rows > int(utterance[1:]):
            assert ours[utterance] == expected
            compared += 1
    assert compared > 40


@pytest.mark.parametrize("cut", [*CUTS, "--num-frames=-1 --frame-subsampling-factor=3"])
def test_each_frame_has_weight_1_or_is_counted_as_lost(cut):
    options = options_of(ChunkOptions, f"{cut} --left-context=3 --right-context=2")
    factor = options.frame_subsampling_factor
    for length in [*range(max(factor, min(options.chunk_sizes)), 50), 101, 331]:
        plan = plan_chunks(length, options, derive_key(0, length))
        frames = np.arange(length, dtype=np.float32)[:, None]
        labels = Posteriors.from_labels(np.arange(plan.label_frames))
        block = build_examples("u", plan, frames, labels, len(labels), compress=False)
        examples = dict(decoded([block]))
        assert len(examples) == len(plan)
        weights = np.zeros(len(labels))
        for key, example in examples.items():
            start, (given, output) = int(key[2:]), example.io
            times = start + given.indexes[:, 1]
            assert given.matrix[:, 0].tolist() == np.clip(times, 0, length - 1).tolist()
            assert (output.matrix.columns * factor == start + output.indexes[:, 1]).all()
            weights += output.to_dense().sum(axis=0)
        assert np.count_nonzero(weights == 0) == plan.lost_frames
        np.testing.assert_allclose(weights[weights != 0], 1, rtol=1e-6)


def test_labels_at_the_input_rate_are_subsampled():
    plan = plan_chunks(30, ChunkOptions(num_frames=(15,), frame_subsampling_factor=3), 0)
    blocks = [
        build_examples("u", plan, np.zeros((30, 1)), Posteriors.from_labels(labels), 30)
        for labels in (np.arange(30), np.arange(0, 30, 3))
    ]
    assert as_bytes(blocks[:1]) == as_bytes(blocks[1:])


def test_gaps_and_splits_are_uniform():
    options = ChunkOptions(num_frames=(8,))
    plans = [plan_chunks(27, options, derive_key(seed)).chunks for seed in range(4000)]
    starts = Counter(tuple(chunks[:, START].tolist()) for chunks in plans)
    assert abs(starts.pop((0, 6, 12, 19)) - 2000) < 130
    assert set(starts) == {(0, 9, 18), (1, 9, 18), (1, 10, 18), (1, 10, 19)}
    assert all(abs(count - 500) < 85 for count in starts.values())
    options = ChunkOptions(num_frames=(8, 4))
    firsts = [plan_chunks(12, options, derive_key(seed)).chunks[0, SIZE] for seed in range(400)]
    assert abs(firsts.count(4) - 200) < 40


def test_with_a_seed_no_utterance_depends_on_another(tmp_path):
    features, posteriors, ivectors = write_corpus(tmp_path, range(20, 50))
    flags = f"--num-pdfs={NUM_PDFS} --num-frames=8 --ivectors={ivectors} --online-ivector-period=4"
    whole = extract(f"{flags} --srand=1", features, posteriors)
    data = (tmp_path / "feats").read_bytes()
    (tmp_path / "later").write_bytes(data[data.index(b"u010 ") :])
    later = extract(f"{flags} --srand=1", f"ark:{tmp_path}/later", posteriors)
    assert list(by_utterance(later).items()) == list(by_utterance(whole).items())[10:]
    assert as_bytes(extract(f"{flags} --srand=2", features, posteriors)) != as_bytes(whole)


def test_forms_of_features_and_labels_may_be_mixed(kaldi, tmp_path):
    features, posteriors, _ = write_corpus(tmp_path, [3, 20, 12, 9, 30, 4000, 4100, 11])
    matrices = dict(read_table(features, STORED_MATRIX))
    for key, method in zip(matrices, [1, 1, None, 5, None, 1, None, 3], strict=True):
        matrices[key] = compress(matrices[key], Compression(method)) if method else matrices[key]
    write_table(tmp_path / "feats", STORED_MATRIX, matrices)
    kaldi(f"copy-post {posteriors} ark,t:{tmp_path}/text")
    flags = f"--num-pdfs={NUM_PDFS} --left-context=8 --left-context-initial=1"
    theirs = kaldi(f"nnet3-get-egs {flags} {features} {posteriors} ark:-").stdout
    for labels in (posteriors, f"ark:{tmp_path}/text"):
        assert as_bytes(extract(flags, features, labels)) == theirs


def test_damaged_labels():
    labels = PACKED_LABELS.decode(POSTERIORS.encode(soft_labels(np.random.default_rng(0), 6)))
    assert_survives_damage(PACKED_LABELS, labels)


def test_too_short():
    options = RecipeChunkOptions(left_context=3).chunk_options()
    assert options == ChunkOptions(num_frames=(8,), left_context=3)
    for length in (0, 7):
        with pytest.raises(UnusableUtteranceError, match=f"{length} frames, but a chunk needs 8"):
            plan_chunks(length, options, 0)


@pytest.mark.parametrize(
    "flags",
    ["--num-frames=0", "--num-frames=8,-1", "--num-frames-overlap=1", "--num-frames=1,9000"],
)
def test_bad_sizes(flags):
    with pytest.raises(OptionError, match="num-frames"):
        options_of(ChunkOptions, flags)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": np.full((2, 1), np.nan)}, "features that are NaN"),
        ({"features": np.array([[3e38], [-3e38]])}, "too far apart"),
        ({"features": np.zeros((3, 1))}, "plan for 2 frames"),
        ({"ivectors": np.full((1, 1), np.inf)}, "iVectors that are NaN"),
        ({"posteriors": Posteriors.from_labels([0, 5])}, "label 5, but there are 5 pdfs"),
        ({"posteriors": Posteriors.from_lists([[(0, np.nan)], []])}, "weight that is NaN"),
    ],
)
def test_bad_values(change, message):
    given = {"features": np.zeros((2, 1)), "posteriors": Posteriors.from_labels([0, 1])} | change
    with pytest.raises(DataError, match=message):
        build_examples("u", plan_chunks(2, ChunkOptions(num_frames=(2,)), 0), num_pdfs=5, **given)
