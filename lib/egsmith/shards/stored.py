"""The versioned files that egsmith keeps for itself: JSON documents, settings and arrays."""

import io
import tokenize
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from egsmith.digests import file_sha256
from egsmith.errors import DataError
from egsmith.io.sinks import write_file
from egsmith.shards import layout, migration

T = TypeVar("T")

FORMAT_VERSION = 2

_CHECKSUM_KEY = b',\n "document-checksum": '


def save_document(path: Path, value: object) -> None:
    """Write a dataclass or dictionary as JSON, between the keys for its version and checksum."""
    document = {"format-version": FORMAT_VERSION, **msgspec.to_builtins(value)}
    text = msgspec.json.format(msgspec.json.encode(document), indent=1)
    if _has_checksum(path):
        body = text.removesuffix(b"\n}")
        text = b"%s%s%d\n}" % (body, _CHECKSUM_KEY, zlib.crc32(body))
    write_file(path, text + b"\n")


def load_document(path: Path, kind: type[T]) -> T:
    text = path.read_bytes()
    try:
        document = msgspec.json.decode(text, type=dict[str, Any])
        if _is_older(path, document.pop("format-version", None)):
            document = migration.document(path, document)
        elif _has_checksum(path):
            body, _, _ = text.rpartition(_CHECKSUM_KEY)
            if document.pop("document-checksum", None) != zlib.crc32(body):
                raise DataError(f"{path}: is damaged; delete it and run again")
        return msgspec.convert(document, kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DataError(f"{path}: is damaged: {error}") from None


def load_documents(file: layout.PerJob, kind: type[T], jobs: int) -> list[T]:
    """That of each job, in order."""
    return [load_document(path, kind) for path in file.of_all(jobs)]


def _has_checksum(path: Path) -> bool:
    """The manifest has none, so that a user can edit it, as when the experiment has moved."""
    return path.name != layout.MANIFEST.name


@dataclass(frozen=True)
class _Settings:
    checksums: dict[str, str]
    """By the names of files in the same folder."""
    settings: dict[str, Any]


def save_settings(path: Path, settings: object, names: Iterable[str]) -> None:
    """Store a dataclass of options, so that a dataset can make examples from the shards.

    `names` are the files beside `path` that were made under these options. Their checksums are
    stored too, so options and files of different runs are never used together.
    """
    checksums = {name: file_sha256(path.with_name(name)) for name in names}
    save_document(path, _Settings(checksums, msgspec.to_builtins(settings)))


def load_settings(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.convert(load_document(path, _Settings).settings, kind)
    except msgspec.ValidationError as error:
        raise DataError(f"{path}: is damaged: {error}") from None


def settings_fingerprint(path: Path) -> str:
    """Differs for other settings or files. Raises unless the files are those of the settings."""
    fingerprint = file_sha256(path)
    for name, expected in load_document(path, _Settings).checksums.items():
        file = path.with_name(name)
        if not file.is_file() or file_sha256(file) != expected:
            fault = "is damaged, or is from another run than" if file.exists() else "is missing for"
            raise DataError(f"{file}: {fault} {path.name}; run `egsmith run CONFIG shards`")
    return fingerprint


def save_arrays(path: Path, **arrays: Any) -> None:
    stream = io.BytesIO()
    np.savez(stream, format_version=FORMAT_VERSION, **arrays)
    write_file(path, stream.getvalue())


def load_arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{path}: is damaged: {error}") from None
    version = arrays.pop("format_version", None)
    is_older = _is_older(path, None if version is None else version.tolist())
    return migration.arrays(arrays) if is_older else arrays


def save_rows(path: Path, rows: NDArray[Any]) -> None:
    """Write one array that can be mapped. The document beside it gives its version."""
    stream = io.BytesIO()
    np.save(stream, rows, allow_pickle=False)
    write_file(path, stream.getvalue())


def map_rows(path: Path) -> NDArray[Any]:
    try:
        return np.asarray(np.load(path, "r", allow_pickle=False))
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError) as error:
        raise DataError(f"{path}: is damaged: {error}") from None


def _is_older(path: Path, version: object) -> bool:
    """Whether a file has the version that the migration reads. An unknown one is refused."""
    if version not in (migration.VERSION, FORMAT_VERSION):
        raise DataError(
            f"{path}: has format version {version}, but this egsmith reads up to {FORMAT_VERSION}"
        )
    return version != FORMAT_VERSION
