"""The steps that read every input file: storing the tables as shards, and taking checksums."""

import logging
from pathlib import Path

from egsmith.experiment.files import TablePart
from egsmith.experiment.inputs import for_corpus
from egsmith.experiment.reading import read_part
from egsmith.experiment.tables import Table
from egsmith.io.sinks import Sink
from egsmith.progress import tracked
from egsmith.recipe.provenance.inputs import input_files
from egsmith.recipe.provenance.recording import read_run_record
from egsmith.recipe.receipts import FileRecord, write_receipt
from egsmith.recipe.run import check_is_utf8
from egsmith.shards import layout
from egsmith.shards.files import IndexBuilder, ShardWriter, data_path, index_path

_log = logging.getLogger(__name__)


def run(root: Path, corpus: str, tables: list[Table], jobs: int, job: int) -> None:
    """The tables' files may be thousands, so the run lists them once and not in each call."""
    parts, folder = read_run_record().tables, layout.shards_of(corpus)
    for table in tables:
        count = ingest(root, table, parts[for_corpus(table.name, corpus)], folder, job, jobs)
        _log.info("%s: %d entries", table.name, count)


def ingest(
    root: Path, table: Table, parts: list[TablePart], folder: Path, job: int, jobs: int
) -> int:
    """Write shard `job` (from 1) of `jobs`, and return its number of values."""
    index = IndexBuilder([part.name for part in parts])
    with Sink(data_path(folder, table.name, job)) as sink:
        shard = ShardWriter(sink, job, is_packed=table.kind.is_labels)
        for number, part in enumerate(parts):
            # A script file is shared out by lines. An archive, or a command, is read by one job.
            divisible = part.is_script and not part.name.rstrip().endswith("|")
            if not divisible and number % jobs != job - 1:
                continue
            entries = read_part(root, table, part, (job, jobs) if divisible else (1, 1))
            for key, data, shape in tracked(entries, f"entries of {part.name}"):
                index.add(key, shard.write(data, number), shape)
    built = index.build()
    built.save(index_path(folder, table.name, job))
    return len(built.keys)


def checksum_inputs() -> None:
    """Record the checksum of every input file, for the manifest."""
    root, names, _ = input_files()
    for name in names:
        check_is_utf8(name, "an input file")
    files = [Path(name) for name in names if (root / name).is_file()]
    records = [FileRecord.of(file, root=root) for file in tracked(files, "files", len(files))]
    write_receipt(layout.INPUT_CHECKSUMS, records)
