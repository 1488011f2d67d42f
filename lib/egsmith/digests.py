"""The digests by which egsmith names things, and tells whether they have changed."""

import hashlib
from pathlib import Path

from zlib_ng.zlib_ng import crc32


def short_digest(value: object) -> str:
    """16 hexadecimal digits, of bytes or else of a value's representation."""
    data = value if isinstance(value, bytes) else ascii(value).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def file_crc32(path: Path) -> str:
    """It tells damage many times sooner than SHA-256 does."""
    value, block = 0, memoryview(bytearray(1 << 18))
    with path.open("rb", 0) as file:
        while count := file.readinto(block):
            value = crc32(block[:count], value)
    return f"{value:08x}"


def file_md5(path: Path) -> str:
    """Kaldi names an iVector extractor by this."""
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
