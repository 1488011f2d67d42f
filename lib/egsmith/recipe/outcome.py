"""What a run says on the console when its jobs start and when they have ended."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from egsmith.errors import DataError
from egsmith.process import was_stopped
from egsmith.recipe.console import BRIEF_VARIABLE, CONSOLE
from egsmith.recipe.job_logs import ERROR_MARK, logged_errors, logged_warnings
from egsmith.recipe.provenance.controller import Controller
from egsmith.recipe.provenance.locks import check_run_is_latest
from egsmith.recipe.run import Run
from egsmith.shards import layout

_WARNINGS_SHOWN = 10
_FULL_DISK_BYTES = 1 << 20


class Failure(NamedTuple):
    job: str
    rule: str
    memory_mb: int | None
    cause: str
    """What a cluster tells of it, if anything."""


def announce_cautions(run: Run, *, is_dry: bool) -> None:
    for caution in [*run.config.warnings(), *run.network_warnings(is_dry=is_dry)]:
        _say(f"egsmith: warning: {caution}")
    for cause in dict.fromkeys(
        filter(None, (run.sources.watched(name).unseen for name in run.sources.parts))
    ):
        _say(f"egsmith: {cause}, so the table counts as changed in every run")


def announce_start() -> None:
    if os.environ.get(BRIEF_VARIABLE):
        CONSOLE.take_over()


def announce_success(controller: Controller) -> None:
    """The summary, which has the warnings. A run that makes none gives the warnings alone."""
    CONSOLE.close()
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
    CONSOLE.close()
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
