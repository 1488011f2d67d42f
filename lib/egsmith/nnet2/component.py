"""What every layer of an nnet2 network has in common.

A new kind of layer is one class, named as in Kaldi's files:

    @component
    class FixedBiasComponent(Component):
        bias: Floats = stored("<Bias>", VECTOR)
        ...  # dims, forward and backward
"""

from typing import ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from egsmith.arrays import Floats, Int32s
from egsmith.errors import DataError
from egsmith.io.components import INT, StoredComponent, check_bias, stored, with_fields

_THIS_FRAME = np.zeros(1, np.int32)


class Component(StoredComponent):
    """A layer.

    The passes work on matrices with a row for each frame, in the precision of their input, and
    change none of their arguments. An input row holds the frames at `offsets` side by side.
    """

    gives_logs: ClassVar[bool] = False
    """Whether the outputs are log-probabilities."""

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


COMPONENT_TYPES: dict[str, type[Component]] = {}
"""Each kind of layer, by its opening token."""

C = TypeVar("C", bound=Component)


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
