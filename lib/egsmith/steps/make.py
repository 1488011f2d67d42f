"""Make one job's examples, and spill them with their places in the random order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from egsmith.arrays import Float64s
from egsmith.hmm.posteriors import Posteriors
from egsmith.io.spill import SpillWriter
from egsmith.progress import tracked
from egsmith.recipe.calls import Call
from egsmith.recipe.numbering import Numbering
from egsmith.recipe.receipts import SpillCounts
from egsmith.recipe.sizes import Quota
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.holdout import Holdout
from egsmith.shards.stored import save_document
from egsmith.steps.output_size import OutputSizes
from egsmith.steps.room import check_room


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

    def utterances(self) -> Iterator[tuple[int, int, int]]:
        """Each with the number of its first example, and of the one after its last."""
        yield from tracked(self.holdout.share(self.number, self.jobs), "utterances")

    def count_labels(self, labels: Posteriors) -> None:
        np.add.at(self.label_weights, labels.labels, labels.weights.astype(float))


def run(
    product: str,
    section: str,
    *,
    make: Call,
    size: Call,
    draws: Call | None,
    quota: Quota,
    jobs: int,
    job: int,
) -> None:
    catalog = Catalog(layout.folder(product))
    holdout = Holdout.load(layout.holdout(product))
    sizes = OutputSizes(section, catalog.plan, catalog.frames)
    check_room(product, sizes.archives(holdout, size, draws, quota), Numbering(quota.training_jobs))
    archives = sizes.divided(sizes.drawn(holdout, draws).examples, quota)
    with SpillWriter(layout.part(product, "spill", job, "data"), archives) as spill:
        weights = np.zeros(catalog.plan.num_pdfs)
        share = SpillJob(catalog, holdout, job, jobs, archives.records, spill, weights)
        make(share)
    counts = SpillCounts(archives.records, archives.count, weights.tolist(), share.lost_frames)
    save_document(layout.counts(product, job), counts)
