"""Exponentials and logarithms by plain arithmetic, good to a few units in the last place.

The C library's choose their code by the CPU. These give the same bits on all.
"""

import math

import numpy as np

from egsmith.jit import kernel

# The first part has so few bits that its product with any exponent is exact.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.4286068203094173e-06
_EXP_LIMIT = 750.0
_EXP_TERMS = 13
_LOG_TERMS = 11


@kernel
def portable_exp(x: float) -> float:
    """For any number but NaN."""
    if abs(x) > _EXP_LIMIT:
        return np.inf if x > 0 else 0.0
    exponent = math.floor(x / _LN2_HIGH + 0.5)
    rest = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    series = 1.0
    for term in range(_EXP_TERMS, 0, -1):
        series = 1.0 + series * rest * (1.0 / term)
    return math.ldexp(series, exponent)


@kernel
def portable_log(x: float) -> float:
    """For any number that is not negative."""
    if x == 0 or x == np.inf:
        return -np.inf if x == 0 else np.inf
    fraction, exponent = math.frexp(x)
    if fraction < math.sqrt(0.5):
        fraction *= 2
        exponent -= 1
    ratio = (fraction - 1) / (fraction + 1)
    series = 0.0
    for term in range(_LOG_TERMS, -1, -1):
        series = series * ratio * ratio + 1.0 / (2 * term + 1)
    return exponent * _LN2_HIGH + (exponent * _LN2_LOW + 2 * ratio * series)
