"""Inspecting a file: what it is, and a summary of it or one of its values."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from egsmith.errors import DataError, OptionError, located
from egsmith.inspection import foreign, graphs, models, scripts
from egsmith.inspection.recognition import find_format, recognise_value
from egsmith.inspection.statistics import Summary, TableStatistics
from egsmith.inspection.tables import ForeignValueError, Record, UnknownTable
from egsmith.inspection.value_types import ValueType
from egsmith.inspection.views import Scoring
from egsmith.io.codec import select_range
from egsmith.io.contents import HEAD_BYTES, name_first_value
from egsmith.io.formats import Format
from egsmith.io.offsets import check_offset
from egsmith.io.reader import Reader
from egsmith.io.specifiers import (
    Specifier,
    is_specifier,
    parse_specifier,
    split_offset,
    split_range,
)
from egsmith.io.tables import ArchiveCursor
from egsmith.lattice.options import PosteriorOptions
from egsmith.report.canvas import Canvas
from egsmith.report.timeline import draw_tracks
from egsmith.report.wording import counted

_KEYLESS = re.compile(rb"\0B|\s*\[\s|\xd6\xfd\xb2\x7e|\s*rows=|\s*<\w+Example> ")
_KEY = re.compile(rb"\s*[^\0- \x7f]+[ \t\r\n]")
_BINARY_KEY = re.compile(rb"[^\0- \x7f]+ \0B")


@dataclass(frozen=True)
class Inspection:
    """`drawing` is of the one value that was asked for, if it has anything to draw."""

    summary: Summary
    drawing: Canvas | None = None


def inspect_file(
    name: str,
    formats: Sequence[Format] = (),
    *,
    key: str | None = None,
    first: bool = False,
    model: str | None = None,
    options: PosteriorOptions | None = None,
) -> Inspection:
    """Summarise a file or table specifier, or show the value under `key`, or the `first` one.

    Examples are read only if they have one of `formats`. Commands inside a script file run only
    if `name` is an `scp:` specifier. `model` and `options` reach the value's view, as `Scoring`.
    """
    # A file's name can be as hostile as its content, so one that exists is never a command.
    is_table = is_specifier(name) and not os.path.lexists(name)
    specifier = parse_specifier(name) if is_table else Specifier(archive=name)
    target = specifier.script or specifier.archive or ""
    selection = None
    if not is_table and not os.path.lexists(target):
        target, selection = split_range(target)
    if os.path.isdir(target):
        raise DataError(f"{target}: is a directory{_hint(Path(target))}")
    source = Path(target) if os.path.lexists(target) else target
    path = Path(split_offset(target)[0]) if isinstance(source, str) else source
    scoring = Scoring(
        options or PosteriorOptions(), model, path.parent if os.path.isfile(path) else None
    )
    table = UnknownTable(formats)
    with ArchiveCursor(source, table.codec, permissive=specifier.permissive) as cursor:
        request = _Request(
            table=table,
            cursor=cursor,
            specifier=specifier,
            path=path,
            selection=selection,
            key=key,
            first=first,
            scoring=scoring,
        )
        with located(cursor.source.name):
            found = request.answer()
    return Inspection({"file": name} | found.summary, found.drawing)


@dataclass(frozen=True, kw_only=True)
class _Request:
    table: UnknownTable
    cursor: ArchiveCursor[Any]
    specifier: Specifier
    path: Path
    selection: str | None
    """The range that followed the file's name."""
    key: str | None
    first: bool
    scoring: Scoring

    def answer(self) -> Inspection:
        reader = self.cursor.reader
        table = self.table
        head = reader.peek(HEAD_BYTES)
        if not head.strip():
            raise DataError("has only white space" if head else "is empty")
        if self.selection is not None:
            return self._keyless(head)
        if self.specifier.script is None:
            if models.is_model(head):
                self._refuse_key("a model")
                return Inspection(models.summarise_model(reader) | _read_rest(reader))
            if models.is_tree(head):
                self._refuse_key("a decision tree")
                return Inspection(models.summarise_tree(reader) | _read_rest(reader))
            if graphs.is_fst(head):
                return self._graph(head)
            is_inside = self.cursor.source.start and not self._is_archive(head)
            if _KEYLESS.match(head) or find_format(head, table.formats) or is_inside:
                return self._keyless(head)
            is_foreign = foreign.known_format(head) and not _BINARY_KEY.match(head)
            if is_foreign or not _KEY.match(head):
                raise _unread(foreign.guess(head))
            if not scripts.is_script(head):
                return self._table("archive", table.archive_records(self.cursor, self.key), head)
        script = self.path if os.path.isfile(self.path) else None
        trusted = self.specifier.script is not None
        records = table.script_records(
            reader, script, self.key, trusted=trusted, permissive=self.specifier.permissive
        )
        return self._table("script file", records, head)

    def _is_archive(self, head: bytes) -> bool:
        """Whether a key comes first, and then a value that we read or know of."""
        key = _KEY.match(head)
        has_example = key and find_format(head[key.end() :], self.table.formats)
        return bool(has_example or name_first_value(self.cursor.reader.peek))

    def _graph(self, head: bytes) -> Inspection:
        if other := graphs.name_other_fst(head):
            raise _unread(other)
        self._refuse_key("a graph")
        reader = self.cursor.reader
        return Inspection(graphs.summarise_graph(reader) | _read_rest(reader))

    def _keyless(self, head: bytes) -> Inspection:
        reader = self.cursor.reader
        if self.cursor.source.start:
            check_offset(reader)
        value_type = recognise_value(reader, self.table.formats)
        if not isinstance(value_type, ValueType):
            if self.selection is not None and self._is_archive(head):
                raise DataError("is an archive, so a range needs one value, as FILE:OFFSET[RANGE]")
            raise _unread(value_type or foreign.guess(head))
        self._refuse_key(f"one {value_type.name}")
        with located(f"seems to be one {value_type.name}, but is damaged"):
            value = self.table.codec.read_from(reader)
            rest = _read_rest(reader)
        if self.selection is not None:
            value = select_range(value, value_type.codec, self.selection)
        summary = {"kind": value_type.name, "binary": self.table.binary}
        return self._one(self.path.name, value, summary | rest)

    def _table(self, form: str, records: Iterator[Record], head: bytes) -> Inspection:
        table = self.table
        is_one = self.key is not None or self.first
        article = "an archive" if form == "archive" else "a script file"
        try:
            record = table.find(records, self.key) if is_one else None
            figures = {} if is_one else table.summarise(records)
        except ForeignValueError as error:
            if form == "archive" and not error.name:
                raise _unread(foreign.guess(head)) from None
            raise _unread(f"{article} whose first value is {error.guess}") from None
        except DataError as error:
            what = f"{article} of {table.value_type.plural}" if table.value_type else article
            fault = "is damaged" if form == "archive" else "cannot be read"
            sound = f" after {counted(table.stats.count, 'record')}" if table.stats.count else ""
            cause = str(error).removeprefix(f"{self.cursor.source.name}: ")
            raise DataError(f"seems to be {what}, but {fault}{sound}: {cause}") from None
        if table.commands:
            return self._commands(is_one)
        if self.key is not None and record is None:
            raise DataError(f"has no key {self.key}")
        if table.value_type is None or (is_one and record is None):
            raise DataError("has no value that can be read")
        summary: Summary = {"kind": table.value_type.plural, "table": form, "binary": table.binary}
        summary |= {"paths_start_in": str(table.root)} if table.root else {}
        if record is None:
            return Inspection(summary | figures)
        return self._one(*record, summary | {"kind": table.value_type.name, "key": record[0]})

    def _commands(self, is_one: bool) -> Inspection:
        table = self.table
        note = f"to run its commands and read it, inspect scp:{self.specifier.archive}"
        if is_one:
            raise DataError(f"is a script file that names commands, and none was run; {note}")
        counts = {"count": table.stats.count, "commands": table.commands}
        return Inspection({"kind": "script file", **counts, "note": f"no command was run; {note}"})

    def _one(self, key: str, value: Any, summary: Summary) -> Inspection:
        value_type = self.table.value_type
        assert value_type is not None
        stats = TableStatistics()
        with located(f"seems to hold {value_type.plural}, but one is damaged"):
            self.table.measure(stats, key, value)
        for name, figure in value_type.summarise(stats).items():
            is_spread = isinstance(figure, dict) and "mean" in figure
            if name not in ("length", "structures") and not name.startswith("labels"):
                summary[name] = figure["min"] if is_spread else figure
        for name in summary.keys() & {"storage", "form", "unusable"}:
            summary[name] = ", ".join(summary[name])
        with located(f"key {key}"):
            view = value_type.view(value, self.scoring)
        drawing = draw_tracks(key, view.tracks, axis=view.axis) if view.tracks else None
        return Inspection(summary | view.content, drawing)

    def _refuse_key(self, what: str) -> None:
        if self.key is not None:
            raise OptionError(f"is {what}, so it has no keys")


def _unread(seems: str) -> DataError:
    return DataError(f"seems to be {seems}, which inspect does not read")


def _read_rest(reader: Reader) -> Summary:
    """A note on anything after a file's one object. At an offset, more is to be expected."""
    source = reader.source
    if source is None or source.start or not reader.skip_space():
        return {}
    start = reader.describe_next()
    source.drain()
    return {"note": f"more data follow and are not read, starting with {start}"}


def _hint(folder: Path) -> str:
    patterns = ("*.ark", "*.gz", "*.mdl", "*.scp")
    inside = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return next((f"; name a file in it, such as {path}" for path in inside), "")
