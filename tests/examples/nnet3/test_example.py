import dataclasses

import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE, lay_out, read_records
from egsmith.examples.nnet3.editing import edited
from egsmith.examples.nnet3.example import Nnet3Example, NnetIo
from egsmith.examples.nnet3.layout import scan_examples
from egsmith.examples.nnet3.merging import minibatches
from egsmith.examples.nnet3.options import EditOptions, MergeOptions
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock
from egsmith.io.compression import CompressedMatrix
from egsmith.io.matrices import DOUBLE_MATRIX, MATRIX
from egsmith.io.sparse import SPARSE_MATRIX, SparseMatrix
from egsmith.io.tables import read_table
from nnet3_support import NUM_PDFS, as_block, as_bytes, every_form, soft_labels, write_table
from support import assert_survives_damage, damaged

pytestmark = pytest.mark.kernels

VALUES = np.arange(24, dtype=np.float32).reshape(12, 2)
LABELS = Posteriors.from_lists([[(3, 0.5), (1, 1.0), (3, 0.25), (2, 0.0)], []])


def test_built_from_features():
    io = NnetIo.from_features("input", VALUES[:3], first_time=-2, time_stride=3)
    assert io.indexes.tolist() == [[0, -2, 0], [0, 1, 0], [0, 4, 0]]
    assert io.dim == 2


def test_built_from_posteriors():
    io = NnetIo.from_posteriors("output", LABELS, 4, first_time=5)
    assert io.indexes[:, 1].tolist() == [5, 6]
    assert io.matrix.columns.tolist() == [1, 3]
    assert io.to_dense().tolist() == [[0, 1, 0, 0.75], [0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: NnetIo.from_posteriors("output", LABELS, 3), "label 3, but there are 3 pdfs"),
        (lambda: NnetIo.from_features("two words", VALUES), "one word"),
        (lambda: NnetIo.from_features("input", VALUES[:0]), "rows and columns"),
        (lambda: NnetIo.from_features("input", VALUES, time_stride=2**30), "32 bits"),
        (lambda: NnetIo("input", np.zeros((2, 3), int), VALUES), "12 rows, but 2 indexes"),
        (lambda: Nnet3Example(()), "at least one"),
        (lambda: SparseMatrix(2, [0, 1], [2], [1]), "column 2, but the dimension is 2"),
        (lambda: SparseMatrix(2**30, [0, 0, 0], [], []).to_dense(), "2 GiB"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(DataError, match=message):
        build()


def test_compression_spares_what_is_sparse():
    plain = Nnet3Example(
        (NnetIo.from_features("input", VALUES), NnetIo.from_posteriors("output", LABELS, 4))
    )
    small = plain.compressed()
    assert isinstance(small["input"].matrix, CompressedMatrix)
    assert small["output"].matrix is plain["output"].matrix
    assert small.compressed()["input"].matrix is small["input"].matrix
    assert small != plain
    assert small.is_close(plain)
    assert not small.is_close(plain, tolerance=1e-6)


def test_equality_ignores_storage():
    sparse = NnetIo.from_posteriors("output", LABELS, 4)
    untidy = SparseMatrix(4, LABELS.bounds, LABELS.labels, LABELS.weights)
    assert sparse == dataclasses.replace(sparse, matrix=untidy)
    assert sparse == dataclasses.replace(sparse, matrix=sparse.to_dense())
    assert sparse != dataclasses.replace(sparse, matrix=2 * sparse.to_dense())
    assert sparse != dataclasses.replace(sparse, name="other")


def test_structure_is_names_indexes_and_dimensions():
    base, other = NnetIo.from_features("a", VALUES), NnetIo.from_features("b", VALUES)
    alike = [base, base.compressed(), NnetIo.from_features("a", -VALUES)]
    unlike = [
        other,
        NnetIo.from_features("a", VALUES, first_time=1),
        NnetIo.from_features("a", VALUES[:, :1]),
        NnetIo.from_features("a", VALUES[1:]),
    ]
    assert len({io.structure for io in alike}) == 1
    assert len(sorted({io.structure for io in alike + unlike})) == 5
    orders = [(base, other), (alike[2], other), (other, base)]
    assert len({Nnet3Example(ios).structure for ios in orders}) == 2


def test_both_forms_are_kaldis(kaldi):
    binary, text = (b"k " + NNET3_EXAMPLE.encode(every_form(), binary=b) for b in (True, False))
    assert kaldi("nnet3-copy-egs ark:- ark:-", input=binary).stdout == binary
    assert kaldi("nnet3-copy-egs ark:- ark,t:-", input=binary).stdout == text
    from_text = NNET3_EXAMPLE.encode(NNET3_EXAMPLE.decode(text[2:]))
    assert kaldi("nnet3-copy-egs ark:- ark:-", input=text).stdout == b"k " + from_text


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_round_trip_across_buffer_refills(tmp_path, form):
    rng = np.random.default_rng(0)
    written = {}
    for number, rows in enumerate([1, 9000, *rng.integers(1, 40, 100)]):
        indexes = np.cumsum(rng.choice([0, 0, 0, 0, 1, -124, 125], (rows, 3)), axis=0)
        features = NnetIo("input", indexes, rng.integers(99, size=(rows, 3)) / 4)
        labels = NnetIo.from_posteriors("output", soft_labels(rng, rows), NUM_PDFS)
        written[f"e{number}"] = Nnet3Example((features, labels))
    table = write_table(tmp_path / "egs", NNET3_EXAMPLE, written, form)
    read = dict(read_table(f"ark:cat {tmp_path}/egs |", NNET3_EXAMPLE))
    assert list(read) == list(written)
    assert all(read[key].is_close(written[key], 1e-6) for key in written)
    assert form == "ark,t" or read == written
    assert as_bytes(read_records(table)) == as_bytes([as_block(read.values())])


def test_doubles_become_floats():
    block = as_block([Nnet3Example((NnetIo.from_features("input", VALUES),))])
    doubles = as_bytes([block]).replace(MATRIX.encode(VALUES)[2:], DOUBLE_MATRIX.encode(VALUES)[2:])
    assert b"DM " in doubles
    assert lay_out(RecordBlock.join([doubles])).data.tobytes() == as_bytes([block])


def test_damage():
    assert_survives_damage(NNET3_EXAMPLE, every_form(), lambda example: example.structure)
    assert_survives_damage(SPARSE_MATRIX, every_form()["output"].matrix, SparseMatrix.tidied)


@pytest.mark.filterwarnings("error")
def test_what_the_scan_accepts_is_valid_and_safe_to_work_on():
    example = Nnet3Example(every_form().io[1:])
    edit = EditOptions(frame="random", left_context=123, frame_shift=200)
    accepted = 0
    for mutant in damaged(as_bytes([as_block([example, example])]), rounds=600):
        layout = scan_examples(np.frombuffer(mutant, np.uint8))
        block = RecordBlock(layout.data[: layout.bounds[-1]], layout.bounds)
        accepted += len([NNET3_EXAMPLE.decode(encoded) for _, encoded in block.items()])
        try:
            list(minibatches([block], MergeOptions(minibatch_size="1:2")))
            results = list(edited([block], edit, "mutant"))
        except DataError:
            continue
        assert all(len(scan_examples(result.data)) == len(result) for result in results)
    assert accepted
