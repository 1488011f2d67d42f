"""The versioned files that egsmith keeps for itself: JSON documents and sets of arrays."""

import io
import zipfile
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from egsmith.errors import DataError
from egsmith.io.sinks import write_file

T = TypeVar("T")

FORMAT_VERSION = 1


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
    except (ValueError, EOFError) as error:
        raise DataError(f"{path}: is damaged: {error}") from None


def _check_version(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise DataError(
            f"{path}: has format version {version}, but this egsmith reads {FORMAT_VERSION}"
        )
