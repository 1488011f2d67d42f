"""Receipts: the tracked outputs that stand for a product's files.

How many archives there are is known only after ingestion, so no rule can name them. Each job
lists what it wrote in a receipt.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from egsmith.digests import file_sha256
from egsmith.io.sinks import write_file
from egsmith.recipe.sources import Stamp, stamp
from egsmith.shards.stored import load_document, save_document

# Of the files that this process wrote, so that none is read twice.
_known_checksums: dict[tuple[Path, Stamp | None], str] = {}


def checksum(path: Path) -> str:
    return _known_checksums.get((path.absolute(), stamp(path))) or file_sha256(path)


def remember_checksum(path: Path, sha256: str) -> None:
    _known_checksums[path.absolute(), stamp(path)] = sha256


@dataclass(frozen=True)
class FileRecord:
    path: str
    size: int
    sha256: str
    examples: int | None = None

    @classmethod
    def of(cls, path: Path, examples: int | None = None, root: Path = Path()) -> "FileRecord":
        return cls(str(path), (root / path).stat().st_size, checksum(root / path), examples)


@dataclass(frozen=True)
class Receipt:
    files: list[FileRecord]


@dataclass(frozen=True)
class SpillCounts:
    """`examples` and `archives` are those of the whole product; the rest is one job's."""

    examples: int
    archives: int
    label_weights: list[float]
    lost_frames: int = 0
    lost_by_corpus: list[int] = field(default_factory=list)


def publish(path: Path, content: bytes | str) -> FileRecord:
    """Write a small file of a product."""
    path.parent.mkdir(exist_ok=True)
    write_file(path, content)
    return FileRecord.of(path)


def write_receipt(path: Path, files: Iterable[FileRecord]) -> None:
    save_document(path, Receipt(list(files)))


def read_receipts(paths: Iterable[Path]) -> list[FileRecord]:
    return [file for path in paths for file in load_document(path, Receipt).files]
