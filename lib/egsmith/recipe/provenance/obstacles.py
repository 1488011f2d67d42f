"""What stops a run before it changes anything: files in its way, and inputs that it would write."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from egsmith.recipe import layout
from egsmith.recipe.layout import Product
from egsmith.recipe.provenance import names
from egsmith.recipe.provenance.adoption import inherited_claims, inherited_root
from egsmith.recipe.provenance.ledger import Ledger
from egsmith.recipe.run import Run

_NAMES_SHOWN = 12
_NNET2_FEATURE_FILES = ("final.mat", "splice_opts", "delta_opts", "delta_order")


def open_ledger(root: Path) -> Ledger:
    ledger = Ledger(root)
    if ledger.is_new:
        ledger.add(inherited_claims(root))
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
    paths = [p for p in names.existing(root, wanted) if _is_written(run, p)]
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
    blocking = [p for p in paths if not ledger.may_write(p) and not _is_for_other_features(run, p)]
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
    config, asked = run.config, set(targets)
    if asked and asked <= {*names.PRODUCTS, "shards"}:
        asked |= {"egs"} if "precondition" in asked else set()
        products = [product for product in config.products if product in asked]
        wanted = names.scratch(*products, "egs") if "shards" in asked else names.scratch(*products)
    else:
        products = config.products
        wanted = names.scratch(*products) + names.REPORTS
    for product in products:
        wanted += names.results(product, *_optional_results(run, product))
    return [*wanted, str(layout.SKIPPED)]


def _optional_results(run: Run, product: Product) -> list[str]:
    if product == "precondition":
        return []
    if product == "nnet3_egs":
        indexed = run.config.nnet3 is not None and run.config.nnet3.generate_egs_scp
        return ["phones.txt", *([names.INDEXES] if indexed else [])]
    return ["phones.txt", *_NNET2_FEATURE_FILES]


def _is_written(run: Run, path: str) -> bool:
    """Whether this very run writes a file whose name some runs write."""
    experiment, name = run.experiment, os.path.basename(path)
    if layout.is_scratch(path):
        is_sums_folder = name.endswith(".d") and (run.output_dir / path).is_dir()
        return layout.job_number(path) <= run.config.jobs and not is_sums_folder
    if name == "phones.txt":
        return experiment.has(experiment.system_directory / name)
    return True


def _is_for_other_features(run: Run, path: str) -> bool:
    """Asked only of a foreign file, since finding the features loads the compiler."""
    name = os.path.basename(path)
    if name not in _NNET2_FEATURE_FILES:
        return False
    from egsmith.corpus.pipeline_spec import find_nnet2_pipeline

    pipeline = find_nnet2_pipeline(run.experiment)
    return (pipeline.deltas if name.startswith("delta") else pipeline.splice) is None


def _listing(paths: list[str]) -> str:
    more = len(paths) - _NAMES_SHOWN
    return ", ".join(paths[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
