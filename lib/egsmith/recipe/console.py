"""What a run says on the console: its warnings, the progress of its jobs, and how they ended.

This module is also a logger plugin of Snakemake's, which `egsmith run` uses to keep the console
brief. Snakemake's own log file has everything in any case.
"""

import logging
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from snakemake.logging import ColorizingTextHandler
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from egsmith.errors import DataError
from egsmith.process import was_stopped
from egsmith.recipe.job_logs import ERROR_MARK, logged_errors, logged_warnings
from egsmith.recipe.provenance.controller import Controller
from egsmith.recipe.provenance.locks import check_run_is_latest
from egsmith.recipe.run import Run
from egsmith.shards import layout

_WARNINGS_SHOWN = 10
_FULL_DISK_BYTES = 1 << 20


class LogHandler(LogHandlerBase):  # type: ignore[misc]
    """Shows all of Snakemake's planning, and after that only progress, warnings and errors."""

    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        self.has_announced_failure = False
        self._in_full = ColorizingTextHandler(self.common_settings.nocolor)
        self._is_planning = True
        self._has_seen_error = False
        self._rules: dict[int, str] = {}
        self._last_rule = ""
        self._bar: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        event = fields.get("event")
        if event == LogEvent.JOB_INFO:
            self._rules[fields["jobid"]] = fields["rule_name"]
        elif event == LogEvent.JOB_FINISHED:
            self._last_rule = self._rules.get(fields["job_id"], "")
        elif event == LogEvent.PROGRESS:
            self._show_progress(fields["done"], fields["total"])
        elif event == LogEvent.JOB_ERROR:
            cluster_note = (fields["rule_msg"] or "").partition("\n")[0]
            self._say(f"a job of the rule {fields['rule_name']} failed. {cluster_note}".strip())
        elif self._is_planning or (record.levelno >= logging.WARNING and not self._is_echo(record)):
            self._in_full.setFormatter(self.formatter)
            self._in_full.emit(record)
        # The table of jobs is the last that Snakemake says before it starts them.
        self._is_planning &= event != LogEvent.RUN_INFO
        self._has_seen_error |= event in (LogEvent.ERROR, LogEvent.JOB_ERROR)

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
        """Take the progress bar off the terminal."""
        if self._bar is not None:
            self._bar.close()

    def _show_progress(self, done: int, total: int) -> None:
        if not sys.stderr.isatty():
            self._say(f"{done} of {total} jobs done ({self._last_rule})")
            return
        if self._bar is None:
            from tqdm import tqdm

            layout = "{percentage:3.0f}%|{bar}| {n}/{total} jobs [{elapsed}{postfix}]"
            self._bar = tqdm(total=total, bar_format=layout, leave=False)
        self._bar.n, self._bar.total = done, total
        self._bar.set_postfix_str(self._last_rule)

    def _say(self, line: str) -> None:
        (print if self._bar is None else self._bar.write)(line, file=sys.stderr)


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
    if "report" in controller.running:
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
