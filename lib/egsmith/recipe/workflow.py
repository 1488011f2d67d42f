"""Snakemake's workflow under egsmith's provenance. No other module reaches into its planning.

Snakemake's own hooks run too late to stop or add a job, and can be switched off. So this overrides
a few of its methods, which is why its major version is pinned.
"""

import contextlib
import json
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from snakemake.api import Workflow
from snakemake.io import is_flagged

from egsmith.errors import EgsmithError, OptionError
from egsmith.process import one_line
from egsmith.recipe import outcome
from egsmith.recipe.job_logs import ERROR_MARK
from egsmith.recipe.jobs.starting import can_fork, start_server
from egsmith.recipe.polling import SlurmPoller
from egsmith.recipe.provenance.controller import Controller
from egsmith.recipe.provenance.locks import RUN_VARIABLE, unlock
from egsmith.recipe.provenance.records import Job
from egsmith.shards import layout


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """End with one line, where Snakemake would print a traceback."""
    try:
        yield
    except (EgsmithError, OSError) as error:
        sys.exit(f"egsmith{ERROR_MARK}{one_line(error)}")


class TrackedWorkflow(Workflow):  # type: ignore[misc]
    _controller: Controller
    _poller: SlurmPoller | None = None

    @classmethod
    def take_over(cls, workflow: Any, controller: Controller) -> None:
        """Snakemake has made the workflow before it reads the Snakefile."""
        workflow.__class__ = cls
        workflow._controller = controller

    def execute(self, executor_plugin: Any, *arguments: Any, **settings: Any) -> Any:
        controller, kind = self._controller, executor_plugin.common_settings
        with refusing():
            if kind.touch_exec or self.dag_settings.allowed_rules:
                flag = "--touch" if kind.touch_exec else "--allowed-rules"
                raise OptionError(f"{flag} is refused, since it passes old results off as current")
            if self.storage_settings.all_temp:
                raise OptionError("--all-temp is refused, since it deletes shards that are in use")
            controller.admit(self.dag_settings.targets, writing=not kind.dryrun_exec)
            outcome.announce_cautions(controller.run, is_dry=kind.dryrun_exec)
            if kind.dryrun_exec:
                return super().execute(executor_plugin, *arguments, **settings)
            self.register_envvars(RUN_VARIABLE)
            if executor_plugin.name == "slurm":
                # The plugin would give advice on its own status check, which is not used.
                settings["executor_settings"].status_command = None
            # On a full disk, each line of Snakemake's log would print a traceback.
            logging.raiseExceptions = False
            self.onstart(lambda _: outcome.announce_start())
            self.onerror(lambda _: outcome.announce_failure(controller, self._failures()))
            result = super().execute(executor_plugin, *arguments, **settings)
            if not self.remote_execution_settings.immediate_submit:
                controller.end()
                outcome.announce_success(controller)
            return result

    @Workflow.scheduler.setter  # type: ignore[untyped-decorator]
    def scheduler(self, scheduler: Any) -> None:
        self._scheduler, controller, start = scheduler, self._controller, scheduler.run
        if self.dryrun:
            return

        def check_and_start(jobs: Any, *arguments: Any, **settings: Any) -> None:
            for job in (job for job in jobs if not job.is_group() and job.log):
                controller.check_outputs(_name(job))
            start(jobs, *arguments, **settings)

        def look_again(seconds: float) -> None:
            # Snakemake's own timer would hold up the exit until it has run out.
            timer = threading.Timer(seconds, scheduler._open_jobs.release)
            timer.daemon = True
            timer.start()

        scheduler.run = check_and_start
        scheduler._schedule_reevalutation = look_again
        if self.executor_plugin.name == "slurm":
            self._poller = SlurmPoller(
                scheduler._executor, lambda job: controller.has_finished(_name(job))
            )
            self._poller.take_over()

    def delete_output(self, only_temp: bool = False, dryrun: bool = False) -> None:
        """Snakemake would leave the archives, of which it knows nothing."""
        controller = self._controller
        with refusing():
            if not dryrun and controller.root.exists():
                controller.lock()
            self._prepare_dag(forceall=False, ignore_incomplete=True, lock_warn_only=True)
            self._build_dag()
            temporary = {path for job in controller.jobs.values() for path in job.temporary}
            for path in controller.files_of_jobs():
                if path in temporary or not only_temp:
                    print(f"{'would delete' if dryrun else 'deleting'} {path}", file=sys.stderr)
                    if not dryrun:
                        controller.delete(path)

    def unlock(self) -> None:
        if not self.output_settings.dryrun:
            unlock(self._controller.root)
        super().unlock()

    def create_report(self, report_plugin: Any, report_settings: Any, **settings: Any) -> None:
        root, path = self._controller.root, getattr(report_settings, "path", None)
        with refusing():
            if self.output_settings.dryrun:
                raise OptionError("--report writes a file, so it cannot be part of a dry run")
            if path is not None and (root / path).resolve() == root / layout.REPORT:
                raise OptionError(
                    f"--report would replace egsmith's own {layout.REPORT}; give it another name"
                )
        super().create_report(report_plugin, report_settings, **settings)

    def _failures(self) -> Iterator[outcome.Failure]:
        for job in (job for job in self.scheduler.failed if not job.is_group()):
            cause = self._poller.causes.get(job, "") if self._poller else ""
            yield outcome.Failure(_name(job), job.rule.name, job.resources.get("mem_mb"), cause)

    def _prepare_dag(self, **settings: Any) -> None:
        controller, dag = self._controller, self.dag_settings
        # The jobs' records decide what runs, so Snakemake's own would only add needless work.
        dag.rerun_triggers = {trigger for trigger in dag.rerun_triggers if trigger.name == "MTIME"}
        dag.max_checksum_file_size = 0
        dag.trust_io_cache = False
        settings["ignore_incomplete"] = True
        # Snakemake's lock comes after a run has taken over, and outlives one that was killed.
        settings["nolock"] = True
        if dag.until or dag.omit_from or not all(map(self.is_rule, dag.targets)):
            # The job that would keep the spills until they are gathered may be left out.
            self.storage_settings.notemp = True
        if not (self.dryrun or self.output_settings.dryrun):
            self.workdir(controller.root)
            super()._prepare_dag(**settings)
            return
        # Snakemake writes its state where it is prepared, even for a dry run.
        elsewhere = tempfile.mkdtemp(dir=self.snakemake_tmp_dir)
        self.workdir(controller.root if controller.root.exists() else elsewhere)
        with contextlib.chdir(elsewhere):
            super()._prepare_dag(**settings)

    def _build_dag(self) -> None:
        super()._build_dag()
        dag, controller = self.dag, self._controller
        wanted = set(dag.bfs(dag._dependencies, *dag.targetjobs))
        jobs = {_name(j): j for level in dag.toposorted() for j in level if j.log and j in wanted}
        described = {name: _describe(job, dag._dependencies[job]) for name, job in jobs.items()}
        with refusing():
            stale = controller.stale_jobs(described, forced=any(map(dag.needrun, jobs.values())))
        if overlooked := [jobs[name] for name in stale if not dag.needrun(jobs[name])]:
            dag.forcefiles.update(path for job in overlooked for path in job.output)
            self.async_run(dag.update_needrun())
        if self.executor_plugin is not None and not self.dryrun:
            running = [name for name, job in jobs.items() if dag.needrun(job)]
            if running and self.local_exec and can_fork(self.deployment_settings.deployment_method):
                start_server(controller.root)
            controller.begin(running)


def _name(job: Any) -> str:
    log = Path(job.log[0])
    return log.stem if log.parent == layout.LOGS else os.fspath(job.output[0])


def _describe(job: Any, before: Any) -> Job:
    call = job.params.get("call")
    return Job(
        call=call,
        sources=json.loads(call)["sources"] if call else [],
        after=[_name(earlier) for earlier in before],
        outputs=list(map(str, job.output)),
        temporary=[str(path) for path in job.output if is_flagged(path, "temp")],
        log=str(job.log[0]),
    )
