"""Recognising egsmith's files where the ledger is lost or was never kept."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from egsmith.errors import DataError
from egsmith.recipe.manifest import Manifest
from egsmith.recipe.numbering import PLAIN
from egsmith.recipe.provenance import names
from egsmith.recipe.provenance.ledger import Claim, link_of
from egsmith.recipe.receipts import FileRecord, read_receipts
from egsmith.recipe.run import Run
from egsmith.shards import layout, migration
from egsmith.shards.stored import load_document

_SIGNATURES = {
    layout.REPORT: b"<title>egsmith report: ",
    layout.SKIPPED: b"\tutterance\treason\tdetail\n",
}
_SIGNATURE_REACH = 1000


def inherited_claims(root: Path, run: Run) -> Iterator[Claim]:
    """Results by the checksums in receipts and the manifest, and the workings by their names."""
    if not any((root / name).exists() for name in (layout.WORK, layout.LOGS, layout.MANIFEST)):
        return
    builds = [product.build(run.config) for product in run.config.known_products]
    workings = names.scratch(builds)
    scratch = list(layout.existing(root, workings + migration.former_names(root, workings)))
    results = [name for build in run.builds.values() for name in build.results()]
    results += [name for build in builds for name in build.files.archives(PLAIN.pattern)]
    leftovers = list(layout.existing(root, migration.leftover_names(workings + results)))
    files: list[FileRecord] = []
    for receipt in (path for path in scratch if path.endswith(".receipt")):
        with contextlib.suppress(OSError, DataError):
            files += read_receipts([root / receipt])
    with contextlib.suppress(OSError, DataError):
        files += load_document(root / layout.MANIFEST, Manifest).outputs
        files.append(FileRecord.of(layout.MANIFEST, root=root))
    if not (files or leftovers or _has_started(root, scratch)):
        return
    for path, signature in _SIGNATURES.items():
        with contextlib.suppress(OSError), (root / path).open("rb") as file:
            if signature in file.read(_SIGNATURE_REACH):
                files.append(FileRecord.of(path, root=root))
    for record in files:
        link = link_of(root / record.path) if record.path.endswith(".ark") else b""
        yield Claim(record.path, record.size, record.sha256, link=link)
    # The folders of sums hold numbered files and Snakemake's mark, and what else is the user's.
    stray = re.compile(r"\.d/(?!(\d+|\.snakemake_timestamp)$)")
    yield from (Claim(path) for path in scratch if not stray.search(path))
    yield from (Claim(path, partial=os.fsencode(path)) for path in leftovers)


def inherited_root(root: Path) -> Path:
    """Where the run was made, by its manifest."""
    with contextlib.suppress(OSError, DataError):
        return Path(load_document(root / layout.MANIFEST, Manifest).config.get("output-dir", root))
    return root


def _has_started(root: Path, scratch: list[str]) -> bool:
    """Whether a run that made no result has been here."""
    for document in (path for path in scratch if path.endswith(".json")):
        with contextlib.suppress(OSError, DataError):
            load_document(root / document, object)
            return True
    return False
