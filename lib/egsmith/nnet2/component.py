"""What every layer of an nnet2 network has in common.

A new kind of layer is one class, named as in Kaldi's files:

    @component
    class FixedBiasComponent(Component):
        bias: Floats = stored("<Bias>", VECTOR)
        ...  # dims, forward and backward

Its fields are read and written in the order of their declaration.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from egsmith.arrays import Floats, Int32s
from egsmith.errors import DataError
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer
from egsmith.nnet2.fields import INT, require, stored

MAX_DIM = 1 << 24

_THIS_FRAME = np.zeros(1, np.int32)


@dataclass(frozen=True, kw_only=True, eq=False)
class Component:
    """A layer. It is immutable: `replaced` makes a checked copy with other fields.

    The passes work on matrices with a row for each frame, in the precision of their input, and
    change none of their arguments. An input row holds the frames at `offsets` side by side.
    """

    gives_logs: ClassVar[bool] = False
    """Whether the outputs are log-probabilities."""

    def __post_init__(self) -> None:
        self.check()
        for dim in self.dims:
            require(0 < dim <= MAX_DIM, f"the dimension {dim} is not in 1 to {MAX_DIM}")

    def check(self) -> None:
        """Raise a DataError unless the fields fit together."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def dims(self) -> tuple[int, int]:
        """The dimensions of one frame of input and of output."""
        raise NotImplementedError

    @property
    def input_dim(self) -> int:
        return self.dims[0]

    @property
    def output_dim(self) -> int:
        return self.dims[1]

    @property
    def offsets(self) -> Int32s:
        """The input frames that output frame 0 is made from, in rising order."""
        return _THIS_FRAME

    @property
    def can_run(self) -> bool:
        return type(self).forward is not Component.forward

    def forward(self, x: Floats) -> Floats:
        raise DataError(f"{self.name} can be read and written, but not run")

    def backward(self, x: Floats, y: Floats, dy: Floats) -> Floats:
        """The derivative at the input `x`, given the derivative `dy` at the output `y`."""
        raise DataError(f"{self.name} can be read and written, but not run")

    def seeded(self, key: int) -> Self:
        """The layer as it acts in training, where it may draw random numbers from `key`."""
        return self

    def replaced(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    @classmethod
    def read(cls, reader: Reader) -> Self:
        """Read what follows the opening token."""
        values: dict[str, Any] = {}
        for field in _stored_fields(cls):
            token = field.metadata["token"]
            values |= cls.read_old_spelling(reader, token)
            if field.name in values:
                continue
            if field.default is dataclasses.MISSING:
                reader.expect(token)
            elif not reader.accept(token):
                continue
            values[field.name] = field.metadata["type"].read(reader)
        cls.read_end(reader)
        return cls(**values)

    @classmethod
    def read_old_spelling(cls, reader: Reader, token: str) -> dict[str, Any]:
        """Read any fields that an old file has where today's have `token`."""
        return {}

    @classmethod
    def read_end(cls, reader: Reader) -> None:
        reader.expect(f"</{cls.__name__}>")

    def write(self, writer: Writer) -> None:
        writer.token(f"<{self.name}>")
        for field in _stored_fields(type(self)):
            if (value := getattr(self, field.name)) is not None:
                field.metadata["type"].write(writer.token(field.metadata["token"]), value)
        writer.token(f"</{self.name}>")


class Trainable(Component):
    """A layer with a matrix and a bias that training changes."""

    learning_rate: float
    linear: Floats
    bias: Floats

    def check(self) -> None:
        check_bias(self.linear, self.bias)

    @property
    def parameters(self) -> Floats:
        """`linear`, with `bias` as one more column."""
        return np.column_stack([self.linear, self.bias])

    def with_parameters(self, parameters: Floats) -> Self:
        """A copy with these `parameters`, rounded to the single precision of a model file."""
        with np.errstate(over="ignore"):
            linear, bias = parameters[:, :-1].astype("f4"), parameters[:, -1].astype("f4")
        return self.replaced(linear=linear, bias=bias)

    def as_gradient(self, gradient: Floats) -> Self:
        """A copy that holds `gradient`, marked as Kaldi marks one."""
        flag = {"is_gradient": True} if hasattr(self, "is_gradient") else {}
        return self.with_parameters(gradient).replaced(learning_rate=1.0, **flag)

    def linear_gradient(self, x: Floats, dy: Floats) -> Floats:
        """The derivative with respect to `linear`, summed over the rows."""
        raise DataError(f"{self.name} can be read and written, but not run")


def check_bias(linear: Floats, bias: Floats) -> None:
    fits = linear.ndim == 2 and bias.shape == linear.shape[:1]
    require(fits, f"a matrix of shape {linear.shape} has a bias of shape {bias.shape}")


def _stored_fields(kind: type[Component]) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(kind) if "token" in field.metadata]


COMPONENT_TYPES: dict[str, type[Component]] = {}
"""Each kind of layer, by its opening token."""

C = TypeVar("C", bound=Component)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(stored,))
def with_fields(kind: type[C]) -> type[C]:
    """Make a frozen dataclass of a base that several kinds of layer share."""
    return dataclass(frozen=True, kw_only=True, eq=False, repr=False)(kind)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(stored,))
def component(kind: type[C]) -> type[C]:
    """Make a class a frozen dataclass, and the reader of the layers that bear its name."""
    COMPONENT_TYPES[f"<{kind.__name__}>"] = kind
    return with_fields(kind)


@with_fields
class OneDim(Component):
    """A layer whose fields start with the dimension of both its input and its output."""

    dim: int = stored("<Dim>", INT)

    @property
    def dims(self) -> tuple[int, int]:
        return self.dim, self.dim


@with_fields
class TwoDims(Component):
    """A layer whose fields start with the dimensions of its input and of its output."""

    inputs: int = stored("<InputDim>", INT)
    outputs: int = stored("<OutputDim>", INT)

    @property
    def dims(self) -> tuple[int, int]:
        return self.inputs, self.outputs
