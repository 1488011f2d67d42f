"""Shuffling examples by sorting, in two steps.

`make` spills each example with its place in the random order, and `gather` then writes each archive
from every job's spill.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from egsmith.arrays import Float64s
from egsmith.errors import DataError
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.blocks import RecordBlock
from egsmith.io.codec import Codec
from egsmith.io.specifiers import Specifier
from egsmith.io.spill import Archives, SpillWriter, read_spilled
from egsmith.io.table_writer import TableWriter
from egsmith.process import keep_freed_memory
from egsmith.progress import tracked
from egsmith.recipe.options import Quota
from egsmith.recipe.provenance.storage import ArchivePlaces
from egsmith.recipe.receipts import FileRecord, SpillCounts, write_receipt
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.layout import PLAIN, Numbering, ProductFiles
from egsmith.shards.stored import load_document, save_document
from egsmith.steps.output_size import Drawer, OutputSizes, Sizer, check_space

# Binary records are only copied here, so their type does not matter.
_RECORDS: Codec[None] = Codec(lambda _: None, lambda *_: None)


@dataclass
class SpillJob:
    """What a product needs to make its share. It must fill or drop each of its places."""

    catalog: Catalog
    holdout: Holdout
    number: int
    jobs: int
    places: int
    """Those of all jobs together."""
    spill: SpillWriter
    label_weights: Float64s
    lost_frames: int = 0
    lost_by_corpus: Counter[str] = field(default_factory=Counter)

    def utterances(self) -> Iterator[tuple[int, int, int]]:
        """Each with the number of its first example, and of the one after its last."""
        for share in tracked(self.holdout.share(self.number, self.jobs), "utterances"):
            before = self.lost_frames
            yield share
            self.lost_by_corpus[self.catalog.corpus(share[0]).name] += self.lost_frames - before

    def count_labels(self, labels: Posteriors) -> None:
        np.add.at(self.label_weights, labels.labels, labels.weights.astype(float))


def make(
    files: ProductFiles,
    section: str,
    *,
    fill: Callable[[SpillJob], None],
    size: Sizer,
    draws: Drawer | None,
    quota: Quota,
    jobs: int,
    job: int,
) -> None:
    catalog = Catalog(files.work)
    holdout = Holdout.load(files.holdout)
    sizes = OutputSizes(section, catalog.plan, catalog.frames)
    check_space(files, sizes.archives(holdout, size, draws, quota), Numbering(quota.training_jobs))
    archives = sizes.divided(sizes.drawn(holdout, draws).examples, quota)
    with SpillWriter(files.spill(job), archives) as spill:
        weights = np.zeros(catalog.plan.num_pdfs)
        share = SpillJob(catalog, holdout, job, jobs, archives.records, spill, weights)
        fill(share)
    lost = [share.lost_by_corpus[corpus.name] for corpus in catalog.corpora]
    counts = SpillCounts(
        archives.records, archives.count, weights.tolist(), share.lost_frames, lost
    )
    save_document(files.counts(job), counts)


def gather(
    files: ProductFiles,
    *,
    numbering: Numbering = PLAIN,
    disks: int = 0,
    index_under: str | None,
    quota_key: str,
    jobs: int,
    job: int,
) -> None:
    keep_freed_memory()
    counts = load_document(files.counts(1), SpillCounts)
    archives = Archives(counts.examples, counts.archives)
    places = ArchivePlaces(files.name, files.stem, numbering, archives.count, disks)
    spills = files.spill.of_all(jobs)
    records, share = [], archives.share(job, jobs)
    for archive, path in tracked(places.prepared(share), "archives", len(share)):
        written = write_archive(path, read_spilled(spills, archives, archive), index_under)
        if not written[0].examples:
            raise DataError(
                f"{path}: is empty, since each of its examples was dropped; raise {quota_key}"
            )
        records += written
    write_receipt(files.archives_receipt(job), records)


def write_archive(
    path: Path, blocks: Iterable[RecordBlock], index_under: str | None
) -> list[FileRecord]:
    """With the output directory as `index_under`, also write an `.scp` that has full paths."""
    script = path.with_suffix(".scp")
    target = Specifier(str(index_under / path), str(script)) if index_under else path
    with TableWriter(target, _RECORDS) as table:
        table.write_blocks(blocks)
    return [FileRecord.of(path, table.count), *([FileRecord.of(script)] if index_under else [])]
