"""The names that runs write, for telling before any job starts whether a file is in the way."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from egsmith.corpus.experiment import Table
from egsmith.recipe import layout
from egsmith.recipe.layout import Product

PRODUCTS: tuple[Product, ...] = get_args(Product)

# In these lists, N stands for a number and * for any name.
_SHARED = "tree cmvn_opts info/num_archives info/num_frames info/ivector_dim"
_FRAME_LEVEL = f"""{_SHARED} egs.N.ark combine.egs train_diagnostic.egs valid_diagnostic.egs
    valid_uttlist train_subset_uttlist info/egs_per_archive info/frames_per_eg info/left_context
    info/right_context"""
_RESULTS: dict[Product, str] = {
    "degs": f"""{_SHARED} degs.N.ark priors_egs.N.ark priors_uttlist final.mdl
        info/frames_per_archive info/num_archives_priors info/silence.csl""",
    "egs": _FRAME_LEVEL,
    "nnet3_egs": f"""{_FRAME_LEVEL} info/feat_dim info/final.ie.id info/frame_subsampling_factor
        info/left_context_initial info/right_context_final""",
    "precondition": "final.mdl preconditioner.mdl validation.tsv",
}
INDEXES = "egs.scp egs.N.scp combine.scp train_diagnostic.scp valid_diagnostic.scp"
"""What `generate-egs-scp` adds."""

_CATALOG = "plan.json catalog.json catalog.npy skipped.tsv"
_RECEIPTS = "archives.N.receipt subsets.receipt finish.receipt"
_SPILLING = f"""{_CATALOG} {_RECEIPTS} roles.npz spill.N.data spill.N.npy tally.N.json
    spilled.joined spilled.joined.log gathered.joined gathered.joined.log"""
_WORK: dict[Product, str] = {
    "degs": f"""{_CATALOG} {_RECEIPTS} pieces.N.data pieces.N.npz tally.N.json order.N.npy
        order.N.json split_hash.N.npz combine_hash.N.npz written_hash.N.npz verification.json
        split.joined split.joined.log shuffled.joined shuffled.joined.log""",
    "egs": f"{_SPILLING} classes.N.npz counted.joined counted.joined.log",
    "nnet3_egs": _SPILLING,
    "precondition": "plan.json result.json finish.receipt sums.N.d sums.N.d/*",
}
_JOBS = {
    "degs": "plan convert split.N shuffle.N combine.N rehash.N verify priors finish",
    "egs": "plan select count_classes.N randomize.N gather.N diagnostics finish",
    "nnet3_egs": "plan select chunk.N gather.N diagnostics finish",
    "precondition": "plan accumulate.N update",
    "inputs": "features.N labels.N lattices.N checksum",
}

REPORTS = [str(layout.MANIFEST), str(layout.REPORT)]


def results(product: Product, *more: str) -> list[str]:
    """What a product's directory always gets, and the names in `more`."""
    return [f"{product}/{name}" for name in " ".join([_RESULTS[product], *more]).split()]


def scratch(*products: Product) -> list[str]:
    """The files of `work/` and `logs/` that ingestion, the report and these products have."""
    families = ("inputs", *products)
    jobs = ["report", *(f"{family}.{job}" for family in families for job in _JOBS[family].split())]
    logs = list(map(layout.log, jobs))
    files = [*logs, *map(layout.usage, logs), layout.INPUT_CHECKSUMS, layout.SUMMARY]
    files += [layout.SHARDS / f"{t}.N.{end}" for t in get_args(Table) for end in ("data", "npz")]
    files += [layout.folder(p) / name for p in products for name in _WORK[p].split()]
    return list(map(str, files))


def existing(root: Path, names: list[str]) -> Iterator[str]:
    """The paths under `root` that have these names, dangling links included."""
    by_folder: dict[str, list[str]] = {}
    for name in names:
        folder, _, last = name.rpartition("/")
        by_folder.setdefault(folder, []).append(last)
    for folder, lasts in by_folder.items():
        pattern = re.compile("|".join(map(_pattern, lasts)), re.DOTALL)
        for found in existing(root, [folder]) if "N" in folder else [folder]:
            listed = sorted(os.listdir(root / found)) if (root / found).is_dir() else []
            yield from (os.path.join(found, last) for last in listed if pattern.fullmatch(last))


def _pattern(name: str) -> str:
    return re.escape(name).replace("N", "[1-9][0-9]*").replace(r"\*", ".*")
