"""Writing Kaldi's tokens and basic values, in binary or text."""

import struct
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from egsmith.io.casts import as_integer_vector

_SIZED_INT = struct.Struct("<bi")
_SIZED_FLOAT = struct.Struct("<bf")
_SIZED_DOUBLE = struct.Struct("<bd")


class Writer:
    """Collects the bytes of one object in `data`. Each method returns the writer."""

    __slots__ = ("binary", "data")

    def __init__(self, *, binary: bool = True) -> None:
        self.binary = binary
        self.data = bytearray()

    def raw(self, data: bytes | bytearray | memoryview) -> Self:
        self.data += data
        return self

    def token(self, token: str) -> Self:
        return self.raw(token.encode() + b" ")

    def newline(self) -> Self:
        """End a line of text. Binary has no lines."""
        return self if self.binary else self.raw(b"\n")

    def int32(self, value: int) -> Self:
        return self.raw(_SIZED_INT.pack(4, value) if self.binary else b"%d " % value)

    def float32(self, value: float) -> Self:
        with np.errstate(over="ignore"):
            value = float(np.float32(value))
        return self.raw(_SIZED_FLOAT.pack(4, value) if self.binary else format_floats([value]))

    def float64(self, value: float) -> Self:
        return self.raw(_SIZED_DOUBLE.pack(8, value) if self.binary else format_floats([value]))

    def boolean(self, value: bool) -> Self:
        return self.raw((b"T" if value else b"F") + (b"" if self.binary else b" "))

    def int_vector(self, values: ArrayLike) -> Self:
        """An integer vector as it is written inside another object."""
        vector = as_integer_vector(values, "the values")
        if self.binary:
            return self.int32(len(vector)).raw(vector.tobytes())
        return self.raw(b"[ " + format_ints(vector.tolist()) + b"]\n")


def format_floats(values: Sequence[float]) -> bytes:
    """Numbers to Kaldi's seven digits, each followed by a space."""
    return b"%.7g " * len(values) % tuple(values)


def format_ints(values: Sequence[int]) -> bytes:
    return b"%d " * len(values) % tuple(values)
