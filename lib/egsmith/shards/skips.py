"""The account of utterances that were not used."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.io.sinks import write_file
from egsmith.io.text import decode_text
from egsmith.shards import layout

_HEADER = ("product", "utterance", "reason", "detail")
# The quotes tell a file with escapes from one without, where a `"` or `'` is part of an id.
_ESCAPED_START = '"product"'
_FORMULA = re.compile(r"'*[-+=@]")
_NUMBER_OR_DATE = re.compile(r"[\d.,]+([eE][-+]?\d+|%)?|\d+[-/:]\d\d?([-/:]\d\d?|/\d{4})?")


class Skip(NamedTuple):
    utterance: str
    reason: str
    detail: str


def write_skips(path: Path, skips: Mapping[str, Iterable[Skip]]) -> None:
    """Write the skips of each product as tab-separated text, for spreadsheets and `csv`."""
    rows = [_HEADER, *((product, *skip) for product, listed in skips.items() for skip in listed)]
    plain = str.maketrans("\t\r\n", "   ")
    cells = [[field.translate(plain) for field in row] for row in rows]
    escaped = [list(map(_escaped, row)) for row in cells]
    if escaped != cells:
        escaped[0][0] = _ESCAPED_START
    write_file(path, "".join("\t".join(row) + "\n" for row in escaped))


def read_skips(path: Path) -> list[Skip]:
    header, *lines = decode_text(path.read_bytes()).removesuffix("\n").split("\n")
    if not header.startswith(_ESCAPED_START):
        return [Skip(*line.split("\t")[1:]) for line in lines]
    return [Skip(*map(_unescaped, row[1:])) for row in csv.reader(lines, csv.excel_tab)]


def _escaped(cell: str) -> str:
    """A spreadsheet runs a formula even in quotes. `csv.writer` cannot quote chosen cells."""
    if _FORMULA.match(cell):
        cell = f"'{cell}"
    if '"' in cell or _NUMBER_OR_DATE.fullmatch(cell):
        cell = '"' + cell.replace('"', '""') + '"'
    return cell


def _unescaped(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def count_reasons(skips: Iterable[Skip]) -> dict[str, int]:
    """The commonest reason first."""
    return dict(Counter(skip.reason for skip in skips).most_common())


def by_reason(skips: Sequence[Skip]) -> Iterator[tuple[str, int, str]]:
    """Each reason, the commonest first, with its count and the detail of its first skip."""
    for reason, count in count_reasons(skips).items():
        yield reason, count, next(skip.detail for skip in skips if skip.reason == reason)


@contextlib.contextmanager
def listing_skips(product: str, skips: Iterable[Skip]) -> Iterator[None]:
    """If a check in this context stops the run, the user finds the skips in `skipped.tsv`."""
    try:
        yield
    except DataError as error:
        write_skips(layout.SKIPPED, {product: skips})
        raise DataError(f"{error}; see {layout.SKIPPED.absolute()}") from None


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
