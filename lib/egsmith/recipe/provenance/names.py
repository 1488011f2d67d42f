"""The names that runs write, for telling before any job starts whether a file is in the way."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from egsmith.experiment.tables import TABLES
from egsmith.recipe.numbering import PLAIN, Numbering
from egsmith.recipe.product import Product
from egsmith.shards import layout

REPORTS = [str(layout.MANIFEST), str(layout.REPORT)]

# In the names here, N stands for a number from 1, I for one from 0, and * for any name.


def results(
    product: Product[Any], *more: str, numbering: Numbering = PLAIN, uses_model: bool = True
) -> list[str]:
    """What a product's directory always gets, and the names in `more`."""
    listed = [*(step.results for step in product.steps), product.results, *more]
    listed += ["tree"] if uses_model and product.uses_model and not product.made_from else []
    filled = " ".join(listed).format(stem=product.stem, **numbering.patterns())
    return [f"{product.name}/{name}" for name in filled.split()]


def scratch(*products: Product[Any]) -> list[str]:
    """The files of `work/` and `logs/` that ingestion, the report and these products have."""
    ingested = [table for table in TABLES.values() if table.group]
    jobs = ["report", "inputs.checksum", *(f"inputs.{table.group}.N" for table in ingested)]
    logs = list(map(layout.log, jobs))
    files = [layout.INPUT_CHECKSUMS, layout.SUMMARY]
    files += [layout.SHARDS / f"{t.name}.N.{end}" for t in ingested for end in ("data", "npz")]
    for product in products:
        for step in product.steps:
            logs.append(product.log(step, "N"))
            files += [layout.folder(product.name) / name for name in step.work.split()]
    return list(map(str, [*logs, *map(layout.usage, logs), *files]))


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
    numbered = re.escape(name).replace("I", "(?:0|N)").replace("N", "[1-9][0-9]*")
    return numbered.replace(r"\*", ".*")
