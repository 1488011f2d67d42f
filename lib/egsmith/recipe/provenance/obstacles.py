"""What stops a run before it changes anything: files in its way, and inputs that it would write."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from egsmith.experiment.files import Experiment
from egsmith.recipe.product import Product
from egsmith.recipe.provenance import names
from egsmith.recipe.provenance.adoption import inherited_claims, inherited_root
from egsmith.recipe.provenance.ledger import Ledger
from egsmith.recipe.provenance.spread import find_disk_faults, find_foreign_archives
from egsmith.recipe.run import Run
from egsmith.shards import layout

_NAMES_SHOWN = 12


def open_ledger(run: Run) -> Ledger:
    root = run.output_dir
    ledger = Ledger(root)
    if ledger.is_new:
        ledger.add(inherited_claims(root, run.config.known_products))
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
    paths = [p for p in names.existing(root, wanted) if _is_written(run, p)]
    paths += find_foreign_archives(ledger, wanted)
    inputs = find_inputs_among(run, paths)
    yield from inputs.values()
    yield from find_in_the_way(run, ledger, [path for path in paths if path not in inputs])


def find_inputs_among(run: Run, paths: list[str]) -> dict[str, str]:
    """A line for each of these outputs that is an input too."""
    outputs = {os.path.realpath(run.output_dir / path): path for path in paths}
    lines = {}
    for name in sorted({name for source in run.sources for name in run.watched(source).files}):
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
    whole = worked_on = run.config.products
    wanted = [*names.REPORTS, str(layout.SKIPPED)]
    known = {"shards", *(product.name for product in whole)}
    if targets and known.issuperset(targets):
        asked = [product for product in whole if product.name in targets]
        whole = [*asked, *(product.made_from for product in asked if product.made_from)]
        worked_on = [p for p in worked_on if p in whole or (p.shard_files and "shards" in targets)]
        wanted = [str(layout.SKIPPED)]
    wanted += names.scratch(*worked_on)
    for product in whole:
        build, optional = run.builds[product.name], _optional_results(run, product)
        wanted += names.results(
            product, *optional, numbering=build.calls.numbering, uses_model=build.uses_model
        )
    return wanted


def _with_archives(run: Run, wanted: list[str]) -> list[Product[Any]]:
    directories = {os.path.dirname(name) for name in wanted if name.endswith(".ark")}
    return [product for product in run.config.products if product.name in directories]


def _optional_results(run: Run, product: Product[Any]) -> list[str]:
    build = run.builds[product.name]
    experiment = Experiment(build.inputs)
    found = product.optional_results(experiment, build.options)
    if build.calls.shuffling and build.calls.shuffling.is_indexed:
        found.append(
            "{stem}.scp {stem}.N.scp combine.scp train_diagnostic.scp valid_diagnostic.scp"
        )
    if build.uses_model and not product.made_from and experiment.phones:
        found.append("phones.txt")
    return found


def _is_written(run: Run, path: str) -> bool:
    """Whether this very run writes a file whose name some runs write."""
    if not layout.is_scratch(path):
        return True
    is_sums_folder = path.endswith(".d") and (run.output_dir / path).is_dir()
    return layout.job_number(path) <= run.jobs and not is_sums_folder


def _listing(paths: list[str]) -> str:
    more = len(paths) - _NAMES_SHOWN
    return ", ".join(paths[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
