"""The cache of compiled kernels, which many processes and users may share.

It takes the place of Numba's own, which notices edits only to a kernel's own file, trusts what it
reads, and loads the compiler even on a hit, which doubles the time to start. No public hook changes
that, so this uses private interfaces of Numba: `tests/jit/test_cache.py` lists them.

An entry is one kernel for one signature, in one sealed file. So a write that fails or is overtaken
leaves only a miss.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

from egsmith.digests import short_digest
from egsmith.jit import compile_kernel, numba
from egsmith.jit.fingerprint import fingerprint, toolchain
from egsmith.jit.signatures import describe, parse
from egsmith.user_cache import first_writable, user_caches

TRACE_VARIABLE = "EGSMITH_KERNEL_TRACE"

_SEAL_BYTES = hashlib.sha256().digest_size

_log = logging.getLogger(__name__)


class KernelCache:
    """A dispatcher calls `load_overload`, and after a miss compiles and calls `save_overload`."""

    may_compile = True

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._lock = contextlib.ExitStack()
        self._missed: dict[Any, tuple[_Entry, Path]] = {}

    def load_overload(self, signature: Any, context: Any) -> Any:
        entry = _Entry(self._function, signature, context)
        for folder in entry.folders():
            if compiled := entry.load(folder):
                return compiled
        if not self.may_compile:
            raise LookupError(signature)
        if writable := first_writable(entry.folders()):
            # A compilation that failed has left its lock held.
            self._lock.close()
            self._lock.enter_context(entry.locked(writable))
            if compiled := entry.load(writable):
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
                entry, folder = self._missed.pop(signature)
                entry.save(folder, compiled)


def load_cached(signatures: Iterable[str]) -> None:
    """Load, before any call, those of these kernels that are imported and need no compiling."""
    # A trace lists only the kernels that are called.
    if TRACE_VARIABLE in os.environ:
        return
    KernelCache.may_compile = False
    for signature in signatures:
        if signature.partition(":")[0] in sys.modules:
            # It may be of an earlier version of its kernel.
            with contextlib.suppress(Exception):
                compile_kernel(*parse(signature))
    KernelCache.may_compile = True


class _Entry:
    """Its name tells apart what may be cached side by side, and its seal changes with edits."""

    def __init__(self, function: FunctionType, signature: Any, context: Any) -> None:
        self._context, self._signature = context, signature
        self._source = Path(function.__code__.co_filename).absolute()
        self._kernel = f"{function.__module__}:{function.__name__}"
        cpu = context.codegen().magic_tuple()
        variant = (signature, cpu, toolchain(), bool(numba.config.BOUNDSCHECK))
        self._name = f"{self._source.stem}.{function.__name__}-{short_digest(variant)}"
        self._fingerprint = fingerprint(function, variant)

    def folders(self) -> Iterator[Path]:
        return cache_folders(self._source.parent)

    def load(self, folder: Path) -> Any:
        """The compiled kernel, or None if the file is missing, damaged or of other code."""
        path = folder / f"{self._name}.nbi"
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        data = stored[_SEAL_BYTES:]
        if stored[:_SEAL_BYTES] != self._seal(data):
            return None
        self.trace(path)
        return _unpacked(data, self._context)

    def save(self, folder: Path, compiled: Any) -> None:
        path = folder / f"{self._name}.nbi"
        data = _packed(compiled)
        try:
            # In a shared folder, the old file may be another user's.
            path.unlink(missing_ok=True)
            path.write_bytes(self._seal(data) + data)
        except OSError as error:
            # A full disk costs the next process a compilation, but need not stop this one.
            _log.debug("%s: cannot be written: %s", path, error.strerror)
            self.trace(None)
        else:
            self.trace(path)

    def trace(self, file: Path | None) -> None:
        """Tell `egsmith compile` that this entry is in use, and which file keeps it, if any."""
        if listing := os.environ.get(TRACE_VARIABLE):
            with open(listing, "a") as stream:
                signature = describe(self._kernel, self._signature)
                stream.write(json.dumps([signature, file and str(file)]) + "\n")

    def locked(self, folder: Path) -> contextlib.AbstractContextManager[object]:
        """Of several jobs that miss an entry, one compiles and the rest wait here."""
        from filelock import FileLock

        # A soft lock could outlive a job that is killed, and stop all later ones.
        lock = FileLock(folder / f"{self._name}.lock", thread_local=False, fallback_to_soft=False)
        try:
            return lock.acquire()
        except OSError:
            # Some network file systems have no locks; each job then compiles for itself.
            return contextlib.nullcontext()

    def _seal(self, data: bytes) -> bytes:
        return hashlib.sha256(self._fingerprint.encode() + data).digest()


def _packed(compiled: Any) -> bytes:
    """Numba's own form, but with LLVM's form of the code set apart, and its symbols listed."""
    from llvmlite.binding import parse_assembly

    (name, kind, (machine_code, bitcode)), *rest = compiled._reduce()
    module = compiled.library._get_module_for_linking()
    named = (*module.functions, *module.global_variables)
    symbols = [each.name for each in named if not each.is_declaration]
    library = name, kind, (machine_code, parse_assembly("").as_bitcode())
    return bytes(numba.core.serialize.dumps((symbols, bitcode, library, *rest)))


def _unpacked(data: bytes, context: Any) -> Any:
    """Parsing LLVM's form is half the work of loading, and only compiling a caller needs it."""
    from llvmlite.binding import parse_bitcode

    symbols, bitcode, *reduced = pickle.loads(data)
    numba.core.runtime.rtsys.initialize(context)
    context.codegen()._engine._defined_symbols.update(symbols)
    compiled = numba.core.compiler.CompileResult._rebuild(context, *reduced)
    compiled.library._get_module_for_linking = functools.cache(lambda: parse_bitcode(bitcode))
    return compiled


def cache_folders(package: Path) -> Iterator[Path]:
    """Where a package's entries may lie, best first. Those that are read-only can still be read."""
    of_install = f"{package.name}-{short_digest(str(package))}"
    # A run's controller looks here too, and has no other use for Numba.
    if named := numba.config.CACHE_DIR if "numba" in sys.modules else os.getenv("NUMBA_CACHE_DIR"):
        yield Path(named, of_install)
    else:
        yield package / "__pycache__"
    for cache in user_caches():
        yield cache / "egsmith" / of_install


def read_trace(listing: Path) -> set[tuple[str, str | None]]:
    """Each signature that processes have used, as `describe` gives it, with its file."""
    return {(used, file) for used, file in map(json.loads, listing.read_text().splitlines())}


@functools.cache
def announce_compilation(*, is_kept: bool) -> None:
    if is_kept:
        _log.info("compiling kernels that are not cached yet; `egsmith compile` does all at once")
    else:
        _log.warning("compiling kernels, with nowhere to keep them; set NUMBA_CACHE_DIR")
