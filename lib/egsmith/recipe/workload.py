"""What a job has to hold and to read, worked out from the real dimensions of a run.

Snakemake asks again once a job's inputs exist, and the files read here are then current. Before
that, as in a dry run, an earlier run's files or usual dimensions stand in for them.
"""

import contextlib
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from egsmith.errors import DataError
from egsmith.features.plan import CmvnOptions, PipelineSpec, Plan
from egsmith.recipe.product import Shuffling
from egsmith.recipe.receipts import SpillCounts
from egsmith.recipe.run import Build, Run
from egsmith.recipe.sizes import ExampleSize
from egsmith.recipe.watching import Stamp, stamp
from egsmith.shards import layout
from egsmith.shards.catalog import CorpusSizes
from egsmith.shards.stored import load_document

FLOAT_BYTES = 4
DOUBLE_BYTES = 8

# The places of a record in the arrays that index it.
_INDEX_BYTES = 400
# Posteriors may have several labels for a frame.
_LABEL_BYTES = 32
_BYTES_PER_PACKED_POSTERIOR_BYTE = 40
_USUAL_LENGTH = 1000
_USUAL_PLAN = Plan(
    PipelineSpec(CmvnOptions()), [], 40, 40, ivector_dim=100, left_context=16, right_context=16
)


@dataclass(frozen=True)
class _Catalog:
    """The part of a catalog's header that matters here."""

    plan: Plan = _USUAL_PLAN
    sizes: CorpusSizes = field(default_factory=CorpusSizes)


class Workload:
    """That of one of `jobs` jobs, which may be a product's. Amounts of memory are in bytes."""

    def __init__(self, run: Run, build: Build | None, jobs: int) -> None:
        self.run = run
        self.jobs = jobs
        self.utterances = run.watched("features").entries / jobs
        self.options: Any = build and build.options
        self._build = build

    def gigabytes(self, *sources: str) -> float:
        """The job's share of some input files."""
        run, total = self.run, 0.0
        for source in sources:
            readers = min(self.jobs, run.ingest_jobs(source)) if source in run.tables else self.jobs
            total += run.watched(source).size / readers
        return total / 1e9

    def entry(self, group: str) -> float:
        """One value of an input table. Before ingestion, only their mean size is known."""
        mean = self.run.watched(group).size / max(1, self.run.watched("features").entries)
        return mean * (8 if group in ("features", "targets") else 100)

    def model_bytes(self) -> int:
        """The file's size, or 0 for a missing model, which the first step reports."""
        if not self.build.uses_model:
            return 0
        path = self.run.experiment.root / self.run.experiment.model
        return path.stat().st_size if path.is_file() else 0

    def model(self) -> float:
        """The model while it is read or copied."""
        return 4 * self.model_bytes()

    def catalog(self) -> float:
        """Its mapped list, and a few numbers for each utterance."""
        sizes = self.sizes
        return sizes.utterances * (sizes.key_bytes + 28 * len(sizes.largest) + 64)

    def utterance(self) -> float:
        """The longest one's values as stored, at each stage of the pipeline, and its labels."""
        plan, largest = self.plan, self.sizes.largest
        stored = 3 * (largest.get("features", 0) + largest.get("ivectors", 0))
        labels = _BYTES_PER_PACKED_POSTERIOR_BYTE * largest.get("posteriors", 0)
        frame = FLOAT_BYTES * 3 * (plan.stored_dim + plan.input_dim) + 4 * _LABEL_BYTES
        # Targets are held packed, unpacked and decoded, perhaps as doubles, and twice as floats.
        frame += (3 * DOUBLE_BYTES + 2 * FLOAT_BYTES) * plan.target_dim
        return stored + labels + self.sizes.longest * frame

    def reading(self) -> float:
        """What it takes to read utterances one by one."""
        return self.catalog() + self.utterance()

    def example(self, frames: int | None = None) -> float:
        """One example of an utterance of `frames`, or of the longest."""
        size = self._example_size(frames)
        return size.bytes + _LABEL_BYTES * size.frames + _INDEX_BYTES

    def examples(self, frames: int) -> float:
        """All the examples that cover `frames`."""
        return (frames // self.stride + 2) * self.example()

    def archive(self) -> float:
        """One archive. Shuffling gives each about the mean size."""
        folder, name = self.run.output_dir, self.build.name
        with contextlib.suppress(OSError, DataError):
            version = stamp(folder / layout.counts(name, 1))
            return 1.1 * _mean_archive(folder, name, self.run.jobs, version) + 8 * self.example()
        examples: int = self.options.archive_quota().examples(self.stride)
        return examples * self.example()

    @property
    def stride(self) -> float:
        """The frames from the start of one example to that of the next."""
        return self._example_size().stride

    @property
    def build(self) -> Build:
        assert self._build is not None
        return self._build

    @property
    def shuffling(self) -> Shuffling:
        assert self.build.calls.shuffling is not None
        return self.build.calls.shuffling

    @property
    def plan(self) -> Plan:
        return self._catalog.plan

    @property
    def sizes(self) -> CorpusSizes:
        return self._catalog.sizes

    @functools.cached_property
    def _catalog(self) -> _Catalog:
        product = self.build.product.made_from or self.build.product
        path = self.run.output_dir / layout.catalog(product.name)[0]
        try:
            return _read_catalog(path, stamp(path))
        except (OSError, DataError):
            return _Catalog()

    def _example_size(self, frames: int | None = None) -> ExampleSize:
        frames = frames or self.sizes.longest or _USUAL_LENGTH
        size: ExampleSize = self.shuffling.size(self.plan, frames)
        return size


# Every job of a rule asks. A `version` makes these look again once a job has replaced its file.
@functools.lru_cache(maxsize=8)
def _read_catalog(path: Path, version: Stamp | None) -> _Catalog:
    return load_document(path, _Catalog)


@functools.lru_cache(maxsize=4)
def _mean_archive(folder: Path, product: str, jobs: int, version: Stamp | None) -> float:
    """Its share of the spills, and 100 bytes a record for sorting them."""
    counts = load_document(folder / layout.counts(product, 1), SpillCounts)
    spills = (folder / layout.part(product, "spill", job + 1, "data") for job in range(jobs))
    return (sum(spill.stat().st_size for spill in spills) + 100 * counts.examples) / counts.archives
