"""A product's options, stored so that a dataset can make its examples from the shards.

They are stored with the checksums of the files that were made under them. So options and files of
different runs are never used together.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from egsmith.errors import DataError
from egsmith.shards.stored import load_checked_document, save_checked_document

T = TypeVar("T")


@dataclass(frozen=True)
class _Document:
    checksums: dict[str, str]
    """By the names of files in the same folder."""
    settings: dict[str, Any]


def save_settings(path: Path, settings: object, names: Iterable[str]) -> None:
    """`settings` is a dataclass, and `names` are those of the files beside `path` that it fits."""
    checksums = {name: _checksum(path.with_name(name)) for name in names}
    save_checked_document(path, _Document(checksums, msgspec.to_builtins(settings)))


def load_settings(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.convert(load_checked_document(path, _Document).settings, kind)
    except msgspec.ValidationError as error:
        raise DataError(f"{path}: is damaged: {error}") from None


def settings_fingerprint(path: Path) -> str:
    """Differs for other settings or files. Raises unless the files are those of the settings."""
    fingerprint = _checksum(path)
    for name, expected in load_checked_document(path, _Document).checksums.items():
        file = path.with_name(name)
        if not file.is_file() or _checksum(file) != expected:
            fault = "is damaged, or is from another run than" if file.exists() else "is missing for"
            raise DataError(f"{file}: {fault} {path.name}; run `egsmith run CONFIG shards`")
    return fingerprint


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
