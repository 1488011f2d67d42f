"""What each job of a finished run used, beside what Snakemake asked for."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import BenchmarkError

_SCHEDULED = re.compile(
    r"rule (\w+):\n(?: .*\n)*? +log: logs/(\S+)\.log\n(?: .*\n)*? .*mem_mb=(\d+)"
)


class Job(NamedTuple):
    rule: str
    request_mb: int
    peak_mb: float
    cpu_seconds: float

    @property
    def fullness(self) -> float:
        return self.peak_mb / self.request_mb


def read_jobs(output: Path) -> list[Job]:
    """Of the only run in `output`. The requests are those in Snakemake's own log."""
    (log,) = (output / ".snakemake/log").iterdir()
    scheduled = {job: (rule, int(mb)) for rule, job, mb in _SCHEDULED.findall(log.read_text())}
    return [_job(path, scheduled) for path in sorted((output / "work/usage").iterdir())]


def _job(usage: Path, scheduled: dict[str, tuple[str, int]]) -> Job:
    if usage.stem not in scheduled:
        raise BenchmarkError(f"Snakemake's log has no request for the job {usage.stem}")
    used = json.loads(usage.read_text())
    # A job counts mebibytes, and a request megabytes.
    return Job(*scheduled[usage.stem], used["peak_mb"] * 2**20 / 1e6, used["cpu_seconds"])
