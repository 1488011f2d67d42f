"""What a table needs to know about the type of its values, and files of a single value."""

import codecs
import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from egsmith.arrays import Int64s
from egsmith.errors import DataError, located
from egsmith.io.contents import Content, Peek, name_first_value, name_value
from egsmith.io.offsets import check_offset
from egsmith.io.ranges import Extent, cut_rows
from egsmith.io.reader import Reader
from egsmith.io.sinks import write_file
from egsmith.io.sources import Source
from egsmith.io.specifiers import split_offset, split_range
from egsmith.io.writer import Writer

T = TypeVar("T")


@dataclass(frozen=True)
class Codec(Generic[T]):
    """How one type of value is read and written."""

    read: Callable[[Reader], T]
    write: Callable[[Writer, T], object]
    marked: bool = True
    """Whether binary values start with `\\0B`. If not, `read` must set `reader.binary`."""
    select: Callable[[T, str], T] | None = None
    """Applies a script file's `[range]`."""
    scan: Callable[[bytes, int], Int64s] | None = None
    """Speeds up `read_blocks`. Given a buffer and the position of a record's key, it returns the
    boundaries (that position first) of the whole, valid binary records that follow and can be
    copied as they are. It stops at anything else, which `read` then reads or refuses."""
    item: str = "utterance"
    """What a key names, in messages."""
    content: Content | None = None
    """What a value is, so that a message can tell another kind of value from a damaged one."""
    advice: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What that message suggests, by the `Content` that was found."""

    def read_from(self, reader: Reader) -> T:
        start = reader.tell()
        try:
            if self.marked:
                reader.detect_binary()
            return self.read(reader)
        except DataError:
            found = self.content and _name_at(reader, start, name_value)
            if self.content is None or not found or found == self.content:
                raise
            advice = f"; {self.advice[found]}" if found in self.advice else ""
            raise DataError(f"expected {self.content}, but found {found}{advice}") from None

    def read_range(self, extent: Extent, selection: str) -> T | None:
        """A range of the binary matrix or vector in `extent`, or None if it holds neither."""
        if self.select is None or (cut := cut_rows(extent, selection)) is None:
            return None
        return self.select(self.decode(cut[0]), cut[1])

    def decode(self, data: bytes) -> T:
        return self.read_from(Reader(data))

    def encode(self, value: T, *, binary: bool = True) -> bytes:
        writer = Writer(binary=binary)
        if binary and self.marked:
            writer.raw(b"\0B")
        self.write(writer, value)
        return bytes(writer.data)


def _name_at(reader: Reader, start: int, name: Callable[[Peek], str | None]) -> str | None:
    """Name the bytes that a parser has failed on, if they can still be read."""
    with contextlib.suppress(DataError):
        return name(reader.peek) if reader.step_back(start) else None
    return None


def as_stored(codec: Codec[T]) -> Codec[tuple[T, bytes]]:
    """A codec that gives each value with its binary encoding: the bytes read, if it was binary."""

    def read(reader: Reader) -> tuple[T, bytes]:
        value, data = reader.capture(codec.read_from)
        return value, data if reader.binary else codec.encode(value)

    def write(writer: Writer, stored: tuple[T, bytes]) -> None:
        writer.raw(stored[1] if writer.binary else codec.encode(stored[0], binary=False))

    def select(stored: tuple[T, bytes], selection: str) -> tuple[T, bytes]:
        assert codec.select is not None
        value = codec.select(stored[0], selection)
        return value, codec.encode(value)

    return Codec(read, write, marked=False, select=codec.select and select, item=codec.item)


def open_reader(name: str | Path, root: Path | None = None) -> tuple[Reader, Source]:
    """A reader at the start of an extended file name. The caller closes the source."""
    with located(str(name)):
        source = Source(name, root)
    reader = Reader(source)
    try:
        with located(source.name):
            if reader.peek() == codecs.BOM_UTF8[:1] and reader.peek(3) == codecs.BOM_UTF8:
                reader.position += 3
    except BaseException:
        source.close()
        raise
    return reader, source


def read_object(name: str | Path, codec: Codec[T], *, root: Path | None = None) -> T:
    """Read one value: a file without a key, such as `final.mat`, or `FILE:OFFSET` in an archive.

    A `str` may end in a range such as `[3:5]`, unless a file has that very name.
    """
    if isinstance(name, Path) or os.path.lexists(Path(root or "", name)):
        return read_whole(name, codec, root)
    name, selection = split_range(name)
    if selection is None:
        return read_whole(name, codec, root)
    path, offset = split_offset(name)
    if os.path.isfile(Path(root or "", path)):
        with located(name), contextlib.closing(Source(Path(path), root)) as source:
            if (rows := read_in_place(source, offset or 0, codec, selection)) is not None:
                return rows
    value = read_whole(name, codec, root)
    with located(name):
        return select_range(value, codec, selection)


def read_whole(name: str | Path, codec: Codec[T], root: Path | None) -> T:
    """Read the value at an extended file name that has no range."""
    reader, source = open_reader(name, root)
    start = reader.tell()
    with contextlib.closing(source), located(source.name):
        if source.start:
            check_offset(reader)
        try:
            value = codec.read_from(reader)
        except DataError:
            if not source.start and (first := _name_at(reader, start, name_first_value)):
                raise DataError(
                    f"is an archive whose first value is {first}, but a single value is expected; "
                    "name one as FILE:OFFSET"
                ) from None
            raise
        source.drain()
        return value


def read_in_place(source: Source, offset: int, codec: Codec[T], selection: str) -> T | None:
    """Read only a range of the value at `offset`. None unless it is binary, in a plain file."""
    if source.size is None or offset > source.size:
        return None
    return codec.read_range(Extent(source.read_at, offset, source.size), selection)


def select_range(value: T, codec: Codec[T], selection: str) -> T:
    if codec.select is None:
        raise no_range(selection)
    return codec.select(value, selection)


def no_range(selection: str) -> DataError:
    return DataError(f"only matrices and vectors take a range such as [{selection}]")


def write_object(name: str | Path, codec: Codec[T], value: T, *, binary: bool = True) -> None:
    """Write a file that holds one value and no key."""
    write_file(name, codec.encode(value, binary=binary))
