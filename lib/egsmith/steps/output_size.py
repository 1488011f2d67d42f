"""How large a product will be, the limits on that, and whether the disks have space for it.

Each step that writes examples asks here first, and `check` asks the same questions.
"""

import operator
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from egsmith.arrays import Int32s
from egsmith.errors import DataError, OptionError, located
from egsmith.features.plan import Plan
from egsmith.io.spill import Archives
from egsmith.recipe.options import Quota, SubsetQuotas
from egsmith.recipe.provenance.storage import disk_of, find_disks, stored_files
from egsmith.report.wording import file_size
from egsmith.shards import layout
from egsmith.shards.holdout import Holdout
from egsmith.shards.layout import PLAIN, Numbering, ProductFiles

MAX_GROWTH = 1000
"""Of examples over their features as 32-bit floats. One epoch of usual ones is 5 to 30."""
ALWAYS_ALLOWED_BYTES = 2e9
MAX_ARCHIVES = 1_000_000
MAX_SMALL_ARCHIVES = 10_000
SMALL_SAMPLES_PER_ITER = 1000

_SPILL_RECORD_BYTES = 16


class ExampleSize(NamedTuple):
    """Of a usual example. Estimates of disk space and requests for memory both start from it."""

    frames: float
    """Those that it has labels for."""
    stride: float
    """The frames from its start to the next example's."""
    bytes: float
    """In an archive."""
    cause: str
    """The options that make it so large, for messages."""


class DrawCount(NamedTuple):
    """How many examples the archives hold."""

    examples: int
    cause: str = ""
    """The option that makes them other than one pass over the corpus, for messages."""


Sizer: TypeAlias = Callable[[Plan, float], ExampleSize]
"""Gives the size of a usual example in an utterance of so many frames."""
Drawer: TypeAlias = Callable[[int], DrawCount]
"""Given the examples of one pass over the corpus, how many the archives hold."""


@dataclass(frozen=True)
class Size:
    """Of some files of a product, and of those that they need in `work/` meanwhile."""

    archives: int
    final_bytes: float
    work_bytes: float = 0
    side_bytes: float = 0
    """The part of `final_bytes` that is not in the archives for training."""
    side_archives: int = 0
    """How many numbered archives hold that part, if any do."""

    def __add__(self, other: "Size") -> "Size":
        return Size(*map(operator.add, astuple(self), astuple(other)))

    def scaled(self, ratio: float) -> "Size":
        """With examples that are `ratio` times as large."""
        sizes = (self.final_bytes, self.work_bytes, self.side_bytes)
        final, work, side = (ratio * size for size in sizes)
        return Size(self.archives, final, work, side, self.side_archives)


@dataclass(frozen=True)
class OutputSizes:
    """The sizes of a product's parts. Each method refuses a part that would pass a limit."""

    section: str
    plan: Plan
    lengths: Int32s
    """The frames of each utterance."""
    scale: float = 1
    """The size of the corpus over that of `lengths`, where only some of it was read."""

    @property
    def frames(self) -> int:
        return round(int(self.lengths.sum(dtype=np.int64)) * self.scale)

    def drawn(self, holdout: Holdout, draws: Drawer | None) -> DrawCount:
        with located(self.section):
            return (draws or DrawCount)(self._epoch(holdout))

    def divided(self, examples: int, quota: Quota) -> Archives:
        return Archives(examples, quota.archives(examples, self.frames))

    def archives(self, holdout: Holdout, size: Sizer, draws: Drawer | None, quota: Quota) -> Size:
        """Those of a product whose examples are shuffled one by one."""
        each = size(self.plan, float(self.lengths.mean()))
        examples, cause = self.drawn(holdout, draws)
        self.check_bytes(min(examples, self._epoch(holdout)) * each.bytes, self.frames, each.cause)
        self.check_bytes(examples * each.bytes, self.frames, cause)
        self.check_training_jobs(examples, quota)
        archives = self.divided(examples, quota).count
        self.check_archives(archives, quota.amount, quota.key)
        return Size(archives, examples * each.bytes, examples * (each.bytes + _SPILL_RECORD_BYTES))

    def subsets(
        self, holdout: Holdout, size: Sizer, quotas: SubsetQuotas, *, single_frames: bool
    ) -> Size:
        """The combination set and both diagnostic sets, which a small corpus cannot fill."""
        training = int(self.lengths[holdout.train_subset].sum(dtype=np.int64))
        validation = int(self.lengths[holdout.validation].sum(dtype=np.int64))
        share = 1 if single_frames else holdout.examples.sum() / self.lengths.sum(dtype=np.int64)
        diagnostic, train_combine, valid_combine = (quota.frames(1 / share) for quota in quotas)
        frames = (
            min(diagnostic, training)
            + min(train_combine, training)
            + min(diagnostic, validation)
            + min(valid_combine, validation)
        )
        each = size(self.plan, 1 if single_frames else float(self.lengths.mean()))
        self.check_bytes(frames * share * each.bytes, frames, each.cause)
        total = frames * share * each.bytes
        return Size(0, total, side_bytes=total)

    def check_bytes(self, size: float, frames: float, cause: str) -> None:
        """Refuse examples that are out of all proportion to the `frames` that they come from.

        The message has no size in it, so that all steps that meet one cause say the same.
        """
        features = 4 * frames * self.plan.feature_dim
        if size > max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * features):
            raise OptionError(
                f"{self.section}: with {cause}, the examples would pass the limit of "
                f"{MAX_GROWTH:,} times the size of their features, or "
                f"{file_size(ALWAYS_ALLOWED_BYTES)} if that is more"
            )

    def check_archives(self, archives: int, amount: int, key: str = "samples-per-iter") -> None:
        is_small = amount < SMALL_SAMPLES_PER_ITER
        limit = MAX_SMALL_ARCHIVES if is_small else MAX_ARCHIVES
        if archives > limit:
            scope = f" where it is under {SMALL_SAMPLES_PER_ITER:,}" if is_small else ""
            raise OptionError(
                f"{self.section}: {key} {amount} gives {archives:,} archives, "
                f"past the limit of {limit:,}{scope}"
            )

    def check_training_jobs(self, examples: int, quota: Quota) -> None:
        """Kaldi's trainers fail on an empty archive."""
        if quota.training_jobs is not None and examples < quota.training_jobs:
            raise OptionError(
                f"{self.section}: num-jobs-nnet is {quota.training_jobs}, but each job needs an "
                f"example, and there are only {examples}"
            )

    def _epoch(self, holdout: Holdout) -> int:
        return round(int(holdout.training_examples().sum()) * self.scale)


class Demand(NamedTuple):
    files: ProductFiles
    size: Size
    numbering: Numbering


def check_space(files: ProductFiles, size: Size, numbering: Numbering) -> None:
    """Refuse, in a step, to start on archives that the disks cannot hold."""
    with located(files.name):
        check_disks(Path.cwd(), [Demand(files, size, numbering)])


def check_disks(root: Path, demands: list[Demand], shard_bytes: float = 0) -> None:
    """The files that the run replaces count as free. Folders on one file system add up."""
    shares = [(root, 0.0), (root / layout.SHARDS, shard_bytes)]
    for demand in demands:
        shares.append((root / demand.files.work, demand.size.work_bytes))
        shares += _final_shares(root, demand)
    for device, (folder, needed) in _by_device(shares).items():
        free: float = shutil.disk_usage(folder).free
        if needed > free and shard_bytes:
            free += _bytes_on(device, _files_under(root / layout.SHARDS))
        if needed > free:
            free += sum(_replaced_bytes(root, demand, device) for demand in demands)
        if needed > free:
            is_main = device == nearest_existing(root).stat().st_dev
            remedy = "set another output-dir" if is_main else "link another disk in its place"
            raise DataError(
                f"needs about {file_size(needed)}, but the disk of {folder} has {file_size(free)} "
                f"free; make room, or {remedy}"
            )


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))


def _final_shares(root: Path, demand: Demand) -> Iterator[tuple[Path, float]]:
    """The bytes that a product's directory and each of its disks get."""
    directory, size = root / demand.files.name, demand.size
    disks = find_disks(directory)
    for numbering, count, total in (
        (demand.numbering, size.archives, size.final_bytes - size.side_bytes),
        (PLAIN, size.side_archives, size.side_bytes),
    ):
        if not (disks and count):
            yield directory, total
            continue
        chosen = Counter(disk_of(numbering.name("", each), len(disks)) for each in range(count))
        # A disk that cannot be reached has its own error.
        yield from ((disks[d], total * n / count) for d, n in chosen.items() if disks[d].is_dir())


def _by_device(shares: Iterable[tuple[Path, float]]) -> dict[int, tuple[Path, float]]:
    """For each file system, its first folder and the sum of its shares."""
    sums: dict[int, tuple[Path, float]] = {}
    for path, size in shares:
        folder = nearest_existing(path)
        device = folder.stat().st_dev
        first, before = sums.get(device, (folder, 0))
        sums[device] = (first, before + size)
    return sums


def _replaced_bytes(root: Path, demand: Demand, device: int) -> float:
    directory = root / demand.files.name
    results = _bytes_on(device, [*_files_under(directory), *stored_files(root, demand.files.name)])
    if find_disks(directory):
        # Archives that move to another disk go only after `work/` has been filled.
        results = min(results, _by_device(_final_shares(root, demand)).get(device, (root, 0))[1])
    return results + _bytes_on(device, _files_under(root / demand.files.work))


def _bytes_on(device: int, files: Iterable[os.stat_result]) -> float:
    return sum({file.st_ino: file.st_size for file in files if file.st_dev == device}.values())


def _files_under(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                yield os.lstat(os.path.join(parent, name))
            except FileNotFoundError:
                continue  # Another job has just put it in its place.


def check_output_dir(output_dir: Path, demands: list[Demand], shard_bytes: float) -> None:
    """Refuse a directory that cannot be made or written to, or that has no room for the run."""
    existing = nearest_existing(output_dir)
    with located("output-dir"):
        if not existing.is_dir():
            raise DataError(f"{existing} is not a directory")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise DataError(f"{existing} cannot be written to")
        check_disks(output_dir, demands, shard_bytes)
