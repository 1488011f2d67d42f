"""The rows of a C-ordered matrix of `WIDTH` columns as SIMD vectors, for use inside kernels.

They take the matrix's precision, so one kernel serves float32 and float64.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from egsmith.arrays import Floats
from egsmith.jit.simd import _DOUBLES, _SINGLES, WIDTH, SimdVector, _repeat

_VECTORS = {types.float32: _SINGLES, types.float64: _DOUBLES}
_CACHE_LINE_BYTES = 64


def empty_rows(shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """An array of (*shape, WIDTH), none of whose rows spans two cache lines."""
    size = math.prod(shape) * WIDTH * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(*shape, WIDTH)


def _address(context: Any, builder: Any, kind: Any, matrix: Any, row: Any) -> Any:
    view = context.make_array(kind)(context, builder, matrix)
    position = builder.mul(row, row.type(WIDTH))
    if numba.config.BOUNDSCHECK:
        cgutils.do_boundscheck(context, builder, position, view.nitems)
    vector = context.get_value_type(_VECTORS[kind.dtype])
    return builder.bitcast(builder.gep(view.data, [position]), vector.as_pointer())


def _load_row(_: Any, matrix: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, matrix, *arguments), align=4)

    return _VECTORS[matrix.dtype](matrix, types.intp), generate


def _store_row(_: Any, matrix: Any, row: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, matrix, *arguments[:2]), align=4)
        return context.get_dummy_value()

    return types.void(matrix, types.intp, _VECTORS[matrix.dtype]), generate


def _row_like(_: Any, matrix: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _repeat(builder, arguments[1])

    return _VECTORS[matrix.dtype](matrix, matrix.dtype), generate


load_row = cast(Callable[[Floats, int], SimdVector], intrinsic(_load_row))
store_row = cast(Callable[[Floats, int, SimdVector], None], intrinsic(_store_row))
row_like = cast(Callable[[Floats, float], SimdVector], intrinsic(_row_like))
"""`row_like(matrix, value)` repeats one number, in the matrix's precision."""
