"""What a controller tells its jobs, and what each job records once its files are on disk."""

import contextlib
import hashlib
from dataclasses import dataclass
from pathlib import Path

from egsmith.errors import DataError
from egsmith.experiment.files import TablePart
from egsmith.shards import layout
from egsmith.shards.stored import load_document

RUN_RECORD = layout.PROVENANCE / "run.json"
RECORDS = layout.PROVENANCE / "jobs"


@dataclass(frozen=True)
class Basis:
    """Digests of all that a job's results rest on."""

    call: str
    """Its step, the step's arguments, and the library's code."""
    reads: str
    """The versions of its input files, and the run in which each job before it last ran.
    Empty in the record of a job whose input changed while it ran."""


@dataclass(frozen=True)
class RunRecord:
    jobs: dict[str, Basis]
    """Every job that the targets rest on, by the stem of its log."""
    tables: dict[str, list[TablePart]]
    modes: dict[str, int]
    """The permissions of results, since some are removed before they are written again."""


@dataclass(frozen=True)
class JobRecord:
    run: str
    basis: Basis
    files: dict[str, str]
    """The checksum of each file that it wrote."""


def digest(*texts: str) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:32]


def record_path(job: str) -> Path:
    return RECORDS / f"{job}.json"


def read_record(root: Path, job: str) -> JobRecord | None:
    """A record that cannot be read vouches for nothing."""
    with contextlib.suppress(OSError, DataError):
        return load_document(root / record_path(job), JobRecord)
    return None


def read_run_record() -> RunRecord:
    return load_document(RUN_RECORD, RunRecord)
