"""The components of nnet2's and nnet3's networks, as files store them.

A kind of component is a class that is named as in the files, and declares its fields:

    class FixedBiasComponent(StoredComponent):
        bias: Floats = stored("<Bias>", VECTOR)

They are read and written in the order of their declaration, each behind its token.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np

from egsmith.errors import DataError
from egsmith.io import matrices
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer

MAX_DIM = 1 << 24


class FieldType(NamedTuple):
    read: Callable[[Reader], Any]
    write: Callable[[Writer, Any], object]


def stored(token: str, field_type: FieldType, *, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field of a component. One with a default may be absent from a file."""
    return dataclasses.field(default=default, metadata={"token": token, "type": field_type})


def _array(read: Callable[[Reader], Any], write: Callable[[Writer, Any], None]) -> FieldType:
    return FieldType(read, lambda writer, array: write(writer, matrices.dense(np.asarray(array))))


INT = FieldType(Reader.int32, Writer.int32)
FLOAT = FieldType(Reader.real, Writer.float32)
DOUBLE = FieldType(Reader.real, Writer.float64)
BOOL = FieldType(Reader.boolean, Writer.boolean)
INTS = FieldType(Reader.int_vector, Writer.int_vector)
MATRIX = _array(matrices.read_matrix, matrices.write_matrix)
VECTOR = _array(matrices.read_vector, matrices.write_vector)


def require(condition: object, fault: str) -> None:
    """Refuse a component whose fields do not fit together."""
    if not condition:
        raise DataError(fault)


def check_bias(linear: Any, bias: Any) -> None:
    fits = linear.ndim == 2 and bias.shape == linear.shape[:1]
    require(fits, f"a matrix of shape {linear.shape} has a bias of shape {bias.shape}")


C = TypeVar("C")


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(stored,))
def with_fields(kind: type[C]) -> type[C]:
    """Make a frozen dataclass of a base that several kinds of component share."""
    return dataclass(frozen=True, kw_only=True, eq=False, repr=False)(kind)


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredComponent:
    """It is immutable: `replaced` makes a checked copy with other fields."""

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

    def replaced(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    @classmethod
    def stored_fields(cls) -> list[dataclasses.Field[Any]]:
        return [field for field in dataclasses.fields(cls) if "token" in field.metadata]

    @classmethod
    def read(cls, reader: Reader) -> Self:
        """Read what follows the opening token."""
        values = cls.read_fields(reader)
        cls.read_end(reader)
        return cls(**values)

    @classmethod
    def read_fields(cls, reader: Reader) -> dict[str, Any]:
        """The values of those that the file has."""
        values: dict[str, Any] = {}
        for field in cls.stored_fields():
            token = field.metadata["token"]
            values |= cls.read_old_spelling(reader, token)
            if field.name in values:
                continue
            if field.default is dataclasses.MISSING:
                reader.expect(token)
            elif not reader.accept(token):
                continue
            values[field.name] = field.metadata["type"].read(reader)
        return values

    @classmethod
    def read_old_spelling(cls, reader: Reader, token: str) -> dict[str, Any]:
        """Read any fields that an old file has where today's have `token`."""
        return {}

    @classmethod
    def read_end(cls, reader: Reader) -> None:
        reader.expect(f"</{cls.__name__}>")

    def is_written(self, field: dataclasses.Field[Any]) -> bool:
        return getattr(self, field.name) is not None

    def write(self, writer: Writer) -> None:
        writer.token(f"<{self.name}>")
        for field in filter(self.is_written, self.stored_fields()):
            writer.token(field.metadata["token"])
            field.metadata["type"].write(writer, getattr(self, field.name))
        self.write_end(writer)

    def write_end(self, writer: Writer) -> None:
        writer.token(f"</{self.name}>")
