"""What commands and recipe steps share as processes: logging, signals and one-line errors."""

import contextlib
import functools
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from egsmith.errors import EgsmithError

BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")
_STOPS: dict[int, str] = {
    signal.SIGINT: "interrupted by Ctrl-C",
    signal.SIGTERM: "stopped by SIGTERM, as from `kill`, `scancel` or a time limit",
}
_LONGEST_LINE = 2000
_received: list[int] = []

unfinished_files: set[Path] = set()
"""Removed if the program fails, since a signal may come before any context holds a new file."""


class _Formatter(logging.Formatter):
    def __init__(self, name: str, capital_levels: bool) -> None:
        super().__init__()
        self._name = name
        self._spell = str.upper if capital_levels else str.lower

    def format(self, record: logging.LogRecord) -> str:
        level = f"{self._spell(record.levelname)}: " if record.levelno >= logging.WARNING else ""
        return f"{self._name}: {level}{record.getMessage()}"


def run_as_program(
    name: str, work: Callable[[], object], *, capital_levels: bool = False
) -> NoReturn:
    """Run `work` and exit. A fault that the user can put right is one line and status 1."""
    # Networks run on one BLAS thread, and starting more only costs time.
    for variable in BLAS_THREAD_VARIABLES:
        os.environ.setdefault(variable, "1")
    # Importing Numba makes many objects and little garbage.
    gc.set_threshold(200_000)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(name, capital_levels))
    log = logging.getLogger("egsmith")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    _unwind_on_signals()
    try:
        work()
    except BaseException as error:
        for path in unfinished_files:
            with contextlib.suppress(OSError):
                path.unlink()
        # Code that a signal cuts short may turn the exit into any other exception.
        if was_stopped():
            log.error("%s", _STOPS[_received[0]])
            sys.exit(128 + _received[0])
        if not isinstance(error, EgsmithError | OSError | MemoryError):
            raise
        log.error("%s", one_line(error))
        sys.exit(1)
    finally:
        # The collection at exit would take as long as a short command.
        gc.freeze()
    sys.exit(0)


def was_stopped() -> bool:
    """Whether a signal is ending this program, which will then say so."""
    return bool(_received)


def _unwind_on_signals() -> None:
    """Unwinding removes half-written files."""

    def stop(number: int, _: object) -> None:
        _received.append(number)
        sys.exit(128 + number)

    for number in _STOPS:
        # A shell's background job is meant to outlive Ctrl-C.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)


@functools.cache
def keep_freed_memory() -> None:
    """For loops over buffers of megabytes, which glibc would return and fault in again each time.

    Once it has freed a block of under 32 MiB, it keeps twice that size for later use.
    """
    bytes(30 << 20)


def one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory {error}".strip()
    line, half = " ".join(str(error).splitlines()), _LONGEST_LINE // 2
    # A message may quote a path or a value of any length.
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]}...{line[-half:]}"
