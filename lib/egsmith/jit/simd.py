"""SIMD vectors of eight numbers, for use inside kernels.

The compiler does not vectorise loops as short as a row of features, so these say it outright.
Each element is rounded as a lone number would be, so results are the same on every CPU. Where
there is a `count`, of 1 or more, only that many elements touch memory. NUMBA_BOUNDSCHECK=1 checks
them.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from egsmith.arrays import Bytes, Float32s

WIDTH = 8


class SimdVector(Protocol):
    def __add__(self, other: "SimdVector") -> "SimdVector": ...
    def __sub__(self, other: "SimdVector") -> "SimdVector": ...
    def __mul__(self, other: "SimdVector") -> "SimdVector": ...
    def __truediv__(self, other: "SimdVector") -> "SimdVector": ...
    def __lt__(self, other: "SimdVector") -> "SimdVector": ...


class _SimdType(types.Type):
    def __init__(self, element: str) -> None:
        self.element = element
        super().__init__(f"SimdVector({element})")


_INT32 = ir.IntType(32)
_ELEMENTS = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "bool": ir.IntType(1)}
_SINGLES, _DOUBLES, _FLAGS = map(_SimdType, _ELEMENTS)
_SINGLES_IR = ir.VectorType(ir.FloatType(), WIDTH)
_DOUBLES_IR = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS_IR = ir.VectorType(_INT32, WIDTH)


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _SimdType) -> None:
        super().__init__(manager, kind, ir.VectorType(_ELEMENTS[kind.element], WIDTH))


def _define_operator(symbol: Any, generate: Any, result: Any = None) -> None:
    def infer(a: Any, b: Any) -> Any:
        return (result or a) if isinstance(a, _SimdType) and a == b else None

    type_callable(symbol)(lambda _: infer)
    lower_builtin(symbol, _SimdType, _SimdType)(lambda _, ir, __, pair: generate(ir, *pair))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _FLAGS)


def _generator(generate: Any) -> Any:
    return lambda _, builder, __, arguments: generate(builder, *arguments)


def _repeat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, _INT32(0))
    return builder.shuffle_vector(one, one, _INTEGERS_IR(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _singles(_: Any, value: Any) -> Any:
    return _SINGLES(types.float32), _generator(_repeat)


def _doubles(_: Any, value: Any) -> Any:
    return _DOUBLES(types.float64), _generator(_repeat)


def _widen(_: Any, a: Any) -> Any:
    return _DOUBLES(_SINGLES), _generator(lambda builder, a: builder.fpext(a, _DOUBLES_IR))


def _narrow(_: Any, a: Any) -> Any:
    return _SINGLES(_DOUBLES), _generator(lambda builder, a: builder.fptrunc(a, _SINGLES_IR))


def _where(_: Any, flags: Any, a: Any, b: Any) -> Any:
    return a(_FLAGS, a, a), _generator(ir.IRBuilder.select)


def _in_order(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        names = (f"llvm.{name}num.v{WIDTH}f32" for name in ("min", "max"))
        results = [_call(builder, name, _SINGLES_IR, *pair) for name in names]
        for result in results:
            result.fastmath.add("nnan")
        return context.make_tuple(builder, signature.return_type, results)

    return numba.types.UniTuple(_SINGLES, 2)(_SINGLES, _SINGLES), generate


def _truncate(_: Any, a: Any) -> Any:
    def generate(builder: Any, a: Any) -> Any:
        return builder.sitofp(builder.fptosi(a, _INTEGERS_IR), _SINGLES_IR)

    return _SINGLES(_SINGLES), _generator(generate)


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
    return builder.bitcast(first, _SINGLES_IR.as_pointer()), mask


def _if_full(builder: Any, count: Any) -> Any:
    """Masked accesses are slow on some CPUs, even with every element in use."""
    return builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), likely=True)


def _load(_: Any, array: Any, position: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address, mask = _run(context, builder, array, *arguments)
        values = cgutils.alloca_once(builder, _SINGLES_IR)
        with _if_full(builder, arguments[2]) as (full, partial):
            with full:
                builder.store(builder.load(address, align=4), values)
            with partial:
                first = builder.load(builder.bitcast(address, ir.FloatType().as_pointer()))
                operands = address, _INT32(4), mask, _repeat(builder, first)
                name = f"llvm.masked.load.v{WIDTH}f32.p0"
                builder.store(_call(builder, name, _SINGLES_IR, *operands), values)
        return builder.load(values)

    return _SINGLES(array, types.intp, types.intp), generate


def _store(_: Any, array: Any, position: Any, count: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address, mask = _run(context, builder, array, *arguments[:3])
        with _if_full(builder, arguments[2]) as (full, partial):
            with full:
                builder.store(arguments[3], address, align=4)
            with partial:
                name = f"llvm.masked.store.v{WIDTH}f32.p0"
                _call(builder, name, ir.VoidType(), arguments[3], address, _INT32(4), mask)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, _SINGLES), generate


def _gatherer(size: int) -> Any:
    element = ir.IntType(8 * size)

    def gather(_: Any, data: Any, position: Any, step: Any, count: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            values = ir.VectorType(element, WIDTH)(None)
            for number, place in enumerate(_places(context, builder, data, arguments, size)):
                value = builder.load(builder.bitcast(place, element.as_pointer()), align=1)
                values = builder.insert_element(values, value, _INT32(number))
            return builder.uitofp(values, _SINGLES_IR)

        return _SINGLES(data, types.intp, types.intp, types.intp), generate

    return intrinsic(gather)


def _scatterer(size: int) -> Any:
    element = ir.IntType(8 * size)

    def scatter(_: Any, data: Any, position: Any, step: Any, count: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            places = _places(context, builder, data, arguments[:4], size)
            whole = builder.fptosi(arguments[4], _INTEGERS_IR)
            # Last element first, so that spare elements are overwritten.
            for number in reversed(range(WIDTH)):
                value = builder.trunc(builder.extract_element(whole, _INT32(number)), element)
                builder.store(value, builder.bitcast(places[number], element.as_pointer()), align=1)
            return context.get_dummy_value()

        return types.void(data, types.intp, types.intp, types.intp, _SINGLES), generate

    return intrinsic(scatter)


def _prefetch(_: Any, data: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        view = context.make_array(data)(context, builder, arguments[0])
        address = builder.gep(view.data, [arguments[1]])
        # For reading, into every level of the data cache.
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(_INT32, (0, 3, 1)))
        return context.get_dummy_value()

    return types.void(data, types.intp), generate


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
