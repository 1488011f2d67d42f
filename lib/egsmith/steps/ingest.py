"""Store one job's share of some input tables as shards."""

import logging
from pathlib import Path

from egsmith.corpus.experiment import Table, TablePart
from egsmith.corpus.ingest import ingest
from egsmith.recipe import layout

_log = logging.getLogger(__name__)


def run(root: str, tables: dict[Table, list[TablePart]], jobs: int, job: int) -> None:
    for table, parts in tables.items():
        count = ingest(Path(root), table, parts, layout.SHARDS, job, jobs)
        _log.info("%s: %d entries", table, count)
