import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.frames.building import build_examples
from egsmith.examples.frames.example import FrameExample
from egsmith.examples.frames.from_tables import write_examples
from egsmith.examples.frames.options import FrameExampleOptions
from egsmith.examples.frames.store import FrameStore
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.compression import Compression, compress
from egsmith.io.matrices import MATRIX, STORED_MATRIX
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from frame_support import decoded, soft_posteriors, window, write_corpus

pytestmark = pytest.mark.kernels

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(20, 5)).astype(np.float32)
LABELS = soft_posteriors(RNG, 20)


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"left-context": 4, "right-context": 4},
        {"left-context": 7},
        {"left-context": 1, "right-context": 5, "num-frames": 8},
        {"left-context": 16, "right-context": 12, "num-frames": 8, "const-feat-dim": 10},
        {"num-frames": 1000, "const-feat-dim": 12},
    ],
    ids=str,
)
def test_examples_are_kaldis_byte_for_byte(kaldi, tmp_path, flags):
    tables = write_corpus(tmp_path, (1, 2, 9, 40, 2500))
    write_examples(*tables, f"ark:{tmp_path}/ours", FrameExampleOptions.from_mapping(flags))
    arguments = " ".join([*(f"--{name}={value}" for name, value in flags.items()), *tables])
    # Kaldi takes means with BLAS, whose AVX-512 code rounds them otherwise.
    theirs = kaldi(f"OPENBLAS_CORETYPE=Nehalem nnet-get-egs {arguments} ark:-").stdout
    assert (tmp_path / "ours").read_bytes() == theirs


@pytest.mark.parametrize("method", [2, 3, 5])
def test_compression_at_rounding_edges_is_kaldis(kaldi, tmp_path, method):
    rng = np.random.default_rng(method)
    with TableWriter(tmp_path / "plain", MATRIX) as table:
        for number in range(600):
            normal = rng.normal(size=rng.integers(1, [14, 27]))
            zeros = np.where(normal > 0, 0.0, -0.0)
            halves = rng.integers(512, size=normal.shape) / 2
            kinds = [zeros, zeros + (normal > 1), halves, normal * 1e-40, normal * 1e-4 + 1e3]
            table.write(f"m{number}", kinds[number % len(kinds)])
    packed = f"copy-feats --compress --compression-method={method} ark:{tmp_path}/plain ark:- |"
    sources = f"{tmp_path}/plain", packed, f"{packed} copy-feats ark:- ark:- |"
    tables = (read_table(f"ark:{source}", STORED_MATRIX) for source in sources)
    for (key, plain), (_, theirs), (_, unpacked) in zip(*tables, strict=True):
        assert compress(plain, Compression(method)) == theirs, key
        assert theirs.decompress().tobytes() == unpacked.tobytes(), key


def test_chosen_starts_with_scales_numbers_and_a_speaker_vector():
    starts, keys, scales = [19, 0, 7, 7], [0, 2**40, 9, 10], [1, 0.5, 1, 3]
    options = FrameExampleOptions(left_context=3, right_context=6, num_frames=2, const_feat_dim=1)
    block = build_examples(
        FEATURES, LABELS, options, keys=keys, starts=starts, label_scales=scales, speaker_vector=[8]
    )
    assert [key for key, _ in block.items()] == list(map(str, keys))
    for (_, example), start, scale in zip(decoded(block), starts, scales, strict=True):
        labels = LABELS.frames(start, start + 2)
        rows = window(FEATURES, start, 3, 6, len(labels))
        scaled = Posteriors(labels.bounds, labels.labels, labels.weights * scale)
        assert example == FrameExample(scaled, compress(rows[:, :4]), 3, example.speaker_vector)
        np.testing.assert_allclose(example.speaker_vector, [rows[:, 4].mean(), 8], atol=1e-6)
    assert len(build_examples(FEATURES, LABELS, options, keys="u", starts=[])) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"starts": [20]}, "20 to 20 do not lie within 20"),
        ({"starts": [-1]}, "do not lie within"),
        ({"keys": [1]}, "20 examples need a key each"),
        ({"keys": "a b"}, "white space"),
        ({"label_scales": [np.nan] * 20}, "NaN"),
        ({"features": FEATURES[1:]}, "20 frames of labels, but 19"),
        ({"features": FEATURES * np.inf}, "NaN or infinite"),
        ({"features": np.sign(FEATURES) * np.float32(3e38)}, "too far apart"),
        ({"speaker_vector": [np.nan]}, "speaker vector that is NaN"),
        ({"options": FrameExampleOptions(const_feat_dim=5)}, "is 5, but the features have only 5"),
        ({"options": FrameExampleOptions(num_pdfs=3)}, "label 11, but there are 3 pdfs"),
    ],
)
def test_refusals(change, message):
    given = {
        "features": FEATURES,
        "posteriors": LABELS,
        "options": FrameExampleOptions(),
        "keys": "u",
    }
    with pytest.raises(DataError, match=message):
        build_examples(**given | change)


@pytest.mark.parametrize("columns", [1, 7, 8, 13, 40])
def test_windows_stay_within_their_utterance(columns):
    rng = np.random.default_rng(columns)
    store, utterances, labels = FrameStore(), [], []
    for number, frames in enumerate([1, 30, 2, 11]):
        packed = compress(rng.normal(size=(frames, columns)), Compression.SPEECH_FEATURE)
        posteriors = soft_posteriors(rng, frames)
        store.add(packed, posteriors, [number])
        utterances.append(packed.decompress())
        labels += posteriors.to_lists()
    expected = np.array([window(u, t, 4, 2) for u in utterances for t in range(len(u))])
    chosen = rng.integers(44, size=200)
    np.testing.assert_array_equal(store.windows(chosen, 4, 2), expected[chosen])
    assert store.labels(chosen).to_lists() == [labels[frame] for frame in chosen]
    assert store.speaker_vectors([0, 1, 32, 33]).tolist() == [[0], [1], [2], [3]]
