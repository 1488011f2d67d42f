"""What a run says on the console: its warnings, the progress of its jobs, and how they ended.

This module is also a logger plugin of Snakemake's, which `egsmith run` uses to keep the console
brief. Snakemake's own log file has everything in any case.
"""

import logging
import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from egsmith.errors import DataError
from egsmith.process import was_stopped
from egsmith.recipe.job_logs import ERROR_MARK, logged_errors, logged_warnings
from egsmith.recipe.provenance.controller import Controller
from egsmith.recipe.provenance.locks import check_run_is_latest
from egsmith.recipe.run import Run
from egsmith.recipe.stages import StageDisplay, plan_lines, stage_names
from egsmith.report.wording import counted, printable
from egsmith.shards import layout

_WARNINGS_SHOWN = 10
_FULL_DISK_BYTES = 1 << 20
_SECONDS_FOR_A_SIGNAL = 0.2


class LogHandler(LogHandlerBase):  # type: ignore[misc]
    """Shows the progress of the stages, and of Snakemake's own words only warnings and errors."""

    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        self.has_announced_failure = False
        self._has_seen_error = self._has_seen_failure = False
        self._jobs: dict[int, tuple[str, str]] = {}
        """The name and the rule of each job of a step that was started, or would be."""
        self._said: set[str] = set()
        self._display: StageDisplay | None = None

    def begin(self, controller: Controller, place: str) -> None:
        """Start to show the progress of the jobs. `place` says where they run."""
        display = StageDisplay(stage_names(controller.run), controller.running)
        if display.num_jobs:
            self._say(f"egsmith: running {counted(display.num_jobs, 'job')} {place}")
            self._display = display
            display.keep_ticking()

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        event = fields.get("event")
        if event == LogEvent.JOB_INFO:
            self._start(fields["jobid"], fields["rule_name"], fields["log"])
        elif event == LogEvent.JOB_FINISHED:
            self._end(fields["job_id"], has_failed=False)
        elif event == LogEvent.JOB_ERROR:
            self._fail(fields["jobid"], fields["rule_name"], fields["rule_msg"] or "")
        elif record.levelno >= logging.WARNING:
            if not self._is_echo(record):
                self._say_once(self.format(record))
        elif record.module == "conda":
            # Making an environment takes minutes.
            self._say(self.format(record))
        self._has_seen_error |= event in (LogEvent.ERROR, LogEvent.JOB_ERROR)

    def _start(self, number: int, rule: str, logs: list[str]) -> None:
        for log in (log for log in map(Path, logs) if log.parent == layout.LOGS):
            self._jobs[number] = log.stem, rule
            if self._display:
                self._display.start(log.stem)

    def _end(self, number: int, *, has_failed: bool) -> None:
        if self._display and number in self._jobs:
            self._display.end(self._jobs[number][0], has_failed=has_failed)

    def _fail(self, number: int, rule: str, message: str) -> None:
        if not self._has_seen_failure:
            self._has_seen_failure = True
            # Ctrl-C ends the jobs too, and the main thread may hear of it only after them.
            time.sleep(_SECONDS_FOR_A_SIGNAL)
        if not was_stopped():
            self._end(number, has_failed=True)
            cluster_note = message.partition("\n")[0]
            self._say_once(f"a job of the rule {rule} failed. {cluster_note}".strip())

    def _is_echo(self, record: logging.LogRecord) -> bool:
        """Whether Snakemake only says again that a job failed, which that job's log explains."""
        match vars(record).get("exception"):
            case "RuleException":
                # No field tells a command that failed from one that could not be started.
                return "CalledProcessError" in record.getMessage()
            case "WorkflowError":
                return self.has_announced_failure
        is_verdict = record.funcName == "schedule" and record.levelno == logging.ERROR
        return is_verdict and self._has_seen_error

    def flush(self) -> None:
        """End the display, so that other lines can follow it."""
        if self._display:
            self._display.close()

    def announce_plan(self, run: Run) -> None:
        """After a dry run. It goes to the standard output, as Snakemake's own list does."""
        jobs = list(self._jobs.values())
        heading = f"egsmith: {counted(len(jobs), 'job')} would run; --verbose lists their files"
        lines = [heading, *plan_lines(stage_names(run), jobs)]
        print("\n".join(lines) if jobs else _nothing_to_do(run.output_dir))

    def announce_if_idle(self, root: Path) -> None:
        if not self._display:
            self._say(_nothing_to_do(root))

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)

    def _say(self, text: str) -> None:
        (self._display.say if self._display else _say)(text)


def _nothing_to_do(root: Path) -> str:
    return f"egsmith: nothing to do: what was asked for in {printable(str(root))} is up to date"


class Failure(NamedTuple):
    job: str
    rule: str
    memory_mb: int | None
    cause: str
    """What a cluster tells of it, if anything."""


def announce_warnings(run: Run, *, is_dry: bool) -> None:
    for warning in [*run.config.warnings(), *run.network_warnings(is_dry=is_dry)]:
        _say(f"egsmith: warning: {warning}")
    unseen = (run.sources.watched(name).unseen for name in run.sources.parts)
    for cause in dict.fromkeys(filter(None, unseen)):
        _say(f"egsmith: {cause}, so the table counts as changed in every run")


def announce_success(controller: Controller) -> None:
    """The summary, which has the warnings. A run that makes none gives the warnings alone."""
    if layout.REPORT_JOB in controller.running:
        _say("\n" + (controller.root / layout.SUMMARY).read_text(errors="replace").rstrip("\n"))
        return
    warnings = [line for log in _logs_of_run(controller) for line in logged_warnings(log)]
    for line in warnings[:_WARNINGS_SHOWN]:
        _say(line)
    if len(warnings) > _WARNINGS_SHOWN:
        _say(f"{len(warnings) - _WARNINGS_SHOWN} more warnings in {controller.root / layout.LOGS}")


def announce_failure(controller: Controller, failures: Iterable[Failure]) -> None:
    """What the failed steps said, once for each cause, and why any other may have said nothing."""
    if was_stopped():
        return
    try:
        check_run_is_latest(controller.root)
    except DataError as error:
        # The logs are now another run's, or gone.
        _say(f"egsmith{ERROR_MARK}{error}")
        return
    errors = {log.stem: logged_errors(log) for log in _logs_of_run(controller)}
    lines = [line for job in sorted(errors) for line in errors[job]]
    silent = {failure.rule: failure for failure in sorted(failures) if not errors.get(failure.job)}
    lines += [_explain_silence(controller.root, failure) for failure in silent.values()]
    said: dict[str, str] = {}
    for line in lines or [f"egsmith{ERROR_MARK}the run was interrupted; the same command goes on"]:
        said.setdefault(line.partition(ERROR_MARK)[2], line)
    for line in said.values():
        _say(line)


def _explain_silence(root: Path, failure: Failure) -> str:
    if failure.cause:
        return f"egsmith {failure.job}{ERROR_MARK}{failure.cause}"
    if shutil.disk_usage(root).free < _FULL_DISK_BYTES:
        return f"egsmith{ERROR_MARK}{root}: the disk is full"
    return (
        f"egsmith {failure.job}{ERROR_MARK}the job was killed or never started, and left no "
        f"message; the usual cause is lack of memory: it asked for {failure.memory_mb} MB, so use "
        f"fewer --cores, or on a cluster a larger --set-resources {failure.rule}:mem_mb=N"
    )


def _logs_of_run(controller: Controller) -> list[Path]:
    """Those that this run wrote. File times come from a coarser clock than the process's."""
    logs = (controller.root / controller.jobs[name].log for name in controller.running)
    return [
        log for log in logs if log.exists() and log.stat().st_mtime >= controller.run.started - 0.05
    ]


def _say(text: str) -> None:
    print(text, file=sys.stderr)
