import math

import numpy as np
import pytest

from egsmith.jit.elementary import portable_exp, portable_log

pytestmark = pytest.mark.kernels


def test_exponentials_agree_with_the_c_library():
    rng = np.random.default_rng(0)
    for x in [*rng.uniform(-700, 700, 2000), *rng.normal(size=2000)]:
        assert abs(portable_exp(x) - math.exp(x)) <= 2 * math.ulp(math.exp(x))


def test_logarithms_agree_with_the_c_library():
    rng = np.random.default_rng(0)
    for x in [*np.exp(rng.uniform(-740, 700, 2000)), *rng.uniform(0.5, 2, 2000)]:
        assert abs(portable_log(x) - math.log(x)) <= 3 * math.ulp(math.log(x))


def test_the_ends_of_the_range_are_exact():
    assert [portable_exp(x) for x in (-math.inf, -749.0, 0.0, 749.0)] == [0, 0, 1, math.inf]
    assert [portable_log(x) for x in (0.0, 1.0, math.inf)] == [-math.inf, 0, math.inf]
