"""What stops a run before it changes anything: files in its way, and inputs that it would write."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from egsmith.recipe.provenance import names
from egsmith.recipe.provenance.adoption import inherited_claims, inherited_root
from egsmith.recipe.provenance.ledger import Ledger
from egsmith.recipe.provenance.storage import find_disk_faults, find_foreign_archives
from egsmith.recipe.run import Run
from egsmith.shards import layout
from egsmith.shards.layout import ProductFiles

_NAMES_SHOWN = 12


def open_ledger(run: Run) -> Ledger:
    root = run.output_dir
    ledger = Ledger(root)
    if ledger.is_new:
        ledger.add(inherited_claims(root, run))
        ledger.leave_to(inherited_root(root))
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
    if changed := [path for path in blocking if ledger.has_claim(path)]:
        yield (
            f"{root}: the run would replace {_listing(changed)}, which changed after egsmith wrote "
            "there; move or delete what changed, and it is made again"
        )
    if foreign := [path for path in blocking if not ledger.has_claim(path)]:
        yield (
            f"{root}: the run would replace {_listing(foreign)}, which egsmith has no record of "
            "writing; move what is in the way, or set another output-dir"
        )


def _names_to_write(run: Run, targets: Collection[str]) -> list[str]:
    whole = worked_on = list(run.builds.values())
    wanted = [*names.REPORTS, str(layout.SKIPPED)]
    if targets and {"shards", *run.builds}.issuperset(targets):
        asked = [build for build in whole if build.name in targets]
        sources = (build.product.made_from for build in asked)
        whole = [*asked, *(run.builds[source.name] for source in sources if source)]
        needs_shards = "shards" in targets
        worked_on = [b for b in worked_on if b in whole or (needs_shards and b.shard_files())]
        wanted = [str(layout.SKIPPED)]
    return wanted + names.scratch(worked_on) + [name for each in whole for name in each.results()]


def _with_archives(run: Run, wanted: list[str]) -> list[ProductFiles]:
    directories = {os.path.dirname(name) for name in wanted if name.endswith(".ark")}
    return [build.files for build in run.builds.values() if build.name in directories]


def _is_written(run: Run, path: str) -> bool:
    """Whether this very run writes a file whose name some runs write."""
    if not layout.is_scratch(path):
        return True
    is_sums_folder = path.endswith(".d") and (run.output_dir / path).is_dir()
    return layout.job_number(path) <= run.jobs and not is_sums_folder


def _listing(paths: list[str]) -> str:
    more = len(paths) - _NAMES_SHOWN
    return ", ".join(paths[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
