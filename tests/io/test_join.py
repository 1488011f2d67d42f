import numpy as np
import pytest

from egsmith.errors import DataError, UnusableUtteranceError, located
from egsmith.io.join import TableJoin, fail_if_none_used
from egsmith.io.matrices import INT_VECTOR, MATRIX
from nnet3_support import write_table


def joined(features, labels, policy=fail_if_none_used, group_frames=0):
    with TableJoin(features, policy) as join:
        table = join.attach(labels, INT_VECTOR, "alignment")

        def use(key, matrix):
            with located(key):
                if len(table.require(key)) != len(matrix):
                    raise UnusableUtteranceError("is too long", "wrong length")
            return key

        return list(join.walk(MATRIX, use, group_frames)), join.counts


@pytest.fixture
def tables(tmp_path):
    features = {key: np.ones((2, 1)) for key in "abcde"}
    labels = {"e": [1, 1], "d": [1, 1], "c": [1], "a": [1, 1]}
    return (
        write_table(tmp_path / "feats", MATRIX, features),
        write_table(tmp_path / "ali", INT_VECTOR, labels),
    )


@pytest.mark.parametrize(("frames", "groups"), [(0, "a d e"), (7, "ad e"), (99, "ade")])
def test_each_utterance_is_used_or_counted(tables, tmp_path, caplog, frames, groups):
    found, counts = joined(*tables, group_frames=frames)
    assert found == [list(group) for group in groups.split()]
    assert (counts.used, counts.reasons) == (3, "; no alignment: 1; wrong length: 1")
    assert caplog.messages == [
        f"b: is not in {tmp_path}/ali; skipping it",
        "c: is too long; skipping it",
    ]


def test_the_policy_decides_on_failure(tables):
    with pytest.raises(DataError, match="feats: 3 of 5"):
        joined(*tables, policy=lambda counts: f"{counts.used} of {counts.total}")
    with pytest.raises(DataError, match="none of its 5 utterances can be used; no alignment: 5"):
        joined(tables[0], "ark:true |")


def test_a_failed_pipe_is_reported_before_the_policy(tables, tmp_path):
    with pytest.raises(DataError, match="failed with status 1"):
        joined("ark:true |", f"ark:cat {tmp_path}/ali; false |")


def test_a_repeated_key_is_refused(tables, tmp_path):
    with pytest.raises(DataError, match="the key a appears twice"):
        joined(f"ark:cat {tmp_path}/feats {tmp_path}/feats |", tables[1])
