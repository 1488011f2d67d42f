"""Little-endian values at any position of a byte array, for use inside kernels.

Each access compiles to one instruction, and is bounds-checked under NUMBA_BOUNDSCHECK=1.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from egsmith.arrays import Bytes
from egsmith.jit import LazyModule, intrinsic, numba

cgutils = LazyModule("numba.core.cgutils")
types = LazyModule("numba.core.types")


def _address(context: Any, builder: Any, kind: Any, array: Any, position: Any, size: Any) -> Any:
    """A pointer to `size` bytes at `position`."""
    view = context.make_array(kind)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        length = view.nitems
        end = builder.add(position, size)
        outside = builder.or_(
            builder.icmp_unsigned(">", position, length), builder.icmp_unsigned(">", end, length)
        )
        with builder.if_then(outside, likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("bytes are out of bounds",))
    return builder.gep(view.data, [position])


def _typed_address(context: Any, builder: Any, kind: Any, arguments: Any, value: Any) -> Any:
    size = context.get_constant(types.intp, value.bitwidth // 8)
    address = _address(context, builder, kind, arguments[0], arguments[1], size)
    return builder.bitcast(address, context.get_value_type(value).as_pointer())


def _loader(dtype: type) -> Any:
    def load(_: Any, data: Any, position: Any) -> Any:
        value = numba.from_dtype(dtype)

        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return builder.load(_typed_address(context, builder, data, arguments, value), align=1)

        return value(data, types.intp), generate

    return intrinsic(load)


def _storer(dtype: type) -> Any:
    def store(_: Any, data: Any, position: Any, given: Any) -> Any:
        value = numba.from_dtype(dtype)

        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            address = _typed_address(context, builder, data, arguments, value)
            builder.store(context.cast(builder, arguments[2], given, value), address, align=1)
            return context.get_dummy_value()

        return types.void(data, types.intp, given), generate

    return intrinsic(store)


def _copy(_: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        size = arguments[4]
        into = _address(context, builder, target, arguments[0], arguments[1], size)
        origin = _address(context, builder, source, arguments[2], arguments[3], size)
        cgutils.raw_memmove(builder, into, origin, size, 1)
        return context.get_dummy_value()

    return types.void(target, types.intp, source, types.intp, types.intp), generate


load_uint16 = cast(Callable[[Bytes, int], int], _loader(np.uint16))
load_int32 = cast(Callable[[Bytes, int], int], _loader(np.int32))
load_int64 = cast(Callable[[Bytes, int], int], _loader(np.int64))
load_float32 = cast(Callable[[Bytes, int], np.float32], _loader(np.float32))
store_int32 = cast(Callable[[Bytes, int, int], None], _storer(np.int32))
store_int64 = cast(Callable[[Bytes, int, int], None], _storer(np.int64))
store_float32 = cast(Callable[[Bytes, int, float | np.float32], None], _storer(np.float32))
copy_bytes = cast(Callable[[Bytes, int, Bytes, int, int], None], intrinsic(_copy))
"""`copy_bytes(target, to, source, start, count)`."""
