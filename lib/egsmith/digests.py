"""The digests by which egsmith names things, and tells whether they have changed."""

import hashlib
from pathlib import Path


def short_digest(value: object) -> str:
    """16 hexadecimal digits, of bytes or else of a value's representation."""
    data = value if isinstance(value, bytes) else ascii(value).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def file_md5(path: Path) -> str:
    """Kaldi names an iVector extractor by this."""
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
