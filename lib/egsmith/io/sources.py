"""Opening Kaldi's extended file names for reading: files, `file:offset`, `-` and `command |`."""

import contextlib
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

from zlib_ng import gzip_ng, zlib_ng

from egsmith.errors import DataError
from egsmith.io.specifiers import split_offset
from egsmith.process import was_stopped

_GZIP_MAGIC = b"\x1f\x8b\x08"
_READ_ERRORS: tuple[Any, ...] = (OSError, EOFError, OverflowError, zlib_ng.error)
_SCRATCH_IN_MEMORY_BYTES = 1 << 24


class Source:
    """Bytes from a file, a gzip file, standard input or a shell command.

    A `Path` is always a file. Only a `str` is read as an extended file name, and only one that
    ends in `|` starts a shell. Relative paths, and commands, start in `root`.
    """

    def __init__(self, name: str | Path, root: Path | None = None) -> None:
        self.name = str(name)
        self.size: int | None = None
        """The length of a plain file, which alone can be read in any order cheaply."""
        self.start = 0
        self._process: subprocess.Popen[bytes] | None = None
        self._stream: IO[bytes] | gzip_ng.GzipNGFile
        if isinstance(name, Path):
            self._open_file(name, root)
        elif name in ("", "-"):
            self.name = "standard input"
            self._stream = open(sys.stdin.fileno(), "rb", 0, closefd=False)  # noqa: SIM115
        elif name.rstrip().endswith("|"):
            self._process = start_shell(name.rstrip()[:-1], root, stdout=subprocess.PIPE)
            assert self._process.stdout is not None
            self._stream = self._process.stdout
        else:
            path, offset = split_offset(name)
            self._open_file(Path(path), root)
            if offset:
                self.seek(offset)
                self.start = offset

    def _open_file(self, path: Path, root: Path | None) -> None:
        path = path if root is None else root / path
        try:
            self._stream = open(path, "rb", 0)  # noqa: SIM115
        except (OSError, ValueError) as error:
            raise DataError(f"cannot be opened: {describe(error)}") from None
        status = os.fstat(self._stream.fileno())
        if not stat.S_ISREG(status.st_mode):
            return
        if os.pread(self._stream.fileno(), len(_GZIP_MAGIC), 0) == _GZIP_MAGIC:
            self._stream.close()
            self._stream = gzip_ng.GzipNGFile(path)  # type: ignore[no-untyped-call]
        elif path.suffix == ".gz":
            self._stream.close()
            raise DataError("is named .gz but is not in gzip format")
        else:
            self.size = status.st_size

    def read(self, most: int) -> bytes:
        """Up to `most` bytes, and none only at a sound end: a failed command raises here."""
        try:
            data = self._stream.read(most)
        except _READ_ERRORS as error:
            raise self._failure(error) from None
        if not data and self._process is not None and (status := self._process.wait()):
            raise DataError(f"the command {describe_status(status)}")
        return data

    def drain(self) -> None:
        """Read a stream out: a command's failure and a gzip checksum show only at the end."""
        while self.size is None and not self.start and self.read(1 << 20):
            pass

    def read_at(self, offset: int, count: int) -> bytes:
        """Bytes of a plain file, without moving the position."""
        return os.pread(self._stream.fileno(), count, offset)

    def seek(self, offset: int) -> None:
        if self.size is not None and offset > self.size:
            raise DataError(
                f"the offset {offset} lies past the end of {self.size} bytes; the archive may be "
                "cut short, or the index older than the archive"
            )
        try:
            self._stream.seek(offset)
        except _READ_ERRORS as error:
            raise self._failure(error) from None

    def close(self) -> None:
        self._stream.close()
        if self._process is not None:
            if was_stopped() and self._process.poll() is None:
                _terminate_tree(self._process)
            # The rest of its output is not wanted, so it may end by a broken pipe.
            self._process.wait()

    def _failure(self, error: Exception) -> DataError:
        if isinstance(self._stream, gzip_ng.GzipNGFile):
            # After its last whole member, gzip's own message would quote the bytes.
            is_junk = str(error).startswith("Not a gzipped file")
            cause = "other data follow the compressed data" if is_junk else error
            return DataError(f"truncated or corrupt gzip data ({cause})")
        return DataError(f"cannot be read: {describe(error)}")


class ScratchFile(tempfile.SpooledTemporaryFile[bytes]):
    """Holds what is needed again, but which its source cannot cheaply give twice."""

    def __init__(self) -> None:
        super().__init__(_SCRATCH_IN_MEMORY_BYTES)

    def append(self, data: bytes) -> tuple[int, int]:
        """Returns the offset and count at which to read `data`."""
        return self.seek(0, os.SEEK_END), self.write(data)

    def read_at(self, offset: int, count: int) -> bytes:
        self.seek(offset)
        return self.read(count)


def _terminate_tree(shell: "subprocess.Popen[bytes]") -> None:
    """A signal to this process alone does not reach its commands, which may be silent for hours."""
    import psutil

    with contextlib.suppress(psutil.Error):
        top = psutil.Process(shell.pid)
        for process in (top, *top.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.terminate()


def start_shell(command: str, root: Path | None, **streams: Any) -> "subprocess.Popen[bytes]":
    """Start a specifier's command. A failure in any stage of its pipeline is seen."""
    # A stage that a later one such as `head` cuts short has not failed.
    script = (
        f"{{ {command}\n}}\n"
        'for s in "${PIPESTATUS[@]}"; do [ $s = 0 -o $s = 141 ] || exit $s; done'
    )
    try:
        return subprocess.Popen(["bash", "-c", script], cwd=root, bufsize=0, **streams)
    except (OSError, ValueError) as error:
        raise DataError(f"the command cannot be started: {describe(error)}") from None


def describe(error: Exception) -> str:
    """An operating-system error without its number and file name."""
    return getattr(error, "strerror", None) or str(error)


def describe_status(status: int) -> str:
    return f"failed with status {status}" if status > 0 else f"was killed by signal {-status}"
