"""`manifest.json`: what a run was given and what it made."""

import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from egsmith.errors import DataError
from egsmith.experiment.files import RATE
from egsmith.progress import tracked
from egsmith.recipe.code_fingerprint import code_fingerprint
from egsmith.recipe.receipts import FileRecord
from egsmith.recipe.sources import Sources
from egsmith.shards import layout
from egsmith.shards.layout import ITERS_PER_EPOCH, Numbering, ProductFiles
from egsmith.shards.stored import load_document
from egsmith.version import VERSION

_PACKAGES = ("numpy", "numba", "llvmlite", "kaldiio", "snakemake")
_TELLING = ("tree", f"info/{RATE}")
"""Only some runs write these, and a trainer would believe those of another run."""


@dataclass(frozen=True)
class Manifest:
    config: dict[str, Any]
    versions: dict[str, str]
    inputs: list[FileRecord]
    """Relative to the config's `root`."""
    outputs: list[FileRecord]
    """Relative to the output directory."""


def versions() -> dict[str, str]:
    found = {"egsmith": VERSION, "code": code_fingerprint(), "python": platform.python_version()}
    for package in _PACKAGES:
        for distribution in metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    return found


def read_manifest(output_dir: Path) -> Manifest:
    if not (output_dir / layout.MANIFEST).is_file():
        raise DataError(f"{output_dir}: has no {layout.MANIFEST}, so it is no finished run")
    return load_document(output_dir / layout.MANIFEST, Manifest)


def differences(
    output_dir: Path, manifest: Manifest, products: Sequence[ProductFiles], *, with_inputs: bool
) -> Iterator[str]:
    """A line for each file that is missing, changed, or not from this run."""
    yield from _changes(output_dir, manifest.outputs)
    listed = {file.path for file in manifest.outputs}
    made = {Path(path).parts[0] for path in listed}
    for product in (product for product in products if product.stem and product.name in made):
        numbering = Numbering(1 if f"{product.name}/{ITERS_PER_EPOCH}" in listed else None)
        telling = [*product.archives(numbering.pattern), *(f"{product.name}/{n}" for n in _TELLING)]
        for path in layout.existing(output_dir, telling):
            if path not in listed and (output_dir / path).exists():
                yield f"{output_dir / path}: is not from this run"
    if with_inputs:
        yield from _changes(Path(manifest.config["inputs"]["root"]), manifest.inputs)


def unrecorded_inputs(sources: Sources, manifest: Manifest) -> Iterator[str]:
    """A line for whatever the run's tables rest on today, but the manifest has no checksum of."""
    listed = {Path(file.path) for file in manifest.inputs}
    for source in sources.of_tables:
        watched = sources.watched(source)
        if watched.unseen:
            yield f"{watched.unseen}, so the table may have changed"
            continue
        for name in (name for name in watched.files if Path(name) not in listed):
            yield f"{sources.experiment.root / name}: is new, or changed during the run"


def _changes(root: Path, files: list[FileRecord]) -> Iterator[str]:
    for file in tracked(files, "files", len(files)):
        path = root / file.path
        if not path.is_file():
            yield f"{path}: is missing"
        elif (size := path.stat().st_size) != file.size:
            yield f"{path}: has {size} bytes, but had {file.size}"
        elif FileRecord.of(path).sha256 != file.sha256:
            yield f"{path}: has another checksum"
