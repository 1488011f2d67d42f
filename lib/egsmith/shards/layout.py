"""Where a run keeps its files. Paths are relative to its output directory, where steps run."""

import re
from pathlib import Path

Job = int | str
"""A job's number from 1, or the wildcard that stands for it."""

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


def folder(product: str) -> Path:
    """Holds a product's plan, catalog and intermediate files."""
    return WORK / product


def plan(product: str) -> Path:
    return folder(product) / "plan.json"


def catalog(product: str) -> list[Path]:
    return [folder(product) / name for name in ("catalog.json", "catalog.npy", "skipped.tsv")]


def skips(product: str) -> Path:
    return catalog(product)[2]


def part(product: str, name: str, job: Job, suffix: str = "npz") -> Path:
    """One job's share of an intermediate result."""
    return folder(product) / f"{name}.{job}.{suffix}"


def whole(product: str, name: str, suffix: str = "npz") -> Path:
    return folder(product) / f"{name}.{suffix}"


def holdout(product: str) -> Path:
    return whole(product, "holdout")


def priors(product: str) -> Path:
    return whole(product, "priors", "vec")


def settings(product: str) -> Path:
    return whole(product, "settings", "json")


def finished(product: str) -> Path:
    """Tells from which catalog the product's directory was made."""
    return whole(product, "finished", "json")


def counts(product: str, job: Job) -> Path:
    """What a job that makes examples has counted."""
    return part(product, "counts", job, "json")


def receipt(product: str, name: str, job: Job | None = None) -> Path:
    """Lists the files that one job put in the product's directory."""
    stem = name if job is None else f"{name}.{job}"
    return folder(product) / f"{stem}.receipt"


def archive_receipts(product: str, jobs: int) -> list[Path]:
    return [receipt(product, "archives", job + 1) for job in range(jobs)]


def example_receipts(product: str, jobs: int) -> list[Path]:
    """Those of all jobs that write a product's examples."""
    return [*archive_receipts(product, jobs), receipt(product, "subsets")]


def joined(name: str) -> Path:
    """Stands for the outputs of all jobs of a step."""
    return WORK / f"{name}.joined"


def log(job: str) -> Path:
    """A job is named by the stem of its log, such as `inputs.features.1`."""
    return LOGS / f"{job}.log"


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
