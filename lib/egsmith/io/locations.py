"""Reading the values that the entries of a script file point to."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar

from egsmith.errors import DataError, located
from egsmith.io.closing import Closable
from egsmith.io.codec import Codec, no_range, open_reader, read_in_place, read_whole
from egsmith.io.offsets import check_offset
from egsmith.io.ranges import Extent
from egsmith.io.reader import Reader, too_long
from egsmith.io.relocation import Relocation
from egsmith.io.sources import ScratchFile, Source
from egsmith.io.specifiers import split_offset, split_range

T = TypeVar("T")

MAX_LOCATION_BYTES = 1 << 17
"""Linux passes no longer command to a shell."""

_TEXT_VALUE = re.compile(r"(\[|\[ .*\]|\d+( \d+)+|<\w+> .*[^|])\Z")


class LocationReader(Closable, Generic[T]):
    """Reads values at script-file locations, keeping the last archive open.

    A range costs its own rows. They are read in place from a binary value in a plain file. Any
    other value is decoded whole, and at most twice however many ranges are taken from it.
    """

    def __init__(
        self, codec: Codec[T], root: Path | None = None, relocate: Mapping[str, str] | None = None
    ) -> None:
        self._relocation = Relocation(relocate)
        self._codec = codec
        self._root = root
        self._open: tuple[str, Reader, Source] | None = None
        self._decoded = _DecodedValues()

    def read(self, location: str) -> T:
        if len(location) > MAX_LOCATION_BYTES:
            raise too_long("the location", MAX_LOCATION_BYTES)
        name, selection = split_range(location)
        name = self._relocation.location(name)
        if selection is None:
            return self._read_whole(name)
        extent = self._decoded.find(name)
        if extent is None:
            value = self._read_in_place(name, selection)
            if value is not None:
                return value
            extent = self._decoded.add(name, self._codec.encode(self._read_whole(name)))
        with located(name):
            value = self._codec.read_range(extent, selection)
            if value is None:
                raise no_range(selection)
            return value

    def _read_whole(self, name: str) -> T:
        path, offset = split_offset(name)
        if offset is None:
            if _TEXT_VALUE.match(name) and not os.path.lexists(Path(self._root or "", name)):
                raise DataError(
                    "has a value in place of a file's name; read a text archive as ark:"
                )
            return read_whole(name, self._codec, self._root)
        reader = self._reader(path)
        with located(name):
            reader.seek(offset)
            check_offset(reader)
            return self._codec.read_from(reader)

    def _read_in_place(self, name: str, selection: str) -> T | None:
        path, offset = split_offset(name)
        if offset is None and not os.path.isfile(Path(self._root or "", path)):
            return None
        source = self._reader(path).source
        assert source is not None
        with located(name):
            return read_in_place(source, offset or 0, self._codec, selection)

    def _reader(self, path: str) -> Reader:
        if self._open is None or self._open[0] != path:
            self._close_archive()
            self._open = (path, *open_reader(Path(path), self._root))
        return self._open[1]

    def _close_archive(self) -> None:
        if self._open is not None:
            self._open[2].close()
            self._open = None

    def close(self) -> None:
        self._close_archive()
        self._decoded.close()


class _DecodedValues:
    """Values in binary form: the newest in memory, and those that came back in a temporary file."""

    def __init__(self) -> None:
        self._newest: tuple[str, Extent] | None = None
        self._spilled: dict[str, Extent | None] = {}
        """None for a value that was added only once."""
        self._scratch = ScratchFile()

    def find(self, name: str) -> Extent | None:
        if self._newest is not None and self._newest[0] == name:
            return self._newest[1]
        return self._spilled.get(name)

    def add(self, name: str, encoded: bytes) -> Extent:
        if name in self._spilled:
            start, count = self._scratch.append(encoded)
            self._spilled[name] = Extent(self._scratch.read_at, start, start + count)
        else:
            self._spilled[name] = None
        self._newest = (name, Extent.of(encoded))
        return self._newest[1]

    def close(self) -> None:
        self._scratch.close()
