import numpy as np
import pytest

from egsmith.errors import DataError
from egsmith.hmm.phone_lengths import PHONE_LENGTHS
from egsmith.io.tables import read_table
from support import DEMO, assert_survives_damage


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_kaldis_tables_are_read_and_written(kaldi, tmp_path, form):
    path = tmp_path / "lengths"
    kaldi(
        f"ali-to-phones --write-lengths=true final.mdl 'ark:gunzip -c ali.1.gz |' {form}:{path}",
        cwd=DEMO / "exp/chain_tree",
    )
    records = [
        key.encode() + b" " + PHONE_LENGTHS.encode(pairs, binary=form == "ark")
        for key, pairs in read_table(f"ark:{path}", PHONE_LENGTHS)
    ]
    assert records
    assert b"".join(records) == path.read_bytes()


@pytest.mark.parametrize("text", [b"1 2 3 4\n", b"1 2 ; 3\n", b"1 2 ;\n", b"1 2.5\n"])
def test_anything_but_pairs_of_integers_is_refused(text):
    with pytest.raises(DataError, match="expected"):
        PHONE_LENGTHS.decode(text)


def test_the_parser_survives_damage():
    assert_survives_damage(PHONE_LENGTHS, np.array([[1, 5], [7, 2], [1, 30]], np.int32))
