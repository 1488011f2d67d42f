"""A caller's numbers are stored as they are, or refused."""

import numpy as np
import pytest

import egsmith
from egsmith import DataError, Posteriors, SparseMatrix

ROWS = np.zeros((2, 3), np.float32)
LATTICE = egsmith.Lattice.from_arcs([(0, 1, 0, 0, 0, [1, 2]), (1, -1, 0, 0, 0, [])])
LABELS = Posteriors.from_labels([0, 1])

TAKE_INTEGERS = {
    "binary vector": egsmith.INT_VECTOR.encode,
    "text vector": lambda values: egsmith.INT_VECTOR.encode(values, binary=False),
    "labels": Posteriors.from_labels,
    "posteriors": lambda values: Posteriors([0, 1, 2], values, [1, 1]),
    "lists": lambda values: Posteriors.from_lists([[(label, 1)] for label in values]),
    "columns": lambda values: SparseMatrix(9, [0, 1, 2], values, [1, 1]),
    "alignment": lambda values: egsmith.DiscriminativeExample(values, LATTICE, ROWS, 0),
    "utterance": lambda values: egsmith.make_discriminative_example(
        LATTICE, values, ROWS, left_context=0, right_context=0
    ),
}
TAKE_MATRICES = {
    "matrix": egsmith.MATRIX.encode,
    "vector": lambda rows: egsmith.VECTOR.encode(rows[0]),
    "compress": egsmith.compress,
    "weights": lambda rows: Posteriors([0, 3], [0, 1, 2], rows[0]),
    "sparse": lambda rows: SparseMatrix(3, [0, 3], [0, 1, 2], rows[0]),
    "nnet3": lambda rows: egsmith.NnetIo.from_features("input", rows),
    "nnet2": lambda rows: egsmith.FRAME_EXAMPLE.encode(egsmith.FrameExample(LABELS, rows)),
    "speaker": lambda rows: egsmith.FrameExample(LABELS, ROWS, 0, rows[0]),
    "degs speaker": lambda rows: egsmith.DiscriminativeExample(
        [1, 2], LATTICE, ROWS, 0, 1, rows[0]
    ),
    "built": lambda rows: list(
        egsmith.build_frame_examples("a", rows, LABELS, egsmith.FrameExampleOptions())
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TAKE_INTEGERS)
def test_integers(name):
    for sound in ([1, 2], np.array([1.0, 2.0]), np.array([1, 2], np.uint64)):
        TAKE_INTEGERS[name](sound)
    faulty = {
        "1.7": np.array([1.7, 2]),
        "nan": [1, np.nan],
        "4294967301": np.array([1, 2**32 + 5]),
        "2147483648": np.array([1, 2**31], np.uint32),
        r"e\+21": [1, 2**70],
        "real numbers": ["1", "2"],
        "shape|bounds": np.ones((2, 2), int),
    }
    for message, values in faulty.items():
        with pytest.raises(DataError, match=message):
            TAKE_INTEGERS[name](values)


def test_whole_numbers_keep_their_values():
    for binary in (True, False):
        encoded = egsmith.INT_VECTOR.encode(np.array([-(2.0**31), 2**31 - 1]), binary=binary)
        assert egsmith.INT_VECTOR.decode(encoded).tolist() == [-(2**31), 2**31 - 1]
        assert len(egsmith.INT_VECTOR.decode(egsmith.INT_VECTOR.encode([], binary=binary))) == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TAKE_MATRICES)
def test_real_numbers(name):
    TAKE_MATRICES[name](np.full((2, 3), 0.1))
    with pytest.raises(DataError, match=r"must fit float32, but one is 1e\+300"):
        TAKE_MATRICES[name](np.full((2, 3), 1e300))
    with pytest.raises(DataError, match="not of the type complex128"):
        TAKE_MATRICES[name](np.full((2, 3), 1j))


def test_infinity_is_stored():
    assert egsmith.VECTOR.decode(egsmith.VECTOR.encode(np.array([-np.inf])))[0] == -np.inf


@pytest.mark.parametrize(
    "build",
    [
        lambda: Posteriors([0, 1.5], [1], [1]),
        lambda: SparseMatrix(1.5, [0], [], []),
        lambda: egsmith.FrameExample(LABELS, ROWS, 1.5),
        lambda: egsmith.DiscriminativeExample([1, 2], LATTICE, np.zeros((5, 3)), 1.5),
        lambda: egsmith.NnetIo.from_features("input", ROWS, first_time=1.5),
        lambda: egsmith.NnetIo.from_features("input", ROWS, time_stride=1.5),
    ],
)
def test_fractions_of_frames(build):
    with pytest.raises(DataError, match=r"1\.5"):
        build()
