"""Looking values up in a table by key."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar

from egsmith.errors import DataError
from egsmith.io.closing import Closable
from egsmith.io.codec import Codec
from egsmith.io.locations import LocationReader
from egsmith.io.reader import Reader
from egsmith.io.sources import ScratchFile
from egsmith.io.specifiers import Specifier, parse_specifier
from egsmith.io.tables import ArchiveCursor, table_name
from egsmith.io.text import encode_text, read_mapping

T = TypeVar("T")

_log = logging.getLogger(__name__)


class RandomAccessTable(Closable, Generic[T]):
    """A table read by key. Use it as a context, so that a failing pipe is reported.

    Memory does not grow with the values: those of an archive that may be asked for again are
    re-read from the file or, for a pipe or gzip file, from a temporary file. `relocate` gives
    prefixes to replace in the paths of a script file.
    """

    def __init__(
        self,
        specifier: str,
        codec: Codec[T],
        *,
        root: Path | None = None,
        relocate: Mapping[str, str] | None = None,
    ) -> None:
        parsed = parse_specifier(specifier)
        self.name = table_name(specifier)
        self._item = codec.item
        self._lookup: _ArchiveLookup[T] | _ScriptLookup[T]
        if parsed.script is None:
            self._lookup = _ArchiveLookup(parsed, codec, root)
        else:
            self._lookup = _ScriptLookup(parsed, codec, root, relocate)
        self._last: tuple[str, T | None] | None = None

    def get(self, key: str) -> T | None:
        """The value for `key`, or None if the table has none."""
        if self._last is None or self._last[0] != key:
            self._last = (key, self._lookup.get(key))
        return self._last[1]

    def listed(self) -> list[str]:
        """All keys. An archive is read to its end for them, so it must not have the option cs."""
        return self._lookup.listed()

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: str) -> T:
        if (value := self.get(key)) is None:
            raise DataError(f"{self.name}: has no entry for {self._item} {key}")
        return value

    def close(self) -> None:
        self._lookup.close()

    def discard(self) -> None:
        self._lookup.discard()


class _ScriptLookup(Closable, Generic[T]):
    def __init__(
        self,
        specifier: Specifier,
        codec: Codec[T],
        root: Path | None,
        relocate: Mapping[str, str] | None,
    ) -> None:
        self._place = f"{specifier.script}: {codec.item}"
        self._permissive = specifier.permissive
        self._entries = read_mapping(specifier.script or "", root)
        self._locations = LocationReader(codec, root, relocate)

    def get(self, key: str) -> T | None:
        if key not in self._entries:
            return None
        try:
            return self._locations.read(self._entries[key])
        except DataError as error:
            error.locate(f"{self._place} {key}")
            if not self._permissive:
                raise
            _log.warning("%s; treating it as absent", error)
            return None

    def listed(self) -> list[str]:
        return list(self._entries)

    def close(self) -> None:
        self._locations.close()


class _ArchiveLookup(Closable, Generic[T]):
    def __init__(self, specifier: Specifier, codec: Codec[T], root: Path | None) -> None:
        def with_bytes(reader: Reader) -> tuple[T, bytes]:
            # When the table and its requests are both sorted, no value is asked for again.
            if specifier.sorted and specifier.called_sorted:
                return codec.read_from(reader), b""
            return reader.capture(codec.read_from)

        self._specifier = specifier
        self._codec = codec
        capturing = Codec(with_bytes, lambda *_: None, marked=False, item=codec.item)
        self._cursor = ArchiveCursor(
            specifier.archive or "", capturing, root, permissive=specifier.permissive
        )
        self._scratch = ScratchFile()
        self._places: dict[str, tuple[int, int] | None] = {}
        self._newest: tuple[bytes, T] | None = None
        self._last_asked = b""

    def get(self, key: str) -> T | None:
        wanted = encode_text(key)
        name = self._cursor.source.name
        if self._specifier.called_sorted and wanted < self._last_asked:
            raise DataError(f"{name}: has the option cs, but {key} is asked for out of order")
        self._last_asked = wanted
        while self._newest is None or self._newest[0] != wanted:
            if key in self._places:
                return self._recall(key)
            is_past = self._specifier.sorted and self._newest and self._newest[0] > wanted
            if is_past or not self._advance():
                return None
        return self._newest[1]

    def listed(self) -> list[str]:
        while self._advance():
            pass
        return list(self._places)

    def _advance(self) -> bool:
        record = self._cursor.next()
        if record is None:
            return False
        key, (value, data) = record
        raw_key = encode_text(key)
        name = self._cursor.source.name
        options = self._specifier
        if key in self._places or (self._newest and raw_key == self._newest[0]):
            raise DataError(f"{name}: the key {key} appears twice")
        if options.sorted and self._newest and raw_key < self._newest[0]:
            raise DataError(f"{name}: has the option s, but {key} is out of order")
        self._newest = (raw_key, value)
        if options.sorted and options.called_sorted:
            return True
        passed = options.called_sorted and raw_key <= self._last_asked
        if passed or (options.once and raw_key == self._last_asked):
            self._places[key] = None
        elif self._cursor.source.size is not None:
            self._places[key] = (self._cursor.reader.tell() - len(data), len(data))
        else:
            self._places[key] = self._scratch.append(data)
        return True

    def _recall(self, key: str) -> T:
        source = self._cursor.source
        place = self._places[key]
        if place is None:
            raise DataError(f"{source.name}: has the option o, but {key} is asked for again")
        file = self._scratch if source.size is None else source
        return self._codec.decode(file.read_at(*place))

    def close(self) -> None:
        """Read the rest: a failed command, a bad checksum or a late duplicate shows only there."""
        self._specifier = dataclasses.replace(self._specifier, called_sorted=True)
        self._last_asked = b"\xff" * 8
        try:
            while self._advance():
                pass
        finally:
            self.discard()

    def discard(self) -> None:
        self._cursor.close()
        self._scratch.close()
