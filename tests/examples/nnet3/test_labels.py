"""Posteriors that are kept as their bytes until a group of utterances is built."""

import numpy as np
import pytest

from egsmith.examples.nnet3.labels import PACKED_LABELS, unpacked
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_labels_are_whole_wherever_a_read_of_the_file_ends(form, tmp_path):
    rng = np.random.default_rng(0)
    lengths = [3, 0, 700, 700, 5000, 1, 700]
    written = [Posteriors.from_labels(rng.integers(0, 99, length)) for length in lengths]
    with TableWriter(f"{form}:{tmp_path}/post.ark", POSTERIORS) as table:
        for number, posteriors in enumerate(written):
            table.write(f"u{number}", posteriors)
    packed = [labels for _, labels in read_table(f"ark:{tmp_path}/post.ark", PACKED_LABELS)]
    assert [unpacked([labels]) for labels in packed] == written
    assert unpacked(packed).labels.tolist() == [n for each in written for n in each.labels]
