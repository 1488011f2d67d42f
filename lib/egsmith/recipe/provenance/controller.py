"""The side of provenance that runs in the controller, before the first job and after the last."""

import contextlib
import functools
import logging
import os
import stat
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from egsmith.digests import short_digest
from egsmith.errors import DataError
from egsmith.experiment.inputs import for_corpus
from egsmith.recipe.provenance.inputs import InputVersions
from egsmith.recipe.provenance.ledger import SETTLED, Ledger
from egsmith.recipe.provenance.locks import RUN_VARIABLE, check_run_is_latest, taking_over
from egsmith.recipe.provenance.obstacles import (
    find_in_the_way,
    find_inputs_among,
    find_obstacles,
    open_ledger,
)
from egsmith.recipe.provenance.recording import (
    RECORDS,
    RUN_RECORD,
    Basis,
    RunRecord,
    read_record,
    record_path,
)
from egsmith.recipe.provenance.storage import find_stray, links_in, remove_stray
from egsmith.recipe.receipts import read_receipts
from egsmith.recipe.run import Run
from egsmith.shards import layout
from egsmith.shards.stored import save_document

_log = logging.getLogger(__name__)

_FOLDER_MARK = ".snakemake_timestamp"


@dataclass(frozen=True)
class Job:
    call: str | None
    """None for a job that only waits for others, and so keeps no record."""
    sources: list[str]
    after: list[str]
    outputs: list[str]
    temporary: list[str]
    log: str


class _Staleness:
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
        recorded = {name: record.basis for name, record in self.records.items() if record}
        stale = {name for name, basis in self.bases().items() if recorded.get(name) != basis}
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


class Controller:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.root = run.output_dir
        self.jobs: Mapping[str, Job] = {}
        self.running: Collection[str] = ()
        self._is_admitted = False

    @functools.cached_property
    def _ledger(self) -> Ledger:
        return open_ledger(self.run)

    @functools.cached_property
    def _inputs(self) -> InputVersions:
        return InputVersions(self.run.sources, self.root)

    @functools.cached_property
    def _staleness(self) -> _Staleness:
        return _Staleness(self.jobs, self._inputs, self._ledger)

    def admit(self, targets: Collection[str], *, writing: bool) -> None:
        """Refuse a run that would do harm, and take the directory for one that is `writing`."""
        if self._is_admitted:
            return
        # A directory that is refused must not be left with a lock file.
        if not writing or not (self.root / layout.PROVENANCE).is_dir():
            _refuse(find_obstacles(self.run, self._ledger, targets))
        if writing:
            with taking_over(self.root):
                # Unless a run has settled here, the first look holds, and its checksums with it.
                if (self.root / SETTLED).exists():
                    self._ledger = open_ledger(self.run)
                _refuse(find_obstacles(self.run, self._ledger, targets))
        self._is_admitted = True

    def lock(self) -> None:
        with taking_over(self.root):
            self._ledger = open_ledger(self.run)

    def check_outputs(self, job: str) -> None:
        """Snakemake is about to remove them, and a file may have come since the run began."""
        check_run_is_latest(self.root)
        outputs = self.jobs[job].outputs if job in self.jobs else []
        if results := [path for path in outputs if not layout.is_scratch(path)]:
            _refuse(find_in_the_way(self.run, Ledger(self.root), results))

    def stale_jobs(self, jobs: Mapping[str, Job], *, forced: bool) -> set[str]:
        self.jobs = jobs
        return self._staleness.stale_jobs(forced=forced)

    def begin(self, running: Collection[str]) -> None:
        """Claim what the jobs that are about to run will write, and record what each rests on."""
        self.running = running
        jobs = [self.jobs[name] for name in running]
        ahead = [path for job in jobs for path in (*job.outputs, job.log)]
        ahead += [f"{path}/{_FOLDER_MARK}" for path in ahead if path.endswith(".d")]
        for path in links_in(self._ledger, self._rewritten_products()):
            remove_stray(self._ledger, path)
        self._ledger.settle(filter(layout.is_scratch, ahead))
        self._inputs.save()
        (self.root / RECORDS).mkdir(exist_ok=True)
        results = [path for path in self._ledger.paths if not layout.is_scratch(path)]
        results = [path for path in results if os.path.exists(self.root / path)]
        sources = self.run.sources
        run_record = RunRecord(
            self._staleness.bases(running, os.environ[RUN_VARIABLE]),
            {
                for_corpus(table.name, sources.corpus_of[group]): parts
                for group, tables in sources.groups.items()
                for table, parts in tables.items()
            },
            {path: stat.S_IMODE((self.root / path).stat().st_mode) for path in results},
        )
        save_document(self.root / RUN_RECORD, run_record)

    def _rewritten_products(self) -> list[str]:
        """Those of which this run writes archives."""
        steps = {tuple(job.split(".")[:2]) for job in self.running}
        return [
            name
            for name, build in self.run.builds.items()
            if any(step.writes_archives and (name, step.name) in steps for step in build.steps())
        ]

    def has_finished(self, job: str) -> bool:
        """Whether a job has done its work in this run."""
        record = read_record(self.root, job)
        return record is not None and record.run == os.environ[RUN_VARIABLE]

    def end(self) -> None:
        """After all jobs have ended well: refuse results whose inputs changed meanwhile."""
        check_run_is_latest(self.root)
        ledger, builds = Ledger(self.root), self.run.builds.items()
        for path in ledger.paths:
            if layout.is_scratch(path) and layout.job_number(path) > self.run.most_jobs:
                self._remove(ledger, path)
        for build in (each for name, each in builds if layout.finish_job(name) in self.running):
            for path in list(layout.existing(self.root, build.superseded())):
                self._remove(ledger, path)
        ran = [read_record(self.root, name) for name in self.running]
        written = {path for record in ran if record for path in record.files}
        ledger.settle(touched=set(filter(layout.is_scratch, written)))
        self._inputs.check_unchanged({s for job in self.jobs.values() for s in job.sources})
        checksums = read_record(self.root, layout.CHECKSUM_JOB)
        # It has no `reads` if an input changed while the checksums were taken.
        if layout.CHECKSUM_JOB in self.jobs and checksums and checksums.basis.reads:
            self._inputs.learn_checksums(read_receipts([self.root / layout.INPUT_CHECKSUMS]))
            self._inputs.save()

    def files_of_jobs(self) -> list[str]:
        """All that the jobs wrote. The marks of a whole result come first."""
        declared = {path for job in self.jobs.values() for path in job.outputs}
        builds = self.run.builds.values()
        products = {each.name for each in builds if str(each.files.finish_receipt) in declared}
        # Some files are written only for some inputs, so that no rule declares them.
        recorded = {path for name in self.jobs for path in self._recorded_files(name)}
        paths = [
            path
            for path in self._ledger.paths
            if not {path, os.path.dirname(path)}.isdisjoint(declared)
            or path in recorded
            or path.partition("/")[0] in products
            or (products and path == str(layout.MANIFEST))
        ]
        _refuse(find_inputs_among(self.run, paths).values())
        marks = (str(layout.MANIFEST), *layout.MARKS)
        ours = list(filter(self._ledger.owns, paths))
        ours += filter(self._is_cut_off, links_in(self._ledger, products))
        return sorted(dict.fromkeys(ours), key=lambda path: not path.endswith(marks))

    def _is_cut_off(self, path: str) -> bool:
        """Whether a link of egsmith's has lost its archive, or an archive its link."""
        is_dangling = self._ledger.made_link(path) and not os.path.exists(self.root / path)
        return is_dangling or find_stray(self._ledger, path) is not None

    def _recorded_files(self, job: str) -> set[str]:
        """Without its log and its use of resources, which outlast its results."""
        record, log = read_record(self.root, job), self.jobs[job].log
        return set(record.files) - {log, str(layout.usage(Path(log)))} if record else set()

    def delete(self, path: str) -> None:
        remove_stray(self._ledger, path)
        self._remove(self._ledger, path)

    def _remove(self, ledger: Ledger, path: str) -> None:
        ledger.remove(path)
        if Path(path).parent == layout.LOGS:
            (self.root / record_path(Path(path).stem)).unlink(missing_ok=True)
        elif Path(path).parent.suffix == ".d":
            # It goes with its last file.
            with contextlib.suppress(OSError):
                (self.root / path).parent.rmdir()


def _refuse(problems: Iterable[str]) -> None:
    if line := "; ".join(problems):
        raise DataError(line)
