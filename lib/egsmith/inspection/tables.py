"""One pass over an archive or script file, whose first value tells what the others are."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from egsmith.errors import DataError, located
from egsmith.inspection import foreign, measures, scripts
from egsmith.inspection.kinds import Kind
from egsmith.inspection.recognition import recognise_value
from egsmith.inspection.tally import Summary, Tally
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import Codec, select_range
from egsmith.io.contents import HEAD_BYTES, Content
from egsmith.io.reader import Reader
from egsmith.io.tables import ArchiveCursor, read_entries
from egsmith.io.text import encode_text
from egsmith.io.writer import Writer
from egsmith.progress import tracked

Record = tuple[str, Any]


class ForeignValueError(DataError):
    """The first value is of no kind that we read. `name` is None if there is only a `guess`."""

    def __init__(self, head: bytes, content: Content | None) -> None:
        self.name = content or foreign.identify(head)
        self.guess = self.name or foreign.guess(head)
        super().__init__(f"seems to be {self.guess}")


class UnknownTable:
    """`kind` is known once `codec` has met a value."""

    def __init__(self) -> None:
        self.kind: Kind | None = None
        self.binary = True
        self.tally = Tally()
        self.codec = Codec(self._read, self._write, False, self._select, item="key")
        self.commands = 0
        """The entries of a script file that were left unread for naming a command."""
        self.root: Path | None = None

    def _read(self, reader: Reader) -> Any:
        if self.kind is not None:
            return self.kind.codec.read_from(reader)
        kind = recognise_value(reader)
        if not isinstance(kind, Kind):
            raise ForeignValueError(reader.peek(HEAD_BYTES), kind)
        self.kind = kind
        value = self.kind.codec.read_from(reader)
        self.binary = reader.binary
        return value

    def _write(self, writer: Writer, value: Any) -> None:
        assert self.kind is not None
        writer.raw(self.kind.codec.encode(value))

    def _select(self, value: Any, selection: str) -> Any:
        assert self.kind is not None
        return select_range(value, self.kind.codec, selection)

    def archive_records(self, cursor: ArchiveCursor[Any], key: str | None) -> Iterator[Record]:
        """The records, less those that can be passed over or tallied a block at a time."""
        reader = cursor.reader
        while (record := cursor.next()) is not None:
            yield record
            kind = self.kind
            if kind is None or kind.codec.scan is None or not (key or kind.measure_block):
                continue
            bounds = kind.codec.scan(reader.buffer, reader.position)
            start, end = int(bounds[0]), int(bounds[-1])
            if key and (at := reader.buffer.find(encode_text(key) + b" \0B", start, end)) >= 0:
                bounds = bounds[bounds <= at]
            if not key and kind.measure_block and end > start:
                data = np.frombuffer(reader.buffer, np.uint8)[start:end]
                kind.measure_block(self.tally, RecordBlock(data, bounds - start))
            self.tally.count += len(bounds) - 1
            reader.position = int(bounds[-1])

    def script_records(
        self, reader: Reader, script: Path | None, key: str | None, trusted: bool, permissive: bool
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
                self.tally.count += 1
            elif is_stream(scripts.file_of(location), self.root):
                raise DataError(f"key {key}: {location} is not a regular file")
            else:
                yield key, location

    def summarise(self, records: Iterator[Record]) -> Summary:
        first_key = None
        for key, value in tracked(records, "reads"):
            self.measure(self.tally, key, value)
            self.tally.count += 1
            first_key = first_key or key
        return {"count": self.tally.count, "first_key": first_key} | measures.summarise(self.tally)

    def find(self, records: Iterator[Record], key: str | None) -> Record | None:
        """The first record with this key, or with any."""
        for record in tracked(records, "reads"):
            if key in (None, record[0]):
                return record
            self.tally.count += 1
        return None

    def measure(self, tally: Tally, key: str, value: Any) -> None:
        if self.kind is not None:
            with located(f"key {key}"):
                self.kind.measure(tally, value)
