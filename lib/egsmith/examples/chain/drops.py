"""What a command does about the chunks that it had to drop."""

import logging
from collections import Counter

from egsmith.errors import DataError

_log = logging.getLogger(__name__)


def check_drops(kept: int, dropped: Counter[str], max_skipped: float) -> None:
    """Warn of any, by reason. Fail if none is kept, or more than a share are dropped."""
    total = kept + dropped.total()
    reasons = ", ".join(f"{reason}: {count}" for reason, count in sorted(dropped.items()))
    summary = f"{dropped.total()} of {total} examples were dropped ({reasons})"
    if not kept or dropped.total() > max_skipped * total:
        limit = f"more than max-skipped ({max_skipped:g}) allows" if kept else "so none is left"
        raise DataError(f"{summary}, {limit}")
    if dropped:
        _log.warning("%s", summary)
