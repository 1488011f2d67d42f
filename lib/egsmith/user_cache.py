"""Where a user's caches go, even if the user has no home to write in."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path


def user_caches(*spares: Path) -> Iterator[Path]:
    """The usual cache directory, any `spares`, and a private one among the temporary files."""
    # Most processes find their kernels beside the package, and never get here.
    import platformdirs

    # It raises if there is neither a home nor XDG_CACHE_HOME.
    with contextlib.suppress(RuntimeError):
        yield platformdirs.user_cache_path()
    yield from spares
    with contextlib.suppress(OSError):
        private = Path(tempfile.gettempdir(), f"egsmith-cache-{os.getuid()}")
        private.mkdir(mode=0o700, exist_ok=True)
        status = private.lstat()
        # Cached code is run, so nobody else may have put it there.
        is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
        if is_ours and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            yield private


def first_writable(folders: Iterable[Path]) -> Path | None:
    """The first of `folders` that takes a new file. It is made if need be."""
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def ensure_user_cache(*spares: Path) -> None:
    """Let Snakemake start, which it does not without a cache directory that it can write.

    Jobs inherit the choice, so a run on a cluster needs a spare that all nodes see.
    """
    if folder := first_writable(user_caches(*spares)):
        os.environ["XDG_CACHE_HOME"] = str(folder)
