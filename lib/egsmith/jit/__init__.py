"""The `kernel` decorators: Numba compilation, with a cache that is safe to share.

Defining a kernel does not import Numba. The first call of one does.
"""

import functools
import pkgutil
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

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
    is_preloaded = False

    def __init__(self, function: Any, build: Callable[..., Any], **options: bool) -> None:
        functools.update_wrapper(self, function)
        self._build = functools.partial(build, function, **options)
        self._built: Any = None
        self.__call__ = lambda *arguments, **keywords: self._target()(*arguments, **keywords)
        if self.is_preloaded:
            self._target()

    def _target(self) -> Any:
        with _BUILDING:
            if self._built is None:
                self.__call__ = self._built = self._build()
        return self._built

    @property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it compiles a kernel that calls this one."""
        # Making the target may register it, so that must come first.
        target = self._target()
        return typing_context().resolve_value_type(target)


def typing_context() -> Any:
    """Numba's, once it has taken in what was registered during the present compilation."""
    context = numba.core.registry.cpu_target.typing_context
    context.refresh()
    return context


def _cached(function: Any, **options: bool) -> Any:
    from egsmith.jit.cache import KernelCache

    dispatcher = _dispatcher(function, **options)
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = KernelCache(function)
    return dispatcher


def _inlined(function: Any, **options: bool) -> Any:
    from egsmith.jit.compiler import ignore_constants

    dispatcher = _dispatcher(function, no_cpython_wrapper=True, forceinline=True, **options)
    if not numba.config.DISABLE_JIT:
        ignore_constants(dispatcher)
    return dispatcher


def _dispatcher(function: Any, **options: bool) -> Any:
    from egsmith.jit.compiler import KernelCompiler

    options["no_cfunc_wrapper"] = True
    return numba.njit(error_model="numpy", pipeline_class=KernelCompiler, **options)(function)


def _intrinsic(definition: Any) -> Any:
    return numba.extending.intrinsic(definition)


def compile_kernel(function: Any, types: tuple[Any, ...]) -> None:
    """Compile a kernel for arguments of these Numba types, or load it, without calling it."""
    function._target().compile(types)


def preload() -> None:
    """Do once, before forking, what each process would do: import Numba, and start it and LLVM.

    From then on, a kernel is handed to Numba as soon as it is defined.
    """
    from egsmith.jit.cache import announce_compilation

    _size(np.empty(0))
    _Deferred.is_preloaded = True
    # A process that is forked from this one must give its own notice.
    announce_compilation.cache_clear()


@kernel
def _size(values: NDArray[np.float64]) -> int:
    return values.size
