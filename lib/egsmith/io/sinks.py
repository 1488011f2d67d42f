"""Opening Kaldi's extended file names for writing. A file appears whole or not at all."""

import contextlib
import gzip
import io
import os
import stat
import subprocess
import sys
from pathlib import Path
from typing import IO, Any, ClassVar, Protocol

from egsmith.errors import DataError
from egsmith.io.closing import Closable
from egsmith.io.sources import describe, describe_status, start_shell
from egsmith.process import unfinished_files

PARTIAL_SUFFIX = ".partial"
_BUFFER_BYTES = 1 << 18
# This much of a file stays in memory for the program that reads it next.
_CACHED_BYTES = 1 << 27
_RELEASE_BYTES = 1 << 24
# With what is added to it, this much of a name fits every file system.
_NAME_BYTES_KEPT = 100


class Observer(Protocol):
    """Sees each file on its way from `partial` to the name `path`, and may refuse it."""

    def opening(self, path: Path, partial: Path) -> None: ...

    def landing(self, path: Path, partial: Path) -> contextlib.AbstractContextManager[None]:
        """A context for the rename."""


class _NewFile(io.FileIO):
    """A file that is written from start to end, with little new memory for the system's cache.

    Memory that has lain unused is slow to fill, in a virtual machine several times slower than
    the rest of a write. Linux takes such memory for a write of megabytes, and for a file that
    outgrows what was lately freed. So writes are short, and a large file's cache is handed back
    as it goes to disk, unless the file `is_read_back`.
    """

    def __init__(self, path: Path, *, is_read_back: bool) -> None:
        super().__init__(path, "x")
        self._size = 0
        self._releases_cache = not is_read_back and hasattr(os, "posix_fadvise")

    def write(self, data: Any, /) -> int:
        """Write up to the next multiple of the buffer's size. `BufferedWriter` offers the rest."""
        count = super().write(memoryview(data)[: _BUFFER_BYTES - self._size % _BUFFER_BYTES])
        self._size += count
        if self._releases_cache and self._size > _CACHED_BYTES and not self._size % _RELEASE_BYTES:
            # This starts writing the newest bytes, and frees those that have reached the disk.
            start = max(_CACHED_BYTES, self._size - _CACHED_BYTES)
            with contextlib.suppress(OSError):
                os.posix_fadvise(self.fileno(), start, self._size - start, os.POSIX_FADV_DONTNEED)
        return count


class Sink(Closable):
    """Bytes to a file, a gzip file, standard output or a shell command.

    A `Path` is always a file. A `str` may be `-`, or `| command` to start a shell. A file is
    written under a hidden name of its own and renamed by `close`; as a context, an error
    discards it.
    """

    observer: ClassVar[Observer | None] = None
    """Set in a job of the recipe, which keeps a record of its files."""

    def __init__(self, name: str | Path) -> None:
        self.name = str(name)
        self.position = 0
        self._process: subprocess.Popen[bytes] | None = None
        self._rename: tuple[Path, Path] | None = None
        self._file: IO[bytes]
        try:
            if isinstance(name, str) and name in ("", "-"):
                self.name = "standard output"
                self._file = open(sys.stdout.fileno(), "wb", _BUFFER_BYTES, closefd=False)  # noqa: SIM115
            elif isinstance(name, str) and name.lstrip().startswith("|"):
                self._process = start_shell(name.lstrip()[1:], None, stdin=subprocess.PIPE)
                assert isinstance(self._process.stdin, io.RawIOBase)
                self._file = io.BufferedWriter(self._process.stdin, _BUFFER_BYTES)
            else:
                self._open_file(Path(name))
        except OSError as error:
            raise self._failure(error) from None
        self._stream: IO[bytes] | gzip.GzipFile = self._file
        if self._process is None and self.name.endswith(".gz"):
            self._stream = gzip.GzipFile("", "wb", 6, self._file, mtime=0)

    def _open_file(self, path: Path) -> None:
        if _is_device(path):
            self._file = open(path, "wb", _BUFFER_BYTES)  # noqa: SIM115
            return
        # Kaldi spreads archives over disks with links, so write where the link points.
        final = Path(os.path.realpath(path))
        stem = os.fsencode(final.name)[:_NAME_BYTES_KEPT].decode(errors="ignore")
        partial = final.with_name(f".{stem}.{os.urandom(6).hex()}{PARTIAL_SUFFIX}")
        if self.observer is not None:
            self.observer.opening(path, partial)
        unfinished_files.add(partial)
        # An observer reads the file for its checksum, and the next step soon reads it too.
        file = _NewFile(partial, is_read_back=self.observer is not None)
        self._file = io.BufferedWriter(file, _BUFFER_BYTES)
        self._rename = (partial, final)
        _copy_permissions(final, self._file.fileno())

    def write(self, data: bytes | bytearray | memoryview) -> None:
        try:
            self.position += self._stream.write(data)
        except OSError as error:
            raise self._failure(error) from None

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            raise self._failure(error) from None

    def finish(self) -> None:
        """Do all of `close` that can run out of space, so that several files can land together."""
        try:
            if self._stream is not self._file:
                self._stream.close()
            if self._rename is not None and not self._file.closed:
                self._file.flush()
                os.fsync(self._file.fileno())
            self._file.close()
        except OSError as error:
            raise self._failure(error) from None
        if self._process is not None and (status := self._process.wait()):
            raise DataError(f"{self.name}: the command {describe_status(status)}")

    def close(self) -> None:
        try:
            self.finish()
            if self._rename is not None:
                self._land(*self._rename)
        except OSError as error:
            raise self._failure(error) from None
        finally:
            self.discard()

    def _land(self, partial: Path, final: Path) -> None:
        observer = self.observer
        path = Path(self.name)
        with contextlib.nullcontext() if observer is None else observer.landing(path, partial):
            os.replace(partial, final)
            sync_directory(final.parent)

    def discard(self) -> None:
        for stream in (self._stream, self._file):
            with contextlib.suppress(OSError, ValueError):
                stream.close()
        if self._process is not None:
            self._process.wait()
        if self._rename is not None:
            self._rename[0].unlink(missing_ok=True)
            unfinished_files.discard(self._rename[0])
            self._rename = None

    def _failure(self, error: OSError) -> DataError:
        if self._process is not None and (status := self._process.wait()):
            return DataError(f"{self.name}: the command {describe_status(status)}")
        return DataError(f"{self.name}: cannot be written: {describe(error)}")


def write_file(name: str | Path, content: bytes | str) -> None:
    """Write a whole file, or nothing."""
    data = content.encode("utf-8", "surrogateescape") if isinstance(content, str) else content
    with Sink(name) as sink:
        sink.write(data)


def sync_directory(directory: Path) -> None:
    """Put a directory's new names on disk, where its file system and permissions allow."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _copy_permissions(replaced: Path, descriptor: int) -> None:
    # There may be no file to replace, and only a member of its group may hand that on.
    with contextlib.suppress(OSError):
        status = replaced.stat()
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
        os.fchown(descriptor, -1, status.st_gid)


def _is_device(path: Path) -> bool:
    """Whether `path` must be written in place: a pipe, a device or an open descriptor."""
    if str(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return True
    return path.exists() and not path.is_file()
