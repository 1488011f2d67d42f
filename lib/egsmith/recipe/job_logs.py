"""Reading what jobs said in their logs."""

import contextlib
from pathlib import Path

ERROR_MARK = ": error: "
_WARNING_MARK = ": warning: "
_FAULT_MARKS = ("Traceback (most recent call last):", "Fatal Python error")


def logged_warnings(log: Path) -> list[str]:
    return [line for line in _lines(log) if _WARNING_MARK in line]


def logged_errors(log: Path) -> list[str]:
    lines = _lines(log)
    if any(line.startswith(_FAULT_MARKS) for line in lines) and lines[-1] != "KeyboardInterrupt":
        lines.append(f"egsmith {log.stem}{ERROR_MARK}a fault in egsmith; see {log.absolute()}")
    return [line for line in lines if ERROR_MARK in line]


def _lines(log: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return log.read_text(errors="replace").splitlines()
    return []
