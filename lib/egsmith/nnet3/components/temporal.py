"""Components whose output at one time reads the input at several."""

from egsmith.arrays import Floats, Int32s
from egsmith.io.components import BOOL, INT, INTS, MAX_DIM, check_bias, require, stored
from egsmith.nnet3.components.base import (
    Nnet3Component,
    Preconditioning,
    Updatable,
    check_blocks,
    check_range,
    component,
)
from egsmith.nnet3.components.fields import BARE, MATRIX, PAIRS, REAL, TWO_INTS, TWO_REALS, VECTOR
from egsmith.nnet3.reach import Span, Taps

_MOST_TAPS = 4096


@component
class TdnnComponent(Updatable):
    """`linear` has a block of columns for each of `time_offsets`."""

    trained = ("linear", "bias")

    time_offsets: Int32s = stored("<TimeOffsets>", INTS)
    linear: Floats = stored("<LinearParams>", MATRIX)
    bias: Floats = stored("<BiasParams>", VECTOR)
    orthonormal_constraint: float = stored("<OrthonormalConstraint>", REAL)
    use_natural_gradient: bool = stored("<UseNaturalGradient>", BOOL)
    num_samples_history: float = stored("<NumSamplesHistory>", REAL)
    old_alpha: float | None = stored("<Alpha>", REAL, default=None)
    alphas: tuple[float, float] | None = stored("<AlphaInOut>", TWO_REALS, default=None)
    ranks: tuple[int, int] = stored("<RankInOut>", TWO_INTS)

    def check(self) -> None:
        check_range("the number of time offsets", len(self.time_offsets), 1, _MOST_TAPS)
        check_blocks(self.linear.shape[1], len(self.time_offsets))
        require((self.alphas is None) != (self.old_alpha is None), "it needs one <AlphaInOut>")
        if len(self.bias):
            check_bias(self.linear, self.bias)

    @property
    def dims(self) -> tuple[int, int]:
        return self.linear.shape[1] // len(self.time_offsets), self.linear.shape[0]

    @property
    def reach(self) -> Taps:
        return Taps(self.time_offsets.tolist(), self.time_offsets.tolist(), fills_gaps=True)

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        sides = zip(self.ranks, self.alphas or [self.old_alpha or 0.0] * 2, strict=True)
        settings = (Preconditioning(*side, 4, self.num_samples_history) for side in sides)
        return tuple(settings) if self.use_natural_gradient else ()


@component
class TimeHeightConvolutionComponent(Updatable):
    """A frame is heights x filters. `linear` has a block of columns for each of `offsets`."""

    trained = ("linear", "bias")

    has_model: bool = stored("<Model>", BARE)
    model_starts: bool = stored("<ConvolutionModel>", BARE)
    filters_in: int = stored("<NumFiltersIn>", INT)
    filters_out: int = stored("<NumFiltersOut>", INT)
    height_in: int = stored("<HeightIn>", INT)
    height_out: int = stored("<HeightOut>", INT)
    height_subsample_out: int = stored("<HeightSubsampleOut>", INT)
    offsets: Int32s = stored("<Offsets>", PAIRS)
    """A row for each place of the filter: its offsets in time and in height."""
    required_time_offsets: Int32s = stored("<RequiredTimeOffsets>", INTS)
    model_ends: bool = stored("</ConvolutionModel>", BARE)
    linear: Floats = stored("<LinearParams>", MATRIX)
    bias: Floats = stored("<BiasParams>", VECTOR)
    max_memory_mb: float = stored("<MaxMemoryMb>", REAL)
    use_natural_gradient: bool = stored("<UseNaturalGradient>", BOOL)
    num_minibatches_history: float = stored("<NumMinibatchesHistory>", REAL)
    alphas: tuple[float, float] = stored("<AlphaInOut>", TWO_REALS)
    ranks: tuple[int, int] = stored("<RankInOut>", TWO_INTS)

    def check(self) -> None:
        check_bias(self.linear, self.bias)
        check_range("the number of offsets", len(self.offsets), 1, _MOST_TAPS)
        shape = (self.filters_out, len(self.offsets) * self.filters_in)
        require(self.linear.shape == shape, f"its matrix is {self.linear.shape}, not {shape}")
        check_range("the height subsampling", self.height_subsample_out, 1, self.height_in)
        heights = self.offsets[:, 1].tolist()
        check_range("a height offset", max(map(abs, heights)), 0, self.height_in + _MOST_TAPS)
        require(self.offsets.tolist() == sorted(self.offsets.tolist()), "its offsets are unsorted")
        offsets, required, _ = self.reach
        require(required and set(required) <= set(offsets), "a required time offset is no offset")

    @property
    def dims(self) -> tuple[int, int]:
        return self.height_in * self.filters_in, self.height_out * self.filters_out

    @property
    def reach(self) -> Taps:
        return Taps(sorted(set(self.offsets[:, 0].tolist())), self.required_time_offsets.tolist())

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        sides = zip(self.ranks, self.alphas, strict=True)
        history = self.num_minibatches_history
        settings = (Preconditioning(*side, num_minibatches_history=history) for side in sides)
        return tuple(settings) if self.use_natural_gradient else ()


@component
class RestrictedAttentionComponent(Nnet3Component):
    """Each head's input is a key, a value, a query, and a logit for each frame that it reads."""

    num_heads: int = stored("<NumHeads>", INT)
    key_dim: int = stored("<KeyDim>", INT)
    value_dim: int = stored("<ValueDim>", INT)
    num_left: int = stored("<NumLeftInputs>", INT)
    num_right: int = stored("<NumRightInputs>", INT)
    time_stride: int = stored("<TimeStride>", INT)
    num_left_required: int = stored("<NumLeftInputsRequired>", INT)
    num_right_required: int = stored("<NumRightInputsRequired>", INT)
    output_context: bool = stored("<OutputContext>", BOOL)
    """Whether each head's output ends with its attention weights."""
    key_scale: float = stored("<KeyScale>", REAL)
    stats_count: float = stored("<StatsCount>", REAL)
    entropy_stats: Floats = stored("<EntropyStats>", VECTOR)
    posterior_stats: Floats = stored("<PosteriorStats>", MATRIX)

    def check(self) -> None:
        sizes = (self.num_heads, self.key_dim, self.value_dim, self.time_stride)
        check_range("a size or stride", min(sizes), 1)
        check_range("the number of inputs", self.num_left + self.num_right, 0, _MOST_TAPS)
        check_range("the required left inputs", self.num_left_required, 0, self.num_left)
        check_range("the required right inputs", self.num_right_required, 0, self.num_right)

    @property
    def dims(self) -> tuple[int, int]:
        frames = self.num_left + 1 + self.num_right
        inputs = 2 * self.key_dim + self.value_dim + frames
        outputs = self.value_dim + self.output_context * frames
        return self.num_heads * inputs, self.num_heads * outputs

    @property
    def reach(self) -> Taps:
        step = self.time_stride
        return Taps(
            range(-step * self.num_left, step * self.num_right + 1, step),
            range(-step * self.num_left_required, step * self.num_right_required + 1, step),
        )


@component
class StatisticsExtractionComponent(Nnet3Component):
    """The count of a period's frames, their sum, and perhaps the sum of their squares."""

    inputs: int = stored("<InputDim>", INT)
    input_period: int = stored("<InputPeriod>", INT)
    output_period: int = stored("<OutputPeriod>", INT)
    include_variance: bool = stored("<IncludeVarinance>", BOOL)  # Kaldi's spelling.

    def check(self) -> None:
        check_range("the output period", self.output_period, 1)
        check_blocks(self.output_period, self.input_period)

    @property
    def dims(self) -> tuple[int, int]:
        return self.inputs, 1 + self.inputs * (1 + self.include_variance)

    @property
    def reach(self) -> Span:
        period = self.output_period
        return Span(0, period - 1, self.input_period, period, only_at_period=False)


@component
class StatisticsPoolingComponent(Nnet3Component):
    """From extracted statistics to any log-counts, the mean, and perhaps the deviation."""

    inputs: int = stored("<InputDim>", INT)
    input_period: int = stored("<InputPeriod>", INT)
    left_context: int = stored("<LeftContext>", INT)
    right_context: int = stored("<RightContext>", INT)
    num_log_counts: int = stored("<NumLogCountFeatures>", INT)
    output_stddevs: bool = stored("<OutputStddevs>", BOOL)
    variance_floor: float = stored("<VarianceFloor>", REAL)

    def check(self) -> None:
        check_range("the number of log-counts", self.num_log_counts, 0, MAX_DIM)
        check_blocks(self.inputs - 1, 1 + self.output_stddevs)
        for context in (self.left_context, self.right_context):
            check_range("a context", context, 0)
            check_blocks(context, self.input_period)

    @property
    def dims(self) -> tuple[int, int]:
        return self.inputs, self.num_log_counts + self.inputs - 1

    @property
    def reach(self) -> Span:
        period = self.input_period
        return Span(-self.left_context, self.right_context, period, period, only_at_period=True)
