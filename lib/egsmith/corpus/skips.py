"""The account of utterances that were not used."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.io.sinks import write_file
from egsmith.io.text import decode_text

_HEADER = ("product", "utterance", "reason", "detail")


class Skip(NamedTuple):
    utterance: str
    reason: str
    detail: str


def write_skips(path: Path, skips: Mapping[str, Iterable[Skip]]) -> None:
    """Write the skips of each product as tab-separated text."""
    rows = [_HEADER, *((product, *skip) for product, listed in skips.items() for skip in listed)]
    plain = str.maketrans("\t\r\n", "   ")
    write_file(path, "".join("\t".join(f.translate(plain) for f in row) + "\n" for row in rows))


def read_skips(path: Path) -> list[Skip]:
    lines = decode_text(path.read_bytes()).split("\n")[1:-1]
    return [Skip(*line.split("\t")[1:]) for line in lines]


def count_reasons(skips: Iterable[Skip]) -> dict[str, int]:
    """The commonest reason first."""
    return dict(Counter(skip.reason for skip in skips).most_common())


def check_skips(skips: Sequence[Skip], used: int, max_skipped: float) -> None:
    """Refuse to go on with nothing, or with more than a fraction of the corpus skipped."""
    total = len(skips) + used
    if used and len(skips) / total <= max_skipped:
        return
    reasons = count_reasons(skips)
    commonest = next(skip for skip in skips if skip.reason == next(iter(reasons)))
    limit = f"more than max-skipped ({100 * max_skipped:g}%) allows" if used else "so none is left"
    raise DataError(
        f"{commonest.detail}; {len(skips)} of {total} utterances are skipped "
        f"({', '.join(f'{reason}: {count}' for reason, count in reasons.items())}), {limit}"
    )
