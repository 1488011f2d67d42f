"""The `kernel` decorators: Numba compilation, with a cache that is safe to share.

Defining a kernel does not import Numba. The first call of one does.
"""

import functools
import pkgutil
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

LOADED_AT = time.time()
"""The source of every kernel in this process was read after this time."""

_BUILDING = threading.Lock()


class LazyModule:
    """Stands for a module, which is imported only when a name in it is read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, member: str) -> Any:
        # Tools probe a module's globals for names such as `__wrapped__`.
        if member.startswith("_"):
            raise AttributeError(member)
        return pkgutil.resolve_name(f"{self._name}:{member}")


numba = LazyModule("numba")


def kernel(function: F) -> F:
    """Compile a loop over plain arrays. It checks no bounds: validate before calling it.

    Without fastmath, its sums keep their order and so give the same bytes on every CPU.
    """
    return cast(F, _Deferred(function, _cached))


def threaded_kernel(function: F) -> F:
    """A `kernel` that lets other threads run meanwhile."""
    return cast(F, _Deferred(function, _cached, nogil=True))


def borrowing_kernel(function: F) -> F:
    """A `kernel` that makes no array and returns none, and so need not count references.

    Numba counts them atomically around each helper that has a loop, which can halve the speed.
    """
    return cast(F, _Deferred(function, _cached, _nrt=False))


def inline_kernel(function: F) -> F:
    """A small helper that is compiled into the kernels that call it, and not called from Python."""
    return cast(F, _Deferred(function, _inlined))


def inline_borrowing_kernel(function: F) -> F:
    """An `inline_kernel` under the terms of `borrowing_kernel`."""
    return cast(F, _Deferred(function, _inlined, _nrt=False))


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Numba's `intrinsic`: `definition` gives a signature, and a function that emits LLVM code."""
    return _Deferred(definition, _intrinsic)


class _Deferred:
    """Stands for the Numba object `build(function, **options)`, which is made on first use."""

    # As a slot, `__call__` can be the Numba object itself, so that a call runs no Python code.
    __slots__ = ("__call__", "__dict__")

    def __init__(self, function: Any, build: Callable[..., Any], **options: bool) -> None:
        functools.update_wrapper(self, function)
        self._build = functools.partial(build, function, **options)
        self._built: Any = None
        self.__call__ = lambda *arguments, **keywords: self._target()(*arguments, **keywords)

    def _target(self) -> Any:
        with _BUILDING:
            if self._built is None:
                self.__call__ = self._built = self._build()
        return self._built

    @property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it compiles a kernel that calls this one."""
        target = self._target()
        return typing_context().resolve_value_type(target)


def typing_context() -> Any:
    """Numba's, once it has taken in what was registered during the present compilation."""
    context = numba.core.registry.cpu_target.typing_context
    context.refresh()
    return context


def _cached(function: Any, **options: bool) -> Any:
    from egsmith.jit import public_cache, quick_cache

    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if not numba.config.DISABLE_JIT:
        cache = quick_cache if quick_cache.fits(dispatcher) else public_cache
        cache.attach(dispatcher)
    return dispatcher


def _inlined(function: Any, **options: bool) -> Any:
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(error_model="numpy", **options)(function)


def _intrinsic(definition: Any) -> Any:
    return numba.extending.intrinsic(definition)


def preload() -> None:
    """Do what the first kernel of any process would: import Numba, and start it and LLVM."""
    import numpy as np

    from egsmith.jit.entries import announce_compilation

    _size(np.empty(0))
    # A process that is forked from this one must give its own notice.
    announce_compilation.cache_clear()


@kernel
def _size(values: Any) -> int:
    return len(values)
