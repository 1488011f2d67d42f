"""Puts Snakemake's workflow under egsmith's provenance. No other module reaches into its planning.

Snakemake's own hooks run too late to stop or add a job. So `TrackedWorkflow` overrides a few of its
methods, some of them private, which is why Snakemake's minor version is capped.
"""

import contextlib
import dataclasses
import json
import logging
import os
import shlex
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
from egsmith.recipe import console
from egsmith.recipe.compiling import compile_for_jobs
from egsmith.recipe.config import Config, load_config
from egsmith.recipe.job_logs import ERROR_MARK
from egsmith.recipe.jobs.server import (
    can_fork,
    forking_command,
    fresh_command,
    share_kernels,
    start_server,
)
from egsmith.recipe.polling import SqueueExecutor
from egsmith.recipe.provenance.controller import Controller, Job
from egsmith.recipe.provenance.locks import RUN_VARIABLE, lock_for_job, unlock
from egsmith.recipe.run import Run
from egsmith.report.wording import counted
from egsmith.shards import layout

launched: list[Controller] = []
"""Holds that of `egsmith run`, which has taken the output directory before Snakemake starts."""


def prepare(workflow: Any, kind: type[Config]) -> Run:
    """Read the config, and put the workflow under egsmith's own provenance."""
    controller = launched[0] if launched else Controller(_read_run(workflow, kind))
    if workflow.is_main_process:
        # Snakemake has made the workflow before it reads the Snakefile.
        workflow.__class__ = TrackedWorkflow
        workflow.controller = controller
    else:
        # Snakemake removes a cluster job's outputs before its step starts, so the lock comes first.
        with refusing():
            lock_for_job(controller.root)
        workflow.workdir(controller.root)
    return controller.run


def shell_prefix(workflow: Any) -> str:
    """Defines `egsmith_step`. Paths here are not tracked, so moving the install reruns nothing."""
    methods = workflow.deployment_settings.deployment_method
    python = "python" if any(method.name == "CONDA" for method in methods) else sys.executable
    forks = workflow.is_main_process and can_fork(methods)
    program = shlex.join(forking_command() if forks else fresh_command(python))
    # A call can be longer than a program's argument may be.
    function = f'egsmith_step() {{ exec {program} "$1" < <(printf %s "$2"); }}; '
    return function.replace("{", "{{").replace("}", "}}")


def _read_run(workflow: Any, kind: type[Config]) -> Run:
    settings = workflow.config_settings
    # Snakemake makes a float of `seed=1.000`, which hides how it was typed.
    typed = dict(setting.split("=", 1) for setting in settings.config_args)
    given = {k: typed.get(k, v) if isinstance(v, float) else v for k, v in settings.config.items()}
    try:
        # The files are read again, since Snakemake's reading loses such values as `1:2:3`.
        config = load_config(kind, settings.configfiles, given)
        if workflow.overwrite_workdir is not None:
            config = dataclasses.replace(config, output_dir=os.getcwd())
        return Run(config)
    except EgsmithError as error:
        hint = "" if settings.configfiles else " (give a config with --configfile)"
        sys.exit(f"egsmith{ERROR_MARK}{error}{hint}")


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """End with one line, where Snakemake would print a traceback."""
    try:
        yield
    except (EgsmithError, OSError) as error:
        sys.exit(f"egsmith{ERROR_MARK}{one_line(error)}")


class TrackedWorkflow(Workflow):  # type: ignore[misc]
    controller: Controller

    def execute(self, executor_plugin: Any, *arguments: Any, **settings: Any) -> Any:
        controller, kind = self.controller, executor_plugin.common_settings
        with refusing():
            if kind.touch_exec or self.dag_settings.allowed_rules:
                flag = "--touch" if kind.touch_exec else "--allowed-rules"
                raise OptionError(f"{flag} is refused, since it passes old results off as current")
            if self.storage_settings.all_temp:
                raise OptionError("--all-temp is refused, since it deletes shards that are in use")
            controller.admit(self.dag_settings.targets, writing=not kind.dryrun_exec)
            self._catch_up_console()
            console.announce_warnings(controller.run, is_dry=kind.dryrun_exec)
            if kind.dryrun_exec:
                result = super().execute(executor_plugin, *arguments, **settings)
                if brief := self._catch_up_console():
                    brief.announce_plan(controller.run)
                return result
            self.register_envvars(RUN_VARIABLE)
            if executor_plugin.name == "slurm":
                executor_plugin = dataclasses.replace(executor_plugin, executor=SqueueExecutor)
            # On a full disk, each line of Snakemake's log would print a traceback.
            logging.raiseExceptions = False
            # The only hooks are egsmith's, and one guards the user's files.
            self.execution_settings.no_hooks = False
            self.onstart(lambda _: self._begin())
            self.onerror(lambda _: self._announce_failure())
            try:
                result = super().execute(executor_plugin, *arguments, **settings)
            finally:
                # The timers of Snakemake's limit on jobs per second would hold up the exit.
                for thread in threading.enumerate():
                    if isinstance(thread, threading.Timer):
                        thread.cancel()
                brief = self._catch_up_console()
            if not self.remote_execution_settings.immediate_submit:
                controller.end()
                if brief:
                    brief.announce_if_idle(controller.root)
                console.announce_success(controller)
            return result

    def has_finished(self, job: Any) -> bool:
        return self.controller.has_finished(_name(job))

    def _begin(self) -> None:
        self._guard_outputs()
        if brief := self._catch_up_console():
            place = f"on {counted(self.cores, 'core')}" if self.local_exec else "on the cluster"
            for executor in set(map(self.scheduler.get_executor, self.dag.needrun_jobs())):
                if isinstance(executor, SqueueExecutor):
                    place = f"through SLURM, under the job name {executor.run_uuid}"
            brief.begin(self.controller, place)

    def _guard_outputs(self) -> None:
        """Check each job's outputs just before Snakemake removes them and starts it."""
        start = self.scheduler.run

        def check_and_start(jobs: Any, *arguments: Any, **settings: Any) -> None:
            for job in (job for job in jobs if not job.is_group() and job.log):
                self.controller.check_outputs(_name(job))
            start(jobs, *arguments, **settings)

        self.scheduler.run = check_and_start

    def _catch_up_console(self) -> console.LogHandler | None:
        """Logger plugins write from a thread, so their lines could come after the next of ours.

        Gives the brief console, if the run has that.
        """
        for handler in self.logger_manager.get_log_handlers():
            if isinstance(handler, console.LogHandler):
                self.logger_manager.queue_listener.stop()
                handler.flush()
                self.logger_manager.queue_listener.start()
                return handler
        return None

    def _announce_failure(self) -> None:
        failures = []
        for job in (job for job in self.scheduler.failed if not job.is_group()):
            executor, memory_mb = self.scheduler.get_executor(job), job.resources.get("mem_mb")
            cause = executor.causes.get(job, "") if isinstance(executor, SqueueExecutor) else ""
            failures.append(console.Failure(_name(job), job.rule.name, memory_mb, cause))
        if brief := self._catch_up_console():
            brief.has_announced_failure = True
        console.announce_failure(self.controller, failures)

    def delete_output(self, only_temp: bool = False, dryrun: bool = False) -> None:
        """Snakemake would leave the archives, of which it knows nothing."""
        controller = self.controller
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
            unlock(self.controller.root)
        super().unlock()

    def create_report(self, report_plugin: Any, report_settings: Any, **settings: Any) -> None:
        root, path = self.controller.root, getattr(report_settings, "path", None)
        with refusing():
            if self.output_settings.dryrun:
                raise OptionError("--report writes a file, so it cannot be part of a dry run")
            if path is not None and (root / path).resolve() == root / layout.REPORT:
                raise OptionError(
                    f"--report would replace egsmith's own {layout.REPORT}; give it another name"
                )
        super().create_report(report_plugin, report_settings, **settings)

    def _prepare_dag(self, **settings: Any) -> None:
        controller, dag = self.controller, self.dag_settings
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
            # Snakemake would import pandas, to see whether a job's call is a table.
            self.persistence._serialize_param_pandas = self.persistence._serialize_param_builtin
            return
        # Snakemake writes its state where it is prepared, even for a dry run.
        elsewhere = tempfile.mkdtemp(dir=self.snakemake_tmp_dir)
        self.workdir(controller.root if controller.root.exists() else elsewhere)
        with contextlib.chdir(elsewhere):
            super()._prepare_dag(**settings)

    def _build_dag(self) -> None:
        super()._build_dag()
        dag, controller = self.dag, self.controller
        wanted = set(dag.bfs(dag.dependencies, *dag.targetjobs))
        jobs = {_name(j): j for level in dag.toposorted() for j in level if j.log and j in wanted}
        described = {name: _describe(job, dag.dependencies[job]) for name, job in jobs.items()}
        with refusing():
            stale = controller.stale_jobs(described, forced=any(map(dag.needrun, jobs.values())))
        if overlooked := [jobs[name] for name in stale if not dag.needrun(jobs[name])]:
            dag.forcefiles.update(path for job in overlooked for path in job.output)
            self.async_run(dag.update_needrun())
        if self.executor_plugin is not None and not self.dryrun:
            running = [name for name, job in jobs.items() if dag.needrun(job)]
            if running and self.local_exec and can_fork(self.deployment_settings.deployment_method):
                server = start_server(controller.root)
                outputs = (path for name in running for path in jobs[name].output)
                kernels = compile_for_jobs(controller.run, outputs, self.cores)
                if server and controller.run.jobs > 1:
                    share_kernels(server, kernels)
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
