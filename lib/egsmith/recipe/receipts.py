"""Receipts: the tracked outputs that stand for a product's files.

How many archives there are is known only after ingestion, so no rule can name them. Each job
lists what it wrote in a receipt, and a receipt whose files are gone is removed before a run.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from egsmith.corpus.stored import load_document, save_document
from egsmith.errors import DataError
from egsmith.io.sinks import write_file
from egsmith.recipe import layout
from egsmith.recipe.layout import Product

# Every name that a product's directory gets from egsmith. Anything else there is the user's.
_OWN_NAMES = re.compile(
    r"(degs|priors_egs|egs)\.\d+\.(ark|scp)|egs\.scp|(combine|train_diagnostic|valid_diagnostic)"
    r"\.(egs|scp)|final\.(mdl|mat)|tree|phones\.txt|(splice|cmvn|delta)_opts|delta_order"
    r"|(valid|train_subset|priors)_uttlist|\..*\.partial"
)


@dataclass(frozen=True)
class FileRecord:
    path: str
    size: int
    sha256: str
    examples: int | None = None

    @classmethod
    def of(cls, path: Path, examples: int | None = None, root: Path = Path()) -> "FileRecord":
        with (root / path).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return cls(str(path), file.tell(), digest, examples)


@dataclass(frozen=True)
class Receipt:
    files: list[FileRecord]


def publish(path: Path, content: bytes | str) -> FileRecord:
    """Write a small file of a product."""
    path.parent.mkdir(exist_ok=True)
    write_file(path, content)
    return FileRecord.of(path)


def write_receipt(path: Path, files: Iterable[FileRecord]) -> None:
    save_document(path, Receipt(list(files)))


def read_receipts(paths: Iterable[Path]) -> list[FileRecord]:
    return [file for path in paths for file in load_document(path, Receipt).files]


def expire_receipts(output_dir: Path, paths: Iterable[Path]) -> None:
    """Remove each receipt whose files are missing or of another size, so that its job reruns."""
    for path in (output_dir / path for path in paths):
        try:
            files = read_receipts([path])
            intact = all((output_dir / file.path).stat().st_size == file.size for file in files)
        except (OSError, DataError):
            intact = False
        if not intact and path.exists():
            path.unlink()


def retract(product: Product) -> None:
    """Make a directory that is about to change look unfinished, to trainers and to `verify`."""
    Path(product).mkdir(exist_ok=True)
    layout.MANIFEST.unlink(missing_ok=True)
    Path(product, "info", "num_archives").unlink(missing_ok=True)


def strays(output_dir: Path, product: str, files: Iterable[FileRecord]) -> list[Path]:
    """Files in a product's directory that look like ours, but that are not among `files`."""
    wanted = {output_dir / file.path for file in files}
    directory = output_dir / product
    ours = [path for path in directory.glob("*") if _OWN_NAMES.fullmatch(path.name)]
    return sorted(path for path in ours if path not in wanted)
