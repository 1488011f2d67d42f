"""What a run says on the console: its warnings, the progress of its jobs, and how they ended.

This module is also a logger plugin of Snakemake's, which `egsmith run` uses to keep the console
brief. Snakemake's own log file has everything in any case.
"""

import logging
import shutil
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from egsmith import progress
from egsmith.errors import DataError
from egsmith.process import was_stopped
from egsmith.recipe.job_logs import ERROR_MARK, logged_errors, logged_warnings
from egsmith.recipe.provenance.controller import Controller
from egsmith.recipe.provenance.locks import check_run_is_latest
from egsmith.recipe.run import Run
from egsmith.report.wording import counted, printable
from egsmith.shards import layout

_SECONDS_BETWEEN_DRAWINGS = 0.25
_FIRST_SILENCE_SECONDS, _LONGEST_SILENCE_SECONDS = 30.0, 600.0
_WIDEST_BAR, _NARROWEST_BAR = 24, 6
_COLUMNS_FOR_STEPS = 28

_WARNINGS_SHOWN = 10
_FULL_DISK_BYTES = 1 << 20
_SECONDS_FOR_A_SIGNAL = 0.2


def _stage_names(run: Run) -> list[str]:
    """In the order of the work. A product's stage has the name of its directory."""
    builds = run.builds.values()
    first, others = ([b.name for b in builds if b.product.prepares is p] for p in (True, False))
    return [*first, "inputs", *others, layout.REPORT_JOB]


def _stage_and_step(job: str) -> tuple[str, str]:
    """From the name of a job's log: `egs.gather.3` is in the step `gather` of the stage `egs`."""
    if job == layout.CHECKSUM_JOB:
        # Only the manifest waits for it, so it may be among the last jobs.
        return layout.REPORT_JOB, "checksum"
    stage, _, rest = job.partition(".")
    step, _, number = rest.rpartition(".")
    return stage, (step if number.isdigit() else rest) or stage


class Stage:
    """The jobs that read the inputs, those that make one directory, or those of the report."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.planned, self.done = Counter[str](), Counter[str]()
        """Jobs, by step."""
        self.running: dict[str, str] = {}
        self.failed: dict[str, str] = {}
        """These two have each job's step."""
        self.seconds = 0.0
        """For which any of its jobs ran, or waited in a cluster's queue."""

    @property
    def is_done(self) -> bool:
        return self.done == self.planned

    def activity(self) -> str:
        """The steps that are under way, each with how many of its jobs are done."""
        words = [f"{step} failed" for step in dict.fromkeys(self.failed.values())]
        for step in dict.fromkeys(self.running.values()):
            count = f" {self.done[step]}/{self.planned[step]}" if self.planned[step] > 1 else ""
            words.append(step + count)
        return "done" if self.is_done else ", ".join(words)


class StageDisplay:
    """Is told of each job by its log's name. It passes over any that is in none of the stages.

    Any thread may call it. In a log, the number of its lines does not depend on that of the jobs.
    """

    def __init__(
        self,
        stages: Sequence[str],
        jobs: Iterable[str],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        known = {name: Stage(name) for name in stages}
        self._places: dict[str, tuple[Stage, str]] = {}
        for job in jobs:
            name, step = _stage_and_step(job)
            if name in known:
                known[name].planned[step] += 1
                self._places[job] = known[name], step
        self._stages = [each for each in known.values() if each.planned]
        self.num_jobs = len(self._places)
        self._clock = clock
        self._began = self._counted_until = self._last_line = clock()
        self._silence = _FIRST_SILENCE_SECONDS
        self._lock, self._closed = threading.RLock(), threading.Event()

    def keep_ticking(self) -> None:
        def tick_until_closed() -> None:
            while not self._closed.wait(_SECONDS_BETWEEN_DRAWINGS):
                self.tick()

        self.tick()
        threading.Thread(target=tick_until_closed, daemon=True).start()

    def start(self, job: str) -> None:
        with self._lock:
            if job in self._places:
                self._count_time()
                stage, step = self._places[job]
                stage.running[job] = step
                stage.failed.pop(job, None)

    def end(self, job: str, *, has_failed: bool) -> None:
        with self._lock:
            if job not in self._places:
                return
            self._count_time()
            stage, step = self._places[job]
            stage.running.pop(job, None)
            if has_failed:
                stage.failed[job] = step
                return
            stage.done[step] += 1
            if stage.is_done and not self._draws():
                self._log(f"{stage.name}: done ({counted(stage.done.total(), 'job')})")

    def say(self, text: str) -> None:
        """Write lines that stay, above the bars."""
        with self._lock:
            progress.write(f"{progress.ERASE if self._draws() else ''}{text}\n")

    def tick(self) -> None:
        """Draw the bars anew or, if a log has been silent for long, say what is under way."""
        with self._lock:
            self._count_time()
            if self._draws():
                progress.draw(self.rows(*progress.room_to_draw()))
            elif not self._closed.is_set() and self._clock() >= self._last_line + self._silence:
                self._silence = min(2 * self._silence, _LONGEST_SILENCE_SECONDS)
                busy = [
                    f"{each.name}: {each.done.total()} of {counted(each.planned.total(), 'job')} "
                    f"done, at {each.activity()}"
                    for each in self._stages
                    if each.running
                ]
                self._log("; ".join(busy) or "waiting to start the next job")

    def close(self) -> None:
        """Leave the bars as they stand, with the cursor below them."""
        with self._lock:
            if self._draws():
                self._count_time()
                for stage in self._stages:
                    stage.running.clear()
                self.say("\n".join(self.rows(*progress.room_to_draw())))
            self._closed.set()

    def rows(self, columns: int, lines: int) -> list[str]:
        """One for each stage. If those are too many, the stages that are under way come first."""
        from tqdm import tqdm

        stages = self._stages
        names = max(len(each.name) for each in stages)
        counts = [f"{each.done.total()}/{each.planned.total()}" for each in stages]
        digits = max(2 * len(str(each.planned.total())) + 1 for each in stages)
        text = names + digits + len(" ||  jobs 00:00 ") + _COLUMNS_FOR_STEPS
        width = min(columns - text, _WIDEST_BAR)
        is_ascii = "utf" not in (sys.stderr.encoding or "").lower()
        rows = {}
        for stage, count in zip(stages, counts, strict=True):
            figures = f"{count:>{digits}}"
            if width >= _NARROWEST_BAR:
                done, total, form = stage.done.total(), stage.planned.total(), f"{{bar:{width}}}"
                bar = tqdm.format_meter(done, total, 0, ascii=is_ascii, bar_format=form)
                figures = f"|{bar}| {figures} jobs"
            clock = tqdm.format_interval(stage.seconds) if stage.seconds else ""
            rows[stage] = f"{stage.name:{names}} {figures} {clock:5} {stage.activity()}"
        shown = sorted(stages, key=lambda each: (not (each.running or each.failed), each.is_done))
        return [rows[each][:columns].rstrip() for each in stages if each in shown[:lines]]

    def _draws(self) -> bool:
        is_open = not self._closed.is_set()
        return is_open and progress.can_redraw() and not progress.is_in_background()

    def _count_time(self) -> None:
        now = self._clock()
        for stage in (each for each in self._stages if each.running):
            stage.seconds += now - self._counted_until
        self._counted_until = now

    def _log(self, line: str) -> None:
        self._last_line = self._clock()
        minutes, seconds = divmod(int(self._last_line - self._began), 60)
        self.say(f"egsmith: [{minutes // 60}:{minutes % 60:02}:{seconds:02}] {line}")


def _plan_lines(stages: Sequence[str], jobs: Iterable[tuple[str, str]]) -> list[str]:
    """For a dry run: each stage with its rules, given each job's name and rule."""
    rules = {name: Counter[str]() for name in stages}
    for job, rule in jobs:
        rules[_stage_and_step(job)[0]][rule] += 1
    return [
        f"  {name}: " + ", ".join(rule + f" ({n} jobs)" * (n > 1) for rule, n in counts.items())
        for name, counts in rules.items()
        if counts
    ]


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
        display = StageDisplay(_stage_names(controller.run), controller.running)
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
        lines = [heading, *_plan_lines(_stage_names(run), jobs)]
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
