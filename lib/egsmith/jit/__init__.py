"""The `kernel` decorator: Numba compilation with a cache that is safe to share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from egsmith.jit import public_cache, quick_cache
from egsmith.jit.entries import announce_compilation

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a loop over plain arrays. It checks no bounds: validate before calling it.

    Without fastmath, its sums keep their order and so give the same bytes on every CPU.
    """
    return _cached(function, nogil=False)


def threaded_kernel(function: F) -> F:
    """A `kernel` that lets other threads run meanwhile."""
    return _cached(function, nogil=True)


def borrowing_kernel(function: F) -> F:
    """A `kernel` that makes no array and returns none, and so need not count references.

    Numba counts them atomically around each helper that has a loop, which can halve the speed.
    """
    return _cached(function, _nrt=False)


def _cached(function: F, **options: bool) -> F:
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if not numba.config.DISABLE_JIT:
        cache = quick_cache if quick_cache.fits(dispatcher) else public_cache
        cache.attach(dispatcher)
    return cast(F, dispatcher)


def inline_kernel(function: F) -> F:
    """A small helper that is compiled into the kernels that call it, and not called from Python."""
    return _inlined(function)


def inline_borrowing_kernel(function: F) -> F:
    """An `inline_kernel` under the terms of `borrowing_kernel`."""
    return _inlined(function, _nrt=False)


def _inlined(function: F, **options: bool) -> F:
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(F, numba.njit(error_model="numpy", **options)(function))


def preload() -> None:
    """Do what the first kernel of any process would: start LLVM and Numba's runtime."""
    _size(np.empty(0))
    # A process that is forked from this one must give its own notice.
    announce_compilation.cache_clear()


@kernel
def _size(values: NDArray[np.float64]) -> int:
    return values.size
