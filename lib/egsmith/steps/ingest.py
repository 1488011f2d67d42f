"""Store one job's share of some input tables as shards."""

import logging
from pathlib import Path

from egsmith.experiment.files import TablePart
from egsmith.experiment.reading import read_part
from egsmith.experiment.tables import TABLES
from egsmith.io.sinks import Sink
from egsmith.progress import tracked
from egsmith.recipe.provenance.records import read_run_record
from egsmith.shards import layout
from egsmith.shards.files import IndexBuilder, ShardWriter, data_path, index_path

_log = logging.getLogger(__name__)


def ordered(root: str, tables: list[str], jobs: int, job: int) -> None:
    """The tables' files may be thousands, so the run lists them once and not in each call."""
    parts = read_run_record().tables
    run(root, {table: parts[table] for table in tables}, jobs, job)


def run(root: str, tables: dict[str, list[TablePart]], jobs: int, job: int) -> None:
    for table, parts in tables.items():
        count = ingest(Path(root), table, parts, layout.SHARDS, job, jobs)
        _log.info("%s: %d entries", table, count)


def ingest(
    root: Path, table: str, parts: list[TablePart], folder: Path, job: int, jobs: int
) -> int:
    """Write shard `job` (from 1) of `jobs`, and return its number of values."""
    index = IndexBuilder([part.name for part in parts])
    with Sink(data_path(folder, table, job)) as sink:
        shard = ShardWriter(sink, job, is_packed=TABLES[table].is_labels)
        for number, part in enumerate(parts):
            # A script file is shared out by lines. An archive, or a command, is read by one job.
            divisible = part.is_script and not part.name.rstrip().endswith("|")
            if not divisible and number % jobs != job - 1:
                continue
            entries = read_part(root, table, part, (job, jobs) if divisible else (1, 1))
            for key, data, shape in tracked(entries, f"entries of {part.name}"):
                index.add(key, shard.write(data, number), shape)
    built = index.build()
    built.save(index_path(folder, table, job))
    return len(built.keys)
