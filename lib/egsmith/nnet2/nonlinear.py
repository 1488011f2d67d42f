"""Nonlinearities that keep their dimension, and dropout."""

import math
from typing import ClassVar, Self

import numpy as np

from egsmith.arrays import Floats
from egsmith.io.components import DOUBLE, FLOAT, VECTOR, require, stored, with_fields
from egsmith.nnet2.component import OneDim, component
from egsmith.randomness import uniform

PROBABILITY_FLOOR = 1e-20
MEAN_SQUARE_FLOOR = 2.0**-66
# Far enough below the floor to change nothing, and far above the slow subnormal numbers.
_LEAST_EXPONENT = -60.0


@with_fields
class Nonlinearity(OneDim):
    """A layer that stores sums of its outputs and slopes, for Kaldi's diagnostics."""

    gathers_sums: ClassVar[bool] = True

    value_sum: Floats = stored("<ValueSum>", VECTOR)
    deriv_sum: Floats = stored("<DerivSum>", VECTOR)
    count: float = stored("<Count>", DOUBLE)


class Elementwise(Nonlinearity):
    def slope(self, x: Floats, y: Floats) -> Floats:
        """The derivative of each output with respect to its own input."""
        raise NotImplementedError

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        return dy * self.slope(x, y)


@component
class TanhComponent(Elementwise):
    def forward(self, x: Floats) -> Floats:
        return np.tanh(x)

    def slope(self, x: Floats, y: Floats) -> Floats:
        return 1 - y * y


@component
class SigmoidComponent(Elementwise):
    def forward(self, x: Floats) -> Floats:
        return _sigmoid(x)

    def slope(self, x: Floats, y: Floats) -> Floats:
        return y * (1 - y)


@component
class RectifiedLinearComponent(Elementwise):
    def forward(self, x: Floats) -> Floats:
        return np.maximum(x, 0)

    def slope(self, x: Floats, y: Floats) -> Floats:
        return (y > 0).astype(y.dtype)


@component
class SoftHingeComponent(Elementwise):
    """log(1 + exp(x))."""

    def forward(self, x: Floats) -> Floats:
        y: Floats = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
        return y

    def slope(self, x: Floats, y: Floats) -> Floats:
        return _sigmoid(x)


@component
class NormalizeComponent(Nonlinearity):
    """Scales each row to a root mean square of 1."""

    gathers_sums: ClassVar[bool] = False

    def forward(self, x: Floats) -> Floats:
        y: Floats = x / np.sqrt(np.maximum(self._mean_product(x, x), MEAN_SQUARE_FLOOR))
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        squares = self._mean_product(x, x)
        along = self._mean_product(y, dy) * (squares > MEAN_SQUARE_FLOOR)
        dx: Floats = (dy - y * along) / np.sqrt(np.maximum(squares, MEAN_SQUARE_FLOOR))
        return dx

    def _mean_product(self, a: Floats, b: Floats) -> Floats:
        return _row_products(a, b) / self.dim


@component
class SoftmaxComponent(Nonlinearity):
    def forward(self, x: Floats) -> Floats:
        y = _below_largest(x)
        np.exp(y, out=y)
        y *= 1 / y.sum(axis=1, keepdims=True)
        return np.clip(y, PROBABILITY_FLOOR, np.inf, out=y)

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        dx = dy - _row_products(y, dy)
        dx *= y
        return dx


@component
class LogSoftmaxComponent(Nonlinearity):
    gives_logs: ClassVar[bool] = True

    def forward(self, x: Floats) -> Floats:
        y = _below_largest(x)
        y -= np.log(np.exp(y).sum(axis=1, keepdims=True))
        return np.maximum(y, math.log(PROBABILITY_FLOOR), out=y)

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        dx: Floats = dy - np.exp(y) * dy.sum(axis=1, keepdims=True)
        return dx


@component
class DropoutComponent(OneDim):
    """Multiplies a random `proportion` of values by `scale`, and the rest so as to keep the mean.

    Until it is `seeded` it gives that mean, which is its input.
    """

    scale: float = stored("<DropoutScale>", FLOAT)
    proportion: float = stored("<DropoutProportion>", FLOAT)
    key: int | None = None

    def seeded(self, key: int) -> Self:
        require(0 <= self.proportion < 1, f"the proportion {self.proportion} is not in [0, 1)")
        return self.replaced(key=key)

    def forward(self, x: Floats) -> Floats:
        if self.key is None:
            return x
        dropped = uniform(self.key, np.arange(x.size)).reshape(x.shape) < self.proportion
        kept_scale = (1 - self.proportion * self.scale) / (1 - self.proportion)
        return np.where(dropped, x * self.scale, x * kept_scale)

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        return self.forward(dy)


def _sigmoid(x: Floats) -> Floats:
    y: Floats = 1 / (1 + np.exp(-np.maximum(x, _LEAST_EXPONENT)))
    return y


def _below_largest(x: Floats) -> Floats:
    shifted: Floats = x - x.max(axis=1, keepdims=True)
    return np.clip(shifted, _LEAST_EXPONENT, 0, out=shifted)


def _row_products(a: Floats, b: Floats) -> Floats:
    products: Floats = np.vecdot(a, b)[:, None]
    return products
