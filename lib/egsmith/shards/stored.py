"""The versioned files that egsmith keeps for itself: JSON documents and sets of arrays."""

import io
import json
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from egsmith.errors import DataError
from egsmith.io.sinks import write_file

T = TypeVar("T")

FORMAT_VERSION = 1

_CHECKSUM_KEY = "document-checksum"


def save_document(path: Path, value: object) -> None:
    """Write a dataclass or dictionary as JSON, with the key `format-version` added."""
    document = {"format-version": FORMAT_VERSION, **msgspec.to_builtins(value)}
    write_file(path, msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n")


def load_document(path: Path, kind: type[T]) -> T:
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        _check_version(path, document.pop("format-version", None))
        return msgspec.convert(document, kind)
    except msgspec.DecodeError as error:
        raise DataError(f"{path}: is damaged: {error}") from None


def save_checked_document(path: Path, value: object) -> None:
    """`save_document`, with a checksum of the rest, for a file that no other one vouches for."""
    document = msgspec.json.decode(msgspec.json.encode(value))
    save_document(path, document | {_CHECKSUM_KEY: _checksum(document)})


def load_checked_document(path: Path, kind: type[T]) -> T:
    """`load_document`, which compares any checksum too."""
    document = load_document(path, dict[str, Any])
    if document.pop(_CHECKSUM_KEY, None) not in (None, _checksum(document)):
        raise DataError(f"{path}: is damaged; delete it and run again")
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise DataError(f"{path}: is damaged: {error}") from None


def _checksum(document: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(document).encode())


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
    _check_version(path, None if version is None else version.tolist())
    return arrays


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


def _check_version(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise DataError(
            f"{path}: has format version {version}, but this egsmith reads {FORMAT_VERSION}"
        )
