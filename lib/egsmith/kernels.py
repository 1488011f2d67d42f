"""The `kernel` decorator: Numba compilation with a cache that is safe to share."""

import contextlib
import fcntl
import functools
import hashlib
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])

_log = logging.getLogger(__name__)


def kernel(function: F) -> F:
    """Compile a loop over plain arrays. It checks no bounds: validate before calling it.

    Without fastmath, its sums keep their order and so give the same bytes on every CPU.
    """
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True)(function)
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = _SharedCache(function)
    return cast(F, dispatcher)


def inline_kernel(function: F) -> F:
    """A small helper that is compiled into the kernels that call it, and not called from Python."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(F, numba.njit(error_model="numpy", **options)(function))


class _SharedCache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, with three changes.

    It notices edits to the modules whose kernels a kernel calls, not only to its own. Of several
    jobs that miss a kernel, one compiles and the rest wait for it. And a hit does not load the
    compiler, which halves the time to start.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._lock: int | None = None

    def load_overload(self, signature: Any, context: Any) -> Any:
        sources = _source_digest(self._py_func.__module__)
        self._cache_file._source_stamp = (sources, bool(numba.config.BOUNDSCHECK))
        rtsys.initialize(context)
        compiled = self._load_overload(signature, context)
        if compiled is None:
            self._acquire()
            compiled = self._load_overload(signature, context)
            if compiled is None:
                _announce_compilation()
            else:
                self._release()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A full disk costs the next process a compilation, but need not stop this one.
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)
        self._release()

    def _acquire(self) -> None:
        self._release()
        # Some network file systems have no locks; each job then compiles for itself.
        with contextlib.suppress(OSError):
            path = Path(self.cache_path, f"{self._impl.filename_base}.lock")
            self._lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def _release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


@functools.cache
def _announce_compilation() -> None:
    _log.info("compiling kernels for this machine; this happens once and takes up to a minute")


@functools.cache
def _source_digest(module_name: str) -> str:
    """A digest of a module and of each module whose kernels it can reach."""
    modules = {module_name}
    pending = [module_name]
    while pending:
        for value in list(vars(sys.modules[pending.pop()]).values()):
            name = _kernel_module(value)
            if name is not None and name not in modules:
                modules.add(name)
                pending.append(name)
    digest = hashlib.sha256()
    for name in sorted(modules):
        digest.update(Path(sys.modules[name].__file__ or "").read_bytes())
    return digest.hexdigest()


def _kernel_module(value: object) -> str | None:
    if isinstance(value, ModuleType):
        return value.__name__ if value.__name__.startswith("egsmith.") else None
    if isinstance(value, numba.core.dispatcher.Dispatcher):
        return str(value.py_func.__module__)
    if isinstance(value, numba.core.extending._Intrinsic):
        return str(value._defn.__module__)
    return None
