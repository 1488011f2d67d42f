import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.matrices import INT_VECTOR
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table
from support import assert_survives_damage

pytestmark = pytest.mark.kernels

FRAMES = [[(3, 1.0)], [], [(0, -0.25), (7, 1.5), (7, 2.0)]]
SAMPLE = Posteriors.from_lists(FRAMES)


def test_both_forms_are_kaldis(kaldi):
    binary, text = (b"k " + POSTERIORS.encode(SAMPLE, binary=form) for form in (True, False))
    assert kaldi("copy-post ark:- ark:-", input=text).stdout == binary
    assert kaldi("copy-post ark:- ark,t:-", input=binary).stdout == text


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_round_trip_across_buffer_refills(tmp_path, form):
    rng = np.random.default_rng(0)
    written = {}
    for frames in (0, 1, 9000, 3, 40000):
        bounds = np.cumsum([0, *rng.integers(4, size=frames)])
        labels = rng.integers(900, size=bounds[-1])
        written[f"u{frames}"] = Posteriors(bounds, labels, labels / 8)
    with TableWriter(f"{form}:{tmp_path}/a", POSTERIORS) as table:
        for key, posteriors in written.items():
            table.write(key, posteriors)
    assert dict(read_table(f"ark:cat {tmp_path}/a |", POSTERIORS)) == written


def test_slicing():
    assert SAMPLE.frames(1, 3).to_lists() == FRAMES[1:]


@pytest.mark.parametrize("binary", [True, False])
def test_alignments_are_not_posteriors(binary):
    with pytest.raises(DataError, match="but found a vector of integers, such as an alignment"):
        POSTERIORS.decode(INT_VECTOR.encode(np.array([1, 2, 2]), binary=binary))


def test_damage():
    assert_survives_damage(POSTERIORS, SAMPLE, Posteriors.to_lists)
