"""Store one job's share of some input tables as shards."""

import logging
from pathlib import Path

from egsmith.corpus.experiment import TablePart
from egsmith.corpus.ingest import ingest
from egsmith.recipe import layout
from egsmith.recipe.provenance.records import read_orders

_log = logging.getLogger(__name__)


def ordered(root: str, tables: list[str], jobs: int, job: int) -> None:
    """The tables' files may be thousands, so the run lists them once and not in each call."""
    parts = read_orders().tables
    run(root, {table: parts[table] for table in tables}, jobs, job)


def run(root: str, tables: dict[str, list[TablePart]], jobs: int, job: int) -> None:
    for table, parts in tables.items():
        count = ingest(Path(root), table, parts, layout.SHARDS, job, jobs)
        _log.info("%s: %d entries", table, count)
