"""SIMD vectors of eight numbers, for use inside kernels.

The compiler does not vectorise loops as short as a row of features, so these say it outright.
They pay on windows of a few frames. On long matrices and in plain copies they gain almost nothing,
so code that only handles those stays an ordinary loop.

Each element is rounded as a lone number would be, so results are the same on every CPU. Where
there is a `count`, of 1 or more, only that many elements touch memory. NUMBA_BOUNDSCHECK=1 checks
them.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import DTypeLike

from egsmith.arrays import Bytes, Float32s, Floats
from egsmith.jit import LazyModule, intrinsic, numba, typing_context

cgutils = LazyModule("numba.core.cgutils")
ir = LazyModule("llvmlite.ir")
types = LazyModule("numba.core.types")

WIDTH = 8
_CACHE_LINE_BYTES = 64


class SimdVector(Protocol):
    def __add__(self, other: "SimdVector") -> "SimdVector": ...
    def __sub__(self, other: "SimdVector") -> "SimdVector": ...
    def __mul__(self, other: "SimdVector") -> "SimdVector": ...
    def __truediv__(self, other: "SimdVector") -> "SimdVector": ...
    def __lt__(self, other: "SimdVector") -> "SimdVector": ...


def empty_rows(shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """An array of (*shape, WIDTH), none of whose rows spans two cache lines."""
    size = math.prod(shape) * WIDTH * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(*shape, WIDTH)


@functools.cache
def _vector_class() -> Any:
    """Teach Numba the type of vectors, with its operators."""
    from numba.extending import lower_builtin, models, register_model, type_callable
    from numba.types import Type

    class Vector(Type):  # type: ignore[misc]
        def __init__(self, element: Any) -> None:
            self.element = element
            super().__init__(f"SimdVector({element})")

    @register_model(Vector)
    class Model(models.PrimitiveModel):  # type: ignore[misc]
        def __init__(self, manager: Any, kind: Vector) -> None:
            element = manager.lookup(kind.element).get_value_type()
            super().__init__(manager, kind, _llvm_vector(element))

    def define(symbol: Any, generate: Any, result: Any = None) -> None:
        def infer(a: Any, b: Any) -> Any:
            return (result or a) if isinstance(a, Vector) and a == b else None

        type_callable(symbol)(lambda _: infer)
        lower_builtin(symbol, Vector, Vector)(_generator(generate))

    define(operator.add, ir.IRBuilder.fadd)
    define(operator.sub, ir.IRBuilder.fsub)
    define(operator.mul, ir.IRBuilder.fmul)
    define(operator.truediv, ir.IRBuilder.fdiv)
    define(operator.lt, lambda builder, *pair: builder.fcmp_ordered("<", *pair), Vector(types.bool))
    # A kernel is being compiled now, and must see these.
    typing_context()
    return Vector


def _vector(element: Any = None) -> Any:
    """Numba's type for a vector of `element`, or else of float32."""
    return _vector_class()(element or types.float32)


def _llvm_vector(element: Any = None) -> Any:
    """LLVM's type for a vector of `element`, or else of float32."""
    return ir.VectorType(element or ir.FloatType(), WIDTH)


def _int32(value: int) -> Any:
    return ir.IntType(32)(value)


def _generator(generate: Any) -> Any:
    return lambda _, builder, __, arguments: generate(builder, *arguments)


def _repeat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(_llvm_vector(value.type)(None), value, _int32(0))
    return builder.shuffle_vector(one, one, _llvm_vector(ir.IntType(32))(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _singles(_: Any, value: Any) -> Any:
    return _vector()(types.float32), _generator(_repeat)


def _doubles(_: Any, value: Any) -> Any:
    return _vector(types.float64)(types.float64), _generator(_repeat)


def _widen(_: Any, a: Any) -> Any:
    generate = _generator(lambda builder, a: builder.fpext(a, _llvm_vector(ir.DoubleType())))
    return _vector(types.float64)(_vector()), generate


def _narrow(_: Any, a: Any) -> Any:
    generate = _generator(lambda builder, a: builder.fptrunc(a, _llvm_vector()))
    return _vector()(_vector(types.float64)), generate


def _where(_: Any, flags: Any, a: Any, b: Any) -> Any:
    return a(_vector(types.bool), a, a), _generator(ir.IRBuilder.select)


def _in_order(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        names = (f"llvm.{name}num.v{WIDTH}f32" for name in ("min", "max"))
        results = [_call(builder, name, _llvm_vector(), *pair) for name in names]
        for result in results:
            result.fastmath.add("nnan")
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(_vector(), 2)(_vector(), _vector()), generate


def _truncate(_: Any, a: Any) -> Any:
    def generate(builder: Any, a: Any) -> Any:
        return builder.sitofp(builder.fptosi(a, _llvm_vector(ir.IntType(32))), _llvm_vector())

    return _vector()(_vector()), _generator(generate)


def _places(context: Any, builder: Any, kind: Any, arguments: Any, size: int = 1) -> list[Any]:
    """The address of each element, given (array, position, step, count). Spare ones repeat."""
    array, position, step, count = arguments
    view = context.make_array(kind)(context, builder, array)
    places = []
    for number in map(count.type, range(WIDTH)):
        last = builder.sub(count, count.type(1))
        used = builder.select(builder.icmp_signed("<", number, count), number, last)
        offset = builder.add(position, builder.mul(used, step))
        if numba.config.BOUNDSCHECK:
            for end in (offset, builder.add(offset, offset.type(size - 1))):
                cgutils.do_boundscheck(context, builder, end, view.nitems)
        places.append(builder.gep(view.data, [offset]))
    return places


def _run(context: Any, builder: Any, kind: Any, array: Any, position: Any, count: Any) -> Any:
    """The address of adjacent elements, and the mask of those in use."""
    first = _places(context, builder, kind, (array, position, count.type(1), count))[0]
    counts = _repeat(builder, count)
    mask = builder.icmp_signed("<", counts.type(list(range(WIDTH))), counts)
    return builder.bitcast(first, _llvm_vector().as_pointer()), mask


def _if_full(builder: Any, count: Any) -> Any:
    """Masked accesses are slow on some CPUs, even with every element in use."""
    return builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), likely=True)


def _load(_: Any, array: Any, position: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address, mask = _run(context, builder, array, *arguments)
        values = cgutils.alloca_once(builder, _llvm_vector())
        with _if_full(builder, arguments[2]) as (full, partial):
            with full:
                builder.store(builder.load(address, align=4), values)
            with partial:
                first = builder.load(builder.bitcast(address, ir.FloatType().as_pointer()))
                operands = address, _int32(4), mask, _repeat(builder, first)
                name = f"llvm.masked.load.v{WIDTH}f32.p0"
                builder.store(_call(builder, name, _llvm_vector(), *operands), values)
        return builder.load(values)

    return _vector()(array, types.intp, types.intp), generate


def _store(_: Any, array: Any, position: Any, count: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address, mask = _run(context, builder, array, *arguments[:3])
        with _if_full(builder, arguments[2]) as (full, partial):
            with full:
                builder.store(arguments[3], address, align=4)
            with partial:
                name = f"llvm.masked.store.v{WIDTH}f32.p0"
                _call(builder, name, ir.VoidType(), arguments[3], address, _int32(4), mask)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, _vector()), generate


def _gatherer(size: int) -> Any:
    def gather(_: Any, data: Any, position: Any, step: Any, count: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            element = ir.IntType(8 * size)
            values = _llvm_vector(element)(None)
            for number, place in enumerate(_places(context, builder, data, arguments, size)):
                value = builder.load(builder.bitcast(place, element.as_pointer()), align=1)
                values = builder.insert_element(values, value, _int32(number))
            return builder.uitofp(values, _llvm_vector())

        return _vector()(data, types.intp, types.intp, types.intp), generate

    return intrinsic(gather)


def _scatterer(size: int) -> Any:
    def scatter(_: Any, data: Any, position: Any, step: Any, count: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            element = ir.IntType(8 * size)
            places = _places(context, builder, data, arguments[:4], size)
            whole = builder.fptosi(arguments[4], _llvm_vector(ir.IntType(32)))
            # Last element first, so that spare elements are overwritten.
            for number in reversed(range(WIDTH)):
                value = builder.trunc(builder.extract_element(whole, _int32(number)), element)
                builder.store(value, builder.bitcast(places[number], element.as_pointer()), align=1)
            return context.get_dummy_value()

        return types.void(data, types.intp, types.intp, types.intp, _vector()), generate

    return intrinsic(scatter)


def _prefetch(_: Any, data: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        view = context.make_array(data)(context, builder, arguments[0])
        address = builder.gep(view.data, [arguments[1]])
        # For reading, into every level of the data cache.
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(_int32, (0, 3, 1)))
        return context.get_dummy_value()

    return types.void(data, types.intp), generate


def _row_address(context: Any, builder: Any, kind: Any, matrix: Any, row: Any) -> Any:
    view = context.make_array(kind)(context, builder, matrix)
    position = builder.mul(row, row.type(WIDTH))
    if numba.config.BOUNDSCHECK:
        cgutils.do_boundscheck(context, builder, position, view.nitems)
    vector = context.get_value_type(_vector(kind.dtype))
    return builder.bitcast(builder.gep(view.data, [position]), vector.as_pointer())


def _load_row(_: Any, matrix: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_row_address(context, builder, matrix, *arguments), align=4)

    return _vector(matrix.dtype)(matrix, types.intp), generate


def _store_row(_: Any, matrix: Any, row: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _row_address(context, builder, matrix, *arguments[:2])
        builder.store(arguments[2], address, align=4)
        return context.get_dummy_value()

    return types.void(matrix, types.intp, _vector(matrix.dtype)), generate


def _row_like(_: Any, matrix: Any, value: Any) -> Any:
    generate = _generator(lambda builder, _, value: _repeat(builder, value))
    return _vector(matrix.dtype)(matrix, matrix.dtype), generate


singles = cast(Callable[[float | np.float32], SimdVector], intrinsic(_singles))
doubles = cast(Callable[[float], SimdVector], intrinsic(_doubles))
widen = cast(Callable[[SimdVector], SimdVector], intrinsic(_widen))
narrow = cast(Callable[[SimdVector], SimdVector], intrinsic(_narrow))
where = cast(Callable[[SimdVector, SimdVector, SimdVector], SimdVector], intrinsic(_where))
truncate = cast(Callable[[SimdVector], SimdVector], intrinsic(_truncate))
"""Drops the fraction of numbers that fit in 32-bit integers."""
in_order = cast(
    Callable[[SimdVector, SimdVector], tuple[SimdVector, SimdVector]], intrinsic(_in_order)
)
"""The lesser and the greater of numbers that are not NaN."""
load = cast(Callable[[Float32s, int, int], SimdVector], intrinsic(_load))
"""`load(array, position, count)`, in a C-ordered array taken as flat. Spares copy element 0."""
store = cast(Callable[[Float32s, int, int, SimdVector], None], intrinsic(_store))
gather_uint8 = cast(Callable[[Bytes, int, int, int], SimdVector], _gatherer(1))
"""`gather_uint8(data, position, step, count)`."""
gather_uint16 = cast(Callable[[Bytes, int, int, int], SimdVector], _gatherer(2))
scatter_uint8 = cast(Callable[[Bytes, int, int, int, SimdVector], None], _scatterer(1))
scatter_uint16 = cast(Callable[[Bytes, int, int, int, SimdVector], None], _scatterer(2))
prefetch = cast(Callable[[Bytes, int], None], intrinsic(_prefetch))
"""Asks for a byte that will soon be read. Any position is harmless."""
load_row = cast(Callable[[Floats, int], SimdVector], intrinsic(_load_row))
"""`load_row(matrix, row)`, in a C-ordered matrix of `WIDTH` columns, of float32 or float64."""
store_row = cast(Callable[[Floats, int, SimdVector], None], intrinsic(_store_row))
row_like = cast(Callable[[Floats, float], SimdVector], intrinsic(_row_like))
"""`row_like(matrix, value)` repeats one number, in the matrix's precision."""
