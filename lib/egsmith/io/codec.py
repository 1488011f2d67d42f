"""What a table needs to know about the type of its values, and files of a single value."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from egsmith.arrays import Int64s
from egsmith.errors import located
from egsmith.io.reader import Reader
from egsmith.io.sinks import write_file
from egsmith.io.sources import Source
from egsmith.io.writer import Writer

T = TypeVar("T")

BYTE_ORDER_MARK = b"\xef\xbb\xbf"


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

    def read_from(self, reader: Reader) -> T:
        if self.marked:
            reader.detect_binary()
        return self.read(reader)

    def decode(self, data: bytes) -> T:
        return self.read_from(Reader(data))

    def encode(self, value: T, *, binary: bool = True) -> bytes:
        writer = Writer(binary=binary)
        if binary and self.marked:
            writer.raw(b"\0B")
        self.write(writer, value)
        return bytes(writer.data)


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
            if reader.peek() == BYTE_ORDER_MARK[:1] and reader.peek(3) == BYTE_ORDER_MARK:
                reader.position += 3
    except BaseException:
        source.close()
        raise
    return reader, source


def read_object(name: str | Path, codec: Codec[T], *, root: Path | None = None) -> T:
    """Read a file that holds one value and no key, such as a model or `final.mat`."""
    reader, source = open_reader(name, root)
    try:
        with located(source.name):
            value = codec.read_from(reader)
            source.drain()
            return value
    finally:
        source.close()


def write_object(name: str | Path, codec: Codec[T], value: T, *, binary: bool = True) -> None:
    """Write a file that holds one value and no key."""
    write_file(name, codec.encode(value, binary=binary))
