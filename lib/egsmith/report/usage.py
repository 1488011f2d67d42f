"""The time and memory that jobs have used."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    job: str
    """Named as its log is: `degs.split.3` is job 3 of the step `degs.split`."""
    wall_seconds: float
    cpu_seconds: float
    peak_mb: float


@dataclass(frozen=True)
class StepUsage:
    name: str
    jobs: int
    cpu_seconds: float
    longest_seconds: float
    peak_mb: float


def usage_by_step(usage: list[Usage]) -> list[StepUsage]:
    """The costliest step first."""
    steps: dict[str, list[Usage]] = {}
    for job in usage:
        steps.setdefault(re.sub(r"\.\d+$", "", job.job), []).append(job)
    totals = [
        StepUsage(
            name,
            len(jobs),
            sum(job.cpu_seconds for job in jobs),
            max(job.wall_seconds for job in jobs),
            max(job.peak_mb for job in jobs),
        )
        for name, jobs in steps.items()
    ]
    return sorted(totals, key=lambda step: -step.cpu_seconds)
