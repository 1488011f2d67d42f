"""What each job records once its files are on disk, and deciding from that which are stale."""

import contextlib
import functools
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from egsmith.digests import short_digest
from egsmith.errors import DataError
from egsmith.experiment.files import TablePart
from egsmith.recipe.provenance.inputs import InputVersions
from egsmith.recipe.provenance.ledger import Ledger
from egsmith.shards import layout
from egsmith.shards.stored import load_document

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


@dataclass(frozen=True)
class Job:
    call: str | None
    """None for a job that only waits for others, and so keeps no record."""
    sources: list[str]
    after: list[str]
    outputs: list[str]
    temporary: list[str]
    log: str


class Staleness:
    """`jobs` are by name, each after those that it waits for."""

    def __init__(self, jobs: Mapping[str, Job], inputs: InputVersions, ledger: Ledger) -> None:
        self._jobs = jobs
        self._version = functools.cache(inputs.version)
        self._ledger = ledger
        self.records = {name: read_record(ledger.root, name) for name in jobs}

    def bases(self, running: Collection[str] = (), run: str = "") -> dict[str, Basis]:
        """What each job rests on, once the jobs in `running` have run in `run`."""
        bases: dict[str, Basis] = {}
        last_runs: dict[str, str] = {}
        for name, job in self._jobs.items():
            before = [f"{earlier} {last_runs[earlier]}" for earlier in sorted(job.after)]
            reads = short_digest([*map(self._version, job.sources), *before])
            if job.call is None:
                last_runs[name] = reads
                continue
            bases[name] = Basis(short_digest(job.call), reads)
            record = self.records[name]
            last_runs[name] = run if name in running or record is None else record.run
        return bases

    def stale_jobs(self, *, forced: bool) -> set[str]:
        """The jobs that must run. `forced` says that others will, whatever their records say."""
        stale = {name for name, basis in self.bases().items() if not self._rests_on(name, basis)}
        stale |= {name for name in self._finished(stale) if not self._is_whole(name, False)}
        if stale or forced:
            # A lost sector changes no time, so what other jobs may now read is read here first.
            stale |= {name for name in self._finished(stale) if not self._is_whole(name, True)}
        for name, job in self._jobs.items():
            if not stale.isdisjoint(job.after):
                stale.add(name)
        return stale

    def _finished(self, stale: set[str]) -> list[str]:
        return [name for name, record in self.records.items() if record and name not in stale]

    def _rests_on(self, name: str, basis: Basis) -> bool:
        record = self.records[name]
        return record is not None and record.basis == basis

    def _is_whole(self, name: str, reading: bool) -> bool:
        record, job, root = self.records[name], self._jobs[name], self._ledger.root
        assert record is not None
        usage = str(layout.usage(root / job.log))
        for path, sha256 in record.files.items():
            exists = (root / path).exists()
            if path == usage or (path in job.temporary and not exists):
                continue
            # The large `.data` files carry checksums, which their readers check.
            read = reading and layout.is_scratch(path) and not path.endswith(".data")
            claim = self._ledger.intact(path, reading=read)
            if exists and claim is None:
                _log.warning("%s: is damaged, and has to be made again", root / path)
            if claim is None or claim.sha256 != sha256:
                return False
        return True
