"""Layers that are read and written, and know their dimensions and context, but do not run."""

from egsmith.arrays import Floats, Int32s
from egsmith.io.components import BOOL, FLOAT, INT, INTS, MATRIX, VECTOR, require, stored
from egsmith.nnet2.component import Component, OneDim, Trainable, TwoDims, component
from egsmith.nnet2.routing import Splicing


@component
class PowerComponent(TwoDims):
    power: float = stored("<Power>", FLOAT)


@component
class SpliceMaxComponent(Splicing, OneDim):
    context: Int32s = stored("<Context>", INTS)


@component
class DctComponent(Component):
    dim: int = stored("<Dim>", INT)
    dct_dim: int = stored("<DctDim>", INT)
    reorder: bool = stored("<Reorder>", BOOL)
    keep_dim: int | None = stored("<DctKeepDim>", INT, default=None)

    def check(self) -> None:
        fits = self.dct_dim > 0 and self.dim % self.dct_dim == 0
        require(fits, f"{self.dim} inputs do not make transforms of size {self.dct_dim}")

    @property
    def dims(self) -> tuple[int, int]:
        return self.dim, self.dim // self.dct_dim * (self.keep_dim or self.dct_dim)


@component
class AdditiveNoiseComponent(OneDim):
    stddev: float = stored("<Stddev>", FLOAT)


@component
class Convolutional1dComponent(Trainable):
    learning_rate: float = stored("<LearningRate>", FLOAT)
    patch_dim: int = stored("<PatchDim>", INT)
    patch_step: int = stored("<PatchStep>", INT)
    patch_stride: int = stored("<PatchStride>", INT)
    appended_conv: bool = stored("<AppendedConv>", BOOL, default=False)
    linear: Floats = stored("<FilterParams>", MATRIX)
    bias: Floats = stored("<BiasParams>", VECTOR)
    is_gradient: bool = stored("<IsGradient>", BOOL, default=False)

    def check(self) -> None:
        super().check()
        require(min(self.patch_dim, self.patch_step) > 0, "patches need a size and step above 0")

    @property
    def dims(self) -> tuple[int, int]:
        filters, width = self.linear.shape
        patches = (self.patch_stride - self.patch_dim) // self.patch_step + 1
        return width // self.patch_dim * self.patch_stride, patches * filters


@component
class MaxpoolingComponent(TwoDims):
    pool_size: int = stored("<PoolSize>", INT)
    pool_stride: int = stored("<PoolStride>", INT)
