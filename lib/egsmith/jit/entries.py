"""An entry of the cache is one kernel for one signature: its name, its folder and its lock."""

import contextlib
import fcntl
import functools
import hashlib
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType

from egsmith.jit import numba
from egsmith.jit.fingerprint import fingerprint, toolchain
from egsmith.user_cache import user_caches

TRACE_VARIABLE = "EGSMITH_KERNEL_TRACE"

_log = logging.getLogger(__name__)


class Entry:
    """`name` tells apart what may be cached side by side, and `fingerprint` changes with edits."""

    def __init__(self, function: FunctionType, signature: object, target: object = None) -> None:
        self._source = Path(function.__code__.co_filename).absolute()
        self._kernel = f"{function.__module__}:{function.__name__}"
        variant = (signature, target, toolchain(), bool(numba.config.BOUNDSCHECK))
        self.name = f"{self._source.stem}.{function.__name__}-{_short_digest(variant)}"
        self.fingerprint = fingerprint(function, variant)

    def folders(self) -> Iterator[Path]:
        """Where the entry may lie, best first. Those that are read-only can still be read."""
        return cache_folders(self._source.parent)

    def trace(self, file: Path | None) -> None:
        """Tell `egsmith compile` that this entry is in use, and which file keeps it, if any."""
        if listing := os.environ.get(TRACE_VARIABLE):
            with open(listing, "a") as stream:
                stream.write(json.dumps([self._kernel, file and str(file)]) + "\n")

    def seal(self, data: bytes) -> bytes:
        """Stored with `data`. It fits neither damaged data nor that of other code."""
        return hashlib.sha256(self.fingerprint.encode() + data).digest()

    @contextlib.contextmanager
    def locked(self, folder: Path) -> Iterator[None]:
        """Of several jobs that miss an entry, one compiles and the rest wait here."""
        with contextlib.ExitStack() as stack:
            # Some network file systems have no locks; each job then compiles for itself.
            with contextlib.suppress(OSError):
                lock = os.open(folder / f"{self.name}.lock", os.O_RDWR | os.O_CREAT, 0o666)
                stack.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def cache_folders(package: Path) -> Iterator[Path]:
    of_install = f"{package.name}-{_short_digest(str(package))}"
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, of_install)
    else:
        yield package / "__pycache__"
    for cache in user_caches():
        yield cache / "egsmith" / of_install


def read_trace(listing: Path) -> set[tuple[str, str | None]]:
    """Each kernel that processes have used, as `module:name`, with the file of each signature."""
    return {(kernel, file) for kernel, file in map(json.loads, listing.read_text().splitlines())}


@functools.cache
def announce_compilation(*, is_kept: bool) -> None:
    if is_kept:
        _log.info("compiling kernels that are not cached yet; `egsmith compile` does all at once")
    else:
        _log.warning("compiling kernels, with nowhere to keep them; set NUMBA_CACHE_DIR")


def _short_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
