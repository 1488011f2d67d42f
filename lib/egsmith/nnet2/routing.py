"""Layers that rearrange values or pool them in groups."""

from typing import Any

import numpy as np

from egsmith.arrays import Floats, Int32s
from egsmith.io.components import FLOAT, INT, INTS, require, stored
from egsmith.io.reader import Reader
from egsmith.nnet2.component import Component, TwoDims, component

MAX_CONTEXT = 10_000


class Splicing(Component):
    """A layer that sees the frames at the offsets in `context`."""

    context: Int32s

    def check(self) -> None:
        context = self.context
        require(len(context) and (context[1:] > context[:-1]).all(), "the context must rise")
        _check_reach(-int(context[0]), int(context[-1]))

    @property
    def offsets(self) -> Int32s:
        return self.context

    @classmethod
    def read_old_spelling(cls, reader: Reader, token: str) -> dict[str, Any]:
        if token != "<Context>" or not reader.accept("<LeftContext>"):
            return {}
        left = reader.int32()
        reader.expect("<RightContext>")
        right = reader.int32()
        _check_reach(left, right)
        return {"context": np.arange(-left, right + 1, dtype=np.int32)}


def _check_reach(left: int, right: int) -> None:
    fits = min(left, right) >= 0 and max(left, right) <= MAX_CONTEXT
    require(fits, f"the context of {left} and {right} frames is not in 0 to {MAX_CONTEXT}")


@component
class SpliceComponent(Splicing):
    """Sets frames side by side. Their last `const_dim` values appear once, from the first."""

    dim: int = stored("<InputDim>", INT)
    context: Int32s = stored("<Context>", INTS)
    const_dim: int = stored("<ConstComponentDim>", INT)

    def check(self) -> None:
        super().check()
        fits = 0 <= self.const_dim < self.dim
        require(fits, f"{self.const_dim} of {self.dim} dimensions cannot be constant")

    @property
    def dims(self) -> tuple[int, int]:
        return self.dim, (self.dim - self.const_dim) * len(self.context) + self.const_dim

    def forward(self, x: Floats) -> Floats:
        return x.take(self._columns(), axis=1) if self.const_dim else x

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        dx = np.zeros_like(x)
        dx[:, self._columns()] = dy
        return dx

    def _columns(self) -> Int32s:
        columns = np.arange(len(self.context) * self.dim, dtype=np.int32).reshape(-1, self.dim)
        varying = self.dim - self.const_dim
        return np.concatenate([columns[:, :varying].ravel(), columns[0, varying:]])


@component
class PermuteComponent(Component):
    """Sends input i to output `reorder[i]`."""

    reorder: Int32s = stored("<Reorder>", INTS)

    def check(self) -> None:
        complete = np.array_equal(np.sort(self.reorder), np.arange(len(self.reorder)))
        require(complete, "the order is not a permutation")

    @property
    def dims(self) -> tuple[int, int]:
        return len(self.reorder), len(self.reorder)

    def forward(self, x: Floats) -> Floats:
        return x.take(np.argsort(self.reorder), axis=1)

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        return dy.take(self.reorder, axis=1)


@component
class SumGroupComponent(Component):
    sizes: Int32s = stored("<Sizes>", INTS)

    def check(self) -> None:
        require((self.sizes > 0).all(), "a group is empty")

    @property
    def dims(self) -> tuple[int, int]:
        return int(self.sizes.sum(dtype=np.int64)), len(self.sizes)

    def forward(self, x: Floats) -> Floats:
        return np.add.reduceat(x, np.cumsum(self.sizes) - self.sizes, axis=1)

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        return np.repeat(dy, self.sizes, axis=1)

    @classmethod
    def read_end(cls, reader: Reader) -> None:
        # In 2014 the closing token had no slash.
        if not reader.accept("<SumGroupComponent>"):
            super().read_end(reader)


class Pooling(TwoDims):
    """A layer with one output for each group of adjacent inputs."""

    def check(self) -> None:
        fits = self.outputs > 0 and self.inputs % self.outputs == 0
        require(fits, f"{self.inputs} inputs do not make {self.outputs} equal groups")

    @property
    def group_size(self) -> int:
        return self.inputs // self.outputs

    def _spread(self, pooled: Floats) -> Floats:
        return np.repeat(pooled, self.group_size, axis=1)

    def _pool(self, operation: np.ufunc, x: Floats) -> Floats:
        # NumPy reduces a short last axis far more slowly than it combines long strided runs.
        members = x.reshape(-1, self.group_size).T
        pooled: Floats = members[0].copy()
        for member in members[1:]:
            operation(pooled, member, out=pooled)
        return pooled.reshape(len(x), self.outputs)


@component
class MaxoutComponent(Pooling):
    def forward(self, x: Floats) -> Floats:
        return self._pool(np.maximum, x)

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        dx: Floats = self._spread(dy) * (x == self._spread(y))
        return dx


@component
class PnormComponent(Pooling):
    p: float = stored("<P>", FLOAT)

    def check(self) -> None:
        super().check()
        require(self.p > 0, f"p must be above 0, not {self.p}")

    def forward(self, x: Floats) -> Floats:
        if self.p == 2:
            return np.sqrt(self._pool(np.add, x * x))
        # Dividing by the largest member keeps high powers from overflowing.
        sizes = np.abs(x)
        largest = self._pool(np.maximum, sizes)
        powers = _ratio(sizes, self._spread(largest)) ** self.p
        return largest * self._pool(np.add, powers) ** (1 / self.p)

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        if self.p == 2:
            return x * self._spread(_ratio(dy, y))
        shares = _ratio(np.abs(x), self._spread(y))
        np.power(shares, self.p - 1, out=shares, where=shares > 0)
        dx: Floats = np.sign(x) * shares * self._spread(dy)
        return dx


def _ratio(values: Floats, norms: Floats) -> Floats:
    """`values / norms`, and 0 for a group of zeros."""
    return np.divide(values, norms, out=np.zeros_like(values), where=norms != 0)
