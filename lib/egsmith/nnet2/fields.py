"""The types of value that a component stores, each behind its own token."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from egsmith.errors import DataError
from egsmith.io import matrices
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer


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
