"""The builds that products extend: which shared steps each has, and what those cost."""

import abc
import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, TypeVar

from egsmith.errors import DataError
from egsmith.examples.lengths import LengthRule
from egsmith.experiment.tables import FEATURES, Table
from egsmith.features.cmvn_keys import CmvnKeys
from egsmith.options import OptionsT
from egsmith.recipe.options import ShuffleKeys
from egsmith.recipe.product import Build, InputsT, Step, StepFunction
from egsmith.recipe.provenance.storage import find_disks
from egsmith.recipe.receipts import SpillCounts
from egsmith.recipe.run import SPEAKERS
from egsmith.recipe.sources import Stamp, stamp
from egsmith.recipe.workload import LABEL_BYTES, Cost, Workload
from egsmith.shards.layout import PLAIN, Numbering, PerJob, ProductFiles
from egsmith.shards.stored import load_document
from egsmith.steps import diagnostics, finish, select, shuffle
from egsmith.steps.output_size import Drawer, ExampleSize, Size, Sizer
from egsmith.steps.scan import Trial

ShuffleKeysT = TypeVar("ShuffleKeysT", bound=ShuffleKeys)

# The places of a record in the arrays that index it.
_INDEX_BYTES = 400
_USUAL_LENGTH = 1000


class ArchiveBuild(Build[OptionsT, InputsT]):
    """That of a product with a catalog of utterances, and a directory of archives for a trainer."""

    step_names: ClassVar[Mapping[StepFunction, str]] = {}
    """Names of its own for shared steps."""
    sampled: ClassVar[Sequence[Table]] = ()
    """Tables whose first values `estimate` gets. The first decides the utterances."""

    @abc.abstractmethod
    def info(self) -> Callable[[], finish.Info]: ...

    def steps(self) -> list[Step]:
        return [
            self._shared("plan", select.make_plan, self.plan_cost),
            self._shared("select", select.make_catalog, self._select_cost),
            self._shared("finish", finish.run, lambda _: Cost(4 * self.model_bytes())),
        ]

    def needs(self) -> Mapping[StepFunction, Sequence[Path]]:
        """For shared steps, the files of the product's own rules that each must wait for."""
        return {}

    def lengths(self) -> LengthRule:
        return LengthRule()

    def numbering(self) -> Numbering:
        return PLAIN

    def holding(self) -> select.Holding | None:
        return None

    def estimate(self, trial: Trial) -> Size | None:
        """For `check`: its size, going by some examples that it makes from the `sampled` tables."""
        return trial.expected

    def receipts(self) -> list[Path]:
        return [*self.files.example_receipts(self.jobs), self.files.finish_receipt]

    def results(self) -> list[str]:
        names = [*finish.COMMON_INFO, *self.info()(), *self.numbering().counts(1, 1)]
        archives = self.files.archives(self.numbering().pattern)
        return [*super().results(), *archives, *(f"{self.name}/{name}" for name in names)]

    @property
    def disks(self) -> int:
        """How many its `storage/` has. In a call, it has the archives placed anew on a change."""
        return len(find_disks(Path(self.config.output_dir, self.name)))

    def model_bytes(self) -> int:
        model = self.model()
        return (self.experiment.root / model).stat().st_size if model else 0

    def plan_cost(self, job: Workload) -> Cost:
        return Cost(400e6 + 8 * self.model_bytes() + job.entry(FEATURES))

    def _select_cost(self, job: Workload) -> Cost:
        held, minutes = 1500 * job.utterances, 100 * job.gigabytes(SPEAKERS)
        if isinstance(self.options, CmvnKeys) and self.options.online_cmvn:
            # It also sums all features, an utterance at a time.
            return Cost(held + 5 * job.entry(FEATURES), minutes + 10 * job.gigabytes(FEATURES))
        return Cost(held, minutes)

    def _shared(self, name: str, function: StepFunction, cost: Callable[[Workload], Cost]) -> Step:
        own = self.step_names.get(function)
        return Step(own or name, function, cost, not own, function is shuffle.gather)


@dataclass(frozen=True, kw_only=True)
class Shuffling:
    """A product's part in the shared steps, each as a `call` with the options that it needs."""

    count: select.Counter
    size: Sizer
    make: Callable[[shuffle.SpillJob], None]
    """It spills each of the job's examples at its place in the order, or drops it."""
    make_diagnostic: diagnostics.DiagnosticMaker
    settings: Callable[[], object] | None = None
    """It gives what a dataset needs to make the same examples from the shards, as a dataclass."""
    draws: Drawer | None = None
    single_frames: bool = False
    """Whether diagnostic examples have one frame each, whatever the others have."""
    is_indexed: bool = False
    """Whether each archive gets an `.scp` file."""


class ShuffledBuild(ArchiveBuild[ShuffleKeysT, InputsT]):
    """That of a product whose examples are made by utterance, and shuffled one by one."""

    made_beside: ClassVar[Sequence[PerJob]] = ()
    """Files that each job of `make` writes beside its spill."""

    @abc.abstractmethod
    def shuffling(self) -> Shuffling: ...

    def steps(self) -> list[Step]:
        settings = self._shared("settings", select.store_settings, lambda _: Cost(400e6))
        return [
            *super().steps(),
            *([settings] if self.shuffling().settings else []),
            self._shared("make", shuffle.make, self.make_cost),
            self._shared("gather", shuffle.gather, self.gather_cost),
            self._shared("diagnostics", diagnostics.run, self.diagnostics_cost),
        ]

    def holding(self) -> select.Holding:
        count = self.shuffling().count
        return select.Holding(count, self.options.num_utts_subset, self.config.seed)

    def shard_files(self) -> list[Path]:
        return [self.files.settings] if self.shuffling().settings else []

    def results(self) -> list[str]:
        stem = self.files.stem
        names = [*finish.SHUFFLED_INFO, *diagnostics.LISTS]
        names += [f"{name}.{stem}" for name in diagnostics.SETS]
        if self.index_under:
            names += [f"{name}.scp" for name in (stem, f"{stem}.N", *diagnostics.SETS)]
        return [*super().results(), *(f"{self.name}/{name}" for name in names)]

    @property
    def index_under(self) -> str | None:
        """The directory that its `.scp` files name, if it has any."""
        return self.config.output_dir if self.shuffling().is_indexed else None

    def make_cost(self, job: Workload) -> Cost:
        """All examples of an utterance are built and spilled, beside the last one's."""
        held = job.reading() + 3 * self.examples_bytes(job, job.sizes.longest)
        return Cost(600e6 + held, 30 * job.gigabytes(FEATURES))

    def gather_cost(self, job: Workload) -> Cost:
        return Cost(self.archive_bytes(job), 60 * job.gigabytes(FEATURES))

    def diagnostics_cost(self, job: Workload) -> Cost:
        """All sets are held as they were made, and then each as it is shuffled."""
        stride = self.example(job).stride
        quotas = self.options.subset_quotas()
        wanted = sum(quota.frames(stride) for quota in (quotas.diagnostic, *quotas))
        frames = min(wanted, job.sizes.frames)
        if self.shuffling().single_frames:
            held = 4 * frames * self.example(job, 1).bytes
        else:
            longest = self.examples_bytes(job, job.sizes.longest)
            held = 2 * self.examples_bytes(job, frames) + 3 * longest
        return Cost(400e6 + 100 * job.utterances + job.reading() + held)

    def example(self, job: Workload, frames: int | None = None) -> ExampleSize:
        """The size in memory of one example, of an utterance of `frames` or of the longest."""
        size = self.shuffling().size(job.plan, frames or job.sizes.longest or _USUAL_LENGTH)
        return size._replace(bytes=size.bytes + LABEL_BYTES * size.frames + _INDEX_BYTES)

    def examples_bytes(self, job: Workload, frames: int) -> float:
        """Of all the examples that cover `frames`."""
        each = self.example(job)
        return (frames // each.stride + 2) * each.bytes

    def archive_bytes(self, job: Workload) -> float:
        """Shuffling gives each archive about the mean size."""
        root, each = Path(self.config.output_dir), self.example(job)
        with contextlib.suppress(OSError, DataError):
            version = stamp(root / self.files.counts(1))
            return 1.1 * _mean_archive(root, self.files, self.jobs, version) + 8 * each.bytes
        return self.options.archive_quota().examples(each.stride) * each.bytes


AnyArchiveBuild: TypeAlias = ArchiveBuild[Any, Any]


# Every job of a rule asks. The `version` makes this look again once a job has replaced its file.
@functools.lru_cache(maxsize=4)
def _mean_archive(root: Path, files: ProductFiles, jobs: int, version: Stamp | None) -> float:
    """Its share of the spills, and 100 bytes a record for sorting them."""
    counts = load_document(root / files.counts(1), SpillCounts)
    spilled = sum((root / spill).stat().st_size for spill in files.spill.of_all(jobs))
    return (spilled + 100 * counts.examples) / counts.archives
