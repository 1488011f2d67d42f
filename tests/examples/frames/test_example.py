import contextlib
import struct

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.frames.batches import FrameDecoder, read_batches
from egsmith.examples.frames.example import FRAME_EXAMPLE, FrameExample
from egsmith.examples.frames.options import TrimOptions
from egsmith.examples.frames.trimming import read_current_blocks, trimmed
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock, make_record, read_blocks
from egsmith.io.compression import Compression, compress
from egsmith.io.matrices import DOUBLE_MATRIX
from egsmith.io.table_writer import TableWriter
from frame_support import decoded, soft_posteriors
from support import assert_survives_damage, damaged

pytestmark = pytest.mark.kernels


def sample(labels, rows=10, columns=3, left=2, speaker=(0.5, -2), method=Compression.AUTOMATIC):
    values = np.random.default_rng(rows).normal(size=(rows, columns))
    return FrameExample(Posteriors.from_lists(labels), compress(values, method), left, speaker)


SIMPLE = sample([[(3, 1.0)], [(0, 1.0)]])
SOFT = sample([[(3, 0.25), (4, 0.75)], [], [(1, 1.0)]], rows=7)
ONE_BYTE = sample([[(3, 0.5)]], rows=5, method=Compression.ONE_BYTE)
ONE_FRAME = sample([[(5, 1.0)]])


def with_labels(encoded_labels, example=ONE_FRAME):
    pair = b"\4" + struct.pack("<i", 5) + b"\4" + struct.pack("<f", 1)
    tail = b"<InputFrames>" + FRAME_EXAMPLE.encode(example).partition(b"<InputFrames>")[2]
    return b"\0B<NnetExample> " + encoded_labels + pair + tail


OUTDATED = [with_labels(b"<Labels> \4\1\0\0\0"), with_labels(b"<Lab2> \4\1\0\0\0\4\1\0\0\0")]
ENCODED = [*map(FRAME_EXAMPLE.encode, (SIMPLE, SOFT, ONE_BYTE)), *OUTDATED]


def block_of(*examples):
    encoded = map(FRAME_EXAMPLE.encode, examples)
    return RecordBlock.join([make_record(f"e{i}", value) for i, value in enumerate(encoded)])


@pytest.mark.parametrize("example", [SIMPLE, SOFT, ONE_BYTE])
def test_round_trip(example):
    assert FRAME_EXAMPLE.decode(FRAME_EXAMPLE.encode(example)) == example
    again = FRAME_EXAMPLE.decode(FRAME_EXAMPLE.encode(example, binary=False))
    assert (again.labels, again.left_context) == (example.labels, example.left_context)
    np.testing.assert_allclose(again.features, example.features, atol=0.02)


def test_every_encoding_is_read_and_rewritten_as_kaldi_does(kaldi, tmp_path):
    head, _, tail = FRAME_EXAMPLE.encode(SIMPLE).partition(SIMPLE.input_frames.encode())
    plain = head + DOUBLE_MATRIX.encode(SIMPLE.features)[2:] + tail
    text = FRAME_EXAMPLE.encode(SOFT, binary=False)
    values = [*ENCODED, plain, text, *ENCODED]
    (tmp_path / "a").write_bytes(b"".join(b"k%d %s" % item for item in enumerate(values)))
    blocks = list(read_current_blocks(f"ark:{tmp_path}/a"))
    ours = b"".join(block.data.tobytes() for block in blocks)
    assert ours == kaldi(f"nnet-copy-egs ark:{tmp_path}/a ark:-").stdout
    assert [FRAME_EXAMPLE.decode(value) for value in OUTDATED] == [ONE_FRAME] * 2
    (batch,) = read_batches(f"ark:{tmp_path}/a", decoder=FrameDecoder(right_context=1))
    assert len(batch) == 2 * (2 + 3 + 1 + 1 + 1) + 2 + 3


@pytest.mark.parametrize("example", [SIMPLE, SOFT])
def test_damage(example):
    assert_survives_damage(
        FRAME_EXAMPLE, example, lambda value: FrameDecoder().decode(block_of(value))
    )


@pytest.mark.parametrize("encoded", ENCODED, ids=range(len(ENCODED)))
def test_the_scan_accepts_only_what_the_parser_does(encoded):
    record = b"key " + encoded
    assert FRAME_EXAMPLE.scan(record * 2, 0).tolist() == [0, len(record), 2 * len(record)]
    for end in range(len(record)):
        assert len(FRAME_EXAMPLE.scan(record[:end], 0)) == 1
    accepted = 0
    for mutant in damaged(record):
        if len(bounds := FRAME_EXAMPLE.scan(mutant, 0)) > 1:
            accepted += 1
            block = RecordBlock.join([mutant[: bounds[1]]])
            ((_, example),) = decoded(block)
            with contextlib.suppress(DataError):
                assert FrameDecoder().decode(block).labels == example.labels
            with contextlib.suppress(DataError):
                (cut,) = trimmed([block], TrimOptions(frame="random", left_context=1))
                assert len(decoded(cut)[0][1].labels) == 1
    assert accepted


def test_a_truncated_archive_names_the_example(tmp_path):
    (tmp_path / "a").write_bytes(block_of(*[SIMPLE] * 300).data.tobytes()[:-30])
    with pytest.raises(DataError, match="/a: example e299: "):
        list(read_blocks(f"ark:{tmp_path}/a", FRAME_EXAMPLE))


def test_batches_hold_one_window_for_each_labelled_frame(tmp_path):
    rng = np.random.default_rng(0)
    examples = []
    for _ in range(700):
        frames, left, right = rng.integers([1, 2, 1], 6).tolist()
        values = compress(rng.normal(size=(left + frames + right, 11)))
        examples.append(FrameExample(soft_posteriors(rng, frames), values, left, rng.random(2)))
    with TableWriter(tmp_path / "a", FRAME_EXAMPLE) as table:
        table.write_block(block_of(*examples))
    decoder = FrameDecoder(left_context=2, right_context=1)
    batches = list(read_batches(f"ark:{tmp_path}/a", 256, decoder))
    assert [batch.examples[-1] + 1 for batch in batches] == [256, 256, 188]
    rows = [(f"e{i}", e, t) for i, e in enumerate(examples) for t in range(len(e.labels))]
    assert [b.key(row) for b in batches for row in range(len(b))] == [key for key, _, _ in rows]
    np.testing.assert_array_equal(
        np.concatenate([batch.inputs for batch in batches]),
        [e.features[e.left_context + t - 2 :][:4] for _, e, t in rows],
    )
    np.testing.assert_array_equal(
        np.concatenate([batch.speaker_vectors for batch in batches]),
        [e.speaker_vector for _, e, _ in rows],
    )
    labels = [frame for batch in batches for frame in batch.labels.to_lists()]
    assert labels == [frame for e in examples for frame in e.labels.to_lists()]


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (sample([[(3, 1)], [], [(9, 1)]], rows=11), "label 9, but there are 9 pdfs"),
        (sample([[(-1, 1)]]), "negative label -1"),
        (sample([[(1, np.nan)]]), "weight that is NaN"),
        (sample([[(1, 1)]], columns=4), "features of dimension 4, but 3"),
        (sample([[(1, 1)]], speaker=[1]), "speaker vector of dimension 1, but 2"),
        (sample([[(1, 1)]], speaker=[1, np.inf]), "NaN or infinite"),
        (sample([[(1, 1)]], left=1), "left context of 1, but 2"),
        (sample([[(1, 1)]], rows=8), "right context of 5, but 6"),
        (sample([[(1, 1)]], left=-77), "left context of -77"),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 5])
def test_faults_name_the_file_and_example(tmp_path, faulty, message, batch_size):
    (tmp_path / "a").write_bytes(block_of(SIMPLE, faulty, SIMPLE).data.tobytes())
    with pytest.raises(DataError, match=f"/a: example e1: .*{message}"):
        list(read_batches(f"ark:{tmp_path}/a", batch_size, FrameDecoder(num_pdfs=9)))
