"""Writing tables."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Generic, TypeVar

from egsmith.errors import DataError, OptionError
from egsmith.io.blocks import RecordBlock, make_record
from egsmith.io.closing import Closable
from egsmith.io.codec import Codec
from egsmith.io.sinks import Sink, write_file
from egsmith.io.specifiers import Specifier, parse_specifier
from egsmith.io.text import encode_text, read_mapping

T = TypeVar("T")


class TableWriter(Closable, Generic[T]):
    """Writes `ark:FILE`, `ark,scp:FILE,FILE`, or the files that `scp:FILE` lists.

    Use it as a context: files appear when it ends, and not at all after an error. A `Path` in
    place of a specifier is a binary archive, whatever characters it has.
    """

    def __init__(self, specifier: str | Path | Specifier, codec: Codec[T]) -> None:
        self.count = 0
        """Records written so far."""
        self._codec = codec
        self._archive: Sink | None = None
        self._script: Sink | None = None
        self._targets: dict[str, str] = {}
        if isinstance(specifier, Path):
            self._options = Specifier()
            self._archive = Sink(specifier)
            return
        options = specifier
        if isinstance(options, str):
            options = parse_specifier(options, writing=True)
        self._options = options
        if options.archive is None:
            self._targets = read_mapping(options.script or "")
            return
        is_stream = options.archive in ("", "-") or options.archive.lstrip().startswith("|")
        if options.script is not None and is_stream:
            raise OptionError(f"{specifier!r}: a script file cannot point into a pipe")
        if options.script is not None and options.archive.endswith(".gz"):
            raise OptionError(
                f"{specifier!r}: a script file cannot point into a gzip file; "
                "give the archive a name without .gz"
            )
        with contextlib.ExitStack() as on_failure:
            self._archive = Sink(options.archive)
            on_failure.callback(self._archive.discard)
            self._script = None if options.script is None else Sink(options.script)
            on_failure.pop_all()

    def write(self, key: str, value: T) -> None:
        self.write_encoded(key, self._codec.encode(value, binary=self._options.binary))

    def write_encoded(self, key: str, encoded: bytes) -> None:
        """Write a value that is already encoded, in binary or text as the specifier says."""
        record = make_record(key, encoded)
        self.count += 1
        if self._archive is None:
            if key in self._targets:
                write_file(self._targets[key], encoded)
            elif not self._options.permissive:
                raise DataError(f"{self._options.script}: has no entry for {key}")
            return
        if self._script is not None:
            offset = self._archive.position + len(record) - len(encoded)
            self._script.write(encode_text(f"{key} {self._archive.name}:{offset}\n"))
        self._archive.write(record)
        self._flush_if_asked()

    def write_block(self, block: RecordBlock) -> None:
        """Write binary records: as they are, unless this table is text."""
        if not self._options.binary:
            for key, encoded in block.items():
                self.write(key, self._codec.decode(encoded))
        elif self._archive is not None and self._script is None:
            self._archive.write(block.data.data)
            self.count += len(block)
            self._flush_if_asked()
        else:
            for key, encoded in block.items():
                self.write_encoded(key, encoded)

    def write_blocks(self, blocks: Iterable[RecordBlock]) -> None:
        for block in blocks:
            self.write_block(block)

    def close(self) -> None:
        """Finish the table and put its files in place."""
        try:
            for sink in self._sinks():
                sink.finish()
            for sink in self._sinks():
                sink.close()
        finally:
            self.discard()

    def discard(self) -> None:
        for sink in self._sinks():
            sink.discard()

    def _sinks(self) -> list[Sink]:
        return [sink for sink in (self._archive, self._script) if sink is not None]

    def _flush_if_asked(self) -> None:
        if self._options.flush:
            for sink in self._sinks():
                sink.flush()
