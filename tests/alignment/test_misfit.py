"""The score of a transcript's fit, and the rule that skips by it."""

import numpy as np
import pytest

from egsmith.alignment.misfit import misfit, misfits
from egsmith.alignment.options import AlignOptions


def with_losses(losses):
    """The misfit of a path that loses so much in each frame."""
    output = np.column_stack([np.zeros(len(losses)), losses]).astype(np.float32)
    return misfit(output + 7, np.zeros(len(losses), np.int32))


def test_a_wrong_word_shows_in_a_sentence_but_does_not_condemn_a_long_recording():
    wrong = [3.0] * 20
    assert with_losses([0.0] * 100) == 0
    assert with_losses([0.0] * 100 + wrong + [0.0] * 100) == pytest.approx(3)
    assert with_losses([0.0] * 5000 + wrong + [0.0] * 5000) == 0
    assert with_losses([3.0]) < 1


@pytest.mark.parametrize(("middle", "spread"), [(0.3, 0.1), (3, 0.4), (10, 2)])
def test_only_outliers_are_skipped_however_well_the_model_fits(middle, spread):
    good = np.random.default_rng(0).normal(middle, spread, 1000)
    scores = np.append(good, np.full(100, middle + 6 * max(spread, 0.5)))
    assert misfits(scores).tolist() == [False] * 1000 + [True] * 100
    assert not misfits(scores, AlignOptions(max_misfit=0)).any()


@pytest.mark.parametrize("scores", [[], [9], [0, 9], [0.1] * 20 + [1.5]])
def test_few_or_equal_scores_skip_nothing(scores):
    assert misfits(np.array(scores, float)).tolist() == [False] * len(scores)
