"""Give each of one job's pieces its place in the shuffled order. No piece is copied."""

import numpy as np

from egsmith.errors import DataError
from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.products.discriminative.facts import ShuffleCounts, split_counts
from egsmith.products.discriminative.sizes import archive_quota, pieces_size
from egsmith.randomness import derive_key, permute
from egsmith.recipe.numbering import Numbering
from egsmith.shards import layout
from egsmith.shards.catalog import Catalog
from egsmith.shards.stored import load_arrays, save_document, save_rows
from egsmith.steps.output_size import OutputSizes
from egsmith.steps.room import check_room

_FIELDS = ("place", "job", "utterance", "offset", "size", "frames", "checksum")
PLACED_PIECE = np.dtype([(name, "<i8") for name in _FIELDS])


def run(
    samples_per_iter: int, seed: int, jobs: int, job: int, num_jobs_nnet: int | None = None
) -> None:
    statistics = [counts.statistics for counts in split_counts(jobs)]
    kept = [each.segments_kept for each in statistics]
    total, frames = sum(kept), sum(each.frames for each in statistics)
    if total == 0:
        raise DataError("no lattice has competing paths, so there is nothing to train on")
    catalog = Catalog(layout.folder("degs"))
    sizes = OutputSizes("discriminative", catalog.plan, catalog.frames)
    quota = archive_quota(samples_per_iter, num_jobs_nnet)
    sizes.check_training_jobs(total, quota)
    size = pieces_size(sizes, sum(statistics, SplitStatistics()), quota)
    check_room("degs", size, Numbering(num_jobs_nnet))
    pieces = load_arrays(layout.part("degs", "pieces", job))["pieces"]
    numbers = sum(kept[: job - 1]) + np.arange(len(pieces))
    places = permute(derive_key(seed, "pieces"), total, numbers)
    rows = np.column_stack([places, np.full(len(places), job), pieces])[np.argsort(places)]
    save_rows(layout.part("degs", "order", job, "npy"), rows.ravel().view(PLACED_PIECE))
    counts = ShuffleCounts(total, quota.archives(total, frames), frames)
    save_document(layout.part("degs", "order", job, "json"), counts)
