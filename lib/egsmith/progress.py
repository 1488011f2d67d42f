"""Progress of long work: a bar on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

news = logging.getLogger("egsmith.news")
"""What a job of the recipe says here goes to the run's console as well as to its log."""

_log = logging.getLogger(__name__)
_SECONDS_BEFORE_BAR = 2.0
_SECONDS_BETWEEN_LINES = 30.0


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
