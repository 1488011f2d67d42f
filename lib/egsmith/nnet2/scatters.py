"""The layer of a preconditioner file: a gradient, its two scatters and their cached inverses."""

import math
from typing import NamedTuple

import numpy as np

from egsmith.arrays import Float64s
from egsmith.errors import DataError
from egsmith.io.components import BOOL, FieldType, require, stored
from egsmith.io.reader import Reader, parse_floats, quoted
from egsmith.io.writer import Writer, format_floats
from egsmith.nnet2.affine import Affine
from egsmith.nnet2.component import Trainable, component

_CACHE_VERSION = 1
_PRECISIONS = {b"DP ": np.float64, b"FP ": np.float32}


class CacheSettings(NamedTuple):
    """What a pair of cached inverses was computed with."""

    alpha: float
    renormalize: bool


def _read_settings(reader: Reader) -> CacheSettings:
    if (version := reader.int32()) != _CACHE_VERSION:
        raise DataError(f"the cache has version {version}, but only {_CACHE_VERSION} is known")
    reader.expect("<Alpha>")
    alpha = reader.real()
    reader.expect("<Renormalize>")
    return CacheSettings(alpha, reader.boolean())


def _write_settings(writer: Writer, settings: CacheSettings) -> None:
    writer.int32(_CACHE_VERSION).token("<Alpha>")
    if writer.binary:
        writer.float64(settings.alpha)
    else:
        # Seven digits would let one alpha pass for another.
        writer.token(repr(float(settings.alpha)))
    writer.token("<Renormalize>").boolean(settings.renormalize)


def _read_packed(reader: Reader) -> Float64s:
    """A symmetric matrix, stored as its lower triangle."""
    if reader.binary:
        if (token := reader.take(3)) not in _PRECISIONS:
            raise DataError(f"expected a packed matrix, but found {quoted(token)}")
        size = reader.count("rows")
        values = reader.array(_PRECISIONS[token], size * (size + 1) // 2)
    else:
        values = parse_floats(reader.bracketed().split(), np.float64)
        size = math.isqrt(2 * len(values))
        require(size * (size + 1) == 2 * len(values), f"{len(values)} values make no triangle")
    matrix = np.empty((size, size))
    lower = np.tri(size, dtype=bool)
    matrix[lower] = matrix.T[lower] = values
    return matrix


def _write_packed(writer: Writer, matrix: Float64s) -> None:
    if writer.binary:
        values = matrix[np.tri(len(matrix), dtype=bool)].astype(np.float64)
        writer.token("DP").int32(len(matrix)).raw(values.tobytes())
    elif len(matrix) == 0:
        writer.raw(b"[ ]\n")
    else:
        rows = (format_floats(row[: i + 1].tolist()) for i, row in enumerate(matrix))
        writer.raw(b"[\n" + b"\n".join(rows) + b"]\n")


_PACKED = FieldType(_read_packed, _write_packed)
_SETTINGS = FieldType(_read_settings, _write_settings)


@component
class AffineComponentA(Affine):
    """`linear` and `bias` hold the gradient. The input side has a 1 appended, for the bias."""

    is_gradient: bool = stored("<IsGradient>", BOOL)
    input_scatter: Float64s = stored("<InputScatter>", _PACKED)
    output_scatter: Float64s = stored("<OutputScatter>", _PACKED)
    # Four factors that the format has room for, and that no program fills.
    in_c: Float64s = stored("<InC>", _PACKED)
    in_c_inv: Float64s = stored("<InCInv>", _PACKED)
    out_c: Float64s = stored("<OutC>", _PACKED)
    out_c_inv: Float64s = stored("<OutCInv>", _PACKED)
    input_inverse: Float64s = stored("<InvFisherIn>", _PACKED)
    output_inverse: Float64s = stored("<InvFisherOut>", _PACKED)
    cached_with: CacheSettings | None = stored("<CacheVersion>", _SETTINGS, default=None)

    @classmethod
    def of(cls, gradient: Trainable, inputs: Float64s, outputs: Float64s) -> "AffineComponentA":
        """A layer with these two scatters, and nothing cached."""
        unfilled = ("in_c", "in_c_inv", "out_c", "out_c_inv", "input_inverse", "output_inverse")
        return cls(
            learning_rate=1.0,
            linear=gradient.linear,
            bias=gradient.bias,
            is_gradient=True,
            input_scatter=inputs,
            output_scatter=outputs,
            cached_with=None,
            **dict.fromkeys(unfilled, np.zeros((0, 0))),
        )

    def check(self) -> None:
        super().check()
        needed = (self.input_dim + 1, self.output_dim)
        scatters = (len(self.input_scatter), len(self.output_scatter))
        require(scatters == needed, f"the scatters have the sizes {scatters}, not {needed}")
        inverses = (len(self.input_inverse), len(self.output_inverse))
        fits = inverses == needed or (inverses == (0, 0) and self.cached_with is None)
        require(fits, f"the cached inverses have the sizes {inverses}, not {needed}")

    @property
    def count(self) -> float:
        """The number of frames that the scatters were summed over."""
        return float(self.input_scatter[-1, -1])
