"""The side of provenance that runs inside a job, and the record that it leaves of that job."""

import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from egsmith.digests import short_digest
from egsmith.errors import DataError
from egsmith.experiment.files import TablePart
from egsmith.io.sinks import Sink
from egsmith.recipe.provenance.inputs import input_files
from egsmith.recipe.provenance.ledger import Claim, Ledger, append_claim, describe_file, times_of
from egsmith.recipe.provenance.locks import RUN_VARIABLE, check_run_is_latest, lock_for_job
from egsmith.recipe.receipts import remember_checksum
from egsmith.shards import layout
from egsmith.shards.stored import load_document, save_document

RUN_RECORD = layout.PROVENANCE / "run.json"
RECORDS = layout.PROVENANCE / "jobs"

_log = logging.getLogger(__name__)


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


def record_path(job: str) -> Path:
    return RECORDS / f"{job}.json"


def read_record(root: Path, job: str) -> JobRecord | None:
    """A record that cannot be read vouches for nothing."""
    with contextlib.suppress(OSError, DataError):
        return load_document(root / record_path(job), JobRecord)
    return None


def read_run_record() -> RunRecord:
    return load_document(RUN_RECORD, RunRecord)


@contextlib.contextmanager
def recording(job: str, call: str, sources: list[str]) -> Iterator[None]:
    """Claim each file that is written in this context, and record the job if it ends well."""
    lock_for_job(Path.cwd())
    run_record = read_run_record()
    if job not in run_record.jobs or run_record.jobs[job].call != short_digest(call):
        raise DataError("the config or egsmith itself changed during the run; run again")
    record_path(job).unlink(missing_ok=True)
    unsteady = _unsteady_inputs(sources)
    Sink.observer = recorder = _Recorder(job, run_record.modes)
    try:
        yield
    finally:
        Sink.observer = None
    check_run_is_latest(Path.cwd())
    basis = run_record.jobs[job]
    if unsteady := unsteady or _unsteady_inputs(sources):
        _log.warning("%s changed during the run, so the next run reads it again", unsteady[0])
        basis = dataclasses.replace(basis, reads="")
    record = JobRecord(os.environ[RUN_VARIABLE], basis, recorder.files)
    save_document(record_path(job), record)


def _unsteady_inputs(sources: list[str]) -> list[str]:
    """Each job looks for itself, since a file may be swapped and be back before the run ends."""
    return input_files(sources).unsteady if sources else []


def retract(product: str) -> None:
    """Make a directory that is about to change look unfinished, to trainers and to `verify`."""
    Path(product).mkdir(exist_ok=True)
    marks = [str(layout.MANIFEST), *(f"{product}/{mark}" for mark in layout.MARKS)]
    if present := list(filter(os.path.exists, marks)):
        ledger = Ledger(Path(), layout.finish_job(product))
        for mark in present:
            ledger.remove(mark)


def claim_link(link: Claim) -> None:
    """Record a link before it is made, as a `Sink` records a file."""
    if isinstance(Sink.observer, _Recorder):
        check_run_is_latest(Path.cwd())
        append_claim(Sink.observer.job, link, durable=True)


def remove_all_but(product: str, kept: set[str]) -> None:
    """Remove what earlier runs put in a product's directory, and this one does not."""
    ledger = Ledger(Path(), layout.finish_job(product))
    for path in ledger.paths:
        if path.startswith(f"{product}/") and path not in kept:
            ledger.remove(path)


class _Recorder:
    def __init__(self, job: str, modes: dict[str, int]) -> None:
        self.job = job
        self._modes = modes
        self._ledger: Ledger | None = None
        self.files: dict[str, str] = {}

    def opening(self, path: Path, partial: Path) -> None:
        name = os.path.relpath(path)
        self._check_is_free(name)
        # What is on another disk does not move with the output directory.
        hidden = os.path.relpath(partial) if partial.is_relative_to(Path.cwd()) else partial
        append_claim(self.job, Claim(name, partial=os.fsencode(hidden)))

    @contextlib.contextmanager
    def landing(self, path: Path, partial: Path) -> Iterator[None]:
        claim = describe_file(Path(os.path.relpath(path)), partial)
        check_run_is_latest(Path.cwd())
        self._check_is_free(claim.path)
        if self._ledger is not None and self._ledger.is_damaged_archive(claim.path):
            set_aside(path.resolve())
        if claim.path in self._modes and not path.exists():
            partial.chmod(self._modes[claim.path])
        append_claim(self.job, claim, durable=True)
        yield
        append_claim(self.job, dataclasses.replace(claim, times=times_of(path.stat())))
        remember_checksum(path, claim.sha256)
        self.files[claim.path] = claim.sha256

    def _check_is_free(self, name: str) -> None:
        """The controller has looked already, but a file may have come since."""
        if not os.path.lexists(name):
            return
        self._ledger = self._ledger or Ledger(Path(), self.job)
        if not (self._ledger.may_write(name) or Ledger(Path()).may_write(name)):
            raise foreign_file(name)


def foreign_file(name: str) -> DataError:
    return DataError(
        f"{os.path.abspath(name)}: would be replaced, but egsmith has no record of writing it; "
        "move it away"
    )


def set_aside(archive: Path) -> None:
    """What looks like damage may be an edit of the user's."""
    names = (Path(f"{archive}.damaged-{number}") for number in itertools.count(1))
    kept = archive.rename(next(name for name in names if not os.path.lexists(name)))
    _log.warning("%s was damaged or edited, and is kept as %s", archive.name, kept)
