"""The names that runs write, for telling before any job starts whether a file is in the way."""

from collections.abc import Iterable
from pathlib import Path

from egsmith.recipe.product import AnyBuild
from egsmith.shards import layout
from egsmith.shards.files import data_path, index_path

REPORTS = [str(layout.MANIFEST), str(layout.REPORT)]
_BESIDE = {".joined": ".log", ".d": "/*"}
"""The rule `join` has a log beside its file, and a name that ends in `.d` is a folder's."""


def scratch(builds: Iterable[AnyBuild]) -> list[str]:
    """The files of `work/` and `logs/` that ingestion, the report and these products have."""
    logs = [layout.log("report"), layout.log("inputs.checksum")]
    files: list[str | Path] = [layout.INPUT_CHECKSUMS, layout.SUMMARY]
    for build in builds:
        for table in (table for table in build.tables if table.group):
            logs.append(layout.log(f"inputs.{table.group}.N"))
            files += [kind(layout.SHARDS, table.name, "N") for kind in (data_path, index_path)]
        logs += [build.log(step.function, "N") for step in build.steps()]
        for file in filter(layout.is_scratch, build.files.declared()):
            files += [file, *(file + more for end, more in _BESIDE.items() if file.endswith(end))]
    return list(map(str, dict.fromkeys([*logs, *map(layout.usage, logs), *files])))
