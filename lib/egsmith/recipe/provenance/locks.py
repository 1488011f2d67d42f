"""One run at a time in an output directory, counting the jobs that outlive their controller.

The controller holds one lock, and each job a share of another. A job that is still queued holds
nothing, so each run also has an id, and a job whose run has been succeeded writes nothing.
Where the file system has no locks, the controller holds a folder in their place.
"""

import atexit
import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from egsmith.errors import DataError, OptionError
from egsmith.io.sinks import write_file
from egsmith.shards import layout

RUN_VARIABLE = "EGSMITH_RUN"

_CONTROLLER_LOCK = layout.PROVENANCE / "run.lock"
_JOBS_LOCK = layout.PROVENANCE / "jobs.lock"
_CONTROLLER_MARK = layout.PROVENANCE / "running"
_RUN_ID = layout.PROVENANCE / "run.id"


@contextlib.contextmanager
def taking_over(root: Path) -> Iterator[None]:
    """Hold the directory until this process ends.

    No job writes during the context. If that ends well, this run succeeds all earlier ones.
    """
    (root / layout.PROVENANCE).mkdir(parents=True, exist_ok=True)
    try:
        held = _lock(root / _CONTROLLER_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OptionError(f"{root}: another run is writing there") from None
    if held is None:
        _mark(root)
    try:
        jobs = _lock(root / _JOBS_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OptionError(
            f"{root}: jobs of another run are still writing there; wait for them, or cancel them"
        ) from None
    try:
        yield
        os.environ[RUN_VARIABLE] = os.urandom(8).hex()
        write_file(root / _RUN_ID, os.environ[RUN_VARIABLE])
    finally:
        if jobs is not None:
            os.close(jobs)


def _mark(root: Path) -> None:
    """Making a folder succeeds for only one process, also over NFS. But it outlives a kill."""
    root = root.absolute()
    try:
        (root / _CONTROLLER_MARK).mkdir()
    except FileExistsError:
        raise OptionError(
            f"{root}: another run is writing there, or was killed; its file system has no locks "
            "to tell. Once that run and its jobs have ended, give this command with --unlock"
        ) from None
    atexit.register(unlock, root)


def unlock(root: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        (root / _CONTROLLER_MARK).rmdir()


def lock_for_job(root: Path) -> None:
    """Keep any later run out until this process ends."""
    try:
        _lock(root / _JOBS_LOCK, fcntl.LOCK_SH)
    except BlockingIOError:
        raise DataError(f"{root / _JOBS_LOCK}: the file system refused to lock it") from None
    check_run_is_latest(root)


def check_run_is_latest(root: Path) -> None:
    try:
        if (root / _RUN_ID).read_text() == os.environ.get(RUN_VARIABLE):
            return
        cause = "a later run has started there"
    except OSError as error:
        cause = f"{_RUN_ID} cannot be read ({error.strerror})"
    raise DataError(f"{root}: {cause}, so this run has lost its lock and writes nothing more")


def _lock(path: Path, operation: int) -> int | None:
    """The descriptor that holds the lock, or None where there are no locks."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        os.close(descriptor)
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise BlockingIOError from None
        return None
    return descriptor
