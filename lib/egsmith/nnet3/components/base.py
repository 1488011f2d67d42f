"""What every component of an nnet3 network has in common.

A type is one class, declared as `egsmith.io.components` says. It declares obsolete fields too, so
that a file is written back as it was read.
"""

import dataclasses
import math
import re
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

from egsmith.arrays import Floats
from egsmith.errors import DataError
from egsmith.io.components import (
    BOOL,
    INT,
    StoredComponent,
    check_bias,
    require,
    stored,
    with_fields,
)
from egsmith.io.reader import Reader, quoted
from egsmith.io.writer import Writer
from egsmith.nnet3.components.fields import MATRIX, REAL, VECTOR
from egsmith.nnet3.reach import SAME_FRAME, Reach

_TYPE = re.compile(r"<(\w+Component)>")


class Preconditioning(NamedTuple):
    """The settings of one side of a natural gradient. The defaults are Kaldi's."""

    rank: int = 40
    alpha: float = 4.0
    update_period: int = 1
    num_samples_history: float = 2000.0
    num_minibatches_history: float = 0.0
    """Above 0, it takes the place of `num_samples_history`."""

    def as_plain_data(self) -> dict[str, Any]:
        """A checked copy, for a checkpoint."""
        check_range("a preconditioner's alpha", self.alpha, 0)
        history = self.num_minibatches_history or self.num_samples_history
        require(history > (self.num_minibatches_history != 0), f"a history is {history:g} long")
        return {name: value + 0 for name, value in self._asdict().items()}


@with_fields
class Nnet3Component(StoredComponent):
    trained: ClassVar[tuple[str, ...]] = ()
    """The fields that training changes."""

    omitted: frozenset[str] = frozenset()
    """The fields that its file left out. So does writing, until they are changed."""
    has_old_end: bool = False
    """Early files end some components with their opening token."""

    @property
    def reach(self) -> Reach:
        return SAME_FRAME

    @property
    def parameters(self) -> dict[str, Floats]:
        """A layer without a bias has an empty one, which is left out here."""
        return {name: values for name in self.trained if (values := getattr(self, name)).size}

    @property
    def num_parameters(self) -> int:
        return sum(values.size for values in self.parameters.values())

    @classmethod
    def read(cls, reader: Reader) -> Self:
        values = cls.read_fields(reader)
        if not (has_old_end := reader.accept(f"<{cls.__name__}>")):
            cls.read_end(reader)
        omitted = frozenset(field.name for field in cls.stored_fields()).difference(values)
        return cls(**values, omitted=omitted, has_old_end=has_old_end)

    def is_written(self, field: dataclasses.Field[Any]) -> bool:
        is_left_out = field.name in self.omitted and getattr(self, field.name) == field.default
        return super().is_written(field) and not is_left_out

    def write_end(self, writer: Writer) -> None:
        writer.token(f"<{self.name}>" if self.has_old_end else f"</{self.name}>")


@with_fields
class Updatable(Nnet3Component):
    """A component that stores how it is trained."""

    learning_rate_factor: float = stored("<LearningRateFactor>", REAL, default=1.0)
    is_gradient: bool = stored("<IsGradient>", BOOL, default=False)
    max_change: float = stored("<MaxChange>", REAL, default=0.0)
    l2_regularize: float = stored("<L2Regularize>", REAL, default=0.0)
    learning_rate: float = stored("<LearningRate>", REAL, default=0.001)

    @property
    def preconditioning(self) -> tuple[Preconditioning, ...]:
        """Of a matrix's input side and output side, or of each vector. Empty for plain descent."""
        return ()


@with_fields
class KeepsDim(Nnet3Component):
    """A component whose fields start with the dimension of both its input and its output."""

    dim: int = stored("<Dim>", INT)

    @property
    def dims(self) -> tuple[int, int]:
        return self.dim, self.dim


@with_fields
class JoinsBlocks(Nnet3Component):
    """A component whose input is a whole number of times as wide as its output."""

    inputs: int = stored("<InputDim>", INT)
    outputs: int = stored("<OutputDim>", INT)

    def check(self) -> None:
        check_blocks(self.inputs, self.outputs)

    @property
    def dims(self) -> tuple[int, int]:
        return self.inputs, self.outputs


@with_fields
class MatrixAndBias(Nnet3Component):
    """An affine map, trained or not."""

    linear: Floats = stored("<LinearParams>", MATRIX)
    bias: Floats = stored("<BiasParams>", VECTOR)

    def check(self) -> None:
        check_bias(self.linear, self.bias)

    @property
    def dims(self) -> tuple[int, int]:
        return self.linear.shape[1], self.linear.shape[0]


def check_blocks(dim: int, block_dim: int) -> None:
    fits = block_dim > 0 and dim % block_dim == 0
    require(fits, f"{dim} values do not make blocks of {block_dim}")


def check_range(name: str, value: float, least: float, most: float = math.inf) -> None:
    require(least <= value <= most, f"{name} is {value:g}, which is not in {least:g} to {most:g}")


@dataclasses.dataclass(frozen=True)
class UnknownComponent:
    """One of a type that Kaldi 5.5 lacks, as the bytes between its opening and closing tokens."""

    name: str
    data: bytes
    binary: bool
    reach = dims = None

    def write(self, writer: Writer) -> None:
        require(writer.binary == self.binary, f"a {self.name} cannot be converted")
        writer.token(f"<{self.name}>").raw(self.data).token(f"</{self.name}>")


AnyComponent = Nnet3Component | UnknownComponent

COMPONENT_TYPES: dict[str, type[Nnet3Component]] = {}
"""By their names."""

C = TypeVar("C", bound=Nnet3Component)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(stored,))
def component(kind: type[C]) -> type[C]:
    """Make a class a frozen dataclass, and the reader of the components that bear its name."""
    COMPONENT_TYPES[kind.__name__] = kind
    return with_fields(kind)


def read_type(reader: Reader) -> str:
    if not (match := _TYPE.fullmatch(token := reader.token())):
        raise DataError(f"expected the type of a component, but found {quoted(token)}")
    return match[1]


def read_component(reader: Reader) -> AnyComponent:
    if (name := read_type(reader)) in COMPONENT_TYPES:
        return COMPONENT_TYPES[name].read(reader)
    _, data = reader.capture(lambda reader: reader.skip_to(f"</{name}>"))
    reader.token()
    return UnknownComponent(name, data, reader.binary)
