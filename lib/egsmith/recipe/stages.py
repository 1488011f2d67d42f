"""How far a run has come, by stage: as rows of bars on a terminal, or as a few lines in a log."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from egsmith import progress
from egsmith.recipe.run import Run
from egsmith.report.wording import counted
from egsmith.shards import layout

_SECONDS_BETWEEN_DRAWINGS = 0.25
_FIRST_SILENCE_SECONDS, _LONGEST_SILENCE_SECONDS = 30.0, 600.0
_WIDEST_BAR, _NARROWEST_BAR = 24, 6
_COLUMNS_FOR_STEPS = 28


def stage_names(run: Run) -> list[str]:
    """In the order of the work. A product's stage has the name of its directory."""
    builds = run.builds.values()
    first, others = ([b.name for b in builds if b.product.prepares is p] for p in (True, False))
    return [*first, "inputs", *others, layout.REPORT_JOB]


def stage_and_step(job: str) -> tuple[str, str]:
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
            name, step = stage_and_step(job)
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
                done, total, layout = stage.done.total(), stage.planned.total(), f"{{bar:{width}}}"
                bar = tqdm.format_meter(done, total, 0, ascii=is_ascii, bar_format=layout)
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


def plan_lines(stages: Sequence[str], jobs: Iterable[tuple[str, str]]) -> list[str]:
    """For a dry run: each stage with its rules, given each job's name and rule."""
    rules = {name: Counter[str]() for name in stages}
    for job, rule in jobs:
        rules[stage_and_step(job)[0]][rule] += 1
    return [
        f"  {name}: " + ", ".join(rule + f" ({n} jobs)" * (n > 1) for rule, n in counts.items())
        for name, counts in rules.items()
        if counts
    ]
