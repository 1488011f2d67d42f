"""What a job has to hold and to read, worked out from the real dimensions of a run.

Snakemake asks again once a job's inputs exist, and the files read here are then current. Before
that, as in a dry run, an earlier run's files or usual dimensions stand in for them.
"""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.experiment.inputs import for_corpus
from egsmith.experiment.tables import FEATURES
from egsmith.features.plan import CmvnOptions, PipelineSpec, Plan
from egsmith.recipe.sources import Sources, Stamp, stamp
from egsmith.shards.catalog import CorpusSizes
from egsmith.shards.stored import load_document

FLOAT_BYTES = 4
DOUBLE_BYTES = 8

# Posteriors may have several labels for a frame.
LABEL_BYTES = 32
_BYTES_PER_PACKED_POSTERIOR_BYTE = 40
_USUAL_PLAN = Plan(
    PipelineSpec(CmvnOptions()), [], 40, 40, ivector_dim=100, left_context=16, right_context=16
)


class Cost(NamedTuple):
    """A generous estimate of what a job needs, beyond what any job does."""

    bytes: float = 0
    minutes: float = 0


@dataclass(frozen=True)
class _Catalog:
    """The part of a catalog's header that matters here."""

    plan: Plan = _USUAL_PLAN
    sizes: CorpusSizes = field(default_factory=CorpusSizes)


class Workload:
    """That of one of `jobs` jobs. Amounts of memory are in bytes.

    `header` is that of the catalog which the job works on, if it is a product's.
    """

    def __init__(self, sources: Sources, jobs: int, header: Path | None = None) -> None:
        self.sources, self.jobs = sources, jobs
        features = sources.of_all_corpora(FEATURES)
        self.utterances = sum(sources.measured(each).entries for each in features) / jobs
        catalog = _read_catalog(header, stamp(header)) if header else _Catalog()
        self.plan, self.sizes = catalog.plan, catalog.sizes

    def gigabytes(self, *names: str) -> float:
        """The job's share of the files of some sources."""
        sources, total = self.sources, 0.0
        for name in (each for given in names for each in sources.of_all_corpora(given)):
            readers = sources.ingest_jobs(name) if name in sources.groups else self.jobs
            total += sources.measured(name).size / min(self.jobs, readers)
        return total / 1e9

    def entry(self, group: str) -> float:
        """One value of a group of tables. Before ingestion, only their mean size is known."""
        sources, sizes = self.sources, []
        for name in sources.of_all_corpora(group):
            entries = sources.measured(for_corpus(FEATURES, sources.corpus_of[name])).entries
            mean = sources.measured(name).size / max(1, entries)
            sizes.append(mean * next(iter(sources.groups[name])).kind.largest_over_mean)
        return max(sizes)

    def catalog(self) -> float:
        """Its mapped list, and a few numbers for each utterance."""
        sizes = self.sizes
        return sizes.utterances * (sizes.key_bytes + 28 * len(sizes.largest) + 64)

    def utterance(self) -> float:
        """The longest one's values as stored, at each stage of the pipeline, and its labels."""
        plan, largest = self.plan, self.sizes.largest
        stored = 3 * (largest.get("features", 0) + largest.get("ivectors", 0))
        labels = _BYTES_PER_PACKED_POSTERIOR_BYTE * largest.get("posteriors", 0)
        frame = FLOAT_BYTES * 3 * (plan.stored_dim + plan.input_dim) + 4 * LABEL_BYTES
        return stored + labels + self.sizes.longest * frame

    def reading(self) -> float:
        """What it takes to read utterances one by one."""
        return self.catalog() + self.utterance()


# Every job of a rule asks. The `version` makes this look again once a job has replaced the file.
@functools.lru_cache(maxsize=8)
def _read_catalog(path: Path, version: Stamp | None) -> _Catalog:
    try:
        return load_document(path, _Catalog)
    except (OSError, DataError):
        return _Catalog()
