"""A cache on Numba's private interfaces. A hit loads no compiler, which halves the time to start.

An entry is one sealed file, so a write that fails or is overtaken leaves only a miss.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import pickle
import pkgutil
from pathlib import Path
from types import FunctionType
from typing import Any

from egsmith.jit import numba
from egsmith.jit.entries import Entry, announce_compilation
from egsmith.user_cache import first_writable

# What this module calls or stands in for, with the parameters that it was written for.
_INTERFACES = {
    "caching:NullCache.load_overload": "self sig target_context",
    "caching:NullCache.save_overload": "self sig cres",
    "codegen:CPUCodeLibrary.has_dynamic_globals.fget": "self",
    "codegen:JITCPUCodegen.magic_tuple": "self",
    "compiler:CompileResult._rebuild": "target_context libdata fndesc env signature objectmode "
    "lifted typeann reload_init referenced_envs",
    "compiler:CompileResult._reduce": "self",
    "cpu:CPUContext.codegen": "self",
    "runtime:rtsys.initialize": "ctx",
    "serialize:dumps": "obj",
}
_SEAL_BYTES = hashlib.sha256().digest_size

_log = logging.getLogger(__name__)


def fits(dispatcher: Any) -> bool:
    """Whether this release of Numba has the interfaces that the cache needs."""
    return _can_stand_in_for(type(getattr(dispatcher, "_cache", None)))  # type: ignore[arg-type]


def attach(dispatcher: Any) -> None:
    dispatcher._cache = _Cache(dispatcher.py_func)


@functools.cache
def _can_stand_in_for(cache: type) -> bool:
    for name, parameters in _INTERFACES.items():
        try:
            found = inspect.signature(pkgutil.resolve_name(f"numba.core.{name}"))
        except (ImportError, AttributeError, TypeError, ValueError):
            return False
        if list(found.parameters) != parameters.split():
            return False
    members = {name for name in dir(cache) if not name.startswith("_")}
    return members == {"cache_path", "disable", "enable", "flush", "load_overload", "save_overload"}


class _Cache:
    """A dispatcher calls `load_overload`, and after a miss compiles and calls `save_overload`."""

    cache_path = None

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._lock = contextlib.ExitStack()
        self._missed: dict[Any, tuple[Entry, Path]] = {}

    def load_overload(self, signature: Any, context: Any) -> Any:
        entry = Entry(self._function, signature, context.codegen().magic_tuple())
        for folder in entry.folders():
            if compiled := _load(entry, folder, context):
                return compiled
        writable = first_writable(entry.folders())
        if writable is not None:
            self._lock.close()
            self._lock.enter_context(entry.locked(writable))
            if compiled := _load(entry, writable, context):
                self._lock.close()
                return compiled
            self._missed[signature] = entry, writable
        else:
            entry.trace(None)
        announce_compilation(is_kept=writable is not None)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with self._lock:
            # Dynamic globals, such as large arrays, are addresses in this process.
            if signature in self._missed and not compiled.library.has_dynamic_globals:
                _save(*self._missed.pop(signature), compiled)

    def flush(self) -> None:
        """Numba calls this to drop entries that may be stale. The seal sees to those."""


def _load(entry: Entry, folder: Path, context: Any) -> Any:
    try:
        stored = _file(entry, folder).read_bytes()
    except OSError:
        return None
    data = stored[_SEAL_BYTES:]
    if stored[:_SEAL_BYTES] != entry.seal(data):
        return None
    try:
        numba.core.runtime.rtsys.initialize(context)
        compiled = numba.core.compiler.CompileResult._rebuild(context, *pickle.loads(data))
    except Exception as error:
        _warn_of_change(error)
        return None
    entry.trace(_file(entry, folder))
    return compiled


def _save(entry: Entry, folder: Path, compiled: Any) -> None:
    path = _file(entry, folder)
    try:
        data = numba.core.serialize.dumps(compiled._reduce())
        # In a shared folder, the old file may be another user's.
        path.unlink(missing_ok=True)
        path.write_bytes(entry.seal(data) + data)
    except OSError as error:
        # A full disk costs the next process a compilation, but need not stop this one.
        _log.debug("%s: cannot be written: %s", path, error.strerror)
        entry.trace(None)
    except Exception as error:
        _warn_of_change(error)
        entry.trace(None)
    else:
        entry.trace(path)


def _warn_of_change(error: Exception) -> None:
    """An interface can keep its parameters and yet change. The kernel is then compiled."""
    _log.warning(
        "the kernel cache does not work with Numba %s: %r", numba.version_info.string, error
    )


def _file(entry: Entry, folder: Path) -> Path:
    return folder / f"{entry.name}.nbi"
