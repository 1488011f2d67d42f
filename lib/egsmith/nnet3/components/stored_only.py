"""Components that no xconfig layer makes. They are read and written, but do not run."""

import itertools
from typing import Any

from egsmith.arrays import Floats, Int32s
from egsmith.errors import DataError
from egsmith.io.components import BOOL, INT, INTS, FieldType, check_bias, require, stored
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer
from egsmith.nnet3.components.base import (
    COMPONENT_TYPES,
    JoinsBlocks,
    KeepsDim,
    Nnet3Component,
    Updatable,
    check_blocks,
    check_range,
    component,
    read_type,
)
from egsmith.nnet3.components.fields import MATRIX, REAL, VECTOR
from egsmith.nnet3.reach import NO_INPUT, Taps


@component
class PnormComponent(JoinsBlocks):
    pass


@component
class DistributeComponent(JoinsBlocks):
    pass


@component
class SumGroupComponent(Nnet3Component):
    sizes: Int32s = stored("<Sizes>", INTS)

    @property
    def dims(self) -> tuple[int, int]:
        return int(self.sizes.sum()), len(self.sizes)


@component
class ClipGradientComponent(KeepsDim):
    clipping_threshold: float = stored("<ClippingThreshold>", REAL)
    norm_based_clipping: bool = stored("<NormBasedClipping>", BOOL)
    repair_threshold: float = stored("<SelfRepairClippedProportionThreshold>", REAL, default=1.0)
    repair_target: float = stored("<SelfRepairTarget>", REAL, default=0.0)
    repair_scale: float = stored("<SelfRepairScale>", REAL, default=0.0)
    num_clipped: int = stored("<NumElementsClipped>", INT)
    num_processed: int = stored("<NumElementsProcessed>", INT)
    num_repaired: int = stored("<NumSelfRepaired>", INT, default=0)
    num_backpropped: int = stored("<NumBackpropped>", INT, default=0)


@component
class BlockAffineComponent(Updatable):
    trained = ("linear", "bias")

    num_blocks: int = stored("<NumBlocks>", INT)
    linear: Floats = stored("<LinearParams>", MATRIX)
    bias: Floats = stored("<BiasParams>", VECTOR)
    late_is_gradient: bool | None = stored("<IsGradient>", BOOL, default=None)

    def check(self) -> None:
        check_bias(self.linear, self.bias)
        check_blocks(len(self.linear), self.num_blocks)

    @property
    def dims(self) -> tuple[int, int]:
        return self.linear.shape[1] * self.num_blocks, self.linear.shape[0]


@component
class RepeatedAffineComponent(Updatable):
    trained = ("linear", "bias")

    num_repeats: int = stored("<NumRepeats>", INT)
    linear: Floats = stored("<LinearParams>", MATRIX)
    bias: Floats = stored("<BiasParams>", VECTOR)
    late_is_gradient: bool | None = stored("<IsGradient>", BOOL, default=None)

    def check(self) -> None:
        check_bias(self.linear, self.bias)

    @property
    def dims(self) -> tuple[int, int]:
        return self.linear.shape[1] * self.num_repeats, self.linear.shape[0] * self.num_repeats


@component
class NaturalGradientRepeatedAffineComponent(RepeatedAffineComponent):
    pass


@component
class ConstantComponent(Updatable):
    trained = ("output",)

    output: Floats = stored("<Output>", VECTOR)
    is_updatable: bool = stored("<IsUpdatable>", BOOL)
    use_natural_gradient: bool = stored("<UseNaturalGradient>", BOOL)

    @property
    def dims(self) -> tuple[int, int]:
        return len(self.output), len(self.output)

    @property
    def reach(self) -> Taps:
        return NO_INPUT

    @property
    def parameters(self) -> dict[str, Floats]:
        return super().parameters if self.is_updatable else {}


@component
class ConstantFunctionComponent(Updatable):
    trained = ("output",)

    inputs: int = stored("<InputDim>", INT)
    output: Floats = stored("<Output>", VECTOR)
    is_updatable: bool = stored("<IsUpdatable>", BOOL)
    use_natural_gradient: bool = stored("<UseNaturalGradient>", BOOL)

    @property
    def dims(self) -> tuple[int, int]:
        return self.inputs, len(self.output)

    @property
    def parameters(self) -> dict[str, Floats]:
        return super().parameters if self.is_updatable else {}


def _places(size: int, window: int, step: int) -> int:
    check_range("a step", step, 1)
    check_range("a window", window, 1, size)
    return 1 + (size - window) // step


@component
class ConvolutionComponent(Updatable):
    trained = ("linear", "bias")

    input_x: int = stored("<InputXDim>", INT)
    input_y: int = stored("<InputYDim>", INT)
    input_z: int = stored("<InputZDim>", INT)
    filter_x: int = stored("<FiltXDim>", INT)
    filter_y: int = stored("<FiltYDim>", INT)
    step_x: int = stored("<FiltXStep>", INT)
    step_y: int = stored("<FiltYStep>", INT)
    vectorization: int = stored("<InputVectorization>", INT)
    linear: Floats = stored("<FilterParams>", MATRIX)
    bias: Floats = stored("<BiasParams>", VECTOR)
    late_is_gradient: bool | None = stored("<IsGradient>", BOOL, default=None)

    def check(self) -> None:
        check_bias(self.linear, self.bias)

    @property
    def dims(self) -> tuple[int, int]:
        along_x = _places(self.input_x, self.filter_x, self.step_x)
        along_y = _places(self.input_y, self.filter_y, self.step_y)
        return self.input_x * self.input_y * self.input_z, along_x * along_y * len(self.linear)


@component
class MaxpoolingComponent(Nnet3Component):
    input_x: int = stored("<InputXDim>", INT)
    input_y: int = stored("<InputYDim>", INT)
    input_z: int = stored("<InputZDim>", INT)
    pool_x: int = stored("<PoolXSize>", INT)
    pool_y: int = stored("<PoolYSize>", INT)
    pool_z: int = stored("<PoolZSize>", INT)
    step_x: int = stored("<PoolXStep>", INT)
    step_y: int = stored("<PoolYStep>", INT)
    step_z: int = stored("<PoolZStep>", INT)

    @property
    def dims(self) -> tuple[int, int]:
        along_x = _places(self.input_x, self.pool_x, self.step_x)
        along_y = _places(self.input_y, self.pool_y, self.step_y)
        along_z = _places(self.input_z, self.pool_z, self.step_z)
        return self.input_x * self.input_y * self.input_z, along_x * along_y * along_z


def _read_parts(reader: Reader) -> tuple[Nnet3Component, ...]:
    parts = []
    for _ in range(reader.count("components")):
        # Kaldi does not nest composites either.
        if (name := read_type(reader)) not in COMPONENT_TYPES or name == "CompositeComponent":
            raise DataError(f"a composite cannot hold a {name}")
        parts.append(COMPONENT_TYPES[name].read(reader))
    return tuple(parts)


def _write_parts(writer: Writer, parts: Any) -> None:
    writer.int32(len(parts))
    for part in parts:
        part.write(writer)


_PARTS = FieldType(_read_parts, _write_parts)


@component
class CompositeComponent(Updatable):
    max_rows: int = stored("<MaxRowsProcess>", INT)
    parts: tuple[Nnet3Component, ...] = stored("<NumComponents>", _PARTS)

    def check(self) -> None:
        require(self.parts, "it is empty")
        for one, other in itertools.pairwise(self.parts):
            require(one.output_dim == other.input_dim, f"its {one.name} does not fit the next")

    @property
    def dims(self) -> tuple[int, int]:
        return self.parts[0].input_dim, self.parts[-1].output_dim

    @property
    def num_parameters(self) -> int:
        return sum(part.num_parameters for part in self.parts)
