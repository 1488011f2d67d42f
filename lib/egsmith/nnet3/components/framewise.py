"""Components that map each frame alone and have nothing to train."""

import numpy as np

from egsmith.arrays import Floats, Int32s
from egsmith.io.components import BOOL, INT, INTS, require, stored, with_fields
from egsmith.nnet3.components.base import (
    JoinsBlocks,
    KeepsDim,
    MatrixAndBias,
    Nnet3Component,
    check_blocks,
    check_range,
    component,
)
from egsmith.nnet3.components.fields import REAL, VECTOR

_TINY = 1e-38


@with_fields
class Nonlinearity(KeepsDim):
    """Its fields are the statistics and settings of Kaldi's self-repair."""

    block_dim: int | None = stored("<BlockDim>", INT, default=None)
    value_avg: Floats | None = stored("<ValueAvg>", VECTOR, default=None)
    deriv_avg: Floats | None = stored("<DerivAvg>", VECTOR, default=None)
    count: float | None = stored("<Count>", REAL, default=None)
    oderiv_rms: Floats | None = stored("<OderivRms>", VECTOR, default=None)
    oderiv_count: float | None = stored("<OderivCount>", REAL, default=None)
    dims_repaired: float | None = stored("<NumDimsSelfRepaired>", REAL, default=None)
    dims_processed: float | None = stored("<NumDimsProcessed>", REAL, default=None)
    lower_threshold: float | None = stored("<SelfRepairLowerThreshold>", REAL, default=None)
    upper_threshold: float | None = stored("<SelfRepairUpperThreshold>", REAL, default=None)
    self_repair_scale: float | None = stored("<SelfRepairScale>", REAL, default=None)


@component
class SigmoidComponent(Nonlinearity):
    pass


@component
class TanhComponent(Nonlinearity):
    pass


@component
class RectifiedLinearComponent(Nonlinearity):
    pass


@component
class SoftmaxComponent(Nonlinearity):
    pass


@component
class LogSoftmaxComponent(Nonlinearity):
    pass


@component
class NoOpComponent(Nonlinearity):
    """Only old files give it a nonlinearity's fields."""

    backprop_scale: float = stored("<BackpropScale>", REAL, default=1.0)


@component
class NormalizeComponent(Nnet3Component):
    old_dim: int = stored("<Dim>", INT, default=0)
    inputs: int = stored("<InputDim>", INT, default=0)
    block_dim: int = stored("<BlockDim>", INT, default=0)
    target_rms: float = stored("<TargetRms>", REAL, default=1.0)
    add_log_stddev: bool = stored("<AddLogStddev>", BOOL, default=False)
    value_avg: Floats | None = stored("<ValueAvg>", VECTOR, default=None)
    deriv_avg: Floats | None = stored("<DerivAvg>", VECTOR, default=None)
    count: float | None = stored("<Count>", REAL, default=None)

    def check(self) -> None:
        check_blocks(self.inputs or self.old_dim, self.block)
        check_range("the target RMS", self.target_rms, _TINY)

    @property
    def block(self) -> int:
        return self.block_dim or self.inputs or self.old_dim

    @property
    def dims(self) -> tuple[int, int]:
        dim = self.inputs or self.old_dim
        return dim, dim + self.add_log_stddev * (dim // self.block)


@component
class BatchNormComponent(KeepsDim):
    block_dim: int = stored("<BlockDim>", INT)
    epsilon: float = stored("<Epsilon>", REAL)
    target_rms: float = stored("<TargetRms>", REAL)
    test_mode: bool = stored("<TestMode>", BOOL)
    count: float = stored("<Count>", REAL)
    mean: Floats = stored("<StatsMean>", VECTOR)
    variance: Floats = stored("<StatsVar>", VECTOR)

    def check(self) -> None:
        check_blocks(self.dim, self.block_dim)
        check_range("epsilon", self.epsilon, _TINY)
        check_range("the target RMS", self.target_rms, _TINY)
        for values in (self.mean, self.variance):
            fits = len(values) == self.block_dim or len(values) == self.count == 0
            require(fits, f"there are {len(values)} statistics for {self.block_dim} values")


@component
class BackpropTruncationComponent(KeepsDim):
    scale: float = stored("<Scale>", REAL, default=1.0)
    clipping_threshold: float = stored("<ClippingThreshold>", REAL)
    zeroing_threshold: float = stored("<ZeroingThreshold>", REAL)
    zeroing_interval: int = stored("<ZeroingInterval>", INT)
    recurrence_interval: int = stored("<RecurrenceInterval>", INT)
    num_clipped: float = stored("<NumElementsClipped>", REAL)
    num_zeroed: float = stored("<NumElementsZeroed>", REAL)
    num_processed: float = stored("<NumElementsProcessed>", REAL)
    num_boundaries: float = stored("<NumZeroingBoundaries>", REAL)

    def check(self) -> None:
        check_range("the zeroing interval", self.zeroing_interval, 1)


@component
class ElementwiseProductComponent(JoinsBlocks):
    pass


@component
class SumBlockComponent(JoinsBlocks):
    scale: float = stored("<Scale>", REAL)


@component
class PermuteComponent(Nnet3Component):
    columns: Int32s = stored("<ColumnMap>", INTS)
    """Of the input, for each of the output's."""

    def check(self) -> None:
        is_whole = np.array_equal(np.sort(self.columns), np.arange(len(self.columns)))
        require(is_whole, "its column map is no permutation")

    @property
    def dims(self) -> tuple[int, int]:
        return len(self.columns), len(self.columns)


@component
class FixedAffineComponent(MatrixAndBias):
    pass


@component
class FixedScaleComponent(Nnet3Component):
    scales: Floats = stored("<Scales>", VECTOR)

    @property
    def dims(self) -> tuple[int, int]:
        return len(self.scales), len(self.scales)


@component
class FixedBiasComponent(Nnet3Component):
    bias: Floats = stored("<Bias>", VECTOR)

    @property
    def dims(self) -> tuple[int, int]:
        return len(self.bias), len(self.bias)
