"""Reading an experiment's tables, in order or by key, and checking each value."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from egsmith.errors import DataError, located, raise_fault
from egsmith.experiment.files import TablePart
from egsmith.experiment.tables import Shape, Table
from egsmith.io.codec import Codec, as_stored
from egsmith.io.random_access import RandomAccessTable
from egsmith.io.reader import MAX_TOKEN_BYTES, too_long
from egsmith.io.tables import read_archive, read_entries
from egsmith.io.text import decode_text, encode_text, read_lines, read_pairs

T = TypeVar("T")
Entry = tuple[str, bytes, Shape]
"""A key, its value in Kaldi's binary form, and the value's rows (or frames) and columns."""


def read_part(
    root: Path,
    table: Table,
    part: TablePart,
    share: tuple[int, int] = (1, 1),
    on_fault: Callable[[DataError], None] = raise_fault,
) -> Iterator[Entry]:
    """The checked entries of one file of a table, or of share k of n of a script file.

    If `on_fault` returns, reading goes on wherever it can.
    """
    codec = as_stored(table.kind.codec)
    if table.kind.is_text:
        records = _lines(root, codec, part, on_fault)
    else:
        records = _records(root, codec, part, share, on_fault)
    for key, (value, data) in records:
        try:
            shape = table.kind.measure(value)
        except DataError as error:
            error.locate(f"{part.name}: {codec.item} {key}")
            on_fault(error)
        else:
            yield key, data, shape


class Found(NamedTuple):
    """A checked value in Kaldi's binary form, and the file that has it."""

    source: str
    data: bytes
    shape: Shape


class CheckedTable(contextlib.ExitStack[None]):
    """A table's files, read in place and by key, with the checks of ingestion. It is a context."""

    def __init__(self, root: Path, table: Table, parts: list[TablePart]) -> None:
        super().__init__()
        self._table = table
        codec = as_stored(table.kind.codec)
        with contextlib.ExitStack() as opened:
            self._parts = {
                part.name: opened.enter_context(
                    RandomAccessTable(part.specifier, codec, root=root, relocate=part.relocate)
                )
                for part in parts
            }
            self.push(opened.pop_all())

    def listed(self) -> list[str]:
        return [key for part in self._parts.values() for key in part.listed()]

    def require(self, key: str, whose: str) -> Found:
        """`whose` names the key's utterance or speaker, for the error if it has no value."""
        if found := self._find(key):
            return found
        files = next(iter(self._parts)) + (" and the rest" if len(self._parts) > 1 else "")
        raise DataError(f"{files}: no {self._table.noun} for {whose}")

    def _find(self, key: str) -> Found | None:
        hits = [(name, hit) for name, part in self._parts.items() if (hit := part.get(key))]
        if not hits:
            return None
        name, (value, data) = hits[0]
        if len(hits) > 1:
            raise DataError(f"{name}: the key {key} appears in {hits[1][0]} too")
        with located(f"{name}: {key}"):
            return Found(name, data, self._table.kind.measure(value))


def _lines(
    root: Path, codec: Codec[T], part: TablePart, on_fault: Callable[[DataError], None]
) -> Iterator[tuple[str, T]]:
    """Like an archive, the file is read whole by one job."""
    try:
        for number, line in read_lines(part.location, root):
            # A no-break space ends the key too.
            key, *rest = decode_text(line).split(None, 1) or [""]
            with located(f"{part.name}: line {number}"):
                if len(key) > MAX_TOKEN_BYTES:
                    raise too_long("its key", MAX_TOKEN_BYTES)
                value = codec.decode(encode_text("".join([*rest, "\n"])))
            if key:
                yield key, value
    except DataError as error:
        on_fault(error)


def _records(
    root: Path,
    codec: Codec[T],
    part: TablePart,
    share: tuple[int, int],
    on_fault: Callable[[DataError], None],
) -> Iterator[tuple[str, T]]:
    if not part.is_script:
        try:
            yield from read_archive(part.location, codec, root, permissive=part.permissive)
        except DataError as error:
            on_fault(error)
        return
    lines = read_pairs(part.location, root)
    if share[1] > 1:
        count = sum(1 for _ in read_lines(part.location, root))
        lines = itertools.islice(lines, *(count * k // share[1] for k in (share[0] - 1, share[0])))
    while True:
        try:
            yield from read_entries(
                lines, codec, part.name, root, permissive=part.permissive, relocate=part.relocate
            )
            return
        except DataError as error:
            on_fault(error)
