"""The `kernel` decorator: Numba compilation with a cache that is safe to share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from egsmith.jit import public_cache, quick_cache

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a loop over plain arrays. It checks no bounds: validate before calling it.

    Without fastmath, its sums keep their order and so give the same bytes on every CPU.
    """
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True)(function)
    if not numba.config.DISABLE_JIT:
        cache = quick_cache if quick_cache.fits(dispatcher) else public_cache
        cache.attach(dispatcher)
    return cast(F, dispatcher)


def inline_kernel(function: F) -> F:
    """A small helper that is compiled into the kernels that call it, and not called from Python."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(F, numba.njit(error_model="numpy", **options)(function))
