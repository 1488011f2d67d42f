import numpy as np
import pytest

from egsmith.examples.lengths import LengthRule


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        (LengthRule(), [20]),
        (LengthRule(subsampling=3, tolerance=1), [6, 7, 8, 19, 20, 21]),
        (LengthRule(subsampling=3, tolerance=1, allows_full_rate=False), [6, 7, 8]),
    ],
)
def test_labels_of_twenty_frames(rule, allowed):
    assert [count for count in range(30) if not rule.refuses_labels(20, count)] == allowed
    assert np.flatnonzero(~rule.refuses_labels(np.full(30, 20), np.arange(30))).tolist() == allowed


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        (LengthRule(), [1, 2, 3]),
        (LengthRule(allows_one_period=False), [2]),
        (LengthRule(ivector_tolerance=20), [1, 2, 3, 4]),
    ],
)
def test_ivectors_of_twenty_frames(rule, allowed):
    assert [count for count in range(9) if not rule.refuses_ivectors(20, count, 10)] == allowed
    refused = rule.refuses_ivectors(np.full(9, 20), np.arange(9), 10)
    assert np.flatnonzero(~refused).tolist() == allowed
