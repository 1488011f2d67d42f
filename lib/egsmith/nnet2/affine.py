"""Layers that multiply and add: the trainable affine and block kinds, and the fixed ones."""

from typing import Any

import numpy as np

from egsmith.arrays import Floats
from egsmith.io.components import (
    BOOL,
    FLOAT,
    INT,
    MATRIX,
    VECTOR,
    check_bias,
    require,
    stored,
    with_fields,
)
from egsmith.io.reader import Reader
from egsmith.nnet2.component import Component, OneDim, Trainable, component


@with_fields
class Affine(Trainable):
    """The layers that get preconditioned. Their kinds differ only in how Kaldi trains them."""

    learning_rate: float = stored("<LearningRate>", FLOAT)
    linear: Floats = stored("<LinearParams>", MATRIX)
    bias: Floats = stored("<BiasParams>", VECTOR)

    @property
    def dims(self) -> tuple[int, int]:
        return self.linear.shape[1], self.linear.shape[0]

    def forward(self, x: Floats) -> Floats:
        y = x @ self.linear.T
        y += self.bias
        return y

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        return dy @ self.linear

    def linear_gradient(self, x: Floats, dy: Floats) -> Floats:
        return dy.T @ x


@component
class AffineComponent(Affine):
    is_gradient: bool = stored("<IsGradient>", BOOL, default=False)

    @classmethod
    def read_old_spelling(cls, reader: Reader, token: str) -> dict[str, Any]:
        if token == "<IsGradient>" and reader.accept("<AvgInput>"):
            VECTOR.read(reader)
            reader.expect("<AvgInputCount>")
            reader.real()
        return {}


@component
class AffineComponentPreconditioned(Affine):
    alpha: float = stored("<Alpha>", FLOAT)
    max_change: float = stored("<MaxChange>", FLOAT, default=0.0)


@component
class AffineComponentPreconditionedOnline(Affine):
    rank_in: int = stored("<RankIn>", INT)
    rank_out: int = stored("<RankOut>", INT)
    update_period: int = stored("<UpdatePeriod>", INT, default=1)
    num_samples_history: float = stored("<NumSamplesHistory>", FLOAT)
    alpha: float = stored("<Alpha>", FLOAT)
    max_change_per_sample: float = stored("<MaxChangePerSample>", FLOAT)

    @classmethod
    def read_old_spelling(cls, reader: Reader, token: str) -> dict[str, Any]:
        if token == "<RankIn>" and reader.accept("<Rank>"):
            return dict.fromkeys(["rank_in", "rank_out"], reader.int32())
        return {}


@component
class BlockAffineComponent(Trainable):
    """A block-diagonal matrix. `linear` holds the blocks one below another."""

    learning_rate: float = stored("<LearningRate>", FLOAT)
    num_blocks: int = stored("<NumBlocks>", INT)
    linear: Floats = stored("<LinearParams>", MATRIX)
    bias: Floats = stored("<BiasParams>", VECTOR)

    def check(self) -> None:
        super().check()
        rows, blocks = len(self.linear), self.num_blocks
        require(blocks > 0 and rows % blocks == 0, f"{rows} rows do not make {blocks} blocks")

    @property
    def dims(self) -> tuple[int, int]:
        return self.linear.shape[1] * self.num_blocks, self.linear.shape[0]

    def forward(self, x: Floats) -> Floats:
        pairs = zip(self._columns(x), np.vsplit(self.linear, self.num_blocks), strict=True)
        return np.hstack([part @ block.T for part, block in pairs]) + self.bias

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        pairs = zip(self._columns(dy), np.vsplit(self.linear, self.num_blocks), strict=True)
        return np.hstack([part @ block for part, block in pairs])

    def linear_gradient(self, x: Floats, dy: Floats) -> Floats:
        pairs = zip(self._columns(dy), self._columns(x), strict=True)
        return np.vstack([derivative.T @ part for derivative, part in pairs])

    def _columns(self, values: Floats) -> list[Floats]:
        return np.hsplit(values, self.num_blocks)


@component
class BlockAffineComponentPreconditioned(BlockAffineComponent):
    alpha: float = stored("<Alpha>", FLOAT)
    is_gradient: bool = stored("<IsGradient>", BOOL)


@component
class FixedLinearComponent(Component):
    linear: Floats = stored("<CuMatrix>", MATRIX)

    @property
    def dims(self) -> tuple[int, int]:
        return self.linear.shape[1], self.linear.shape[0]

    def forward(self, x: Floats) -> Floats:
        return x @ self.linear.T

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        return dy @ self.linear


@component
class FixedAffineComponent(FixedLinearComponent):
    linear: Floats = stored("<LinearParams>", MATRIX)
    bias: Floats = stored("<BiasParams>", VECTOR)

    def check(self) -> None:
        check_bias(self.linear, self.bias)

    def forward(self, x: Floats) -> Floats:
        y = super().forward(x)
        y += self.bias
        return y


@component
class FixedScaleComponent(Component):
    scales: Floats = stored("<Scales>", VECTOR)

    @property
    def dims(self) -> tuple[int, int]:
        return len(self.scales), len(self.scales)

    def forward(self, x: Floats) -> Floats:
        return x * self.scales

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        return dy * self.scales


@component
class FixedBiasComponent(Component):
    bias: Floats = stored("<Bias>", VECTOR)

    @property
    def dims(self) -> tuple[int, int]:
        return len(self.bias), len(self.bias)

    def forward(self, x: Floats) -> Floats:
        return x + self.bias

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        return dy


@component
class ScaleComponent(OneDim):
    scale: float = stored("<Scale>", FLOAT)

    def forward(self, x: Floats) -> Floats:
        return x * self.scale

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        return dy * self.scale
