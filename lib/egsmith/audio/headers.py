"""What WAV and MP3 headers say about their lengths, where soundfile would trust or hide it.

It reads a truncated WAV file without a word, and stops early in some sound MP3 files.
"""

import os
import re
import struct
from typing import IO, NamedTuple

from egsmith.errors import DataError

# Programs that write to a pipe cannot know the length, and put about 2 or 4 GiB in its place.
_UNKNOWN_LENGTHS = (range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_0000, 1 << 32))
_MOST_CHUNKS = 1000
_MP3_START = re.compile(rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_XING = re.compile(rb"\xff.{12,37}?(?:Xing|Info)\0\0\0(.)(.{4})(.{4})", re.DOTALL)
_ID3V1_BYTES = 128


class WavData(NamedTuple):
    """The chunk of a WAV file that holds its samples. All three are in bytes."""

    start: int
    declared: int
    present: int

    @property
    def is_truncated(self) -> bool:
        is_unknown = any(self.declared in lengths for lengths in _UNKNOWN_LENGTHS)
        return self.present < self.declared and not is_unknown


def find_wav_data(file: IO[bytes]) -> WavData | None:
    """None if the file is not a WAV file, or has no such chunk."""
    head = _read_at(file, 0, 12)
    if (head[:4], head[8:]) != (b"RIFF", b"WAVE"):
        return None
    position = 12
    for _ in range(_MOST_CHUNKS):
        if len(header := _read_at(file, position, 8)) < 8:
            break
        name, length = struct.unpack("<4sI", header)
        position += 8
        if name == b"data":
            return WavData(position, length, _size(file) - position)
        position += length + length % 2
    return None


def is_unfinished(file: IO[bytes], data: WavData) -> bool:
    """Whether samples follow a header that declares none, as a pipe or a crash may leave it."""
    riff_end = 8 + int.from_bytes(_read_at(file, 4, 4), "little")
    return data.declared == 0 < data.present and riff_end != data.start + data.present


def mp3_start(file: IO[bytes]) -> int:
    """The offset of the first byte after any ID3 tags."""
    start = 0
    while (tag := _read_at(file, start, 10)).startswith(b"ID3"):
        start += 10 + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(tag[:5:-1]))
    return start


def check_mp3_length(file: IO[bytes]) -> bool:
    """Whether an MP3 file declares its length. If so, it is an error if the file has another."""
    start = mp3_start(file)
    xing = _XING.match(_read_at(file, start, 64))
    if xing is None:
        return False
    has_frames, has_bytes = (bool(xing[1][0] & bit) for bit in (1, 2))
    if has_frames and has_bytes:
        declared = int.from_bytes(xing[3])
        # Some encoders count the tags too.
        if declared > _size(file) + _ID3V1_BYTES:
            raise truncated(_size(file) - start, declared, "bytes")
        rest = _read_at(file, start + declared, _ID3V1_BYTES + 3)
        is_joined = _MP3_START.match(rest, _ID3V1_BYTES if rest.startswith(b"TAG") else 0)
        if is_joined and _size(file) - start > 1.01 * declared:
            raise DataError(
                "holds more audio than its header says, as when MP3 files are joined; convert it "
                "to WAV or FLAC"
            )
    return has_frames


def truncated(present: int, declared: int, unit: str) -> DataError:
    return DataError(f"is cut short: it has {present} of the {declared} {unit} in its header")


def _read_at(file: IO[bytes], offset: int, count: int) -> bytes:
    return os.pread(file.fileno(), count, offset)


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size
