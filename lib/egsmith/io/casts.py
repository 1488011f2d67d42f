"""Bringing a caller's numbers to the types that Kaldi stores, without changing any silently."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from egsmith.arrays import Float32s, Int32s
from egsmith.errors import DataError


def as_integers(values: object, what: str, dtype: DTypeLike = np.int32) -> NDArray[Any]:
    """An array of `dtype`, copied only if it must be. Fractions and overflow are refused."""
    array = as_numbers(values, what)
    if array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype)
    changed = array[cast != array]
    if changed.size:
        raise DataError(f"{what} must be {8 * cast.itemsize}-bit integers, but one is {changed[0]}")
    return cast


def as_integer(value: object, what: str) -> int:
    """One whole number of 32 bits."""
    if not (isinstance(value, int | float | np.integer | np.floating) and _is_int32(value)):
        raise DataError(f"{what} must be a 32-bit integer, not {value}")
    return int(value)


def as_integer_vector(values: object, what: str) -> Int32s:
    array = as_integers(values, what)
    if array.ndim != 1:
        raise DataError(f"{what} must have 1 dimension, not the shape {array.shape}")
    return array


def as_reals(values: object, what: str, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An array of `dtype`, copied only if it must be. Values are rounded, but never to infinity."""
    array = as_numbers(values, what)
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        cast = array.astype(dtype)
    infinite = array[np.isinf(cast)]
    overflowed = infinite[np.isfinite(infinite)]
    if overflowed.size:
        raise DataError(f"{what} must fit {cast.dtype}, but one is {overflowed[0]}")
    return cast


def as_speaker_vector(values: object) -> Float32s:
    vector = as_reals(values, "the values of a speaker vector")
    if vector.ndim != 1:
        raise DataError(f"has an array of shape {vector.shape} for a speaker vector")
    return vector


def cast_entries(holder: Any, integers: str, reals: str, fault: str) -> None:
    """Give a frozen dataclass's `bounds` and two named fields the types that kernels take.

    `fault` is raised unless the bounds rise from 0 to the length of both fields.
    """
    bounds = as_integers(holder.bounds, "the bounds", np.int64)
    indexes = as_integers(getattr(holder, integers), f"the {integers}")
    values = as_reals(getattr(holder, reals), f"the {reals}")
    is_flat = bounds.ndim == indexes.ndim == values.ndim == 1 and len(bounds) > 0
    fits = is_flat and bounds[0] == 0 and bounds[-1] == len(indexes) == len(values)
    if not fits or (bounds[1:] < bounds[:-1]).any():
        raise DataError(fault)
    for name, array in (("bounds", bounds), (integers, indexes), (reals, values)):
        object.__setattr__(holder, name, array if array.flags.carray else array.copy())


def as_numbers(values: object, what: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
        # Python's integers beyond 64 bits arrive as objects.
        if array.dtype == object and None not in array:
            array = array.astype(np.float64)
    except (ValueError, TypeError, OverflowError):
        raise DataError(f"{what} must be an array of numbers, with rows of one length") from None
    if array.dtype.kind not in "biuf":
        raise DataError(f"{what} must be real numbers, not of the type {array.dtype.name}")
    return array


def _is_int32(value: Any) -> bool:
    return bool(-(2**31) <= value < 2**31 and value == int(value))
