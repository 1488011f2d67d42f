"""Numba's own cache, for releases whose private interfaces `quick_cache` does not know.

It notices edits only to a kernel's own file, and trusts what it reads. So each entry gets a folder
that is named for its fingerprint, and is emptied unless its seal fits. Should Numba cease to call
`compile`, nothing is cached.
"""

import contextlib
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from egsmith.jit import numba
from egsmith.jit.entries import Entry, announce_compilation
from egsmith.user_cache import first_writable

# Numba's cache directory is one setting for all threads.
_SETTING = threading.RLock()


def attach(dispatcher: Any) -> None:
    load_or_compile = dispatcher.compile

    def compile_with_cache(signature: Any) -> Any:
        if signature in dispatcher.signatures:
            return load_or_compile(signature)
        entry = Entry(dispatcher.py_func, signature)
        with _SETTING:
            parent = first_writable(entry.folders())
            if parent is None:
                announce_compilation(is_kept=False)
            else:
                folder = parent / f"{entry.name}-{entry.fingerprint[:32]}"
                # A full disk costs the next process a compilation, but need not stop this one.
                with contextlib.suppress(OSError), entry.locked(parent), _sealed(entry, folder):
                    _cache_in(folder, dispatcher)
                    return load_or_compile(signature)
            entry.trace(None)
            # An earlier signature's folder is still set, and may fail to take this one.
            with contextlib.suppress(OSError):
                return load_or_compile(signature)
            return load_or_compile(signature)

    dispatcher.compile = compile_with_cache


def _cache_in(folder: Path, dispatcher: Any) -> None:
    """What `cache=True` does, but once the kernel's globals are all defined."""
    folder.mkdir(exist_ok=True)
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = usual


@contextlib.contextmanager
def _sealed(entry: Entry, folder: Path) -> Iterator[None]:
    """Empty `folder` unless it is as it was sealed, and seal what is then added."""
    seal = folder / "seal"
    try:
        found = seal.read_bytes()
        is_whole = found == entry.seal(_contents(folder))
    except OSError:
        is_whole = False
    if not is_whole:
        announce_compilation(is_kept=True)
        if folder.exists():
            shutil.rmtree(folder)
    yield
    now = entry.seal(_contents(folder))
    if not is_whole or now != found:
        seal.write_bytes(now)
    entry.trace(seal)


def _contents(folder: Path) -> bytes:
    return b"".join(path.read_bytes() for path in sorted(folder.glob("*/*")))
