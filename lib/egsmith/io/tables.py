"""Reading tables in order."""

import logging
import re
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from egsmith.errors import DataError, EgsmithError
from egsmith.io.closing import Closable
from egsmith.io.codec import Codec, open_reader
from egsmith.io.contents import name_binary
from egsmith.io.locations import LocationReader
from egsmith.io.reader import MAX_TOKEN_BYTES, is_word
from egsmith.io.specifiers import parse_specifier
from egsmith.io.text import decode_text, read_pairs

T = TypeVar("T")

_log = logging.getLogger(__name__)
_KEY_AND_SPACE = re.compile(rb"([^\0- \x7f]{1,%d}) " % MAX_TOKEN_BYTES)
_OPENINGS = (b"\0B", b"[", b"<TransitionModel>", b"<Nnet", b"<DiscriminativeNnetExample>")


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
    relocate: Mapping[str, str] | None = None,
) -> Generator[tuple[str, T], None, None]:
    """Yield the values at the (key, location) entries of the script file named `script`."""
    with LocationReader(codec, root, relocate) as locations:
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


class ArchiveCursor(Closable, Generic[T]):
    """Steps through the records of an archive."""

    def __init__(
        self, name: str | Path, codec: Codec[T], root: Path | None = None, *, permissive: bool
    ) -> None:
        self.reader, self.source = open_reader(name, root)
        self._codec = codec
        self._permissive = permissive
        self.last_key: str | None = None
        self._abandoned = False

    def next(self) -> tuple[str, T] | None:
        """The next record, or None at the end."""
        if self._abandoned:
            return None
        key = None
        try:
            key = self.last_key = self._read_key()
            return None if key is None else (key, self._codec.read_from(self.reader))
        except EgsmithError as error:
            if key is not None:
                error.locate(f"{self._codec.item} {key}")
            elif self.last_key is not None:
                error.locate(f"after {self._codec.item} {self.last_key}")
            error.locate(self.source.name)
            if not self._permissive:
                raise
            _log.warning("%s; ignoring the rest of the archive", error)
            self._abandoned = True
            return None

    def _read_key(self) -> str | None:
        reader = self.reader
        # Most keys need one match. The first word needs more, as it may open a keyless object.
        if self.last_key and (usual := _KEY_AND_SPACE.match(reader.buffer, reader.position)):
            reader.position = usual.end()
            return decode_text(usual[1])
        key = reader.word("a key")
        if not key:
            return None
        is_keyless = self.last_key is None and key.startswith(_OPENINGS)
        if is_keyless or not is_word(key):
            reader.position -= len(key)
            if is_keyless:
                raise DataError("holds a single object without a key, but a table is expected")
            fault = "" if self.last_key is None else "corrupt: "
            raise DataError(f"{fault}expected a key, but found {name_binary(reader.peek)}")
        following = reader.peek()
        if not following:
            raise DataError(f"truncated: nothing follows the key {decode_text(key)[:80]}")
        if following in b" \t":
            reader.position += 1
        return decode_text(key)

    def close(self) -> None:
        self.source.close()
