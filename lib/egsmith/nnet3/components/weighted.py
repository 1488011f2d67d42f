"""Components that map each frame alone and are trained: matrices, scales and recurrent cells."""

from egsmith.arrays import Floats
from egsmith.io.components import BOOL, INT, require, stored, with_fields
from egsmith.nnet3.components.base import (
    MatrixAndBias,
    Preconditioning,
    Updatable,
    check_blocks,
    component,
)
from egsmith.nnet3.components.fields import MATRIX, REAL, TWO_INTS, VECTOR


@with_fields
class Affine(MatrixAndBias, Updatable):
    """The fields of the last base come first in a file."""

    trained = ("linear", "bias")


@component
class AffineComponent(Affine):
    late_is_gradient: bool | None = stored("<IsGradient>", BOOL, default=None)
    orthonormal_constraint: float = stored("<OrthonormalConstraint>", REAL, default=0.0)


@component
class NaturalGradientAffineComponent(Affine):
    rank_in: int = stored("<RankIn>", INT)
    rank_out: int = stored("<RankOut>", INT)
    orthonormal_constraint: float = stored("<OrthonormalConstraint>", REAL, default=0.0)
    update_period: int = stored("<UpdatePeriod>", INT)
    num_samples_history: float = stored("<NumSamplesHistory>", REAL)
    alpha: float = stored("<Alpha>", REAL)
    max_change_per_sample: float | None = stored("<MaxChangePerSample>", REAL, default=None)
    late_is_gradient: bool | None = stored("<IsGradient>", BOOL, default=None)
    update_count: float | None = stored("<UpdateCount>", REAL, default=None)
    active_scaling_count: float | None = stored("<ActiveScalingCount>", REAL, default=None)
    max_change_scale_stats: float | None = stored("<MaxChangeScaleStats>", REAL, default=None)

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        shared = (self.alpha, self.update_period, self.num_samples_history)
        return Preconditioning(self.rank_in, *shared), Preconditioning(self.rank_out, *shared)


@component
class LinearComponent(Updatable):
    trained = ("linear",)

    linear: Floats = stored("<Params>", MATRIX)
    orthonormal_constraint: float = stored("<OrthonormalConstraint>", REAL, default=0.0)
    use_natural_gradient: bool = stored("<UseNaturalGradient>", BOOL)
    """Kaldi's training does not look at it."""
    ranks: tuple[int, int] = stored("<RankInOut>", TWO_INTS)
    alpha: float = stored("<Alpha>", REAL)
    num_samples_history: float = stored("<NumSamplesHistory>", REAL)
    update_period: int = stored("<UpdatePeriod>", INT)

    @property
    def dims(self) -> tuple[int, int]:
        return self.linear.shape[1], self.linear.shape[0]

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        shared = (self.alpha, self.update_period, self.num_samples_history)
        return tuple(Preconditioning(rank, *shared) for rank in self.ranks)


@component
class PerElementScaleComponent(Updatable):
    trained = ("scales",)

    scales: Floats = stored("<Params>", VECTOR)
    late_is_gradient: bool | None = stored("<IsGradient>", BOOL, default=None)

    @property
    def dims(self) -> tuple[int, int]:
        return len(self.scales), len(self.scales)


@component
class NaturalGradientPerElementScaleComponent(PerElementScaleComponent):
    rank: int = stored("<Rank>", INT)
    update_period: int = stored("<UpdatePeriod>", INT)
    num_samples_history: float = stored("<NumSamplesHistory>", REAL)
    alpha: float = stored("<Alpha>", REAL)
    max_change_per_minibatch: float | None = stored("<MaxChangePerMinibatch>", REAL, default=None)

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        history = self.num_samples_history
        return (Preconditioning(self.rank, self.alpha, self.update_period, history),)


@component
class PerElementOffsetComponent(Updatable):
    """`bias` is repeated to fill `dim`."""

    trained = ("bias",)

    bias: Floats = stored("<Offsets>", VECTOR)
    late_is_gradient: bool | None = stored("<IsGradient>", BOOL, default=None)
    dim: int = stored("<Dim>", INT, default=0)
    use_natural_gradient: bool = stored("<UseNaturalGradient>", BOOL, default=True)

    def check(self) -> None:
        check_blocks(self.input_dim, len(self.bias))

    @property
    def dims(self) -> tuple[int, int]:
        return self.dim or len(self.bias), self.dim or len(self.bias)

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        return (Preconditioning(rank=20, update_period=4),) if self.use_natural_gradient else ()


@component
class ScaleAndOffsetComponent(Updatable):
    """`scales` and `bias` are repeated to fill `dim`."""

    trained = ("scales", "bias")

    dim: int = stored("<Dim>", INT)
    scales: Floats = stored("<Scales>", VECTOR)
    bias: Floats = stored("<Offsets>", VECTOR)
    use_natural_gradient: bool = stored("<UseNaturalGradient>", BOOL)
    rank: int = stored("<Rank>", INT)

    def check(self) -> None:
        check_blocks(self.dim, len(self.scales))
        fits = len(self.scales) == len(self.bias)
        require(fits, f"there are {len(self.scales)} scales but {len(self.bias)} offsets")

    @property
    def dims(self) -> tuple[int, int]:
        return self.dim, self.dim

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        return (Preconditioning(self.rank),) * 2 if self.use_natural_gradient else ()


@component
class LstmNonlinearityComponent(Updatable):
    """From the four gates' inputs, the last cell and any 3 masks, to the cell and the output."""

    trained = ("peepholes",)

    peepholes: Floats = stored("<Params>", MATRIX)
    value_avg: Floats = stored("<ValueAvg>", MATRIX)
    deriv_avg: Floats = stored("<DerivAvg>", MATRIX)
    self_repair_config: Floats = stored("<SelfRepairConfig>", VECTOR)
    self_repair_prob: Floats = stored("<SelfRepairProb>", VECTOR)
    use_dropout: bool = stored("<UseDropout>", BOOL, default=False)
    count: float = stored("<Count>", REAL)

    def check(self) -> None:
        require(len(self.peepholes) == 3, f"there are {len(self.peepholes)} peepholes, not 3")

    @property
    def dims(self) -> tuple[int, int]:
        cells = self.peepholes.shape[1]
        return 5 * cells + 3 * self.use_dropout, 2 * cells

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        return (Preconditioning(rank=20, update_period=2, num_samples_history=1000.0),)


@component
class GruNonlinearityComponent(Updatable):
    """From two gates, the candidate's input, the last cell and any projection of it."""

    trained = ("linear",)

    cell_dim: int = stored("<CellDim>", INT)
    recurrent_dim: int = stored("<RecurrentDim>", INT)
    linear: Floats = stored("<w_h>", MATRIX)
    value_avg: Floats = stored("<ValueAvg>", VECTOR)
    deriv_avg: Floats = stored("<DerivAvg>", VECTOR)
    self_repair_total: float = stored("<SelfRepairTotal>", REAL)
    count: float = stored("<Count>", REAL)
    self_repair_threshold: float = stored("<SelfRepairThreshold>", REAL)
    self_repair_scale: float = stored("<SelfRepairScale>", REAL)
    alpha: float = stored("<Alpha>", REAL)
    ranks: tuple[int, int] = stored("<RankInOut>", TWO_INTS)
    update_period: int = stored("<UpdatePeriod>", INT)

    def check(self) -> None:
        shape = (self.cell_dim, self.recurrent_dim)
        require(self.linear.shape == shape, f"its matrix is {self.linear.shape}, not {shape}")

    @property
    def dims(self) -> tuple[int, int]:
        cells, recurrent = self.cell_dim, self.recurrent_dim
        return 3 * cells + (cells if recurrent == cells else 2 * recurrent), 2 * cells

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        return tuple(Preconditioning(rank, self.alpha, self.update_period) for rank in self.ranks)


@component
class OutputGruNonlinearityComponent(Updatable):
    """From the update gate, the candidate's input and the last cell."""

    trained = ("scales",)

    cell_dim: int = stored("<CellDim>", INT)
    scales: Floats = stored("<w_h>", VECTOR)
    value_avg: Floats = stored("<ValueAvg>", VECTOR)
    deriv_avg: Floats = stored("<DerivAvg>", VECTOR)
    self_repair_total: float = stored("<SelfRepairTotal>", REAL)
    count: float = stored("<Count>", REAL)
    self_repair_threshold: float = stored("<SelfRepairThreshold>", REAL)
    self_repair_scale: float = stored("<SelfRepairScale>", REAL)
    alpha: float = stored("<Alpha>", REAL)
    rank: int = stored("<Rank>", INT)
    update_period: int = stored("<UpdatePeriod>", INT)

    def check(self) -> None:
        fits = len(self.scales) == self.cell_dim
        require(fits, f"there are {len(self.scales)} weights for {self.cell_dim} cells")

    @property
    def dims(self) -> tuple[int, int]:
        return 3 * self.cell_dim, 2 * self.cell_dim

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        return (Preconditioning(self.rank, self.alpha, self.update_period),)
