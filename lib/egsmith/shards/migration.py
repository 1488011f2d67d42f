"""Format version 1, as today's code reads it. No other module knows its forms.

Files are converted in memory, so an old run opens in a read-only directory. Only a rerun replaces
them. Version 1 has three forms:

- Commit c07b0ea has no checksums in shards, indexes or catalogs, and no `.egsmith/`.
- Commit 592990a has both.
- Later commits add a checksum to some documents, and `columns` to catalogs.
"""

import dataclasses
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from egsmith.errors import DataError

VERSION = 1

Header = TypeVar("Header", bound=Any)
Fetch = Callable[[int, Any, int, int], bytes | None]
"""From a descriptor and a value's `Place`, its bytes from start to end, or None for damage."""

_NO_CHECKSUM = -1
_PLACE_WITHOUT_CHECKSUM = ("job", "size", "offset", "source")
_PACKED_TABLES = {
    *("alignments", "tree_alignments", "posteriors", "targets", "deriv_weights"),
    *("lattices", "numerator_lattices"),
}
_RENAMED = re.compile(r"work/[^/]+/(roles\.npz|tally\.\d+\.json)")


def document(path: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """The keys of a JSON document, as version 2 has them."""
    if stored.pop("document-checksum", None) not in (None, zlib.crc32(json.dumps(stored).encode())):
        raise DataError(f"{path}: is damaged; delete it and run again")
    if path.name != "catalog.json" or not isinstance(plan := stored.get("plan"), dict):
        return stored
    # `catalog` fills in the checksum and the columns, once it has the list of utterances.
    header = {"sizes": {}, "lengths": {}, "checksum": _NO_CHECKSUM, "columns": ""} | stored
    if isinstance(header["checksum"], int):
        # The checksums in `histories.data` start from this, so it is of the plan as it was stored.
        header["fingerprint"] = zlib.crc32(msgspec.json.encode(plan), header["checksum"])
    return header | {"plan": plan | {"pipeline": plan.get("chain")}}


def catalog(header: Header, utterances: NDArray[Any]) -> tuple[Header, NDArray[Any]]:
    """A catalog's `StoredHeader` and list of utterances, with whatever version 1 left out."""
    if header.checksum == _NO_CHECKSUM:
        utterances = _with_checksums(utterances)
        checksum = zlib.crc32(utterances.tobytes())
        fingerprint = header.fingerprint ^ checksum
        header = dataclasses.replace(header, checksum=checksum, fingerprint=fingerprint)
    columns = header.columns or repr(utterances.dtype.descr)
    return dataclasses.replace(header, columns=columns), utterances


def arrays(stored: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The arrays of an `.npz` file, as version 2 has them."""
    return {name: _with_checksums(array) for name, array in stored.items()}


def _with_checksums(array: NDArray[Any]) -> NDArray[Any]:
    """The array, with `_NO_CHECKSUM` added to each place in it that has no checksum."""
    if array.dtype.names is None:
        return array
    fields = {name: _with_checksums(array[name]) for name in array.dtype.names}
    if array.dtype.names == _PLACE_WITHOUT_CHECKSUM:
        fields["checksum"] = np.full(len(array), _NO_CHECKSUM, "<i8")
    dtype = np.dtype([(name, field.dtype) for name, field in fields.items()])
    return np.asarray(np.rec.fromarrays(fields.values(), dtype)).view(dtype)


def shard(first_bytes: bytes, table: str, checked: Fetch) -> tuple[bool, Fetch]:
    """Whether a shard's values are packed, and how to fetch them. `checked` is version 2's way."""
    return table in _PACKED_TABLES, checked if first_bytes == b"egsmith shard 1\n" else _unchecked


def _unchecked(descriptor: int, place: Any, start: int, end: int) -> bytes | None:
    """A place that has a checksum is from another run, or its shard's first line is damaged."""
    data = os.pread(descriptor, end - start, place.offset + start)
    return data if place.checksum == _NO_CHECKSUM and len(data) == end - start else None


def stored_path(path: Path) -> Path:
    """Where a file of a product's folder in `work/` is: under its old name, in an old run."""
    former = Path(_former_name(str(path)))
    return former if former.exists() and not _is_made_again(path.parent) else path


def former_names(root: Path, names: list[str]) -> list[str]:
    """The old names of these files of `work/`, in the folders that no rerun has reached yet."""
    renamed = (former for name in names if (former := _former_name(name)) != name)
    return [name for name in renamed if not _is_made_again((root / name).parent)]


def leftover_names(names: list[str]) -> list[str]:
    """Those of c07b0ea's lock, and of what it left of the files `names` when it was killed."""
    paths = (Path(_former_name(name)) for name in names)
    return [".snakemake/egsmith.lock", *(str(p.with_name(f".{p.name}.partial")) for p in paths)]


def remove_obsolete(root: Path, claimed: Iterable[str]) -> None:
    """Of the files that egsmith wrote, remove those of old names that a rerun has replaced."""
    (root / ".egsmith/orders.json").unlink(missing_ok=True)
    for file in (root / path for path in claimed if _RENAMED.fullmatch(path)):
        if _is_made_again(file.parent) and file.is_file() and not file.is_symlink():
            file.unlink()


def _former_name(name: str) -> str:
    name = re.sub(r"/holdout\.npz$", "/roles.npz", name)
    return re.sub(r"/counts(\.\w+\.json)$", r"/tally\1", name)


def _is_made_again(folder: Path) -> bool:
    """Whether a product's folder in `work/` has a catalog of a later version."""
    try:
        with (folder / "catalog.json").open("rb") as file:
            return b'"format-version": 1,' not in file.read(32)
    except OSError:
        return False
