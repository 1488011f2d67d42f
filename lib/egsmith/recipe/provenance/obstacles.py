"""Whose files are in an output directory, and so what stops a run before it changes anything.

The ledger tells egsmith's files. Where that is lost or was never kept, they are recognised anew.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from egsmith.errors import DataError
from egsmith.recipe.manifest import Manifest
from egsmith.recipe.product import AnyBuild
from egsmith.recipe.provenance.ledger import Claim, Ledger, link_of
from egsmith.recipe.provenance.storage import find_disk_faults, find_foreign_archives
from egsmith.recipe.receipts import FileRecord, read_receipts
from egsmith.recipe.run import Run
from egsmith.shards import layout, migration
from egsmith.shards.files import data_path, index_path
from egsmith.shards.layout import PLAIN, ProductFiles
from egsmith.shards.stored import load_document

_NAMES_SHOWN = 12

_SIGNATURES = {
    layout.REPORT: b"<title>egsmith report: ",
    layout.SKIPPED: b"\tutterance\treason\tdetail\n",
}
_SIGNATURE_REACH = 1000

REPORTS = [str(layout.MANIFEST), str(layout.REPORT)]
_BESIDE = {".joined": ".log", ".d": "/*"}
"""The rule `join` has a log beside its file, and a name that ends in `.d` is a folder's."""


def open_ledger(run: Run) -> Ledger:
    ledger = Ledger(run.output_dir)
    if ledger.is_new:
        ledger.add(_recognised(run.output_dir, run))
        with contextlib.suppress(OSError, DataError):
            config = load_document(run.output_dir / layout.MANIFEST, Manifest).config
            ledger.leave_to(Path(config.get("output-dir", run.output_dir)))
    return ledger


def find_obstacles(run: Run, ledger: Ledger, targets: Collection[str] = ()) -> Iterator[str]:
    """A line for each cause. With `targets` that are products, only their files count."""
    root, wanted = run.output_dir, _names_to_write(run, targets)
    folders = {folder for name in wanted for folder in Path(name).parents}
    for folder in sorted({*root.parents, *(root / f for f in (*folders, layout.PROVENANCE))}):
        if os.path.lexists(folder) and not folder.is_dir():
            yield f"{folder}: is not a directory, but the run needs one there"
            return
    if faults := list(find_disk_faults(root, _with_archives(run, wanted))):
        yield from faults
        return
    paths = [p for p in layout.existing(root, wanted) if _is_written(run, p)]
    paths += find_foreign_archives(ledger, wanted)
    inputs = find_inputs_among(run, paths)
    yield from inputs.values()
    yield from find_in_the_way(run, ledger, [path for path in paths if path not in inputs])


def find_inputs_among(run: Run, paths: list[str]) -> dict[str, str]:
    """A line for each of these outputs that is an input too."""
    outputs = {os.path.realpath(run.output_dir / path): path for path in paths}
    lines = {}
    for name in run.sources.files():
        if path := outputs.get(os.path.realpath(run.experiment.root / name)):
            lines[path] = (
                f"{name}: is an input, but also the run's own output {path}; copy it elsewhere and "
                "name the copy, or set another output-dir"
            )
    return lines


def find_in_the_way(run: Run, ledger: Ledger, paths: list[str]) -> Iterator[str]:
    root = run.output_dir
    blocking = [path for path in paths if not ledger.may_write(path)]
    if changed := [path for path in blocking if ledger.claims(path)]:
        yield (
            f"{root}: the run would replace {_listing(changed)}, which changed after egsmith wrote "
            "there; move or delete what changed, and it is made again"
        )
    if foreign := [path for path in blocking if not ledger.claims(path)]:
        yield (
            f"{root}: the run would replace {_listing(foreign)}, which egsmith has no record of "
            "writing; move what is in the way, or set another output-dir"
        )


def _names_to_write(run: Run, targets: Collection[str]) -> list[str]:
    whole, worked_on = run.wanted, list(run.builds.values())
    wanted = [*REPORTS, str(layout.SKIPPED)]
    if targets and {"shards", *run.builds}.issuperset(targets):
        whole = [each for each in worked_on if each.name in targets or each.product.prepares]
        made_from = {each.product.made_from: each.product.needs_archives for each in whole}
        whole += [each for each in worked_on if made_from.get(each.product)]
        needs_shards = "shards" in targets
        worked_on = [
            each
            for each in worked_on
            if each in whole or each.product in made_from or (needs_shards and each.shard_files())
        ]
        wanted = [str(layout.SKIPPED)]
    return wanted + working_names(worked_on) + [name for each in whole for name in each.results()]


def _with_archives(run: Run, wanted: list[str]) -> list[ProductFiles]:
    directories = {os.path.dirname(name) for name in wanted if name.endswith(".ark")}
    return [build.files for build in run.builds.values() if build.name in directories]


def _is_written(run: Run, path: str) -> bool:
    """Whether this very run writes a file whose name some runs write."""
    if not layout.is_scratch(path):
        return True
    is_sums_folder = path.endswith(".d") and (run.output_dir / path).is_dir()
    return layout.job_number(path) <= run.most_jobs and not is_sums_folder


def _listing(paths: list[str]) -> str:
    more = len(paths) - _NAMES_SHOWN
    return ", ".join(paths[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _recognised(root: Path, run: Run) -> Iterator[Claim]:
    """Results by the checksums in receipts and the manifest, and the workings by their names."""
    if not any((root / name).exists() for name in (layout.WORK, layout.LOGS, layout.MANIFEST)):
        return
    builds = run.config.builds(run.config.known_products)
    workings = working_names(builds)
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


def _has_started(root: Path, scratch: list[str]) -> bool:
    """Whether a run that made no result has been here."""
    for document in (path for path in scratch if path.endswith(".json")):
        with contextlib.suppress(OSError, DataError):
            load_document(root / document, object)
            return True
    return False


def working_names(builds: Iterable[AnyBuild]) -> list[str]:
    """The files of `work/` and `logs/` that ingestion, the report and these products have."""
    logs = [layout.log(layout.REPORT_JOB), layout.log(layout.CHECKSUM_JOB)]
    files: list[str | Path] = [layout.INPUT_CHECKSUMS, layout.SUMMARY]
    for build in builds:
        ingested = [table for table in build.tables if table.group]
        for each, table in itertools.product(build.corpora, ingested):
            logs.append(layout.log(f"inputs.{each.own(str(table.group))}.N"))
            folder = layout.shards_of(each.config.corpus)
            files += [kind(folder, table.name, "N") for kind in (data_path, index_path)]
        logs += [build.log(step.function, "N") for step in build.steps()]
        for file in filter(layout.is_scratch, build.files.declared()):
            files += [file, *(file + more for end, more in _BESIDE.items() if file.endswith(end))]
    return list(map(str, dict.fromkeys([*logs, *map(layout.usage, logs), *files])))
