"""Write one job's archives, from every job's spill."""

from collections.abc import Iterable
from pathlib import Path

from egsmith.errors import DataError
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import Codec
from egsmith.io.specifiers import Specifier
from egsmith.io.spill import Archives, read_spilled
from egsmith.io.table_writer import TableWriter
from egsmith.process import keep_freed_memory
from egsmith.progress import tracked
from egsmith.recipe.numbering import PLAIN, Numbering
from egsmith.recipe.provenance.placing import ArchivePlaces
from egsmith.recipe.receipts import FileRecord, SpillCounts, write_receipt
from egsmith.shards import layout
from egsmith.shards.stored import load_document

# Binary records are only copied here, so their type does not matter.
_RECORDS: Codec[None] = Codec(lambda _: None, lambda *_: None)


def run(
    product: str,
    stem: str,
    *,
    numbering: Numbering = PLAIN,
    disks: int = 0,
    index_under: str | None,
    quota_key: str,
    jobs: int,
    job: int,
) -> None:
    keep_freed_memory()
    counts = load_document(layout.counts(product, 1), SpillCounts)
    archives = Archives(counts.examples, counts.archives)
    places = ArchivePlaces(product, stem, numbering, archives.count, disks)
    spills = [layout.part(product, "spill", each + 1, "data") for each in range(jobs)]
    files, share = [], archives.share(job, jobs)
    for archive, path in tracked(places.prepared(share), "archives", len(share)):
        written = write_archive(path, read_spilled(spills, archives, archive), index_under)
        if not written[0].examples:
            raise DataError(
                f"{path}: is empty, since each of its examples was dropped; raise {quota_key}"
            )
        files += written
    write_receipt(layout.receipt(product, "archives", job), files)


def write_archive(
    path: Path, blocks: Iterable[RecordBlock], index_under: str | None
) -> list[FileRecord]:
    """With the output directory as `index_under`, also write an `.scp` that has full paths."""
    script = path.with_suffix(".scp")
    target = Specifier(str(index_under / path), str(script)) if index_under else path
    with TableWriter(target, _RECORDS) as table:
        for block in blocks:
            table.write_block(block)
    return [FileRecord.of(path, table.count), *([FileRecord.of(script)] if index_under else [])]
