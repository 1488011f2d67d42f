"""Opening one recording through soundfile, and reading spans of it from its start to its end."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from egsmith.arrays import Float32s
from egsmith.audio import headers
from egsmith.errors import DataError, UnusableUtteranceError
from egsmith.io.signatures import is_text, signed_format
from egsmith.io.sources import Source, describe
from egsmith.io.specifiers import split_offset

_RATES = range(1000, 768_001)
_BLOCK_VALUES = 1 << 18
_COPY_BYTES = 1 << 20
_UNKNOWN_LENGTH = 2**63 - 1
# After a seek in any other encoding, the samples may depend on where decoding began.
_SEEKS_EXACTLY = re.compile(r"PCM_.*|FLOAT|DOUBLE|ULAW|ALAW")
_MP3_FRAME_SAMPLES = 1152
_UNREAD_FORMATS = {
    rb"....ftyp": "MP4 or M4A",
    rb"\x1aE\xdf\xa3": "WebM or Matroska",
    rb"\xff[\xf0\xf1\xf8\xf9]": "AAC",
    rb"#!AMR": "AMR",
    rb"0&\xb2u": "WMA",
    rb"NIST_1A.*shorten": "compressed SPHERE",
}


class Recording:
    """An open recording. No sample is decoded twice, and only the newest span is held."""

    def __init__(self, sound: Any) -> None:
        # Or soundfile would seek after each read, which restarts an MP3 decoder.
        sound.seekable = lambda: False
        self._sound = sound
        self.rate: int = sound.samplerate
        self.channels: int = sound.channels
        if self.rate not in _RATES:
            raise DataError(f"is damaged: its header gives a rate of {self.rate} Hz")
        self.length: int | None = None if sound.frames == _UNKNOWN_LENGTH else sound.frames
        """In samples. If the header does not give it, it is None until the end has been read."""
        self._can_seek = self.length is not None and _SEEKS_EXACTLY.fullmatch(sound.subtype)
        self._position = 0
        self._held = np.empty((0, self.channels), np.float32)
        """The samples just before `_position`."""

    def read(self, first: int, stop: int | None) -> Float32s:
        """The samples x channels from `first` up to `stop` or the end. Full scale is 1.

        `first` may not be less than it was in the previous call.
        """
        if self._can_seek and self._position < first < (self.length or 0):
            with _decoding():
                self._position = self._sound.seek(first)
        if self.length is not None and first >= self.length:
            return self._held[:0]
        for _ in self._decode_until(first):
            pass
        kept = self._held[len(self._held) - max(self._position - first, 0) :]
        blocks = list(self._decode_until(stop))
        self._held = np.concatenate([kept, *blocks]) if blocks else kept
        return self._held[: None if stop is None else stop - first]

    def check_end(self) -> None:
        """Raise if the last sample is missing, where a seek can tell. Nothing can be read after."""
        if self._can_seek and self.length:
            self.read(self.length - 1, None)

    def _decode_until(self, stop: int | None) -> Iterator[Float32s]:
        """In blocks, since a damaged header may claim any length."""
        while True:
            ends = (end - self._position for end in (stop, self.length) if end is not None)
            wanted = min([_BLOCK_VALUES // self.channels, *ends])
            if wanted <= 0:
                return
            with _decoding():
                block = self._sound.read(wanted, "float32", always_2d=True)
            self._position += len(block)
            if len(block) < wanted:
                slack = 2 * _MP3_FRAME_SAMPLES if self._sound.format == "MP3" else 0
                if self.length is not None and self._position < self.length - slack:
                    raise headers.truncated(self._position, self.length, "samples")
                self.length = self._position
            yield block


@contextlib.contextmanager
def open_recording(root: Path, audio: str, is_command: bool) -> Iterator[Recording]:
    """`audio` is a file, `archive:offset`, or a command whose output is kept in a scratch file."""
    with contextlib.ExitStack() as stack:
        file = _fetch(root, audio, is_command, stack)
        is_length_known = headers.check_mp3_length(file)
        sound = stack.enter_context(_open_sound(file, file))
        if sound.format != "MP3" or is_length_known:
            yield Recording(sound)
            return
        # In a file, libsndfile guesses the length from the first frame's bit rate, and stops
        # there. In a pipe, it reads to the end.
        os.lseek(file.fileno(), headers.mp3_start(file), os.SEEK_SET)
        feeder = stack.enter_context(subprocess.Popen(["cat"], stdin=file, stdout=subprocess.PIPE))
        assert feeder.stdout is not None
        yield Recording(stack.enter_context(_open_sound(feeder.stdout, file)))


def _fetch(root: Path, audio: str, is_command: bool, stack: contextlib.ExitStack) -> IO[bytes]:
    """An open file, at its start, that holds the recording and nothing before it."""
    if is_command:
        file = stack.enter_context(tempfile.TemporaryFile())
        # ffmpeg would take keys from the terminal.
        with contextlib.closing(Source(f"exec </dev/null; {audio}", root)) as source:
            while block := source.read(_COPY_BYTES):
                file.write(block)
        if not file.tell():
            raise DataError("the command wrote nothing; it must write audio to standard output")
        file.flush()
    else:
        path, offset = split_offset(audio)
        file = stack.enter_context(_open_file(root / path))
        if offset:
            file = _copy_of_entry(file, offset, stack.enter_context(tempfile.TemporaryFile()))
    data = headers.find_wav_data(file)
    # A command that succeeded has written all that it has, whatever length it foresaw.
    if data and data.is_truncated and not is_command:
        raise headers.truncated(data.present, data.declared, "bytes of audio")
    if data and headers.is_unfinished(file, data):
        file.seek(0)
        original, file = file, stack.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(original, file)
        file.seek(data.start - 4)
        file.write(b"\xff" * 4)
        file.flush()
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return file


def _open_file(path: Path) -> IO[bytes]:
    try:
        if path.exists() and not path.is_file():
            raise DataError("is not a file")
        if path.stat().st_size == 0:
            raise UnusableUtteranceError("is an empty file", "empty audio")
        return open(path, "rb", 0)
    except OSError as error:
        raise DataError(f"cannot be opened: {describe(error)}") from None


def _copy_of_entry(archive: IO[bytes], offset: int, copy: IO[bytes]) -> IO[bytes]:
    """One WAV file out of an archive, such as `wav-copy` writes."""
    archive.seek(min(offset, os.fstat(archive.fileno()).st_size))
    head = archive.read(8)
    if not head.startswith(b"RIFF"):
        raise DataError("has no WAV audio at that offset")
    copy.write(head)
    missing = int.from_bytes(head[4:], "little")
    while block := archive.read(min(missing, _COPY_BYTES)):
        missing -= copy.write(block)
    copy.flush()
    return copy


def _open_sound(stream: IO[bytes], file: IO[bytes]) -> Any:
    """`stream` gives the bytes of `file`, which is read again only to say what is wrong."""
    import soundfile

    try:
        # libsndfile closes the descriptor even when it fails.
        return soundfile.SoundFile(os.dup(stream.fileno()))
    except soundfile.LibsndfileError as error:
        raise DataError(_why_unreadable(os.pread(file.fileno(), 1024, 0), error)) from None


def _why_unreadable(head: bytes, error: Any) -> str:
    for pattern, name in _UNREAD_FORMATS.items():
        if re.match(pattern, head, re.DOTALL):
            return f"is {name} audio, which egsmith does not read; convert it to WAV, FLAC or MP3"
    found = signed_format(head) or ("text" if is_text(head) else "data of no known format")
    if found.endswith("audio"):
        return f"is {found}, but damaged or in an unknown encoding ({_cause(error)})"
    return f"expected audio, but found {found}"


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    import soundfile

    try:
        yield
    except soundfile.LibsndfileError as error:
        raise DataError(f"is damaged or cut short ({_cause(error)})") from None


def _cause(error: Any) -> str:
    return str(error.error_string).removeprefix("Error : ").rstrip(".")
