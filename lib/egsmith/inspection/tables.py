"""One pass over an archive or script file, whose first value tells what the others are."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from egsmith.errors import DataError, located
from egsmith.inspection import foreign, scripts
from egsmith.inspection.recognition import recognise_value
from egsmith.inspection.statistics import Summary, TableStatistics
from egsmith.inspection.value_types import ValueType
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import Codec, select_range
from egsmith.io.contents import HEAD_BYTES, Content
from egsmith.io.formats import Format
from egsmith.io.reader import Reader
from egsmith.io.tables import ArchiveCursor, read_entries
from egsmith.io.text import encode_text
from egsmith.io.writer import Writer
from egsmith.progress import tracked

Record = tuple[str, Any]


class ForeignValueError(DataError):
    """The first value is of no type that we read. `name` is None if there is only a `guess`."""

    def __init__(self, head: bytes, content: Content | None) -> None:
        self.name = content or foreign.identify(head)
        self.guess = self.name or foreign.guess(head)
        super().__init__(f"seems to be {self.guess}")


class UnknownTable:
    """`value_type` is known once `codec` has met a value."""

    def __init__(self, formats: Sequence[Format]) -> None:
        self.formats = formats
        self.value_type: ValueType | None = None
        self.binary = True
        self.stats = TableStatistics()
        self.codec = Codec(self._read, self._write, marked=False, select=self._select, item="key")
        self.commands = 0
        """The entries of a script file that were left unread for naming a command."""
        self.root: Path | None = None

    def _read(self, reader: Reader) -> Any:
        if self.value_type is not None:
            return self.value_type.codec.read_from(reader)
        value_type = recognise_value(reader, self.formats)
        if not isinstance(value_type, ValueType):
            raise ForeignValueError(reader.peek(HEAD_BYTES), value_type)
        self.value_type = value_type
        value = self.value_type.codec.read_from(reader)
        self.binary = reader.binary
        return value

    def _write(self, writer: Writer, value: Any) -> None:
        assert self.value_type is not None
        writer.raw(self.value_type.codec.encode(value))

    def _select(self, value: Any, selection: str) -> Any:
        assert self.value_type is not None
        return select_range(value, self.value_type.codec, selection)

    def archive_records(self, cursor: ArchiveCursor[Any], key: str | None) -> Iterator[Record]:
        """The records, less those that can be passed over or measured a block at a time."""
        reader = cursor.reader
        while (record := cursor.next()) is not None:
            yield record
            value_type = self.value_type
            assert value_type is not None
            if value_type.codec.scan is None or not (key or value_type.measure_block):
                continue
            bounds = value_type.codec.scan(reader.buffer, reader.position)
            start, end = int(bounds[0]), int(bounds[-1])
            if key and (at := reader.buffer.find(encode_text(key) + b" \0B", start, end)) >= 0:
                bounds = bounds[bounds <= at]
            if not key and value_type.measure_block and end > start:
                data = np.frombuffer(reader.buffer, np.uint8)[start:end]
                value_type.measure_block(self.stats, RecordBlock(data, bounds - start))
            self.stats.count += len(bounds) - 1
            reader.position = int(bounds[-1])

    def script_records(
        self,
        reader: Reader,
        script: Path | None,
        key: str | None,
        *,
        trusted: bool,
        permissive: bool,
    ) -> Iterator[Record]:
        entries = scripts.read_script(reader)
        if key:
            entries = (entry for entry in entries if entry[0] == key)
        if (first := next(entries, None)) is not None:
            self.root = scripts.find_root(script, first[1])
            entries = itertools.chain([first], entries)
            allowed = entries if trusted else self._before_any_command(entries)
            name = reader.source.name if reader.source else ""
            yield from read_entries(allowed, self.codec, name, self.root, permissive=permissive)

    def _before_any_command(self, entries: Iterator[scripts.Entry]) -> Iterator[scripts.Entry]:
        is_stream = functools.lru_cache(maxsize=16)(scripts.is_stream)
        for key, location in entries:
            self.commands += scripts.is_command(location)
            if self.commands:
                self.stats.count += 1
            elif is_stream(scripts.file_of(location), self.root):
                raise DataError(f"key {key}: {location} is not a regular file")
            else:
                yield key, location

    def summarise(self, records: Iterator[Record]) -> Summary:
        first_key = None
        for key, value in tracked(records, "reads"):
            self.measure(self.stats, key, value)
            self.stats.count += 1
            first_key = first_key or key
        figures = self.value_type.summarise(self.stats) if self.value_type else {}
        return {"count": self.stats.count, "first_key": first_key} | figures

    def find(self, records: Iterator[Record], key: str | None) -> Record | None:
        """The first record with this key, or with any."""
        for record in tracked(records, "reads"):
            if key in (None, record[0]):
                return record
            self.stats.count += 1
        return None

    def measure(self, stats: TableStatistics, key: str, value: Any) -> None:
        if self.value_type is not None:
            with located(f"key {key}"):
                self.value_type.measure(stats, value)
