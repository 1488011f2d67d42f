"""Progress of long work: bars on a terminal, plain lines in a log."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

news = logging.getLogger("egsmith.news")
"""What a job of the recipe says here goes to the run's console as well as to its log."""

ERASE = "\r\x1b[J"
"""Takes what `draw` drew off the terminal, so that a lasting line can be written in its place."""

_log = logging.getLogger(__name__)
_STDERR = 2
_SECONDS_BEFORE_BAR = 2.0
_SECONDS_BETWEEN_LINES = 30.0
_USUAL_SIZE = os.terminal_size((80, 24))


def tracked(items: Iterable[T], unit: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, reporting how many `unit` (a plural noun) are done."""
    if not _log.isEnabledFor(logging.INFO):
        yield from items
    elif sys.stderr.isatty():
        from tqdm import tqdm

        yield from tqdm(items, total=total, unit=f" {unit}", delay=_SECONDS_BEFORE_BAR, leave=False)
    else:
        due = time.monotonic() + _SECONDS_BETWEEN_LINES
        for done, item in enumerate(items, 1):
            yield item
            if time.monotonic() >= due:
                _log.info("%d%s %s done", done, "" if total is None else f" of {total}", unit)
                due = time.monotonic() + _SECONDS_BETWEEN_LINES


def within(seconds: float, items: Iterable[T], at_least: int = 1) -> Iterator[T]:
    """Yield the first `at_least` items, and then more until the work on them has taken so long.

    The clock starts after the first, which may wait for an import or a compilation.
    """
    deadline = None
    for done, item in enumerate(items, 1):
        yield item
        deadline = deadline or time.monotonic() + seconds
        if done >= at_least and time.monotonic() > deadline:
            return


def can_redraw(descriptor: int = _STDERR) -> bool:
    """Whether this is a terminal that can move its cursor."""
    return os.isatty(descriptor) and os.environ.get("TERM", "dumb") not in ("dumb", "unknown", "")


def is_in_background() -> bool:
    """Whether a shell has the terminal, whose prompt a drawing would wipe out."""
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(_STDERR) != os.getpgrp()
    return False


def room_to_draw() -> os.terminal_size:
    """Without the terminal's last column and line, where writing would wrap or scroll."""
    size = _USUAL_SIZE
    with contextlib.suppress(OSError):
        size = os.get_terminal_size(_STDERR)
    # A terminal that does not know its size gives 0.
    given = (known or usual for known, usual in zip(size, _USUAL_SIZE, strict=True))
    return os.terminal_size([max(each - 1, 1) for each in given])


def draw(lines: Sequence[str]) -> None:
    """Show lines that fit `room_to_draw`, in the place of those that were drawn before.

    The cursor goes back to their start in the same write. So another process that shares the
    terminal can write `ERASE` and a line of its own at any time, with no lock.
    """
    back = f"\x1b[{len(lines) - 1}A" if len(lines) > 1 else ""
    write(ERASE + "\n".join(lines) + back + "\r")


def write(text: str) -> None:
    """To the console. Work goes on if that has been closed."""
    with contextlib.suppress(OSError):
        sys.stderr.write(text)
        sys.stderr.flush()
