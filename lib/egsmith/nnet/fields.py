"""The kinds of value that a component stores, each behind its own token."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from egsmith.errors import DataError
from egsmith.io import matrices
from egsmith.io.reader import Reader
from egsmith.io.writer import Writer


class Kind(NamedTuple):
    read: Callable[[Reader], Any]
    write: Callable[[Writer, Any], object]


def stored(token: str, kind: Kind, *, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field of a component. One with a default may be absent from a file."""
    return dataclasses.field(default=default, metadata={"token": token, "kind": kind})


def _array(read: Callable[[Reader], Any], write: Callable[[Writer, Any], None]) -> Kind:
    return Kind(read, lambda writer, array: write(writer, matrices.dense(np.asarray(array))))


INT = Kind(Reader.int32, Writer.int32)
FLOAT = Kind(Reader.real, Writer.float32)
DOUBLE = Kind(Reader.real, Writer.float64)
BOOL = Kind(Reader.boolean, Writer.boolean)
INTS = Kind(Reader.int_vector, Writer.int_vector)
MATRIX = _array(matrices.read_matrix, matrices.write_matrix)
VECTOR = _array(matrices.read_vector, matrices.write_vector)


def require(condition: object, fault: str) -> None:
    """Refuse a component whose fields do not fit together."""
    if not condition:
        raise DataError(fault)
