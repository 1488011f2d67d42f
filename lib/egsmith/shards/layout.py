"""Where a run keeps its files. Paths are relative to its output directory, where steps run."""

import inspect
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from egsmith.errors import DataError

T = TypeVar("T")

WORK = Path("work")
SHARDS = WORK / "shards"
LOGS = Path("logs")
INPUT_CHECKSUMS = WORK / "inputs.json"
MANIFEST = Path("manifest.json")
REPORT = Path("report.html")
SKIPPED = Path("skipped.tsv")
SUMMARY = WORK / "summary.txt"
PROVENANCE = Path(".egsmith")
"""Apart from `work/`, so that users can delete that and egsmith still knows its files."""
CHECKSUM_JOB, REPORT_JOB = "inputs.checksum", "report"
CATALOG_HEADER, CATALOG_ROWS, HISTORIES = "catalog.json", "catalog.npy", "histories.data"
"""In a product's folder of `work/`, where a `Catalog` finds them."""

_SPILL = "spill.N.data"

NUM_ARCHIVES = "info/num_archives"
NUM_JOBS = "num_jobs_nnet"
ITERS_PER_EPOCH = "iters_per_epoch"
MARKS = (NUM_ARCHIVES, ITERS_PER_EPOCH)
"""No trainer starts without the one of its layout, so that file marks a finished directory."""


class PerJob(NamedTuple):
    """A file of which each job of a step writes its own. In `pattern`, N stands for the number."""

    pattern: Path

    def __call__(self, job: int | str = "{job}") -> Path:
        """That of a job, counted from 1, or with Snakemake's wildcard in place of the number."""
        return self.pattern.with_name(self.pattern.name.replace(".N.", f".{job}."))

    def of_all(self, jobs: int) -> list[Path]:
        return [self(job) for job in range(1, jobs + 1)]


@dataclass(frozen=True)
class Numbering:
    """How a trainer expects archives: `STEM.N.ark`, or with `training_jobs` `STEM.JOB.ITER.ark`."""

    training_jobs: int | None = None

    def name(self, stem: str, archive: int) -> str:
        """That of an archive, counted from 0 in the order in which a trainer reads them."""
        if self.training_jobs is None:
            return f"{stem}.{archive + 1}.ark"
        iteration, job = divmod(archive, self.training_jobs)
        return f"{stem}.{job + 1}.{iteration}.ark"

    def counts(self, archives: int, samples: int) -> dict[str, int]:
        """The files that tell a trainer of the archives, with the mark last."""
        if self.training_jobs is None:
            return {NUM_ARCHIVES: archives}
        return {
            NUM_JOBS: self.training_jobs,
            "samples_per_iter": samples // archives,
            ITERS_PER_EPOCH: archives // self.training_jobs,
        }

    @property
    def pattern(self) -> str:
        """The numbers in an archive's name: N stands for one from 1, and I for one from 0."""
        return "N" if self.training_jobs is None else "N.I"


PLAIN = Numbering()


class _Declared(property):
    """A file that a product declares, as an attribute that gives its path."""


def work_file(name: str) -> Path:
    """Declare a file of the product's folder in `work/`."""
    return _declared(lambda files: files.work / name)


def job_file(pattern: str) -> PerJob:
    """Declare a file of the product's folder in `work/`, with `.N.` for the number of a job."""
    return _declared(lambda files: PerJob(files.work / pattern))


def result_file(name: str) -> Path:
    """Declare a file of the product's own directory."""
    return _declared(lambda files: Path(files.name, name))


def job_result(pattern: str) -> PerJob:
    """Declare a file of the product's own directory, with `.N.` for the number of a job."""
    return _declared(lambda files: PerJob(Path(files.name, pattern)))


def _declared(find: Callable[["ProductFiles"], T]) -> T:
    return cast(T, _Declared(find))


@dataclass(frozen=True)
class ProductFiles:
    """The files of one product. A subclass adds those of the product's own steps.

    Each is declared only here. Rules and steps take its path from the attribute, and `check` finds
    from `declared` what is in a run's way. A file that ends in `.joined` is made by the rule
    `join`, and stands for the outputs of all jobs of a step.
    """

    name: str
    """That of the product's directory, and of its target."""
    stem: str = ""
    """That of its archives' names, if it has any."""

    plan = work_file("plan.json")
    catalog_header = work_file(CATALOG_HEADER)
    catalog_rows = work_file(CATALOG_ROWS)
    skips = work_file("skipped.tsv")
    holdout = work_file("holdout.npz")
    histories = work_file(HISTORIES)
    priors = work_file("priors.vec")
    settings = work_file("settings.json")
    spill = job_file(_SPILL)
    spill_index = job_file("spill.N.npy")
    counts = job_file("counts.N.json")
    all_spilled = work_file("spilled.joined")
    archives_receipt = job_file("archives.N.receipt")
    all_gathered = work_file("gathered.joined")
    subsets_receipt = work_file("subsets.receipt")
    finish_receipt = work_file("finish.receipt")
    finished = work_file("finished.json")
    """It tells from which catalog the product's directory was made."""

    @property
    def work(self) -> Path:
        return WORK / self.name

    @property
    def catalog(self) -> list[Path]:
        return [self.catalog_header, self.catalog_rows, self.skips]

    def example_receipts(self, jobs: int) -> list[Path]:
        """Those of all jobs that write the product's examples."""
        return [*self.archives_receipt.of_all(jobs), self.subsets_receipt]

    def archives(self, numbers: str) -> list[str]:
        """The paths of its numbered archives, given the pattern of their `numbers`."""
        return [f"{self.name}/{self.stem}.{numbers}.ark"]

    def declared(self) -> list[str]:
        """The path of each file, with N for any number."""
        names = inspect.getmembers(type(self), lambda member: isinstance(member, _Declared))
        files = (getattr(self, name) for name, _ in names)
        return [str(file.pattern if isinstance(file, PerJob) else file) for file in files]


def shards_of(corpus: str, folder: Path = SHARDS) -> Path:
    """Each of several corpora has a folder of its own."""
    return folder / corpus.lower()


def log(job: str) -> Path:
    """A job is named by the stem of its log, such as `inputs.features.1`."""
    return LOGS / f"{job}.log"


def finish_job(product: str) -> str:
    """The last job of a product. Its claims are those to the small files that a trainer reads."""
    return f"{product}.finish"


def usage(log: Path) -> Path:
    """The time and memory of the job that wrote `log`."""
    return WORK / "usage" / log.with_suffix(".json").name


def job_number(path: str) -> int:
    """That in the name of a file of `work/` or `logs/`, or 0."""
    found = re.search(r"\.(\d+)\.[a-z]+(/|$)", path)
    return int(found[1]) if found else 0


def is_scratch(path: str) -> bool:
    """Whether a file is one of a run's own workings, as opposed to its results."""
    return path.startswith((f"{WORK}/", f"{LOGS}/"))


def is_spill(path: str) -> bool:
    return is_scratch(path) and bool(re.fullmatch(_pattern(_SPILL), os.path.basename(path)))


def existing(root: Path, names: list[str]) -> Iterator[str]:
    """The paths under `root` that have these names, dangling links included.

    In a name, N stands for a number from 1, I for one from 0, and * for any text.
    """
    by_folder: dict[str, list[str]] = {}
    for name in names:
        folder, _, last = name.rpartition("/")
        by_folder.setdefault(folder, []).append(last)
    for folder, lasts in by_folder.items():
        pattern = re.compile("|".join(map(_pattern, lasts)), re.DOTALL)
        for found in existing(root, [folder]) if "N" in folder else [folder]:
            listed = sorted(os.listdir(root / found)) if (root / found).is_dir() else []
            yield from (os.path.join(found, last) for last in listed if pattern.fullmatch(last))


def _pattern(name: str) -> str:
    numbered = re.escape(name).replace("I", "(?:0|N)").replace("N", "[1-9][0-9]*")
    return numbered.replace(r"\*", ".*")


def read_numbering(directory: Path) -> tuple[Numbering, int]:
    """That of a finished directory, and how many archives it has."""
    if (directory / NUM_ARCHIVES).is_file() or not (directory / ITERS_PER_EPOCH).is_file():
        return PLAIN, _read_count(directory, NUM_ARCHIVES, "archives")
    jobs = _read_count(directory, NUM_JOBS, "jobs")
    return Numbering(jobs), jobs * _read_count(directory, ITERS_PER_EPOCH, "iterations")


def _read_count(directory: Path, name: str, unit: str) -> int:
    counter = directory / name
    if not counter.is_file():
        raise DataError(f"{directory}: is no finished directory of examples: it lacks {counter}")
    count = counter.read_bytes().strip()
    if not re.fullmatch(rb"[1-9]\d{0,8}", count):
        raise DataError(f"{counter}: does not hold a number of {unit}")
    return int(count)
