"""Reading tables in order."""

import logging
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from egsmith.errors import DataError, EgsmithError, located
from egsmith.io.codec import Codec, open_reader, read_object
from egsmith.io.reader import Reader, quoted
from egsmith.io.sources import Source
from egsmith.io.specifiers import parse_specifier, split_offset, split_range
from egsmith.io.text import decode_text, read_pairs

T = TypeVar("T")

_log = logging.getLogger(__name__)
_CONTROL_BYTES = bytes(range(32)) + b"\x7f"


def read_table(
    specifier: str, codec: Codec[T], *, root: Path | None = None
) -> Generator[tuple[str, T], None, None]:
    """Yield the keys and values of a table such as `ark:egs.ark` or `scp:feats.scp`.

    Relative paths and commands, those inside a script file too, start in `root`.
    """
    parsed = parse_specifier(specifier)
    if parsed.script is not None:
        entries = read_pairs(parsed.script, root)
        return read_entries(entries, codec, parsed.script, root, permissive=parsed.permissive)
    return read_archive(parsed.archive or "", codec, root, permissive=parsed.permissive)


def table_name(specifier: str) -> str:
    """The file or command of a specifier, for messages."""
    name = specifier.partition(":")[2]
    return "standard input" if name in ("", "-") else name


def read_archive(
    name: str | Path, codec: Codec[T], root: Path | None = None, *, permissive: bool = False
) -> Generator[tuple[str, T], None, None]:
    """Yield the records of one archive."""
    with ArchiveCursor(name, codec, root, permissive=permissive) as cursor:
        while (record := cursor.next()) is not None:
            yield record


def read_entries(
    entries: Iterable[tuple[str, str]],
    codec: Codec[T],
    script: str,
    root: Path | None = None,
    *,
    permissive: bool = False,
) -> Generator[tuple[str, T], None, None]:
    """Yield the values at the (key, location) entries of the script file named `script`."""
    with LocationReader(codec, root) as locations:
        for key, location in entries:
            try:
                value = locations.read(location)
            except DataError as error:
                error.locate(f"{script}: {codec.item} {key}")
                if not permissive:
                    raise
                _log.warning("%s; skipping it", error)
            else:
                yield key, value


class ArchiveCursor(Generic[T]):
    """Steps through the records of an archive."""

    def __init__(
        self, name: str | Path, codec: Codec[T], root: Path | None = None, *, permissive: bool
    ) -> None:
        self.reader, self.source = open_reader(name, root)
        self._codec = codec
        self._permissive = permissive
        self._last_key: str | None = None
        self._abandoned = False

    def next(self) -> tuple[str, T] | None:
        """The next record, or None at the end."""
        if self._abandoned:
            return None
        key = None
        try:
            key = self._last_key = self._read_key()
            return None if key is None else (key, self._codec.read_from(self.reader))
        except EgsmithError as error:
            if key is not None:
                error.locate(f"{self._codec.item} {key}")
            elif self._last_key is not None:
                error.locate(f"after {self._codec.item} {self._last_key}")
            error.locate(self.source.name)
            if not self._permissive:
                raise
            _log.warning("%s; ignoring the rest of the archive", error)
            self._abandoned = True
            return None

    def _read_key(self) -> str | None:
        reader = self.reader
        key = reader.word()
        if not key:
            return None
        if self._last_key is None and key.startswith((b"\0B", b"[", b"<TransitionModel>")):
            raise DataError("holds a single object without a key, but a table is expected")
        if key.translate(None, _CONTROL_BYTES) != key:
            raise DataError(f"corrupt: expected a key, but found {quoted(key)}")
        following = reader.peek()
        if not following:
            raise DataError(f"truncated: nothing follows the key {quoted(key)}")
        if following in b" \t":
            reader.position += 1
        return decode_text(key)

    def close(self) -> None:
        self.source.close()

    def __enter__(self) -> "ArchiveCursor[T]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LocationReader(Generic[T]):
    """Reads values at script-file locations, keeping the last archive open."""

    def __init__(self, codec: Codec[T], root: Path | None = None) -> None:
        self._codec = codec
        self._root = root
        self._open: tuple[str, Reader, Source] | None = None

    def read(self, location: str) -> T:
        name, selection = split_range(location)
        path, offset = split_offset(name)
        if offset is None:
            value = read_object(name, self._codec, root=self._root)
        else:
            if self._open is None or self._open[0] != path:
                self.close()
                self._open = (path, *open_reader(Path(path), self._root))
            with located(name):
                self._open[1].seek(offset)
                value = self._codec.read_from(self._open[1])
        if selection is None:
            return value
        with located(name):
            if self._codec.select is None:
                raise DataError(f"only matrices and vectors take a range such as [{selection}]")
            return self._codec.select(value, selection)

    def close(self) -> None:
        if self._open is not None:
            self._open[2].close()
            self._open = None

    def __enter__(self) -> "LocationReader[T]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def unique_keys(records: Iterable[tuple[str, T]], name: str) -> Iterator[tuple[str, T]]:
    """Pass records on, refusing a key that comes twice."""
    seen: set[str] = set()
    for record in records:
        if record[0] in seen:
            raise DataError(f"{name}: the key {record[0]} appears twice")
        seen.add(record[0])
        yield record
